# mypy: disable-error-code="misc"
"""Filling a tensor with random numbers. Each method draws a new tensor and writes it over self."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from runtime.errors import BadValue
from runtime.generator import Generator
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def _refill(
    tensor: Any, draw: Callable[..., Any], *parameters: Any, generator: Generator | None
) -> Any:
    return tensor.copy_(draw(*parameters, tensor.shape, generator=generator, dtype=tensor.dtype))


class Sampling:
    def uniform_(self, a: float = 0, b: float = 1, *, generator: Generator | None = None) -> Self:
        """Uniform in [a, b)."""
        return _refill(self, ops._uniform, a, b, generator=generator)

    def normal_(
        self, mean: float = 0, std: float = 1, *, generator: Generator | None = None
    ) -> Self:
        return _refill(self, ops._normal, mean, std, generator=generator)

    def log_normal_(
        self: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
    ) -> Tensor:
        """With a logarithm that is normal with this mean and deviation."""
        logarithms = ops._normal(mean, std, self.shape, generator=generator, dtype=self.dtype)
        return self.copy_(logarithms.exp())

    def exponential_(self, lambd: float = 1, *, generator: Generator | None = None) -> Self:
        return _refill(self, ops._exponential, lambd, generator=generator)

    def cauchy_(
        self, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
    ) -> Self:
        return _refill(self, ops._cauchy, median, sigma, generator=generator)

    def geometric_(self, p: float, *, generator: Generator | None = None) -> Self:
        """The number of trials up to the first success."""
        return _refill(self, ops._geometric, p, generator=generator)

    def bernoulli_(
        self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
    ) -> Tensor:
        """One with probability `p`, a number or a tensor, and otherwise zero."""
        chances = p if hasattr(p, "expand") else ops.full((), p, dtype=float)
        return self.copy_(ops.bernoulli(chances.expand(self.shape), generator=generator))

    def random_(self, *bounds: int, generator: Generator | None = None) -> Self:
        """Integers in [low, high) or [0, high). Without bounds, all that the dtype holds from 0."""
        if len(bounds) > 2:
            raise BadValue(f"random_: expected at most two bounds, got {bounds}")
        low, high = (0, *bounds)[-2:] if bounds else (0, None)
        return _refill(self, ops._integers, low, high, generator=generator)
