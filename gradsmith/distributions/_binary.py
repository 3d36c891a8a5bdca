"""Families that are built on trials with two outcomes, and the Poisson distribution."""

from __future__ import annotations

import math

from gradsmith import _core as gs
from gradsmith.distributions import constraints
from gradsmith.distributions._distribution import ByQuantile, Distribution, Shape
from gradsmith.distributions._parameters import (
    Value,
    as_floats,
    expanded,
    is_surely_finite,
    off_one,
    off_zero,
    probs_to_logits,
    the_one,
    times,
    uniform_draw,
)
from gradsmith.distributions.constraints import Constraint
from runtime.operators.registry import ops
from runtime.tensor import Size, Tensor


class Chances(Distribution):
    """A family that is given `probs` or `logits`. The other is computed whenever it is read."""

    _is_binary = True

    def _given(self) -> tuple[str, Tensor]:
        name = "probs" if "probs" in vars(self) else "logits"
        return name, vars(self)[name]

    @property
    def probs(self) -> Tensor:
        name, given = self._given()
        return given if name == "probs" else given.sigmoid() if self._is_binary else given.exp()

    @probs.setter
    def probs(self, value: Tensor) -> None:
        vars(self).pop("logits", None)
        vars(self)["probs"] = value

    @property
    def logits(self) -> Tensor:
        name, given = self._given()
        return given if name == "logits" else probs_to_logits(given, self._is_binary)

    @logits.setter
    def logits(self, value: Tensor) -> None:
        vars(self).pop("probs", None)
        vars(self)["logits"] = value

    @property
    def param_shape(self) -> Size:
        return self._given()[1].shape


class _Trials(Chances):
    arg_constraints: dict[str, Constraint] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }

    def __init__(
        self,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._bind_chances(probs, logits, validate_args)

    def _bind_chances(
        self, probs: Value | None, logits: Value | None, validate_args: bool | None, **more: Value
    ) -> None:
        name, given = the_one(probs=probs, logits=logits)
        self._bind(validate_args, 0, **{name: given}, **more)

    @property
    def _failure(self) -> Tensor:
        name, given = self._given()
        return 1 - given if name == "probs" else (-given).sigmoid()

    def _logs(self) -> tuple[Tensor, Tensor]:
        """The log-probabilities of a success and of a failure."""
        name, given = self._given()
        if name == "probs":
            return off_zero(given).log(), (-off_one(given)).log1p()
        return ops.log_sigmoid(given), ops.log_sigmoid(-given)

    def _log_sequence(self, successes: Tensor, failures: Tensor) -> Tensor:
        success, failure = self._logs()
        return times(successes, success) + times(failures, failure)

    def _value(self, value: Tensor) -> Tensor:
        return as_floats(self._validate_sample(value), self._given()[1])[0]


class Bernoulli(_Trials):
    """One with the probability `probs`, whose log-odds are `logits`, and otherwise zero."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        probs = self.probs
        return (probs > 0.5).to(probs.dtype).masked_fill(probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * self._failure

    def entropy(self) -> Tensor:
        return -self._log_sequence(self.probs, self._failure)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return gs.bernoulli(expanded(self.probs.detach(), self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._value(value)
        name, given = self._given()
        if name == "probs":
            return self._log_sequence(value, 1 - value)
        if is_surely_finite(given):
            return -ops._logistic_loss(given, value)
        most = gs.finfo(given.dtype).max
        loss = ops._logistic_loss(given.clamp(-most, most), value)
        return (-loss).masked_fill(loss >= most, -math.inf)

    def _outcomes(self) -> Tensor:
        return gs.arange(2, dtype=self._given()[1].dtype)


class Geometric(_Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if probs is not None:
            self.probs = self._within(constraints.positive, "probs", self.probs)

    @property
    def mean(self) -> Tensor:
        return self._failure / self.probs

    @property
    def mode(self) -> Tensor:
        return gs.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def entropy(self) -> Tensor:
        return -self._log_sequence(self.probs, self._failure) / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        failure = self._logs()[1].detach()
        draws = uniform_draw(failure, self._extended_shape(sample_shape)).log() / failure
        return draws.floor().masked_fill(self._failure == 0, 0)

    def log_prob(self, value: Tensor) -> Tensor:
        success, failure = self._logs()
        return success + times(self._value(value), failure)


class Binomial(_Trials):
    """The number of successes in `total_count` trials."""

    total_count: Tensor
    arg_constraints = {"total_count": constraints.nonnegative_integer, **_Trials.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Value = 1,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._bind_chances(probs, logits, validate_args, total_count=total_count)

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * self._failure

    def entropy(self) -> Tensor:
        logarithms = self.log_prob(self.enumerate_support(False))
        return -times(logarithms.exp(), logarithms).sum(0)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = expanded(self.probs.detach(), self._extended_shape(sample_shape))
        return gs.binomial(self.total_count, probs)

    def log_prob(self, value: Tensor) -> Tensor:
        k, n = self._value(value), self.total_count
        ways = -n.log1p() - ops._betaln(n - k + 1, k + 1)
        return ways + self._log_sequence(k, n - k)

    def _outcomes(self) -> Tensor:
        counts = self.total_count.detach()
        if counts.min() != counts.max():
            raise NotImplementedError("cannot enumerate a Binomial whose total counts differ")
        return gs.arange(int(counts.max()) + 1, dtype=counts.dtype)


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures, which need not be a whole number."""

    total_count: Tensor
    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._bind_chances(probs, logits, validate_args, total_count=total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs / self._failure

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.probs / self._failure).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self._failure

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        count, logits = self.total_count.detach(), self.logits.detach()
        shapes = expanded(off_zero(count.double()), self._extended_shape(sample_shape))
        return gs.poisson((ops._log_gamma_noise(shapes) + logits).exp()).to(logits.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        k, n = self._value(value), self.total_count
        some, count = k.masked_fill(k == 0, 1), n.masked_fill((k == 0) & (n == 0), 1)
        ways = -some.log() - ops._betaln(count, some)
        return ways.masked_fill(k == 0, 0) + self._log_sequence(k, n)


class ContinuousBernoulli(_Trials, ByQuantile):
    """The density on [0, 1] in proportion to `exp(logits * x)`.

    The formulas use `exprel(t) = (exp(t) - 1) / t`, which is smooth at 0, so `lims` has no effect.
    """

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        probs: Value | None = None,
        logits: Value | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)

    def _falling(self) -> tuple[Tensor, Tensor]:
        """Where the density rises, and the slope of its mirror image there. That cannot overflow."""
        logits = self.logits
        return logits > 0, gs.where(logits > 0, -logits, logits)

    def _moment(self, order: int) -> Tensor:
        slope = self._falling()[1]
        a, b = (gs.full_like(slope, order + shift) for shift in (1, 2))
        return ops._hyp1f1(a, b, slope) / ((order + 1) * ops._exprel(slope))

    @property
    def mean(self) -> Tensor:
        return _mirrored(self._falling()[0], self._moment(1))

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self._moment(1).square()

    def _log_density(self, value: Tensor) -> Tensor:
        rises, slope = self._falling()
        return slope * _mirrored(rises, value) - ops._exprel(slope).log()

    def entropy(self) -> Tensor:
        return -self._log_density(self.mean)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density(self._value(value))

    def cdf(self, value: Tensor) -> Tensor:
        rises, slope = self._falling()
        x = _mirrored(rises, self._value(value).clamp(0, 1))
        return _mirrored(rises, x * ops._exprel(slope * x) / ops._exprel(slope))

    def icdf(self, value: Tensor) -> Tensor:
        rises, slope = self._falling()
        area = off_one(_mirrored(rises, as_floats(value, slope)[0])) * ops._exprel(slope)
        return _mirrored(rises, area / ops._exprel((slope * area).log1p())).clamp(0, 1)


def _mirrored(where: Tensor, value: Tensor) -> Tensor:
    return gs.where(where, 1 - value, value)


class LogitRelaxedBernoulli(_Trials, ByQuantile):
    """The log-odds of a `RelaxedBernoulli`: `logits` plus logistic noise, over `temperature`."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        temperature = as_floats(temperature, self._given()[1])[0]
        self.temperature = self._within(constraints.positive, "temperature", temperature)

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._value(value) * self.temperature - self.logits
        return self.temperature.log() + ops.log_sigmoid(z) + ops.log_sigmoid(-z)

    def cdf(self, value: Tensor) -> Tensor:
        return (self._value(value) * self.temperature - self.logits).sigmoid()

    def icdf(self, value: Tensor) -> Tensor:
        return (self.logits + as_floats(value, self.temperature)[0].logit()) / self.temperature


class Poisson(Distribution):
    """The number of events that come at this rate."""

    rate: Tensor
    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        self._bind(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return gs.poisson(expanded(self.rate, self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        k = as_floats(self._validate_sample(value), self.rate)[0]
        return gs.xlogy(k, self.rate) - self.rate - (k + 1).lgamma()
