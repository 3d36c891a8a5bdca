"""The node that runs a user's own backward, and does not trust it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gradsmith.autograd._closures import Owed
from gradsmith.autograd._context import Call, FunctionCtx
from runtime.autograd.batching.memberwise import memberwise
from runtime.dispatch import general, saved
from runtime.dispatch.boxes import has_tangent, is_batched
from runtime.dispatch.gradients import Gradients, fitted
from runtime.errors import describe
from runtime.graph import escapes
from runtime.graph.nodes import AccumulateGrad, Edges, Node, Refusal, Values
from runtime.graph.recording import announce, mode
from runtime.memory import write_log
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make


class FunctionNode(Node):
    """The base of every Function's backward class.

    It has an edge for each tensor argument, and then for each tensor that `forward` closes over.
    """

    repeatable = False  # The user's backward may have effects.
    is_pure = False  # Its last call showed none, so it may be called again to follow exact zeros.

    def attach(
        self,
        call: Call,
        arguments: Sequence[Any],
        known: Mapping[str, Tensor],
        results: list[Any],
        closed: Sequence[Node],
    ) -> None:
        """Become the history of the differentiable ones among `results`."""
        self.call = call
        self.positions = [at for at, value in enumerate(arguments) if isinstance(value, Tensor)]
        edges = (*(arguments[at]._edge for at in self.positions), *closed)
        likes = [call.outputs[at] for at in call.differentiable]
        self.start(edges, *(likes[0] if len(likes) == 1 else (None, None)))
        roles = [role for role in (*call.for_backward, *call.stashed.values()) if role]
        inputs = tuple(f"input {at}" for at in self.positions)
        vars(self).update(
            inputs=(*inputs, *(f"closure {at}" for at in range(len(closed)))),
            outputs=tuple(f"output {at}" for at in call.differentiable),
            saves=dict.fromkeys(roles, inputs),
        )
        self.saved = tuple(known[role]._payload for role in self.saves)
        # These belong to a graph that the forward built for itself, or to a closure.
        self.foreign = {role: known[role] for role in call.intermediates if known[role]._edge}
        extras = self.extend()
        extras.needs_operators = True
        if len(likes) > 1:
            extras.ports = [[None, *like, None] for like in likes]
        if any(t._box is not None for t in general.tensors_in([*arguments, *results])):
            general.note_boxed(self)
        announce(self)
        for index, at in enumerate(call.differentiable):
            results[at]._edge = self.output(index)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        known = self._by_role(saved.tensors(self, saved.payloads(self)))
        return tuple(role and known[role] for role in self.call.for_backward)

    def __getattr__(self, name: str) -> Any:
        """In PyTorch `grad_fn` is the `ctx`, so its attributes are found here too."""
        call = vars(self).get("call")
        if call is None or name not in call.attributes:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return call.attributes[name]

    def _by_role(self, values: Sequence[Tensor]) -> dict[str, Tensor]:
        """A leaf is handed back as itself, so that its `.grad` and attributes can be read."""
        known = dict(zip(self.saves, values, strict=True))
        for role, tensor in known.items():
            leaf = tensor._edge.variable if type(tensor._edge) is AccumulateGrad else None
            if role in self.foreign:
                known[role] = self.foreign[role]
            elif leaf is not None and leaf._payload is tensor._payload:
                known[role] = leaf
        return known

    def on_tensors(self, grad: Any, wanted: Edges, values: Any, options: Values) -> list[Any]:
        call, known = self.call, self._by_role(values)
        moving = any(self in level.saved_tangents for level in tuple(saved.open_levels))
        guard = Guard(call, "backward", self.edges, moving)
        incoming = self._incoming(grad)
        closed = wanted[len(self.positions) :]
        owed = Owed(call.function.__name__, closed)
        stamp = write_log.latest
        returned = guard.run(call.for_backward, known, incoming)
        self.is_pure = stamp == write_log.latest and not guard.took_values
        owed.check()
        count = len(call.needs_input_grad)
        if len(returned) < count or any(extra is not None for extra in returned[count:]):
            raise RuntimeError(
                f"{guard.name} must return a gradient or None for each of the {count} arguments of "
                f"forward, and returned {len(returned)}"
            )
        for at in range(count):
            if at not in self.positions and returned[at] is not None:
                raise RuntimeError(
                    f"{guard.name} returned a gradient for argument {at}, which is not a tensor"
                )
        return [
            None if edge is None else _checked(guard.name, at, returned[at], edge)
            for at, edge in zip(self.positions, wanted, strict=False)
        ] + [None] * len(closed)

    def _incoming(self, grad: Tensor | Gradients) -> list[Any]:
        """A gradient for each output: a copy, since the user's code may write to it."""
        call = self.call
        arrived = grad if type(grad) is Gradients else [grad]
        by_output = dict(zip(call.differentiable, arrived, strict=True))
        incoming: list[Any] = [None] * len(call.outputs)
        for at, like in enumerate(call.outputs):
            if by_output.get(at) is not None:
                incoming[at] = ops.clone(by_output[at])
            elif like is not None and call.materialize:
                incoming[at] = ops.zeros(like[0], dtype=like[1])
        return incoming


def _checked(name: str, position: int, grad: object, edge: Node) -> Tensor | None:
    if grad is None:
        return None
    if isinstance(grad, Tensor) and grad.dtype.kind in ("f", edge.dtype.kind):
        # As in PyTorch, a gradient may have a shape that its input was broadcast to.
        sizes = zip(reversed(grad.shape), reversed(edge.shape), strict=False)
        if grad.dim() >= len(edge.shape) and all(goal in (size, 1) for size, goal in sizes):
            # The user's code may use this memory again before the gradient has been added up.
            return ops.clone(fitted(grad, edge))
    raise RuntimeError(
        f"{name} returned an invalid gradient for argument {position}: expected a tensor with the "
        f"shape and dtype {edge.dtype}{list(edge.shape)}, got {describe(grad)}"
    )


class Guard:
    """Runs a user's derivative so that differentiating it again is right, or is an error.

    `edges` are those of the Function's inputs, and `moving` says whether they have tangents.
    """

    took_values = False

    def __init__(self, call: Call, method: str, edges: Sequence[Any], moving: bool) -> None:
        self.call, self.method, self.moving = call, method, moving
        self.name = f"{call.function.__name__}.{method}"
        self.edges = [edge for edge in edges if edge is not None and mode.enabled]

    def run(
        self, roles: Sequence[Any], known: dict[str, Tensor], given: Sequence[Any]
    ) -> list[Any]:
        def on_member(values: list[Any]) -> list[Any]:
            own = dict(zip(known, values[len(given) :], strict=True))
            return self._run(roles, own, general.each_tensor(values[: len(given)], ops.clone))

        if any(map(is_batched, general.tensors_in([*given, *known.values()]))):
            return memberwise(self.name, on_member, [*given, *known.values()])
        return self._run(roles, known, given)

    def _run(
        self, roles: Sequence[Any], known: dict[str, Tensor], given: Sequence[Any]
    ) -> list[Any]:
        opaque = self.call.opaque
        for role in self.call.intermediates & known.keys():
            if known[role]._edge is not None:  # The user's own graph needs this very tensor.
                opaque = True
                continue
            cause = (
                f"it keeps a value ({role}) that is neither an input nor a differentiable output, "
                "so how that varies is not known. Save the inputs, and compute it from them"
            )
            known[role] = self._refusing(known[role], [], cause)
        context = FunctionCtx(self.call, tensors=(roles, known))
        handed = general.tensors_in([*given, *known.values()])
        edges = [tensor._edge for tensor in handed if tensor._edge is not None and mode.enabled]
        self.moving = self.moving or any(map(has_tangent, handed))
        with escapes.watched() as escaped:
            result = getattr(self.call.function, self.method)(context, *given)
        results = list(result) if isinstance(result, tuple | list) else [result]
        self.took_values |= escaped.values
        if escaped.history:
            cause = (
                "it is once_differentiable, or leaves the graph through detach(), numpy(), item() "
                "or no_grad"
            )
        elif opaque:
            cause = "it keeps values on ctx that were computed outside the graph"
        else:
            return results
        return [self._refusing(r, edges, cause) if isinstance(r, Tensor) else r for r in results]

    def _refusing(self, tensor: Tensor, edges: Sequence[Node], cause: str) -> Tensor:
        reason = f"{self.name} cannot be differentiated twice: {cause}."
        if self.moving:
            raise RuntimeError(reason)
        edges = [*self.edges, *edges]
        if not edges or tensor.dtype.kind not in "fc":
            return tensor
        return make(tensor._payload, Refusal([*edges, tensor._edge], tensor._payload, reason))
