"""Each thread's modes, and the call by which an operator adds its node to the graph."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from runtime.dtypes import REAL
from runtime.graph.nodes import Edges, Node, Recorded, Values
from runtime.memory.sharing import protected, shared
from runtime.memory.write_log import tick
from runtime.scopes import Scope
from runtime.tensor import ARRAYS, Payload, Tensor, make, new_object


def record(
    backward: type[Node], result: Payload, edges: Edges, saved: Values = (), options: Values = ()
) -> Tensor:
    """The tensor for `result`, with a new node behind it. This is the hot path."""
    dtype = result.dtype
    if dtype not in REAL:
        return record_general(backward, result, edges, saved, options)
    node = Recorded()
    node.rule = backward
    node.edges = edges
    node.extras = None
    node.saved = protected(saved) if shared else saved
    node.options = options
    node.shape = result.shape
    node.dtype = dtype
    node.seq = tick()
    tensor = new_object(Tensor)
    tensor._array = result
    tensor._edge = node
    return tensor


def record_for_savers(
    backward: type[Node], result: Payload, edges: Edges, saved: Values = (), options: Values = ()
) -> Tensor:
    """`record`, where saved values may be overwritten. NumPy code always runs so."""
    tensor = record(backward, result, edges, saved, options)
    if saved and result.dtype in REAL:  # Any other node has been announced.
        mode.savers.new.append(ref(tensor._edge))
    return tensor


def pass_over(
    backward: type[Node], result: Payload, edges: Edges, saved: Values = (), options: Values = ()
) -> Tensor:
    """Stands in for `record` where nothing is recorded, but `mode.unrecorded` is listening."""
    if result.dtype.kind in "fc":
        mode.unrecorded.update(edges)
    return make(result)


def note_unrecorded(tensors: Sequence[Tensor]) -> None:
    """These take part in a differentiable call, while recording is off."""
    if mode.unrecorded is not None:
        mode.unrecorded.update([tensor._edge for tensor in tensors])


def record_general(
    backward: type[Node], result: Payload, edges: Edges, saved: Values = (), options: Values = ()
) -> Tensor:
    """`record` for a payload of any kind, and with observers."""
    if result.dtype.kind not in "fc":
        return make(result)
    if (
        result.dtype in REAL
        and mode.savers is None
        and not mode.observers
        and isinstance(result, ARRAYS)
    ):
        return record(backward, result, edges, saved, options)
    node = backward()
    node.start(edges, result.shape, result.dtype)
    node.saved, node.options = saved, options
    if result.dtype.kind == "c":
        _note_complex(node)
    announce(node)
    return make(result, node)


def record_several(
    backward: type[Node],
    results: Sequence[Any],
    differentiable: Sequence[int],
    edges: Edges,
    saved: Values = (),
    options: Values = (),
) -> list[Tensor]:
    """The tensors for several results, of which those at `differentiable` share one node."""
    tensors = [make(result) for result in results]
    if not mode.enabled and mode.unrecorded is not None:
        mode.unrecorded.update(edges)
        return tensors
    node = backward()
    node.start(edges, None, None)
    node.saved, node.options = saved, options
    extras = node.extend()
    extras.ports = [[None, results[at].shape, results[at].dtype, None] for at in differentiable]
    if any(result.dtype.kind == "c" for result in results):
        _note_complex(node)
    announce(node)
    for index, at in enumerate(differentiable):
        if results[at].dtype.kind in "fc":
            tensors[at]._edge = node.output(index)
    return tensors


def _note_complex(node: Node) -> None:
    if not node.complex:
        raise RuntimeError(f"{node.name()}: the derivative is not defined for complex values")
    node.extend().needs_operators = node.assumes_real


def announce(node: Node) -> None:
    """Show a new node to the observers, innermost first."""
    if shared and node.saved:
        node.saved = protected(node.saved)
    if mode.observers:
        for observer in reversed(mode.observers):
            observer(node)
        node.seq = tick()  # Whatever they wrote, they wrote before the values were saved.
    if node.saved and mode.savers is not None:
        mode.savers.new.append(ref(node))


class Mode(threading.local):
    """What is switched on in this thread."""

    # All that generated code reads: the function that records, None where nothing is recorded, and
    # absent while an interceptor wants every call. `_apply` keeps it in step with the rest.
    record: Any

    def __init__(self) -> None:
        self.enabled = True
        self.observers: tuple[Any, ...] = ()  # Each is called with every new node.
        self.monitors: tuple[Any, ...] = ()  # Each wraps the running of every node.
        self.interceptor: Any = None  # An Interpreter that is handed plain tensors too.
        self.levels: tuple[Any, ...] = ()  # The open levels of forward mode, outermost first.
        self.saved_hooks: Any = None
        self.savers: Any = None  # The nodes that copy what they saved, before it is overwritten.
        self.sorted = False
        self.strong_zero = False
        self.transposing = False  # A backward formula is being run for its own backward.
        self.careful = False  # Formulas are running on values that know their exact zeros.
        self.transforms = 0  # How many calls of `func`, `compile` or `export` are under way.
        self.numpy = False  # Whether the innermost of those gave its function NumPy's meaning.
        self.current_pass: Any = None
        self.unrecorded: Any = None  # A set of the edges that calls met with recording off.
        self.journals: tuple[Any, ...] = ()  # Each is told what is about to be overwritten.
        self.escapes: Any = None  # Where `runtime.graph.escapes` takes its notes.
        _apply(self.__dict__, {})

    def swap(self, **changes: object) -> dict[str, Any]:
        """Apply changes from now on, and return those that undo them. A block uses `switched`."""
        state = self.__dict__
        before = {name: state[name] for name in changes}
        _apply(state, changes)
        return before


def _apply(state: dict[str, Any], changes: dict[str, Any]) -> None:
    """`record` changes in the same step as the rest, so no interrupt can come between them."""
    new = state | changes
    if new["interceptor"] is not None:
        state.pop("record", None)
        state.update(changes)
    elif not new["enabled"]:
        state.update(changes, record=None if new["unrecorded"] is None else pass_over)
    elif new["observers"]:
        state.update(changes, record=record_general)
    else:
        state.update(changes, record=record if new["savers"] is None else record_for_savers)


mode = Mode()


def undoing(*names: str) -> Callable[[], None]:
    """A function that puts these modes of this thread back as they are now."""
    state = mode.__dict__
    before = {}
    for name in names:
        before[name] = state[name]
    return functools.partial(_apply, state, before)


class switched(Scope):
    """Change this thread's modes for the length of a block."""

    __slots__ = ("_changes",)

    def __init__(self, **changes: object) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        self.at_end(undoing(*self._changes))
        _apply(mode.__dict__, self._changes)
