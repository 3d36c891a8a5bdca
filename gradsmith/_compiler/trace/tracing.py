"""The interpreter that writes down each operator call, and computes it on an example too."""

from __future__ import annotations

import copy
import functools
import re
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Array, origins, primitives
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import handlers, shapes, sizes
from gradsmith._compiler.trace.carried import Number
from gradsmith._compiler.trace.examples import Runner as Runner
from gradsmith._compiler.trace.examples import long_range, made_up, ran
from gradsmith._compiler.trace.layouts import Layouts
from gradsmith._compiler.trace.scopes import Scope
from gradsmith._compiler.trace.traced import LEAKED, LOST, Shape, Traced, blank, example_of
from gradsmith._tensors import is_wrapped
from gradsmith._transforms._reverse import Variable
from gradsmith.frontend.shadows import STAND_INS, seen
from runtime.autograd.batching import batches
from runtime.dispatch import general, layouts, views
from runtime.dispatch.boxes import Box, Interpreter
from runtime.dispatch.regions import Region, Step
from runtime.graph.nodes import AccumulateGrad, Node, Port, rebind
from runtime.graph.recording import mode, switched
from runtime.memory import strides, write_log
from runtime.memory.ownership import root_of
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.scopes import ensured, errstate, scope
from runtime.tensor import Tensor, make, set_payload

_STAND_IN = re.compile(rf"\b({sizes.Symbol.__name__}|{Number.__name__})\b")


class Source(Node):
    """Where the history of a trace's input begins."""

    __slots__ = ()


class Tracer(Interpreter):
    """One trace. A plain tensor that enters it is a constant.

    `run` computes the examples for a node with regions. Those for a loop are made up instead, and
    so are all that follow from them, unless the tracer is cautious.
    """

    is_cautious = False
    has_guessed = False  # Whether Python has gone by an example that was made up.
    may_overflow = False  # Whether it multiplies Python's integers that have no known bounds.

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
        self.open_handlers: set[object] = set()
        self.naming = False  # Whether to look for the user's names of values.
        self._rehearsal = functools.cache(copy.deepcopy)
        self.guarded: set[int] = set()  # The buffers of the ndarrays whose contents are guarded.
        self.originals: dict[Hashable, Array] = {}
        self.weak: set[ir.Value] = set()  # These stand for Python's numbers.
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
        """A region takes in the transforms that are open around it, and sees plain values."""
        outer, body = self.scope, again or Scope(runs and self.scope.runs, self.scope.depth + 1)
        with ensured(self._leave, body, outer, self.level), batches.inside(None):
            self.scope, self.level, body.closed = body, body.start, False
            with switched(levels=()):
                yield body

    def _leave(self, body: Scope, outer: Scope, level: int) -> None:
        body.closed, self.scope, self.level = True, outer, level
        for base in body.viewed:
            views.invalidate(base)

    @scope
    def handling(self) -> Iterator[None]:
        """For as long as the user's code stands ready to handle an error."""
        with ensured(self.open_handlers.discard, handler := object()):
            self.open_handlers.add(handler)  # Generators may leave theirs in any order.
            try:
                yield
            except (AttributeError, TypeError) as error:
                if not _STAND_IN.search(str(error)):
                    raise
                # An eager run has a Python number there, and would not reach the handler.
                raise Untraceable(f"tracing raised {type(error).__name__}: {error}") from error

    def variable(self, example: Array, differentiable: bool, shape: Shape | None = None) -> Tensor:
        """An input of the current scope."""
        value = ir.Value(example.shape if shape is None else sizes.recorded(shape), example.dtype)
        box = Traced(self, value, example, True, shape)
        box.live, box.is_real = differentiable, not self.in_region
        return make(box, source_of(box) if differentiable else None)

    def inputs(
        self, values: Sequence[ir.Value], examples: Sequence[Array], wanted: Sequence[bool]
    ) -> list[Tensor]:
        """Variables like these values. Each Size in their shapes is a new symbol."""
        made = {size: self.sizes.unknown(not self.in_region) for size in ir.sizes_in(values)}
        tensors = []
        for value, example, flag in zip(values, examples, wanted, strict=True):
            shape = tuple([made.get(length, length) for length in value.shape])
            tensors.append(self.variable(example, flag, shape))
            self.sizes.defined(tensors[-1]._box.value, shape, example.shape)
        return tensors

    def holder(self, size: sizes.Symbol | int) -> Tensor:
        """A tensor whose value is a Size, to be an argument of a node with regions."""
        if not isinstance(size, sizes.Symbol):
            known = self.lifted(ops.full((), size, dtype=np.dtype(int)))._box.value
            size = self.sizes.number(known, size, (size, size), True, self.scope)
        box = Traced(self, sizes.value_of(size), np.asarray(size.example), True)
        box.scope, box.symbol, box.is_real = size.scope, size, size.is_real
        return make(box)

    def guess(self) -> None:
        """Python is about to learn something of an example that was made up."""
        if self.is_cautious:
            raise Untraceable("Python needs a size that changes from step to step")
        self.has_guessed = True

    def emit(
        self,
        operator: Operator,
        arguments: Sequence[object],
        outputs: tuple[ir.Value, ...],
        scope: Scope | None = None,
    ) -> None:
        node = ir.Call(operator, tuple(arguments), outputs, self.locate())
        (scope or self.scope).nodes.append(node)

    def locate(self) -> ir.Origin | None:
        if self.origins is not None:
            return self.origin
        frame = origins.user_frame()
        if self.naming and frame is not None:
            for name, local in frame.f_locals.items():
                local = seen(local) if id(local) in STAND_INS else local
                tensor = getattr(local, "_tensor", None) if is_wrapped(local) else local
                if type(tensor) is Tensor and isinstance(tensor._box, Traced) and "." not in name:
                    tensor._box.value.suggest_name(name)
                    if isinstance(tensor._box.symbol, sizes.Symbol):
                        tensor._box.symbol.value.suggest_name(name)
        return origins.origin_of(frame)

    def lifted(self, tensor: Tensor) -> Tensor:
        """The tensor, or one like it, with a box of this trace."""
        box = tensor._box
        if box is None:
            tensor = make(self._box_for(tensor), tensor._edge)
        elif type(box) is not Traced:
            tensor = make(self._stand_in_for(box), tensor._edge)
        elif box.interpreter is self and box.scope.closed and (view := tensor._view) is not None:
            # A region took this view, so it is taken again out here.
            return self.lifted(views.retaken(view.base, view.steps(), view.cut))
        elif box.interpreter is not self or box.scope.closed:
            raise Untraceable("a tensor is used outside the traced call or loop that made it")
        elif box.is_lost:
            raise Untraceable(LOST)
        if tensor._edge is not None:
            tensor._box.live = True
        if self.in_region:
            self.reads(tensor)
        return tensor

    def entered(self, tensor: Tensor) -> Tensor:
        """`lifted`, unless a transform that is open here must see the tensor first."""
        box = tensor._box
        return tensor if box and box.interpreter.level > self.level else self.lifted(tensor)

    def as_size(self, integer: Tensor) -> sizes.Symbol | int | None:
        """None if each member of a batch has its own."""
        box = self.entered(integer)._box
        return box.as_size() if type(box) is Traced else None

    def _stand_in_for(self, box: Box) -> Traced:
        if not self.root.start < box.interpreter.level < self.level:
            raise Untraceable("dual and sharded tensors cannot enter a trace")
        if box not in self.scope.stand_ins:
            value, shape = ir.Value(sizes.recorded(box.shape), box.dtype), tuple(box.shape)
            made = self.scope.stand_ins[box] = Traced(self, value, example_of(box), True, shape)
            made.original, made.is_real = box, False
        return self.scope.stand_ins[box]

    def reads(self, tensor: Tensor) -> None:
        box, scope = tensor._box, self.scope
        source = box.original if box.scope is scope else box
        if source is not None and (tensor._edge is not None or box.value not in scope.outer):
            scope.outer[box.value] = make(source, tensor._edge)

    def is_outer(self, base: Tensor) -> bool:
        """Whether the tensor is from outside the current region."""
        box = base._box
        if type(box) is Traced:
            return box.scope is not self.scope or box.original is not None
        return box is None or box.interpreter.level < self.level

    def operand(self, tensor: Tensor) -> Traced:
        """The box to compute with. The graph says where a gradient stops, for a later replay."""
        box: Traced = tensor._box
        return box.detached(True) if box.live and not (mode.enabled and tensor._edge) else box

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
        outputs = general.recorded(operator, arguments, results)
        self.note_history(outputs)
        if "view" in operator.kind:
            self.layouts.viewed(operator, outputs, source)
            if arguments[0]._box.original is not None:
                self.scope.viewed.append(views.base_of(source))
        else:
            is_fixed = {*operator.layout} <= {"rows", "columns"}
            self.layouts.derived(outputs, () if is_fixed else general.tensors_in(arguments))
        return outputs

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
        boxes = ir.values_in(given, (Traced, sizes.Symbol))
        is_real = all([box.is_real for box in boxes])
        results, failed = self._evaluated(operator, given, examples, is_real)
        if not operator.tensor_positions and "dtype" in operator.names:
            given[operator.names.index("dtype")] = results[0].dtype  # No default is read later.
        varies = failed or bool(generators) or any([getattr(b, "varies", True) for b in boxes])
        is_real, found = is_real and not failed, None
        if self.sizes.symbols or "pointwise" not in operator.kind:
            found = shapes.stated(self.sizes, operator, given, results, is_real)
        # Nothing says that the shape of a pack's result does not depend on values.
        is_opaque = not (operator.kind or self.in_region or operator.built_in)
        said, check = found or ([result.shape for result in results], is_opaque)
        values = [ir.Value(sizes.recorded(s), r.dtype) for s, r in zip(said, results, strict=True)]
        self.emit(operator, ir.mapped(given, _value_of, (Traced, sizes.Symbol)), tuple(values))
        outputs, call = [], self.scope.nodes[-1]
        for value, shape, result in zip(values, said, results, strict=True):
            is_made_up = failed
            if found:
                self.sizes.defined(value, shape, result.shape)
                if not is_real and result.shape != tuple(map(sizes.example_of, shape)):
                    result, is_made_up = blank(shape, result.dtype), True
            outputs.append(box := Traced(self, value, result, varies, shape))
            box.is_real, box.is_view = is_real, is_made_up
            if not shape and value.dtype == np.int64:
                box.note_making(operator, given)
            if check:
                self.emit(primitives.REQUIRE_SHAPE, (value, value.shape), ())
        if varies and self.open_handlers:
            self.scope.nodes += handlers.keeping(call)
        return outputs

    def _evaluated(
        self, operator: Operator, given: list[Any], examples: list[Any], is_real: bool
    ) -> tuple[list[Array], bool]:
        """Examples of the results, and whether they had to be made up."""
        # If the function goes on after an error, it has branched on a value.
        earlier = self.refusal
        self.refusal = f"it handles an error of {operator.name}", None
        try:
            if (made := long_range(operator, examples)) is not None:
                found = made, True
            elif operator.built_in:
                found = general.evaluate(operator, examples), False
            else:
                with switched(interceptor=None):
                    found = general.evaluate(operator, examples), False
        except (*primitives.VALUE_ERRORS, MemoryError):
            # A branch may be there to keep these very values from the operator.
            is_certain = is_real and self.scope.runs
            made = None if is_certain else made_up(self.sizes, operator, given, examples)
            if made is None:
                self.has_guessed |= not is_real
                raise
            found = made, True
        self.refusal = earlier
        return found

    def may_write(self, base: Tensor) -> None:
        if self.in_region and self.is_outer(base):
            raise Untraceable("a loop's body writes to a tensor from outside it")

    def check(self, holds: Tensor, error: str, message: str) -> None:
        """Make the graph stop where one boolean is false."""
        while type((holds := self.entered(holds))._box) is not Traced:  # It is batched.
            holds = ops.all(holds._box.interpreter.stack_of(holds))
        box = holds._box
        if self.scope.runs and box.is_real and not box.example:
            raise Untraceable(f"it raises {error}: {message}") from ValueError(message)
        self.emit(primitives.CHECK, (box.value, error, message), ())

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        if mode.interceptor is not self:
            raise RuntimeError(LEAKED)
        self.may_write(base)
        if not mode.enabled and base._edge is not None:
            raise Untraceable("a tensor that requires grad is written to outside its graph")
        if base._box is None:
            if id(root_of(base._array)) in self.guarded:
                raise Untraceable("it writes to a captured ndarray through a tensor")
            self.note_plain(base)
        if any(ir.repeats(step.operator) for step in region.steps):
            raise Untraceable("a write goes through expand()")
        lying = layouts.strided(base)
        if strides.overlaps(lying.shape, lying.strides, lying.itemsize):
            raise Untraceable("it writes to an array several of whose elements are one in memory")
        self.layouts.written(base)
        steps = tuple(step for step in region.steps if not _takes_all(step))
        region = region._replace(steps=steps)
        if region.indices is not None and value.ndim:
            value = self._fitted(region, base, value)
        written = layouts.lay(region.replaced(base, value), lying.strides)
        self.layouts.viewed(None, [written], base)
        return written

    def note_plain(self, base: Tensor) -> None:
        """A tensor from before the trace is about to get a box."""
        self.written[id(base)] = weakref.ref(base), base._array, base._edge

    def _fitted(self, region: Region, base: Tensor, value: Tensor) -> Tensor:
        """A value of unknown length must have that of the place, for its gradient to have it."""
        lengths = ir.values_in(value._payload.shape, sizes.Symbol)
        if lengths and (self.in_region or not sizes.is_real(*lengths)):
            place = ops.index(region.view_of(base), region.indices)._payload.shape
            return ops.expand(value, place) if len(place) >= value.ndim else value
        return value

    def differentiating(self, tensors: Sequence[Tensor]) -> None:
        self.targets.update(self.lifted(tensor)._edge for tensor in tensors)

    def unseen(self, tensor: Tensor | None, purpose: str) -> None:
        """Python reads a plain tensor's values, or with None does what no graph can repeat."""
        if tensor is None:
            raise Untraceable(f"{purpose} has no place in a graph")

    def apply(self, node: ir.Nested, arguments: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of a node like this one on these arguments. They have no history."""
        boxes = [self.operand(self.lifted(tensor)) for tensor in arguments]
        node = node.replace(arguments=tuple(box.value for box in boxes), origin=self.locate())
        has_loop = any(isinstance(part, ir.Loop) for part in ir.walk([node]))
        is_real = bool(self.run) and self.scope.runs and all(box.is_real for box in boxes)
        is_real = is_real and (self.is_cautious or not has_loop)
        outputs = ir.outputs_of(node)
        born = [size for size in ir.sizes_in(outputs) if size not in self.sizes.symbols]
        names: dict[ir.Value, ir.Value] = {n: self.sizes.unknown(is_real).value for n in born}
        outputs = tuple([ir.like(value, names) for value in outputs])
        self.scope.nodes.append(node := node.replace(outputs=outputs))
        said = [self.sizes.shape_of(value) for value in outputs]
        if is_real and self.run is not None:
            arrays = ran(self.run, self.sizes, node, boxes, names.values())
        else:  # A carry's first value is likelier than zeros to suit what is done with its last.
            arrays = [np.array(box.example, order="C") for box in boxes[: node.carries]]
            arrays += [*map(blank, said, [value.dtype for value in outputs])][node.carries :]
        results = []
        for value, array, shape in zip(outputs, arrays, said, strict=True):
            self.sizes.defined(value, shape, np.shape(array))
            results.append(make(box := Traced(self, value, array, True, shape)))
            box.is_real = is_real
        return results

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
        key = ir.contents_of(array)
        if key not in self._constants:
            self._constants[key] = ir.constant(array)
            if self.naming:
                self.originals[key] = array
        box = Traced(self, self._constants[key], array, False)
        box.scope = self.root
        return box


def _takes_all(step: Step) -> bool:
    is_slice = ir.subscripts(step.operator)
    return is_slice and all(item is ... or item == slice(None) for item in step.options[0])


def source_of(like: Array | Box) -> Source:
    node = Source()
    node.start((), like.shape, like.dtype)
    return node


def _value_of(item: Traced | sizes.Symbol) -> ir.Value:
    return item.value if isinstance(item, Traced) else sizes.value_of(item)


def _example_of(item: Traced | sizes.Symbol) -> object:
    return item.example if isinstance(item, Traced) else sizes.example_of(item)
