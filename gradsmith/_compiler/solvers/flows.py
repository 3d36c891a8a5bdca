"""The derivatives of the solution of an initial value problem.

With few parameters, the sensitivities are integrated beside the state. With many, the adjoint is
integrated backwards. The first is a larger problem of the same kind, and the derivative of the
second is that of the problem with a tangent beside its state. So two rules give every order.
"""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.ir.recipes import Argument, Invocation, Method, Output, Recipe
from gradsmith._compiler.solvers import watching
from gradsmith._compiler.solvers.callbacks import Callback, Closure, sketched
from gradsmith._compiler.solvers.nodes import Pass, Solver, each, flattened, unflattened
from gradsmith._transforms._implicit import moves
from gradsmith._transforms._sparse.colouring import coloured
from gradsmith._transforms._vmap import vmap
from runtime.dispatch.boxes import detach, is_batched
from runtime.graph.recording import mode
from runtime.kernels import flows
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

EXPLICIT = ("RK23", "RK45", "DOP853")
_WIDEST = 500  # Sensitivities, for a few outputs. Beyond this the adjoint is cheaper.
_MOST_STORED = 1 << 24
_UNROLLED = 3  # Rows of a Jacobian, for which a batch does not pay.
_NUDGE = 1e-13  # Of the span. At its ends the slope is the one from inside.
_HEAD = 7


class Settings(NamedTuple):
    method: str
    rtol: float
    max_step: float
    band: int
    pattern: Any  # A CSR array that has the entries of the Jacobian, or None.


class Given(NamedTuple):
    """A node's arguments. The first state is in parts, since only some of them may move."""

    times: Tensor
    t0: Tensor
    known: Tensor  # SciPy's states at the times, one in each row.
    needed: Tensor  # A mask of the times.
    atol: Tensor
    mesh: Tensor
    critical: Tensor
    starts: list[Tensor]
    parameters: list[Tensor]

    def flat(self) -> list[Tensor]:
        return [*self[:_HEAD], *self.starts, *self.parameters]  # type: ignore[list-item]


_TIMES, _T0, _KNOWN, _NEEDED, _ATOL, _MESH, _CRITICAL = map(Argument, range(_HEAD))


@dataclasses.dataclass(eq=False)
class Flow:
    """The states at given times. `field` takes the time, the state and the parameters."""

    field: Callback
    sizes: tuple[int, ...]  # Of the parts of the first state.
    settings: Settings
    is_dense: bool = False  # It serves one solution, which may be asked for again at other times.
    parent: Flow | None = None  # This is the derivative of that one,
    moving: Sequence[int] = ()  # by these inputs of its field.

    def __post_init__(self) -> None:
        self.size, self.first = sum(self.sizes), _HEAD + len(self.sizes)
        self.count = self.first + len(self.field.examples) - 2
        self.original: Flow = self.parent.original if self.parent else self
        self.made: dict[object, Any] = {}
        call: Invocation | Argument = _KNOWN
        if self.parent is not None:
            field = self.field.function("field", self.first, 2)
            visit = self.parent._visit(self.moving, self.first)
            kept = types.SimpleNamespace(solution=None) if self.is_dense else None
            arguments = field, visit, self._course(field), _T0, self._start(), _NEEDED, kept
            call = Invocation(flows.states, arguments)
        outputs = (Output((_TIMES, self.size)),)
        self.node = Solver("flow", self.count, Recipe(call, outputs), self._rule)

    def __call__(self, given: Given) -> Tensor:
        return self.node(*given.flat())[0]

    def unpacked(self, values: Sequence[Tensor]) -> Given:
        rest, parts = list(values[_HEAD : self.count]), len(self.sizes)
        return Given(*values[:_HEAD], rest[:parts], rest[parts:])  # type: ignore[call-arg, arg-type]

    def _start(self) -> Invocation:
        return Invocation(np.concatenate, ([*map(Argument, range(_HEAD, self.first))],))

    def _course(self, field: Any) -> Invocation:
        name, rtol, max_step, band, _ = self.settings
        method, jacobian = (
            (Method(name, field), None) if name in EXPLICIT else (name, self._jacobian())
        )
        given = method, rtol, _ATOL, max_step, band, jacobian, _MESH, _CRITICAL, _TIMES, _KNOWN
        return Invocation(flows.Course, given)

    def _jacobian(self) -> Invocation:
        """Of the user's own field. A large one is as sparse as SciPy was told that it is."""
        field, size, band = self.original.field, self.original.size, self.settings.band
        pattern: object = None
        count = size
        if size > flows.DENSE and self.settings.pattern is not None:
            colours = coloured(self.settings.pattern, False).rows
            pattern, count = (*self.settings.pattern.nonzero(), colours), int(colours.max()) + 1
        elif size > flows.DENSE and 2 * band + 1 < size:
            pattern, count = Invocation(flows.band_pattern, (size, band)), 2 * band + 1

        def rows(seeds: Tensor, *given: Tensor) -> list[Tensor]:
            return _mapped(field.pulled([1]), [seeds], list(given))

        examples = [np.eye(count, size), *field.examples]
        made = field.once(("jacobian", count), lambda: sketched(rows, examples))
        return Invocation(flows.assembled, (made.function("rows", self.first, 3), size, pattern))

    def _visit(self, moving: Sequence[int], first: int) -> Invocation | None:
        """It watches the state of this flow, or of a derivative that begins with that state."""
        marked = watching.watched(self.field, [1, *moving], self.parent is not None)
        if marked is None:
            return None
        function = marked.function("switches", first, 2, True)
        return watching.watch(function, self.size, self.parent is not None, flows.REMEDY)

    def _rule(self, given: Pass) -> dict[int, Tensor]:
        ours, (states,), (grad,) = self.unpacked(given.arguments), given.results, given.grads
        return self.gradients(ours, states, grad, given.chosen)

    def slopes(self, given: Given, times: Tensor, states: Tensor) -> Tensor:
        farthest = ops.sum(detach(given.times - given.t0))
        inward = ops.where(times == given.t0, farthest, detach(given.t0 - times))
        return each(self.field, 2)(times + _NUDGE * inward, states, *given.parameters)[0]

    def gradients(
        self, given: Given, states: Tensor, grad: Tensor, wanted: Sequence[int]
    ) -> dict[int, Tensor]:
        """Of the wanted arguments, by position."""
        found, starts = {}, range(_HEAD, self.first)
        chosen = sorted(
            {at for at in wanted if at >= _HEAD}.union(starts if _T0.at in wanted else ())
        )
        if chosen:
            values = given.flat()
            likes = [values[at] for at in chosen]
            is_few = self._is_few(sum(tensor.numel() for tensor in likes), given.times.shape[0])
            total = (self._by_sensitivities if is_few else self._by_adjoint)(given, grad, chosen)
            found = dict(zip(chosen, unflattened(total, likes), strict=True))
        if _TIMES.at in wanted:
            found[_TIMES.at] = ops.sum(grad * self.slopes(given, given.times, states), 1)
        if _T0.at in wanted:
            slope = self.slopes(given, given.t0[None], flattened(given.starts)[None])[0]
            found[_T0.at] = -ops.dot(flattened([found[at] for at in starts]), slope)
        return found

    def _is_few(self, directions: int, outputs: object) -> bool:
        """The adjoint starts afresh at each output, and a dense solution may have any number."""
        count = 100 if self.is_dense else outputs if type(outputs) is int else 1
        width = self.size * directions
        is_cheap = directions <= 1 or width <= _WIDEST * max(1, count / 10)
        return is_cheap and width * count <= _MOST_STORED

    def _inputs(self, chosen: Sequence[int]) -> list[int]:
        """The field's inputs that the chosen arguments are."""
        return [at - self.first + 2 for at in chosen if at >= self.first]

    def _by_sensitivities(self, given: Given, grad: Tensor, chosen: list[int]) -> Tensor:
        key = "sensitivities", *chosen
        if key not in self.made:
            self.made[key] = self._with_sensitivities(chosen)
        flow, start = self.made[key]
        values = given.flat()
        units = _units([values[at] for at in chosen])
        atol = ops.cat([given.atol, ops.reshape(ops.outer(1 / units, given.atol), (-1,))])
        if not (moves(grad) or is_batched(grad)):
            given = given._replace(needed=ops.any(grad != 0, 1))
        states = flow(given._replace(atol=atol, starts=[*given.starts, wrap(start)]))
        columns = ops.reshape(states[:, self.size :], (states.shape[0], units.numel(), self.size))
        return ops.sum(columns * ops.unsqueeze(grad, 1), (0, 2))

    def _with_sensitivities(self, chosen: list[int]) -> tuple[Flow, np.ndarray]:
        """Each row of the sensitivities is the derivative of the state by one chosen number."""
        field, size, inputs = self.field, self.size, self._inputs(chosen)
        blocks = np.split(np.arange(size), np.cumsum(self.sizes)[:-1])
        ones = [place for at in chosen if at < self.first for place in blocks[at - _HEAD]]
        count = len(ones) + sum(field.examples[at].size for at in inputs)
        start = np.zeros((count, size))
        start[np.arange(len(ones)), ones] = 1

        def wider(t: Tensor, z: Tensor, *parameters: Tensor) -> list[Tensor]:
            given, rows = [t, z[:size], *parameters], ops.reshape(z[size:], (count, size))
            if size <= count:
                (jacobian,) = _mapped(_row(field, inputs), [wrap(np.eye(size))], given)
                slopes = ops.matmul(rows, jacobian[:, :size].T)
                if inputs:
                    forcing, zeros = jacobian[:, size:].T, wrap(np.zeros((len(ones), size)))
                    slopes = slopes + (ops.cat([zeros, forcing]) if ones else forcing)
            else:
                basis = wrap(np.eye(count)[:, len(ones) :])
                tangents = unflattened(basis, [given[at] for at in inputs]) if inputs else []
                (slopes,) = _mapped(field.pushed([1, *inputs]), [rows, *tangents], given)
            return [ops.cat([*field(*given), ops.reshape(slopes, (-1,))])]

        t, y, *rest = field.examples
        examples = [t, np.r_[y, start.ravel()], *rest]
        made = field.once(("wider", self.sizes, *chosen), lambda: sketched(wider, examples))
        sizes = *self.sizes, start.size
        return Flow(made, sizes, self.settings, self.is_dense, self, inputs), start.ravel()

    def _by_adjoint(self, given: Given, grad: Tensor, chosen: list[int]) -> Tensor:
        key = "adjoint", *chosen
        if key not in self.made:
            self.made[key] = self._adjoint(chosen)
        values = given.flat()
        parameters = [values[at] for at in chosen if at >= self.first]
        units = _units(parameters) if parameters else wrap(np.zeros(0))
        if mode.transposing:  # Forward mode reads only this call's derivative, and zeros are quick.
            grad = grad - detach(grad)
        (total,) = self.made[key](*values, grad, units)
        starts = unflattened(total[: self.size], given.starts)
        return ops.cat(
            [*(starts[at - _HEAD] for at in chosen if at < self.first), total[self.size :]]
        )

    def _adjoint(self, chosen: list[int]) -> Solver:
        """Its arguments are ours, the cotangents, and the sizes of the chosen parameters."""
        field, size, inputs = self.field, self.size, self._inputs(chosen)
        t, y, *rest = field.examples
        total = np.ones(size + sum(field.examples[at].size for at in inputs))

        def backward(t: Tensor, z: Tensor, y: Tensor, *parameters: Tensor) -> list[Tensor]:
            return _row(field, inputs)(-z[:size], t, y, *parameters)

        def rule(given: Pass) -> dict[int, Tensor]:
            key = "tangent", *inputs
            if key not in self.made:
                self.made[key] = self._with_tangent(inputs)
            return self._second_order(self.made[key], inputs, given)

        there = field.function("field", self.first, 2)
        made = field.once(("backward", *inputs), lambda: sketched(backward, [t, total, y, *rest]))
        back = made.function("backward", self.first, 3)
        name, visit = self.settings.method, self._visit(inputs, self.first)
        grads, units = Argument(self.count), Argument(self.count + 1)
        method = Method(name, back) if name in EXPLICIT else name
        given = there, back, visit, self._course(there), method, _T0, self._start(), grads, units
        recipe = Recipe(Invocation(flows.adjoint, given), (Output(total.shape),))
        return Solver("adjoint", self.count + 2, recipe, rule)

    def _with_tangent(self, inputs: list[int]) -> Flow:
        """The tangents of the chosen parameters are further parameters."""
        field, size = self.field, self.size
        t, y, *rest = field.examples

        def wider(t: Tensor, z: Tensor, *others: Tensor) -> list[Tensor]:
            given, tangents = [t, z[:size], *others[: len(rest)]], others[len(rest) :]
            return [
                ops.cat([*field(*given), *field.pushed([1, *inputs])(z[size:], *tangents, *given)])
            ]

        made = sketched(wider, [t, np.r_[y, y], *rest, *(field.examples[at] for at in inputs)])
        return Flow(made, (*self.sizes, size), self.settings, False, self, inputs)

    def _second_order(self, flow: Flow, inputs: list[int], given: Pass) -> dict[int, Tensor]:
        """The adjoint's result, times a direction, is the cotangents times the states' tangent."""
        ours, size = self.unpacked(given.arguments), self.size
        (direction,), grad = given.grads, given.arguments[self.count]
        likes = [ours.parameters[at - 2] for at in inputs]
        length = ops.amax(ops.abs(detach(direction)) / _units([*ours.starts, *likes]))
        wider = ours._replace(
            atol=ops.cat([ours.atol, ours.atol * length + 1e-150]),
            starts=[*ours.starts, direction[:size]],
            parameters=[*ours.parameters, *(unflattened(direction[size:], likes) if likes else ())],
        )
        states = flow(wider)
        places = {at + (at >= self.first): at for at in given.chosen if at < self.count}
        seed = ops.cat([ops.zeros_like(grad), grad], 1)
        found = flow.gradients(wider, states, seed, [*places]) if places else {}
        return {places[at]: found[at] for at in places if at in found} | {
            self.count: states[:, size:]
        }

    def events(self, condition: Closure, given: Given) -> list[Tensor]:
        """The times and the states that are given, as those at which a function is zero."""
        callback, count = condition.callback, self.count

        def rule(given: Pass) -> dict[int, Tensor]:
            (times, states), (by_time, by_state) = given.results, given.grads
            ours, others = (
                self.unpacked(given.arguments)._replace(times=times),
                given.arguments[count:],
            )
            slopes, inputs = self.slopes(ours, times, states), [times, states, *others]
            in_time, in_state = each(callback.pulled([0, 1]), 3)(ops.ones_like(times), *inputs)
            rate = in_time + ops.sum(in_state * slopes, 1)
            size = ops.abs(in_time) + ops.sum(ops.abs(in_state * slopes), 1)
            total = by_time + ops.sum(by_state * slopes, 1)
            (is_simple,) = _CROSSINGS(*each(callback, 2)(*inputs), rate, size, total)
            weight = -total / ops.where(is_simple, rate, 1)
            grad = by_state + ops.unsqueeze(weight, 1) * in_state
            found = self.gradients(
                ours, states, grad, [at for at in given.chosen if 0 < at < count]
            )
            if chosen := [at for at in given.chosen if at >= count]:
                pulled = callback.pulled([at - count + 2 for at in chosen])
                found.update(zip(chosen, each(pulled, 3, 0)(weight, *inputs), strict=True))
            return found

        outputs = Output((_TIMES,), path=(0,)), Output((_TIMES, self.size), path=(1,))
        arguments = *given.flat(), *condition.invariants
        return Solver("events", len(arguments), Recipe((_TIMES, _KNOWN), outputs), rule)(*arguments)


_CROSSINGS = Solver(
    "crossings",
    4,
    Recipe(
        Invocation(flows.crossings, tuple(map(Argument, range(4)))),
        (Output((Argument(1),), np.dtype(bool)),),
    ),
)


def reads_time(field: Callback) -> bool:
    return field.graph.inputs[0] in ir.uses(field.graph)


def rehearse(callbacks: Sequence[Callback]) -> None:
    """Raises Untraceable now, while there is another way, if backward would meet an error."""
    for callback in callbacks:
        inputs = [at for at, value in enumerate(callback.graph.inputs) if value.is_inexact][1:]
        try:
            callback.pulled(inputs)
        except Exception as error:
            raise Untraceable(f"its backward raised {error}") from error
        watching.watched(callback, inputs, False)


def _row(field: Callback, inputs: Sequence[int]) -> Callback:
    """`pulled` by the state and these parameters, as one vector."""
    pulled = field.pulled([1, *inputs])
    return pulled.once("row", lambda: sketched(lambda *x: [flattened(pulled(*x))], pulled.examples))


def _units(tensors: Sequence[Tensor]) -> Tensor:
    """The derivative by a large parameter is small, and must be resolved more finely."""
    return ops.clamp(ops.abs(flattened([*map(detach, tensors)])), 1)


def _mapped(callback: Callback, rows: list[Tensor], others: list[Tensor]) -> list[Tensor]:
    """The callback's outputs for each row of its first inputs, in a trace."""
    count = rows[0].shape[0]
    if count <= _UNROLLED:
        found = [callback(*[part[at] for part in rows], *others) for at in range(count)]
        return [ops.stack(list(column)) for column in zip(*found, strict=True)]
    if any(node.regions or not node.is_static for node in callback.graph.nodes):
        return each(callback, len(rows))(*rows, *others)
    return vmap(lambda *row: callback(*row, *others))(*rows)
