"""Operations whose derivative a user writes by hand."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

from gradsmith._tensors import is_wrapped
from gradsmith.autograd._closures import advice
from gradsmith.autograd._context import Call, FunctionCtx, assign_roles
from gradsmith.autograd._function_node import FunctionNode, Guard
from runtime.autograd.batching.memberwise import memberwise
from runtime.autograd.forward_mode import Level
from runtime.autograd.planning import closed_over
from runtime.dispatch import boxes, general, views, writes
from runtime.dispatch.boxes import has_tangent
from runtime.dispatch.saved import buffers_of
from runtime.errors import BadType, describe
from runtime.graph import escapes
from runtime.graph.nodes import AccumulateGrad, Node, rebind
from runtime.graph.recording import mode, switched
from runtime.memory import write_log
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class Function:
    """Subclass it with the static methods `forward` and `backward`, and call `apply`."""

    _node_class: ClassVar[type[FunctionNode]]

    # Their signatures are the subclass's own, so none is declared.
    forward: Any  # (ctx, *inputs), or just (*inputs) where there is a `setup_context`.
    setup_context: Any  # (ctx, inputs, output)
    backward: Any  # (ctx, *output_gradients), to a gradient for each input.
    jvp: Any  # (ctx, *input_tangents), to a tangent for each output.

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        if "vjp" in vars(cls):
            if "backward" in vars(cls):
                raise TypeError(f"{cls.__name__} defines both backward and vjp; keep one")
            cls.backward = vars(cls)["vjp"]
        if not hasattr(cls, "backward"):
            cls.backward = classmethod(_no_backward)
        cls._node_class = type(f"{cls.__name__}Backward", (FunctionNode,), {"__doc__": None})

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise RuntimeError(f"call {type(self).__name__}.apply(...), and not an instance")

    @classmethod
    def apply(cls, *arguments: object, **keywords: object) -> Any:
        """Run `forward`, and record `backward` as its derivative."""
        if not hasattr(cls, "forward"):
            raise NotImplementedError(f"{cls.__name__} has no forward")
        given = _by_position(cls, arguments, keywords)
        inputs = [v.__gradsmith_tensor__() if is_wrapped(v) else v for v in given]
        _refuse_hidden_tensors(cls, inputs)
        if any(isinstance(v, Tensor) and boxes.is_batched(v) for v in inputs):
            outputs, several = _on_each_member(cls, inputs)
        else:
            call, _, outputs, several = _apply(cls, inputs)
            for at, position in call.dirty.items():
                outputs[at] = _rewritten(inputs[position], outputs[at])
        if any(map(is_wrapped, given)):
            from gradsmith.numpy._array import wrap

            outputs = [wrap(out) if isinstance(out, Tensor) else out for out in outputs]
        return tuple(outputs) if several else outputs[0]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Run a `backward` outside the graph. Differentiating its result is then an error."""

    @functools.wraps(backward)
    def outside_the_graph(ctx: FunctionCtx, *grads: object) -> Any:
        escapes.note()
        with switched(enabled=False):
            return backward(ctx, *grads)

    return outside_the_graph


def _no_backward(function: type, ctx: FunctionCtx, *grads: object) -> NoReturn:
    raise NotImplementedError(f"{function.__name__} has no backward, so it has no gradient")


def _by_position(
    function: type[Function], arguments: Sequence[Any], keywords: dict[str, Any]
) -> Sequence[Any]:
    separate = hasattr(function, "setup_context")
    if not keywords and not separate:
        return arguments
    context = () if separate else (None,)
    bound = inspect.signature(function.forward).bind(*context, *arguments, **keywords)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{function.__name__}.forward cannot have keyword-only arguments")
    return bound.args[len(context) :]


def _refuse_hidden_tensors(function: type[Function], inputs: Sequence[Any]) -> None:
    for at, value in enumerate(inputs):
        for item in general.contents(value) if isinstance(value, list | tuple | dict) else ():
            tensor = item.__gradsmith_tensor__() if is_wrapped(item) else item
            if isinstance(tensor, Tensor) and (
                general.is_recorded([tensor]) or has_tangent(tensor)
            ):
                raise BadType(
                    f"{function.__name__}.apply: argument {at} is a {type(value).__name__} with a "
                    "tensor inside that would get no derivative. Pass that tensor as an argument "
                    "of its own, or detach it."
                )


def _apply(
    function: type[Function], inputs: list[Any]
) -> tuple[Call, dict[str, Tensor], list[Any], bool]:
    """The call, each role's tensor, the outputs, and whether those came as a tuple."""
    level = boxes.interpreter_for([value for value in inputs if isinstance(value, Tensor)])
    if not isinstance(level, Level):
        return _forward(function, inputs)
    primals = [level.primal(v) if isinstance(v, Tensor) else v for v in inputs]
    tangents = [level.tangent(v) if isinstance(v, Tensor) else None for v in inputs]
    moving = any(tangent is not None for tangent in tangents)
    if moving and not hasattr(function, "jvp"):
        raise NotImplementedError(
            f"{function.__name__} has no jvp, so forward mode cannot go through it"
        )
    call, known, outputs, several = _apply(function, primals)
    if moving:
        pushed = _jvp(call, known | _by_role(primals, outputs), primals, tangents)
        node = general.node_of(general.tensors_in(outputs))
        if node is not None:
            by_role = _by_role(tangents, pushed)
            level.remember(node, [by_role.get(role) for role in node.saves])
        outputs = [
            level.dual(out, tangent, is_seed=False)
            for out, tangent in zip(outputs, pushed, strict=True)
        ]
    return call, known, outputs, several


def _on_each_member(function: type[Function], inputs: list[Any]) -> tuple[list[Any], bool]:
    """The user's code may need values, so under `vmap` it is given one member at a time."""
    seen: dict[str, Any] = {}

    def on_member(values: list[Any]) -> list[Any]:
        call, _, outputs, seen["several"] = _apply(function, general.each_tensor(values, ops.clone))
        seen["dirty"] = call.dirty
        return outputs

    outputs = memberwise(function.__name__, on_member, inputs)
    for at, position in seen["dirty"].items():
        writes.overwrite(inputs[position], outputs[at])
        outputs[at] = inputs[position]
    return outputs, seen["several"]


def _by_role(inputs: Sequence[Any], outputs: Sequence[Any]) -> dict[str, Any]:
    roles = {f"input {at}": value for at, value in enumerate(inputs)}
    return roles | {f"output {at}": value for at, value in enumerate(outputs)}


def _forward(
    function: type[Function], inputs: list[Any]
) -> tuple[Call, dict[str, Tensor], list[Any], bool]:
    given = [value._edge for value in inputs if isinstance(value, Tensor)]
    call = Call(function, tuple(isinstance(v, Tensor) and v._edge is not None for v in inputs))
    marks: dict[str, Any] = {}
    ctx = FunctionCtx(call, marks)
    start = write_log.tick()
    used: set[Node | None] = set()
    listening = mode.enabled or mode.unrecorded is not None
    with (
        switched(enabled=False, unrecorded=used if listening else None),
        escapes.watched() as escaped,
    ):
        if hasattr(function, "setup_context"):
            result = function.forward(*inputs)
            function.setup_context(ctx, tuple(inputs), result)
        else:
            result = function.forward(ctx, *inputs)
    several = isinstance(result, tuple)
    outputs = list(result) if several else [result]
    returned = general.tensors_in(outputs)
    if any(map(has_tangent, returned)):  # The inputs came without theirs.
        raise RuntimeError(advice(function.__name__, "a tensor that has a tangent"))
    closed = closed_over([*used, *(tensor._edge for tensor in returned)], given, start)
    if not mode.enabled and mode.unrecorded is not None:  # This is inside another Function.
        mode.unrecorded.update(given, closed)
    recording = mode.enabled and (any(call.needs_input_grad) or bool(closed))
    _read_marks(call, marks, inputs, outputs)
    tracked = recording or bool(mode.levels)
    if tracked:
        _check_forward(call, inputs, outputs, start)
    known = assign_roles(call, marks, inputs, outputs, escaped.values)
    marks.clear()
    results: list[Any] = []
    for at, output in enumerate(outputs):
        if isinstance(output, Tensor) and (tracked or output._edge):
            # A write through an alias would change one value and the other's history.
            others = [] if at in call.dirty else general.tensors_in([*inputs, *results])
            shared = any(views.shares_memory(output._payload, t._payload) for t in others)
            if tracked and (shared or _needs_a_copy(call, at, output)):
                with switched(enabled=False):
                    output = known[f"output {at}"] = ops.clone(output)
            output = make(writes.alias(output)._payload)
        results.append(output)
    if recording and call.differentiable:
        function._node_class().attach(call, inputs, known, results, closed)
    return call, known, results, several


def _needs_a_copy(call: Call, at: int, output: Tensor) -> bool:
    """Whether `_rewritten` will write this dirty output over its input a second time."""
    return at in call.dirty and (output._view is not None or bool(mode.levels))


def _read_marks(call: Call, marks: dict[str, Any], inputs: list[Any], outputs: list[Any]) -> None:
    def position(tensor: Tensor, values: list[Any], problem: str) -> int:
        for at, value in enumerate(values):
            if value is tensor:
                return at
        raise RuntimeError(f"{call.function.__name__}.forward {problem}")

    for tensor in marks.get("mark_dirty", ()):
        at = position(tensor, outputs, "must return every tensor that it marks dirty")
        call.dirty[at] = position(tensor, inputs, "can only mark its inputs dirty")
    fixed = marks.get("mark_non_differentiable", ())
    for tensor in fixed:
        position(tensor, outputs, "can only mark its outputs non-differentiable")
    for at, output in enumerate(outputs):
        payload: Any = output._payload if isinstance(output, Tensor) else None
        call.outputs.append(None if payload is None else (payload.shape, payload.dtype))
        if payload is not None and payload.dtype.kind in "fc":
            if not any(output is tensor for tensor in fixed):
                call.differentiable.append(at)


def _check_forward(call: Call, inputs: list[Any], outputs: list[Any], start: int) -> None:
    name = call.function.__name__
    for at, value in enumerate(inputs):
        if isinstance(value, Tensor) and at not in call.dirty.values() and write_log.latest > start:
            written = any(write_log.overwritten_since(a, start) for a in buffers_of(value._payload))
            if written and value._edge is not None:
                raise RuntimeError(
                    f"{name}.forward wrote to argument {at} in place. Call ctx.mark_dirty on it, "
                    "and return it."
                )
    if len(outputs) == 1 and not isinstance(outputs[0], Tensor | None):
        raise BadType(
            f"{name}.forward must return a tensor or a tuple, got {describe(outputs[0])}, which "
            "would have no gradient"
        )


def _rewritten(target: Tensor, output: Tensor) -> Tensor:
    """A dirty input, with the history of the output that stands for it."""
    if target._view is not None or mode.levels or type(target._edge) is AccumulateGrad:
        writes.overwrite(target, output)
    elif mode.enabled:
        rebind(target, output._edge)
        views.invalidate(target)
    return target


def _jvp(call: Call, known: dict[str, Any], primals: list[Any], tangents: list[Any]) -> list[Any]:
    """A tangent, or None, for each output."""
    given = []
    for primal, tangent in zip(primals, tangents, strict=True):
        if tangent is not None:
            tangent = ops.clone(tangent)
        elif isinstance(primal, Tensor) and primal.dtype.kind in "fc" and call.materialize:
            tangent = ops.zeros(primal.shape, dtype=primal.dtype)
        given.append(tangent)
    tensors = [value for value in primals if isinstance(value, Tensor)]
    guard = Guard(call, "jvp", [t._edge for t in tensors], any(map(has_tangent, tensors)))
    roles = call.for_forward or call.for_backward
    used = {role: known[role] for role in (*roles, *call.stashed.values()) if role}
    returned = guard.run(roles, used, given)
    if len(returned) != len(call.outputs):
        raise RuntimeError(
            f"{guard.name} must return a tangent or None for each of the {len(call.outputs)} "
            f"outputs, and returned {len(returned)}"
        )
    pushed: list[Any] = [None] * len(returned)
    for at in call.differentiable:
        tangent, (shape, dtype) = returned[at], call.outputs[at]
        if tangent is not None:
            kinds = ("f", dtype.kind)
            if not (
                isinstance(tangent, Tensor)
                and tangent.shape == shape
                and tangent.dtype.kind in kinds
            ):
                raise RuntimeError(
                    f"{guard.name} returned an invalid tangent for output {at}: expected "
                    f"{dtype}{list(shape)}, got {describe(tangent)}"
                )
            pushed[at] = ops._cast(tangent, dtype)
    return pushed
