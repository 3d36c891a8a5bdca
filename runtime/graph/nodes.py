"""The nodes of the backward graph.

A node stands for one value: it has that value's shape and dtype, and takes its gradient. Nodes
hold payloads and never tensors, and point only at older nodes, so a graph has no cycles.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from runtime.memory.write_log import tick
from runtime.tensor import Payload, Shape, Tensor

_hook_ids = itertools.count()
_extending = threading.RLock()  # Two threads may share a graph.


class RemovableHandle:
    """Removes a hook, by `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, got {type(hook).__name__}")
        self.id = next(_hook_ids)
        self._hooks = hooks
        hooks[self.id] = hook

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Extras:
    """What few nodes have. A node with none takes the engine's short path."""

    needs_operators = False  # It has complex values, which the NumPy body is not written for.
    boxed = False  # It saw traced or sharded values.
    incomplete = ""  # Why the gradient that arrives here is not all of its value's.
    origin: Any = None  # The user's stack at the forward call, under `detect_anomaly`.
    ports: Any = None  # For each differentiable output: a weak Port, its shape, dtype and Extras.
    retained: Any = None  # A weak reference to the tensor that wants this gradient kept.
    twin: Any = None  # A weak reference to what users see of a Recorded node.

    def __init__(self) -> None:
        self.hooks: dict[str, dict[int, Any]] = {}

    def add(self, when: str, hook: Callable[..., Any]) -> RemovableHandle:
        return RemovableHandle(self.hooks.setdefault(when, {}), hook)

    def called(self, when: str) -> list[Any]:
        """A copy, since a hook may remove itself or add another."""
        return list(self.hooks[when].values()) if when in self.hooks else []


class Node:
    """The base of every backward class.

    A subclass gives its derivative twice, with one signature: `on_arrays` in straight NumPy, and
    `on_tensors` in operator calls. `wanted` has an item for each edge, which is None where that
    gradient is not needed. The result has one gradient for each edge. The engine undoes broadcasts
    and casts, since each edge knows the shape and dtype that it expects.
    """

    __slots__ = (
        "__weakref__",
        "dtype",
        "edges",
        "extras",
        "options",
        "saved",
        "seq",
        "shape",
    )
    edges: tuple[Any, ...]
    saved: Any  # Values: None once they are freed.
    options: tuple[Any, ...]  # Shapes, dtypes and other arguments.
    shape: Any
    dtype: Any
    seq: int
    extras: Extras | None

    inputs: ClassVar[tuple[str, ...]] = ()  # The argument that each edge, or run of edges, is for.
    # Each saved value, and the inputs whose gradients read it.
    saves: ClassVar[dict[str, tuple[str, ...]]] = {}
    copies: ClassVar[tuple[str, ...]] = ()  # The saved values that are private copies.
    notes: ClassVar[tuple[str, ...]] = ()  # What `options` holds: `dim`, `self.shape`.
    outputs: ClassVar[tuple[str, ...]] = ("result",)  # The differentiable ones.
    pointwise: ClassVar[bool] = False
    blockwise: ClassVar[bool] = False  # `on_arrays` may be run on any part of its arrays.
    complex: ClassVar[bool] = True  # Whether its formulas hold for complex values.
    assumes_real: ClassVar[bool] = True  # `on_arrays` may have left conjugates out.
    forward_mode: ClassVar[str] = "transpose"  # Or "formula", "linear" or "pointwise".
    opaque_inputs: ClassVar[tuple[str, ...]] = ()  # Their formulas hand `grad` to foreign code.
    byproducts: ClassVar[dict[str, str]] = {}  # Why an output with no gradient is no constant.
    # Whether it has `alone()`: its gradients for a seed of 1, or None if they may hold a NaN.
    runs_alone: ClassVar[bool] = False
    repeatable: ClassVar[bool] = True  # Running it again has no effect.
    operator: ClassVar[Any] = None  # Whose derivative it is, if a table gives it.
    cone: ClassVar[Any] = None  # Its operator, if that is a length: see `runtime.autograd.cones`.
    view: ClassVar[Any] = None  # Its operator, if that is a view.
    on_arrays: Any
    on_tensors: Any
    tangent: Any

    def start(self, edges: tuple[Any, ...], shape: Shape | None, dtype: np.dtype | None) -> None:
        self.edges, self.shape, self.dtype = edges, shape, dtype
        self.saved, self.options, self.extras, self.seq = (), (), None, tick()

    def extend(self) -> Extras:
        if self.extras is None:
            with _extending:
                self.extras = self.extras or Extras()
        return self.extras

    def output(self, index: int) -> Node:
        """The edge of the `index`-th differentiable output."""
        ports = self.extras and self.extras.ports
        if not ports:
            return self
        reference, shape, dtype, extras = ports[index]
        port = reference and reference()
        if port is None:
            port = Port()
            port.start((self,), shape, dtype)
            port.options, port.extras = (index,), extras
            ports[index][0] = weakref.ref(port)
        return port

    @property
    def rule(self) -> type[Node]:
        """The backward class."""
        return type(self)

    def name(self) -> str:
        return self.rule.__name__

    def shown(self) -> Node:
        """This node as a user's `grad_fn`."""
        return self

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, the node that made it and which of that node's outputs it is."""
        return tuple((node and node.shown(), at) for node, at in map(producer, self.edges))

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this node runs. It may return others to use."""
        return self.extend().add("before", hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after it runs. It may return new `grad_inputs`."""
        return self.extend().add("after", hook)

    def __lt__(self, other: Node) -> bool:
        return self.seq > other.seq  # The engine runs the later of two ready nodes first.

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


Edges = tuple[Node | None, ...]  # For each input, where its gradient goes if it needs one.
Values = tuple[Any, ...]  # What a node has saved, or its options.


class Recorded(Node):
    """The node of an operator's short path, which names its backward class and is no instance of it.

    CPython speeds up an attribute access only while it meets one class, which is worth a tenth of
    a small operator's time.
    """

    __slots__ = ("rule",)
    rule: type[Node]

    def shown(self) -> Node:
        """An instance of the backward class, which has this node's edges and takes its hooks."""
        with _extending:
            extras = self.extend()
            twin = extras.twin and extras.twin()
            if twin is None:
                twin = self.rule()
                twin.start(self.edges, self.shape, self.dtype)
                twin.extras, twin.seq, twin.options = extras, self.seq, (self,)
                extras.twin = weakref.ref(twin)
        return twin


for _name in Node.__annotations__.keys() - Node.__slots__:
    setattr(Recorded, _name, property(attrgetter(f"rule.{_name}")))


class Share:
    """The gradient of one of a node's several outputs, on its way to that node."""

    __slots__ = ("grad", "index")
    shape = NotImplemented  # Unlike any edge's, which takes it off the engine's short path.

    def __init__(self, index: int, grad: object) -> None:
        self.index, self.grad = index, grad


class Port(Node):
    """One of several outputs. It lets every other part of the engine deal in single values."""

    __slots__ = ()

    @staticmethod
    def on_arrays(grad: object, wanted: Edges, saved: Values, options: Values) -> tuple[Share]:
        return (Share(options[0], grad),)

    on_tensors = on_arrays

    def extend(self) -> Extras:
        # The node keeps them, for a port that is made again from a saved result.
        extras = self.edges[0].extras.ports[self.options[0]][3] = super().extend()
        return extras


class AccumulateGrad(Node):
    """Where the gradient of a leaf arrives."""

    __slots__ = ("lock", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        self.start((), tensor._payload.shape, tensor._payload.dtype)
        self.extras = Extras()
        self.tensor = weakref.ref(tensor)
        self.lock = threading.RLock()

    @property
    def variable(self) -> Tensor | None:
        return self.tensor()


class Refusal(Node):
    """Stands where a derivative is not known, so that asking for it is an error and not a zero."""

    __slots__ = ()

    def __init__(self, edges: Sequence[Any], like: Payload, reason: str) -> None:
        self.start(tuple(edges), like.shape, like.dtype)
        self.options = (reason,)

    @staticmethod
    def on_arrays(grad: object, wanted: Edges, saved: Values, options: Values) -> Any:
        raise RuntimeError(options[0])

    on_tensors = on_arrays


def producer(edge: Node) -> tuple[Any, int]:
    """The node behind an edge, and which of its outputs the edge is."""
    if type(edge) is Port:
        return edge.edges[0], edge.options[0]
    return edge, 0


def observed(edge: Node, call: str) -> Node:
    """An edge whose gradient the user is about to be shown."""
    if edge.extras is not None and edge.extras.incomplete:
        raise RuntimeError(f"{call}: {edge.extras.incomplete}")
    return edge


def rebind(tensor: Tensor, edge: Node | None) -> None:
    """Give a tensor a new history. `retain_grad` follows the tensor; hooks stay with the value."""
    if tensor._retains_grad and edge is not tensor._edge:
        if tensor._edge is not None:
            tensor._edge.extend().retained = None
        if edge is not None:
            edge.extend().retained = weakref.ref(tensor)
    tensor._edge = edge
