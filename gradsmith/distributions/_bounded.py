"""Families on an interval and on the circle."""

from __future__ import annotations

import math

import numpy as np

from gradsmith import _core as gs
from gradsmith import special
from gradsmith.distributions import constraints
from gradsmith.distributions._distribution import ByQuantile, Distribution, Shape
from gradsmith.distributions._parameters import (
    Value,
    as_floats,
    clamp_probs,
    expanded,
    log_gamma_draw,
    ratio_or,
)
from gradsmith.distributions.constraints import Constraint, positive
from runtime.operators.registry import ops
from runtime.tensor import Tensor


class Uniform(ByQuantile):
    """Uniform from `low` up to `high`."""

    low: Tensor
    high: Tensor

    def __init__(self, low: Value, high: Value, validate_args: bool | None = None) -> None:
        self._bind(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return gs.full_like(self.low, math.nan)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def log_prob(self, value: Tensor) -> Tensor:
        # The upper end counts, since rounding can take a draw there.
        inside = self.support.check(self._validate_sample(value))
        return gs.where(inside, -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._validate_sample(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)


class _TwoConcentrations(Distribution):
    concentration1: Tensor
    concentration0: Tensor
    arg_constraints = {"concentration1": positive, "concentration0": positive}
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Value, concentration0: Value, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, concentration1=concentration1, concentration0=concentration0)


class Beta(_TwoConcentrations):
    """The density in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        a, b = (self.concentration1 - 1).clamp(min=0), (self.concentration0 - 1).clamp(min=0)
        return ratio_or(a, a + b, math.nan)

    @property
    def variance(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return a * b / ((a + b).square() * (a + b + 1))

    def _mean_logs(self) -> tuple[Tensor, Tensor]:
        """The means of `log(x)` and of `log(1 - x)`."""
        a, b = self.concentration1, self.concentration0
        return ops._polygamma_gap(0, a, b), ops._polygamma_gap(0, b, a)

    def entropy(self) -> Tensor:
        a, b, (left, right) = self.concentration1, self.concentration0, self._mean_logs()
        return ops._betaln(a, b) - (a - 1) * left - (b - 1) * right

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        a, b, shape = self.concentration1, self.concentration0, self._extended_shape(sample_shape)
        odds = log_gamma_draw(a, shape) - log_gamma_draw(b, shape)
        return clamp_probs(odds.sigmoid().to(a.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        x, a, b = self._validate_sample(value), self.concentration1, self.concentration0
        return gs.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - ops._betaln(a, b)

    def cdf(self, value: Tensor) -> Tensor:
        return ops._betainc(self.concentration1, self.concentration0, self._validate_sample(value))

    def icdf(self, value: Tensor) -> Tensor:
        return ops._betaincinv(self.concentration1, self.concentration0, value)


class Kumaraswamy(_TwoConcentrations, ByQuantile):
    """The tail `(1 - x ** concentration1) ** concentration0`."""

    def _moment(self, order: int) -> Tensor:
        b = self.concentration0
        return b * ops._betaln(1 + order / self.concentration1, b).exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).masked_fill((a < 1) | (b < 1), math.nan)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self._moment(1).square()

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + np.euler_gamma) - (a * b).log()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return clamp_probs(super().rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        x, a, b = self._validate_sample(value), self.concentration1, self.concentration0
        # Near 1 the power may round to 1, though `x` does not.
        near = gs.xlogy(b - 1, -(a * x.clamp(min=0.5).log()).expm1())
        rest = gs.where(x > 0.5, near, special.xlog1py(b - 1, -(x.clamp(max=0.5) ** a)))
        return (a * b).log() + gs.xlogy(a - 1, x) + rest

    def cdf(self, value: Tensor) -> Tensor:
        power = self._validate_sample(value) ** self.concentration1
        return -(self.concentration0 * (-power).log1p()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (-((-as_floats(value, a)[0]).log1p() / b).expm1()) ** (1 / a)


class VonMises(Distribution):
    """Angles with a density in proportion to `exp(concentration * cos(x - loc))`."""

    loc: Tensor
    concentration: Tensor
    arg_constraints = {"loc": constraints.real, "concentration": positive}
    support = constraints.real

    def __init__(self, loc: Value, concentration: Value, validate_args: bool | None = None) -> None:
        self._bind(validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        """The circular mean."""
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        """The circular variance."""
        return 1 - special.i1e(self.concentration) / special.i0e(self.concentration)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        turn = ops._von_mises(expanded(self.concentration, self._extended_shape(sample_shape)))
        return (self.loc.detach() + turn + math.pi) % math.tau - math.pi

    def log_prob(self, value: Tensor) -> Tensor:
        half_chord = ((self._validate_sample(value) - self.loc) / 2).sin()
        volume = math.tau * special.i0e(self.concentration)
        return -2 * self.concentration * half_chord.square() - volume.log()
