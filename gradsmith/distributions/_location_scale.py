"""Families whose members are a standard variable, scaled and shifted."""

from __future__ import annotations

import math

import numpy as np

from gradsmith import _core as gs
from gradsmith import special
from gradsmith.distributions import constraints
from gradsmith.distributions._distribution import ByQuantile, Shape
from gradsmith.distributions._parameters import Value, as_floats, log_gamma_draw
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_LOG_2 = math.log(2)


class _Scaled(ByQuantile):
    """A subclass describes its standard variable `z`, and the members are `loc + scale * z`."""

    loc: Tensor
    scale: Tensor
    has_rsample = True

    def _moments(self) -> tuple[Value, Value, Value]:
        """The mean, the mode and the variance."""
        raise NotImplementedError

    def _entropy(self) -> Value:
        raise NotImplementedError

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _quantile(self, share: Tensor) -> Tensor:
        raise NotImplementedError

    def _placed(self, z: Value) -> Tensor:
        return self.loc + self.scale * z

    def _standard(self, value: Tensor) -> Tensor:
        return (self._validate_sample(value) - self.loc) / self.scale

    def _summary(self, z: Value) -> Tensor:
        if isinstance(z, Tensor):
            exists = z.isfinite()
            return gs.where(exists, self._placed(z.masked_fill(~exists, 0)), z.detach())
        if not math.isfinite(z):
            return gs.full_like(self.scale, z)
        return self._placed(z) if z else self.loc

    @property
    def mean(self) -> Tensor:
        return self._summary(self._moments()[0])

    @property
    def mode(self) -> Tensor:
        return self._summary(self._moments()[1])

    @property
    def variance(self) -> Tensor:
        z = as_floats(self._moments()[2], self.scale)[0]
        exists = z.isfinite()
        return gs.where(exists, self.scale.square() * z.masked_fill(~exists, 0), z.detach())

    def entropy(self) -> Tensor:
        return self.scale.log() + self._entropy()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density(self._standard(value)) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._cdf(self._standard(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._placed(self._quantile(as_floats(value, self.scale)[0]))


class _OnTheLine(_Scaled):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        self._bind(validate_args, loc=loc, scale=scale)


class Normal(_OnTheLine):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    def _moments(self) -> tuple[Value, Value, Value]:
        return 0, 0, 1

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def _entropy(self) -> Value:
        return (1 + math.log(math.tau)) / 2

    def _log_density(self, z: Tensor) -> Tensor:
        return ops._normal_log_density(z)

    def _cdf(self, z: Tensor) -> Tensor:
        return special.ndtr(z)

    def _quantile(self, share: Tensor) -> Tensor:
        return special.ndtri(share)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._placed(gs.randn(self._extended_shape(sample_shape), dtype=self.scale.dtype))


class Laplace(_OnTheLine):
    """The density `exp(-|z|) / 2`."""

    def _moments(self) -> tuple[Value, Value, Value]:
        return 0, 0, 2

    def _entropy(self) -> Value:
        return 1 + _LOG_2

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - _LOG_2

    def _cdf(self, z: Tensor) -> Tensor:
        # Not `abs`, whose slope of 0 at 0 would hide the density there.
        nearer = gs.where(z < 0, z, -z).exp() / 2
        return gs.where(z < 0, nearer, 1 - nearer)

    def _quantile(self, share: Tensor) -> Tensor:
        z = (2 * gs.where(share < 0.5, share, 1 - share)).log()
        return gs.where(share < 0.5, z, -z)


class Cauchy(_OnTheLine):
    """The density `1 / (pi (1 + z**2))`."""

    def _moments(self) -> tuple[Value, Value, Value]:
        return math.nan, 0, math.inf

    def _entropy(self) -> Value:
        return math.log(4 * math.pi)

    def _log_density(self, z: Tensor) -> Tensor:
        return -ops._log1p_square(z) - math.log(math.pi)

    def _cdf(self, z: Tensor) -> Tensor:
        return gs.atan2(gs.ones_like(z), -z) / math.pi

    def _quantile(self, share: Tensor) -> Tensor:
        # In single precision, pi / 2 rounds to the far side of the pole.
        return ((share.double() - 0.5) * math.pi).tan().to(share.dtype)


class Gumbel(_OnTheLine):
    """The distribution function `exp(-exp(-z))`."""

    def _moments(self) -> tuple[Value, Value, Value]:
        return np.euler_gamma, 0, math.pi**2 / 6

    def _entropy(self) -> Value:
        return 1 + np.euler_gamma

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _cdf(self, z: Tensor) -> Tensor:
        return (-(-z.clamp(min=-10)).exp()).exp()  # It is 0 from there down.

    def _quantile(self, share: Tensor) -> Tensor:
        return -(-share.log()).log()


class StudentT(_Scaled):
    """Student's t distribution with `df` degrees of freedom."""

    df: Tensor
    arg_constraints = {"df": constraints.positive, **_OnTheLine.arg_constraints}
    support = constraints.real

    def __init__(
        self, df: Value, loc: Value = 0.0, scale: Value = 1.0, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, df=df, loc=loc, scale=scale)

    def _moments(self) -> tuple[Value, Value, Value]:
        df = self.df
        variance = (df / (df - 2).masked_fill(df <= 2, 1)).masked_fill(df <= 2, math.inf)
        mean = gs.zeros_like(df).masked_fill(df <= 1, math.nan)
        return mean, 0, variance.masked_fill(df <= 1, math.nan)

    def _log_volume(self) -> Tensor:
        return self.df.log() / 2 + ops._betaln(self.df / 2, 0.5)

    def _entropy(self) -> Value:
        gap = ops._polygamma_gap(0, self.df / 2, gs.full_like(self.df, 0.5))
        return self._log_volume() - (self.df + 1) / 2 * gap

    def _log_density(self, z: Tensor) -> Tensor:
        return (self.df + 1) / -2 * ops._log1p_square(z / self.df.sqrt()) - self._log_volume()

    def _cdf(self, z: Tensor) -> Tensor:
        return ops._stdtr(self.df, z)

    def _quantile(self, share: Tensor) -> Tensor:
        return ops._stdtrit(self.df, share)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        spread = ((half.log() - log_gamma_draw(half, shape)) / 2).exp().to(half.dtype)
        return self._placed(gs.randn(shape, dtype=half.dtype) * spread)


class GeneralizedPareto(_Scaled):
    """The tail `(1 + c z) ** (-1 / c)`, where `c` is `concentration`. At 0 it is `exp(-z)`."""

    concentration: Tensor
    arg_constraints = {**_OnTheLine.arg_constraints, "concentration": constraints.real}

    def __init__(
        self, loc: Value, scale: Value, concentration: Value, validate_args: bool | None = None
    ) -> None:
        self._bind(validate_args, loc=loc, scale=scale, concentration=concentration)

    @property
    def support(self) -> constraints.Constraint:
        c = self.concentration
        end = self.loc - self.scale / c.masked_fill(c >= 0, 1)
        return constraints.interval(self.loc, end.masked_fill(c >= 0, math.inf))

    def _moments(self) -> tuple[Value, Value, Value]:
        c = self.concentration
        mean = 1 / (1 - c.masked_fill(c >= 1, 0))
        variance = mean.square() / (1 - 2 * c.masked_fill(c >= 0.5, 0))
        mode = (-1 / c.clamp(max=-1)).masked_fill(c >= -1, 0)
        return mean.masked_fill(c >= 1, math.nan), mode, variance.masked_fill(c >= 0.5, math.nan)

    def _entropy(self) -> Value:
        return self.concentration + 1

    def log_survival_function(self, value: Tensor) -> Tensor:
        return self._log_tail(self._standard(value))

    def log_cdf(self, value: Tensor) -> Tensor:
        return self.cdf(value).log()

    def _log_tail(self, z: Tensor) -> Tensor:
        return -z / ops._exprel((self.concentration * z).log1p())

    def _log_density(self, z: Tensor) -> Tensor:
        return (1 + self.concentration) * self._log_tail(z)

    def _cdf(self, z: Tensor) -> Tensor:
        return -self._log_tail(z).expm1()

    def _quantile(self, share: Tensor) -> Tensor:
        length = -(-share).log1p()
        return length * ops._exprel(self.concentration * length)


class _Folded(_Scaled):
    """The absolute value of a variable that is symmetric about 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative

    def __init__(self, scale: Value, validate_args: bool | None = None) -> None:
        self._bind(validate_args, scale=scale)

    @property
    def loc(self) -> Tensor:  # type: ignore[override]
        return gs.zeros_like(self.scale)


class HalfNormal(_Folded):
    """The absolute value of `Normal(0, scale)`."""

    def _moments(self) -> tuple[Value, Value, Value]:
        return math.sqrt(2 / math.pi), 0, 1 - 2 / math.pi

    def _entropy(self) -> Value:
        return (1 + math.log(math.pi / 2)) / 2

    def _log_density(self, z: Tensor) -> Tensor:
        return (ops._normal_log_density(z) + _LOG_2).masked_fill(z < 0, -math.inf)

    def _cdf(self, z: Tensor) -> Tensor:
        return (z.clamp(min=0) / math.sqrt(2)).erf()

    def _quantile(self, share: Tensor) -> Tensor:
        return share.erfinv() * math.sqrt(2)


class HalfCauchy(_Folded):
    """The absolute value of `Cauchy(0, scale)`."""

    def _moments(self) -> tuple[Value, Value, Value]:
        return math.inf, 0, math.inf

    def _entropy(self) -> Value:
        return math.log(math.tau)

    def _log_density(self, z: Tensor) -> Tensor:
        return (math.log(2 / math.pi) - ops._log1p_square(z)).masked_fill(z < 0, -math.inf)

    def _cdf(self, z: Tensor) -> Tensor:
        return z.clamp(min=0).atan() * (2 / math.pi)

    def _quantile(self, share: Tensor) -> Tensor:
        return (share.double() * (math.pi / 2)).tan().to(share.dtype)
