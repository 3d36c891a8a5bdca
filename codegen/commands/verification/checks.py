"""The checks of one operator on one sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.commands.verification import differences
from codegen.commands.verification.differences import (
    Inconclusive,
    Mismatch,
    Refused,
    agree,
    confirm,
    products,
)
from runtime.autograd.backward import grad
from runtime.autograd.forward_mode import dual_level
from runtime.generator import default_generator
from runtime.graph.recording import switched
from runtime.tensor import Tensor, wrap

FIRST_ORDER = "the gradient"


@dataclass(frozen=True)
class Outcome:
    check: str
    input: str | None
    problem: Exception | None


def values_of(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.detach().numpy())


class Case:
    """A function of the tensors that a sample lets vary, with random cotangents for its outputs."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: dict[str, Any],
        varying: Sequence[str] | None,
        tolerance: float = 0.0,
    ) -> None:
        self.function, self.arguments, self.tolerance = function, arguments, tolerance
        self.rng = np.random.default_rng(0)
        self.stage = "its facts"  # The check that is running.
        self.noise: float | None = None  # The roughness of the function, once it is measured.
        self.slots: list[tuple[str, int | None]] = []
        self.points = []
        self.weights: dict[int, Any] = {}  # A cotangent for each output, once `run` has drawn them.
        for name, value in arguments.items():
            for at, item in (
                enumerate(value) if isinstance(value, list | tuple) else [(None, value)]
            ):
                is_float = isinstance(item, Tensor) and item.dtype.kind in "fc"
                if is_float and (item.requires_grad if varying is None else name in varying):
                    self.slots.append((name, at))
                    self.points.append(values_of(item))

    def call(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Every output, with `tensors` in the slots and all else constant."""
        arguments = {name: _constant(value) for name, value in self.arguments.items()}
        for (name, at), tensor in zip(self.slots, tensors, strict=True):
            if at is None:
                arguments[name] = tensor
            else:
                arguments[name][at] = tensor
        default_generator().manual_seed(0)
        result = self.function(*arguments.values())
        results = result if isinstance(result, tuple | list) else [result]
        return [output for output in results if isinstance(output, Tensor)]

    def leaves(self, points: Sequence[Any], live: Sequence[int]) -> list[Tensor]:
        return [wrap(np.array(point)).requires_grad_(at in live) for at, point in enumerate(points)]

    def moved(self, at: int, direction: np.ndarray, step: float) -> list[Any]:
        return [
            point + step * direction if index == at else point
            for index, point in enumerate(self.points)
        ]

    def gradients(
        self, leaves: Sequence[Tensor], seeds: dict[int, Tensor], create_graph: bool
    ) -> list[Tensor]:
        outputs = self.call(leaves)
        live = [leaf for leaf in leaves if leaf.requires_grad]
        return pulled([outputs[at] for at in seeds], list(seeds.values()), live, create_graph)

    def run(self, differentiable: Sequence[int] | None) -> Iterator[Outcome]:
        everything = range(len(self.points))
        outputs = self.call(self.leaves(self.points, everything))
        if differentiable is None:  # A composite: whatever it records, or else whatever could vary.
            differentiable = [
                at for at, output in enumerate(outputs) if output.requires_grad
            ] or range(len(outputs))
        floating = [at for at in differentiable if outputs[at].dtype.kind in "fc"]
        self.weights = {at: differences.like(self.rng, values_of(outputs[at])) for at in floating}
        for at in everything if floating else ():
            checks = (self.first_order, self.operator_body, self.second_order, self.forward_mode)
            for name, check in zip(
                (FIRST_ORDER, "the recorded gradient", "the second derivative", "forward mode"),
                checks,
                strict=True,
            ):
                problem = self.attempt(name, check, at)
                yield Outcome(name, self.slots[at][0], problem)
                if problem is not None and name == FIRST_ORDER:
                    break

    def attempt(self, stage: str, check: Callable[[int], None], at: int) -> Exception | None:
        """A check of one input. If it fails, the function's own noise may be to blame."""
        self.stage = f"{stage} of `{self.slots[at][0]}`"
        problem = attempt(check, at)
        if problem is None or self.tolerance or self.noise is not None or is_refusal(problem):
            return problem
        self.noise = self.tolerance = max(
            differences.roughness(
                self.values(k, differences.direction(self.rng, x), [*self.weights])
            )
            for k, x in enumerate(self.points)
        )
        return attempt(check, at) if self.noise else problem

    def values(
        self, at: int, direction: np.ndarray, outputs: Sequence[int]
    ) -> Callable[[float], list[Any]]:
        def at_step(step: float) -> list[Any]:
            results = self.call(self.leaves(self.moved(at, direction, step), ()))
            return [values_of(results[index]) for index in outputs]

        return at_step

    def seeds(self, outputs: Sequence[int]) -> dict[int, Tensor]:
        return {index: wrap(self.weights[index].copy()) for index in outputs}

    def first_order(self, at: int) -> None:
        """With only this input requiring grad, and with each output alone as well as all."""
        alone = [[index] for index in self.weights] if 1 < len(self.weights) <= 6 else []
        for outputs in [list(self.weights), *alone]:
            (found,) = self.gradients(self.leaves(self.points, [at]), self.seeds(outputs), False)
            for _ in range(2):
                direction = differences.direction(self.rng, self.points[at])
                weights = [self.weights[index] for index in outputs]
                confirm(
                    products([values_of(found)], [direction]),
                    self.values(at, direction, outputs),
                    weights,
                    at_any_scale=True,
                    tolerance=self.tolerance,
                )

    def operator_body(self, at: int) -> None:
        """With every input requiring grad, both bodies give what was checked for this one alone."""
        seeds, everything = self.seeds(list(self.weights)), range(len(self.points))
        (alone,) = self.gradients(self.leaves(self.points, [at]), seeds, False)
        recorded = self.gradients(self.leaves(self.points, everything), seeds, True)
        if not agree(values_of(recorded[at]), values_of(alone)):
            raise Mismatch("under create_graph it differs from the gradient that NumPy computes")
        if len(everything) > 1:
            together = self.gradients(self.leaves(self.points, everything), seeds, False)
            if not agree(values_of(together[at]), values_of(alone)):
                raise Mismatch("it changes when the other inputs require grad too")

    def second_order(self, at: int) -> None:
        """The gradient of this input, as a function of every input and of the cotangents."""
        everything = range(len(self.points))
        leaves = self.leaves(self.points, everything)
        seeds = {
            index: seed.requires_grad_() for index, seed in self.seeds(list(self.weights)).items()
        }
        first = self.gradients(leaves, seeds, True)[at]
        weight = differences.like(self.rng, self.points[at])
        found = pulled([first], [wrap(weight.copy())], [*leaves, *seeds.values()], False)
        base = [*self.points, *self.weights.values()]
        directions = [differences.direction(self.rng, point) for point in base]

        def at_step(step: float) -> list[Any]:
            moved = [
                point + step * direction for point, direction in zip(base, directions, strict=True)
            ]
            seeds = {
                index: wrap(np.asarray(seed))
                for index, seed in zip(self.weights, moved[len(leaves) :], strict=True)
            }
            return [
                values_of(self.gradients(self.leaves(moved[: len(leaves)], [at]), seeds, False)[0])
            ]

        confirm(
            products(list(map(values_of, found)), directions),
            at_step,
            [weight],
            tolerance=self.tolerance,
        )

    def forward_mode(self, at: int) -> None:
        direction = differences.direction(self.rng, self.points[at]).astype(self.points[at].dtype)
        outputs, weights = list(self.weights), list(self.weights.values())
        with dual_level() as level:
            tensors = self.leaves(self.points, ())
            tensors[at] = level.dual(tensors[at], wrap(direction.copy()))
            results = self.call(tensors)
            found = [level.tangent(results[index]) for index in outputs]
        tangents = [
            0 * weight if t is None else values_of(t)
            for t, weight in zip(found, weights, strict=True)
        ]
        terms = products(weights, tangents)
        confirm(terms, self.values(at, direction, outputs), weights, tolerance=self.tolerance)
        (reverse,) = self.gradients(self.leaves(self.points, [at]), self.seeds(outputs), False)
        other = products([values_of(reverse)], [direction])
        precision = max(np.finfo(array.dtype).eps for array in (*weights, direction)) ** 0.5
        precision += 10 * self.tolerance
        if (
            abs(terms.sum() - other.sum())
            > precision * (np.abs(terms).sum() + np.abs(other).sum()) + 1e-13
        ):
            raise Mismatch(
                f"<u, Jv> is {terms.sum():.10g}, but reverse mode's <J'u, v> is {other.sum():.10g}"
            )

    def is_pointwise(self) -> None:
        """Blocks and shards rely on this: an element moves no output element but its own."""
        before = [values_of(output) for output in self.call(self.leaves(self.points, ()))]
        for at, point in enumerate(self.points):
            if point.size < 2:
                continue
            first = np.arange(point.size).reshape(point.shape) == 0
            direction = first * (np.abs(np.nan_to_num(point, posinf=0, neginf=0)) + 1e-3)
            moved = self.moved(at, direction.astype(point.dtype), -1e-3)
            for old, new in zip(before, self.call(self.leaves(moved, ())), strict=True):
                others = np.broadcast_to(~first, old.shape)
                if not agree(values_of(new)[others], old[others]):
                    raise Mismatch(
                        f"one element of `{self.slots[at][0]}` changes the others' values"
                    )

    def is_linear_in_each(self) -> None:
        """Exact zeros rely on this: f(y - 1.5 x) is f(y) - 1.5 f(x), in each slot by itself."""
        for at, x in enumerate(self.points):
            y = differences.like(self.rng, x)
            of_x, of_y, of_both = (
                self.call(self.leaves([*self.points[:at], point, *self.points[at + 1 :]], ()))
                for point in (x, y, y - 1.5 * x)
            )
            for first, second, both in zip(of_x, of_y, of_both, strict=True):
                expected = np.asarray(values_of(second) - 1.5 * values_of(first))
                if both.dtype.kind in "fc" and not agree(values_of(both), expected):
                    raise Mismatch(f"the result is not proportional to `{self.slots[at][0]}`")

    def has_no_negative_weight(self) -> None:
        """Exact zeros are found by running it on masks, in which no two terms may cancel."""
        for density in (0.2, 0.2, 0.4, 0.4, 0.6, 0.6):
            masks = [(self.rng.random(x.shape) < density).astype(x.dtype) for x in self.points]
            if any(
                (values_of(out).real < -1e-6).any() for out in self.call(self.leaves(masks, ()))
            ):
                raise Mismatch("it is not a sum of products with positive weights")

    def same_value(self, function: Callable[..., Any], key: str) -> None:
        other = Case(function, self.arguments, ())
        with switched(enabled=False):
            pairs = zip(self.call(self.leaves(self.points, ())), other.call([]), strict=True)
            for ours, theirs in pairs:
                if not agree(values_of(ours), values_of(theirs)):
                    raise Mismatch(f"`forward` gives {ours!r}, and `{key}` gives {theirs!r}")


def is_refusal(error: Exception) -> bool:
    refusals = ("has no higher derivative", "needs a `result` formula", "is not implemented")
    return any(refusal in str(error) for refusal in refusals)


def attempt(check: Callable[..., Any], *arguments: Any) -> Exception | None:
    """What went wrong in a check, if anything. A refusal that the table chose is no mismatch."""
    try:
        with np.errstate(all="ignore"):
            check(*arguments)
    except (Mismatch, Inconclusive, Refused) as problem:
        return problem
    except Exception as error:  # The table's code is the user's, and may raise anything.
        if is_refusal(error):
            return Inconclusive(str(error))
        return Mismatch(f"it raises {type(error).__name__}: {error}")
    return None


def _constant(value: Any) -> Any:
    if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        return [_constant(item) for item in value]
    return wrap(values_of(value)) if isinstance(value, Tensor) else value


def pulled(
    outputs: Sequence[Tensor], seeds: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool
) -> list[Tensor]:
    if not any(output.requires_grad for output in outputs):
        return [wrap(np.zeros(tensor.shape, tensor.dtype)) for tensor in inputs]
    return list(grad(outputs, inputs, seeds, create_graph=create_graph, materialize_grads=True))
