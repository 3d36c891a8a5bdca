"""The interpreter that writes down each operator call, and computes it on an example too."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Array, origins, primitives
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import sizes
from gradsmith._compiler.trace.layouts import Layouts
from gradsmith._tensors import is_wrapped
from gradsmith.func._reverse import Variable
from runtime.dispatch import general, layouts, views, writes
from runtime.dispatch.boxes import Box, Interpreter
from runtime.dispatch.regions import Region, Step
from runtime.graph.nodes import AccumulateGrad, Node, Port, rebind
from runtime.graph.recording import mode, switched
from runtime.memory import strides, write_log
from runtime.memory.ownership import root_of
from runtime.operators.operator import Operator
from runtime.scopes import ensured, errstate, scope
from runtime.tensor import Tensor, make, set_payload

Shape = tuple[int | sizes.Symbol, ...]
Runner = Callable[[ir.Graph, Sequence[Array]], Sequence[Array]]  # A closed graph's outputs.
_SLICE, _EXPAND = ir.Pattern("_slice"), ir.Pattern("expand")


class Source(Node):
    """Where the history of a trace's input begins."""

    __slots__ = ()


class Scope:
    """The nodes of one graph: the function's own, or a region."""

    def __init__(self, runs: bool) -> None:
        self.runs = runs  # Whether the traced call gets here. If not, the examples are made up.
        self.nodes: list[ir.Node] = []
        self.repeated: dict[Hashable, list[Traced]] = {}
        self.outer: dict[ir.Value, Tensor] = {}  # What a body reads from around it.
        self.closed, self.start = False, write_log.tick()


class Pick(NamedTuple):
    """`whole[indices]` by traced integers. Eagerly it is a view, and in the graph a copy."""

    whole: Tensor
    indices: list[Tensor | None]
    base: Tensor
    payload: object  # What the base held when the copy was up to date.


class Traced(Box):
    """A value of the graph, with what it holds on the call that is being traced."""

    interpreter: Tracer

    def __init__(
        self,
        tracer: Tracer,
        value: ir.Value,
        example: Array,
        varies: bool,
        shape: Shape | None = None,
    ) -> None:
        self.interpreter, self.scope = tracer, tracer.scope
        self.value, self.example = value, np.asarray(strides.settled(example))
        self.shape = value.shape if shape is None else shape
        self.dtype = value.dtype
        self.varies = varies  # Whether it can be different on another call.
        self.pick: Pick | None = None
        self.live = False  # Whether some tensor has held it together with a history.

    def concrete(self, purpose: str) -> Array:
        if self.interpreter.root.closed:
            raise RuntimeError(LEAKED)
        if self.varies or purpose == "numpy()":  # That would be an alias, open to writes.
            raise Untraceable(f"{purpose} needs a value that can change between calls")
        return self.example.copy()

    def detached(self) -> Traced:
        tracer = self.interpreter
        if self.dtype.kind == "b":  # A mask stays one value, so that what it picks has one size.
            return copy.copy(self)
        value = ir.Value(self.value.shape, self.dtype)
        tracer.reads(make(self))
        tracer.emit(primitives.DETACH, (self.value,), (value,))
        return Traced(tracer, value, self.example, self.varies, self.shape)

    def strided(self) -> Array:
        return self.example

    def restrided(self, strides: tuple[int, ...]) -> Traced:
        box = copy.copy(self)
        box.example = layouts.restrided(self.example, strides)
        return box

    def aliases(self, source: Any) -> bool:
        source = source.example if isinstance(source, Traced) else source
        return not np.ndim(source) or views.shares_memory(self.example, source)

    def as_gradient(self, grad: Tensor, of: Tensor) -> Tensor:
        if mode.current_pass.accumulate:
            raise Untraceable("backward() writes to .grad")
        return grad


LEAKED = (
    "this tensor was kept from inside a compiled function, where it only stood for a value. "
    "Return it from that function."
)


class Tracer(Interpreter):
    """One trace. A plain tensor that enters it is a constant.

    `run` computes the examples for a node with regions. Without it they are zeros.
    """

    checks_integers = False  # Whether the graph checks that Python's integers do not overflow.
    has_numbers = False  # Whether any Python number is a value of the graph.

    def __init__(self, run: Runner | None = None) -> None:
        self.run = run
        self.level = write_log.tick()
        self.root = self.scope = Scope(True)
        self.sizes = sizes.Sizes(self)
        self.layouts = Layouts()
        self.refusal: tuple[str, ir.Origin | None] | None = None
        self.targets: set[Node] = set()  # What `autograd.grad` was asked to differentiate for.
        self.written: dict[int, tuple[weakref.ref[Tensor], Any, Any]] = {}
        self.node_types: set[type] = {Source, Port, AccumulateGrad, Variable}
        self.origin: ir.Origin | None = None
        self.origins: dict[Node, ir.Origin | None] | None = None  # Kept while a graph is replayed.
        self.naming = False  # Whether to look for the user's names of values.
        self._rehearsal = functools.cache(copy.deepcopy)
        self.guarded: set[int] = set()  # The buffers of the ndarrays whose contents are guarded.
        self.originals: dict[Hashable, Array] = {}
        self._constants: dict[Hashable, ir.Value] = {}

    @property
    def in_region(self) -> bool:
        return self.scope is not self.root

    @scope
    def active(self) -> Iterator[None]:
        """Intercept every call, and leave no box in a tensor that existed before."""
        with ensured(self._close), errstate(all="ignore"):
            with switched(interceptor=self, current_pass=None):
                yield

    def _close(self) -> None:
        self.root.closed = True
        for reference, payload, edge in self.written.values():
            if (tensor := reference()) is not None:
                set_payload(tensor, payload)
                rebind(tensor, edge)
                views.invalidate(tensor)

    @scope
    def inner(self, runs: bool = True, again: Scope | None = None) -> Iterator[Scope]:
        outer, body = self.scope, again or Scope(runs and self.scope.runs)
        with ensured(self._leave, body, outer):
            self.scope, body.closed = body, False
            yield body

    def _leave(self, body: Scope, outer: Scope) -> None:
        body.closed, self.scope = True, outer

    def variable(self, example: Array, differentiable: bool, shape: Shape | None = None) -> Tensor:
        """An input of the current scope."""
        value = ir.Value(example.shape if shape is None else sizes.recorded(shape), example.dtype)
        box = Traced(self, value, example, True, shape)
        box.live = differentiable
        return make(box, source_of(box) if differentiable else None)

    def emit(
        self, operator: Operator, arguments: Sequence[object], outputs: tuple[ir.Value, ...]
    ) -> None:
        self.scope.nodes.append(ir.Call(operator, tuple(arguments), outputs, self.locate()))

    def locate(self) -> ir.Origin | None:
        if self.origins is not None:
            return self.origin
        frame = origins.user_frame()
        if self.naming and frame is not None:
            for name, local in frame.f_locals.items():
                tensor = getattr(local, "_tensor", None) if is_wrapped(local) else local
                if type(tensor) is Tensor and isinstance(tensor._box, Traced):
                    tensor._box.value.suggest_name(name)
        return origins.origin_of(frame)

    def lifted(self, tensor: Tensor) -> Tensor:
        """The tensor, or one like it, with a box of this trace."""
        box = tensor._box
        if box is None:
            tensor = make(self._box_for(tensor), tensor._edge)
        elif type(box) is not Traced:
            raise Untraceable("dual and sharded tensors cannot enter a trace")
        elif box.interpreter is self and box.scope.closed and (view := tensor._view) is not None:
            return self.lifted(
                views.retaken(view.base, view.steps(), view.cut)
            )  # A region took it.
        elif box.interpreter is not self or box.scope.closed:
            raise Untraceable("a tensor is used outside the traced call or loop that made it")
        elif box.pick and box.pick.base._payload is not box.pick.payload:
            raise Untraceable("a row picked by a traced integer is read after a write to its array")
        if tensor._edge is not None:
            tensor._box.live = True
        if self.in_region:
            self.reads(tensor)
        return tensor

    def reads(self, tensor: Tensor) -> None:
        box, scope = tensor._box, self.scope
        if box.scope is not scope and (tensor._edge is not None or box.value not in scope.outer):
            scope.outer[box.value] = make(box, tensor._edge)

    def operand(self, tensor: Tensor) -> Traced:
        """The box to compute with. The graph says where a gradient stops, for a later replay."""
        box: Traced = tensor._box
        return box.detached() if box.live and not (mode.enabled and tensor._edge) else box

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        if mode.interceptor is not self:
            raise RuntimeError(LEAKED)
        source, arguments = arguments[0], general.each_tensor(arguments, self.lifted)
        given = general.each_tensor(arguments, self.operand)
        if operator.backward is not None or operator.is_random:
            results = self._applied(operator, given)
        else:  # Equal masks must be one value, for what they pick to have one size.
            key = operator, ir.key_of(ir.mapped(given, _value_of, (Traced, sizes.Symbol)))
            earlier = self.scope.repeated.get(key)
            if earlier is None or any(box.dtype.kind != "b" for box in earlier):
                earlier = self.scope.repeated[key] = self._applied(operator, given)
            results = earlier
        if "view" in operator.kind:
            for box in results:
                box.pick = arguments[0]._box.pick
        outputs = general.recorded(operator, arguments, results)
        self.note_history(outputs)
        if "view" in operator.kind:
            self.layouts.viewed(operator, outputs, source)
        else:
            is_fixed = {*operator.layout} <= {"rows", "columns"}
            self.layouts.derived(outputs, () if is_fixed else general.tensors_in(arguments))
        return outputs

    def picked(self, row: Tensor, whole: Tensor, indices: list[Tensor | None]) -> None:
        """Make `row`, which is `whole[indices]`, act as a view."""
        base = whole if whole._view is None else whole._view.base
        indices = [i if i is None else make(self.lifted(i)._box) for i in indices]
        row._box.pick = Pick(whole, indices, base, base._payload)

    def note_history(self, outputs: Sequence[Tensor]) -> None:
        node = general.node_of(outputs)
        if node is not None:
            self.node_types.add(type(node))
            if self.origins is not None:
                self.origins[node] = self.origin
            for output in outputs:
                output._box.live = output._edge is not None

    def _applied(self, operator: Operator, given: list[Any]) -> list[Traced]:
        examples = ir.mapped(given, _example_of, (Traced, sizes.Symbol))
        generators = ir.values_in(given, np.random.Generator) if operator.is_random else []
        if generators:  # The trace draws what the graph is about to, and leaves them as they are.
            examples = ir.mapped(examples, self._rehearsal, np.random.Generator)
        is_built_in = bool(primitives.label(operator))
        results = self._evaluated(operator, examples, is_built_in)
        if not operator.tensor_positions and "dtype" in operator.names:
            given[operator.names.index("dtype")] = results[0].dtype  # No default is read later.
        boxes = ir.values_in(given, (Traced, sizes.Symbol))
        varies = bool(generators) or any([getattr(box, "varies", True) for box in boxes])
        found = None
        if self.sizes.count or "pointwise" not in operator.kind:
            found = self.sizes.shapes(operator, given, results)
        arguments = ir.mapped(given, _value_of, (Traced, sizes.Symbol))
        if found is None:
            outputs = [Traced(self, ir.Value(r.shape, r.dtype), r, varies) for r in results]
            self.emit(operator, arguments, tuple([box.value for box in outputs]))
            # Nothing says that the shape of a pack's result does not depend on values.
            check = not is_built_in and not operator.kind and not self.in_region
        else:
            shapes, check = [self.sizes.named(shape) for shape in found[0]], found[1]
            outputs = [
                Traced(self, ir.Value(sizes.recorded(tuple(s)), r.dtype), r, varies, tuple(s))
                for s, r in zip(shapes, results, strict=True)
            ]
            self.emit(operator, arguments, tuple(box.value for box in outputs))
            for box, shape in zip(outputs, shapes, strict=True):
                self.sizes.defined(box.value, shape, box.example.shape)
        for box in outputs if check else ():
            self.emit(primitives.REQUIRE_SHAPE, (box.value, box.value.shape), ())
        return outputs

    def _evaluated(
        self, operator: Operator, examples: list[object], is_built_in: bool
    ) -> list[Array]:
        """If the function goes on after an error here, it has branched on a value."""
        earlier = self.refusal
        self.refusal = f"it handles an error of {operator.name}", None
        try:
            if is_built_in:
                results = general.evaluate(operator, examples)
            else:
                with switched(interceptor=None):
                    results = general.evaluate(operator, examples)
        except primitives.VALUE_ERRORS:
            # A branch may be there to keep these very values from the operator.
            stated = None if self.scope.runs else ir.outputs_for(operator, examples)
            if stated is None or None in stated:
                raise
            results = [_blank(value.shape, value) for value in stated if value]
        self.refusal = earlier
        return results

    def may_write(self, base: Tensor) -> None:
        if self.in_region and (base._box is None or base._box.scope is not self.scope):
            raise Untraceable("a loop's body writes to a tensor from outside it")

    def check(self, holds: Tensor, error: str, message: str) -> None:
        """Make the graph stop where one boolean is false."""
        box = self.lifted(holds)._box
        if self.scope.runs and not box.example:
            raise Untraceable(f"it raises {error}: {message}") from ValueError(message)
        self.emit(primitives.CHECK, (box.value, error, message), ())

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        if mode.interceptor is not self:
            raise RuntimeError(LEAKED)
        box = base._box
        self.may_write(base)
        if not mode.enabled and base._edge is not None:
            raise Untraceable("a tensor that requires grad is written to outside its graph")
        if box is None:
            if id(root_of(base._array)) in self.guarded:
                raise Untraceable("it writes to a captured ndarray through a tensor")
            self.written[id(base)] = weakref.ref(base), base._array, base._edge
        for step in region.steps:
            if _EXPAND.is_for(step.operator):
                raise Untraceable("a write goes through expand()")
        lying = layouts.strided(base)
        if strides.overlaps(lying.shape, lying.strides, lying.itemsize):
            raise Untraceable("it writes to an array several of whose elements are one in memory")
        self.layouts.written(base)
        steps = tuple(step for step in region.steps if not _takes_all(step))
        written = layouts.lay(region._replace(steps=steps).replaced(base, value), lying.strides)
        self.layouts.viewed(None, [written], base)
        if box is not None and box.pick:
            self.lifted(base)  # It must be up to date.
            writes.overwrite(box.pick.whole, written, box.pick.indices)
            self.picked(written, box.pick.whole, box.pick.indices)
        return written

    def differentiating(self, tensors: Sequence[Tensor]) -> None:
        self.targets.update(self.lifted(tensor)._edge for tensor in tensors)

    def unseen(self, tensor: Tensor | None, purpose: str) -> None:
        """Python reads a plain tensor's values, or with None does what no graph can repeat."""
        if tensor is None:
            raise Untraceable(f"{purpose} has no place in a graph")

    def apply(self, node: ir.Nested, arguments: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of a node like this one on these arguments. They have no history."""
        boxes = [self.operand(self.lifted(tensor)) for tensor in arguments]
        steps = None
        if isinstance(node, ir.Loop) and node.control is not None:
            is_new = isinstance(node, ir.While)
            steps = self.sizes.unknown() if is_new else boxes[node.control].shape[0]
        outputs = ir.outputs_of(node, sizes.recorded(steps))
        given = tuple(box.value for box in boxes)
        node = node.replace(arguments=given, outputs=outputs, origin=self.locate())
        self.scope.nodes.append(node)
        shapes = [ir.mapped(value.shape, lambda _: steps) for value in outputs]
        if self.run is None or not self.scope.runs:
            arrays: Sequence[Array] = [*map(_blank, shapes, outputs)]
        else:
            examples = {box.value: box.example for box in boxes}
            graph = ir.Graph(tuple(v for v in examples if v.constant is None), (node,), outputs)
            with switched(interceptor=None):
                arrays = self.run(graph, [examples[value] for value in graph.inputs])
        results = [
            Traced(self, value, array, True, shape)
            for value, array, shape in zip(outputs, arrays, shapes, strict=True)
        ]
        for box in results:
            self.sizes.defined(box.value, box.shape, box.example.shape)
        return [make(box) for box in results]

    def check_history(self, tensors: Sequence[Tensor], start: int) -> None:
        """Refuse a history that the graph's own formulas would not reproduce."""
        derived = self.origins is not None
        stack = [tensor._edge for tensor in tensors]
        seen = {None}
        while stack:
            node = stack.pop()
            if node not in seen and node.seq > start:
                seen.add(node)
                stack += node.edges
                if type(node) not in self.node_types:
                    raise Untraceable(f"its gradient runs {node.name()}, which is not in the table")
                if node.extras and node.extras.hooks and not derived:
                    raise Untraceable(f"{node.name()} has a hook")

    def _box_for(self, tensor: Tensor) -> Traced:
        array = tensor._array
        # The contents are taken now, since plain NumPy code may write to the array later.
        key = array.shape, array.dtype, array.tobytes()
        if key not in self._constants:
            self._constants[key] = ir.constant(array)
            if self.naming:
                self.originals[key] = array
        box = Traced(self, self._constants[key], array, False)
        box.scope = self.root
        return box


def _takes_all(step: Step) -> bool:
    is_slice = _SLICE.is_for(step.operator)
    return is_slice and all(item is ... or item == slice(None) for item in step.options[0])


def _blank(shape: Sequence[object], like: ir.Value) -> Array:
    return np.zeros([max(sizes.example_of(length), 0) for length in shape], like.dtype)


def source_of(like: Array | Box) -> Source:
    node = Source()
    node.start((), like.shape, like.dtype)
    return node


def _value_of(item: Traced | sizes.Symbol) -> ir.Value:
    return item.value


def _example_of(item: Traced | sizes.Symbol) -> object:
    return item.example
