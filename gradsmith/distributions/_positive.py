"""Families on the positive numbers."""

from __future__ import annotations

import math

import numpy as np

from gradsmith import _core as gs
from gradsmith.distributions import constraints
from gradsmith.distributions._distribution import ByQuantile, Distribution, Shape
from gradsmith.distributions._parameters import (
    Value,
    as_floats,
    log_gamma_draw,
    off_zero,
    ratio_or,
)
from gradsmith.distributions.constraints import Constraint, positive
from runtime.operators.registry import ops
from runtime.tensor import Tensor


class Exponential(ByQuantile):
    """The density `rate * exp(-rate * x)`."""

    rate: Tensor
    arg_constraints = {"rate": positive}
    support = constraints.nonnegative

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        self._bind(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return gs.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.rate**-2

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._validate_sample(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._validate_sample(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-as_floats(value, self.rate)[0]).log1p() / self.rate


class _ConcentrationRate(Distribution):
    concentration: Tensor
    rate: Tensor
    arg_constraints = {"concentration": positive, "rate": positive}
    has_rsample = True

    def __init__(
        self, concentration: Value, rate: Value, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, concentration=concentration, rate=rate)

    def _log_draw(self, sample_shape: Shape) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return log_gamma_draw(self.concentration, shape) - self.rate.double().log()


class Gamma(_ConcentrationRate):
    """The density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    support = constraints.nonnegative

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return off_zero(self._log_draw(sample_shape).exp().to(self.rate.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        x, a = self._validate_sample(value), self.concentration
        return a * self.rate.log() + gs.xlogy(a - 1, x) - self.rate * x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return gs.igamma(self.concentration, self.rate * self._validate_sample(value))

    def icdf(self, value: Tensor) -> Tensor:
        return ops._gammaincinv(self.concentration, value) / self.rate


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal variables."""

    def __init__(self, df: Value, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration


class InverseGamma(_ConcentrationRate):
    """The reciprocal of `Gamma(concentration, rate)`."""

    support = positive

    @property
    def mean(self) -> Tensor:
        return ratio_or(self.rate, self.concentration - 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        a = self.concentration
        return ratio_or(self.rate.square(), (a - 1).square() * (a - 2), math.inf)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return 1 / off_zero(self._log_draw(sample_shape).exp().to(self.rate.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        x, a = self._validate_sample(value), self.concentration
        return a * self.rate.log() - (a + 1) * x.log() - self.rate / x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return gs.igammac(self.concentration, self.rate / self._validate_sample(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.rate / ops._gammainccinv(self.concentration, value)


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two mean squares, of `df1` and of `df2` terms."""

    df1: Tensor
    df2: Tensor
    arg_constraints = {"df1": positive, "df2": positive}
    support = positive
    has_rsample = True

    def __init__(self, df1: Value, df2: Value, validate_args: bool | None = None) -> None:
        self._bind(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        return ratio_or(self.df2, self.df2 - 2, math.nan)

    @property
    def mode(self) -> Tensor:
        m, n = self.df1, self.df2
        return ((m - 2) / m * n / (n + 2)).masked_fill(m <= 2, math.nan)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, self.df2
        return ratio_or(2 * n * n * (m + n - 2), m * (n - 2).square() * (n - 4), math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        m, n, shape = self.df1, self.df2, self._extended_shape(sample_shape)
        ratio = (log_gamma_draw(m / 2, shape) - log_gamma_draw(n / 2, shape)).exp()
        return off_zero((ratio * n / m).to(m.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        x, a, b = self._validate_sample(value), self.df1 / 2, self.df2 / 2
        powers = a * (a / b).log() + (a - 1) * x.log() - (a + b) * (x * a / b).log1p()
        return powers - ops._betaln(a, b)


class Pareto(ByQuantile):
    """The tail `(scale / x) ** alpha`, from `scale` up."""

    scale: Tensor
    alpha: Tensor
    arg_constraints = {"scale": positive, "alpha": positive}

    def __init__(self, scale: Value, alpha: Value, validate_args: bool | None = None) -> None:
        self._bind(validate_args, scale=scale, alpha=alpha)

    @property
    def support(self) -> Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return ratio_or(self.alpha * self.scale, self.alpha - 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        a = self.alpha
        return ratio_or(a * self.scale.square(), (a - 1).square() * (a - 2), math.inf)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha

    def log_prob(self, value: Tensor) -> Tensor:
        x = self._validate_sample(value)
        return (self.alpha / x).log() - self.alpha * (x / self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.alpha * (self._validate_sample(value) / self.scale).log()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-as_floats(value, self.scale)[0]).log1p() / self.alpha).exp()


class Weibull(ByQuantile):
    """The tail `exp(-(x / scale) ** concentration)`."""

    scale: Tensor
    concentration: Tensor
    arg_constraints = {"scale": positive, "concentration": positive}
    support = positive

    def __init__(
        self, scale: Value, concentration: Value, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, scale=scale, concentration=concentration)

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        k = self.concentration
        return (self.scale * (1 - 1 / k.masked_fill(k <= 1, 2)) ** (1 / k)).masked_fill(k <= 1, 0)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self._moment(1).square()

    def entropy(self) -> Tensor:
        k = self.concentration
        return np.euler_gamma * (1 - 1 / k) + (self.scale / k).log() + 1

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return off_zero(super().rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        z, k = self._validate_sample(value) / self.scale, self.concentration
        return (k / self.scale).log() + gs.xlogy(k - 1, z) - z**k

    def cdf(self, value: Tensor) -> Tensor:
        return -(-((self._validate_sample(value) / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        length = -(-as_floats(value, self.scale)[0]).log1p()
        return self.scale * length ** (1 / self.concentration)
