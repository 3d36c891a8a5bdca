"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith import _core as gs
from gradsmith._checks import checked
from gradsmith.distributions._binary import (
    Bernoulli,
    Binomial,
    ContinuousBernoulli,
    Geometric,
    Poisson,
)
from gradsmith.distributions._bounded import Beta, Uniform
from gradsmith.distributions._categorical import Categorical, Choices, Dirichlet, OneHotCategorical
from gradsmith.distributions._compound import Independent, TransformedDistribution
from gradsmith.distributions._dispatch import F, Rules
from gradsmith.distributions._distribution import Distribution, ExponentialFamily
from gradsmith.distributions._location_scale import Cauchy, Gumbel, HalfNormal, Laplace, Normal
from gradsmith.distributions._multivariate import Gaussian
from gradsmith.distributions._parameters import Value, expanded, sum_last, times
from gradsmith.distributions._positive import Exponential, Gamma, InverseGamma, Pareto
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_RULES = Rules()


def register_kl(type_p: type, type_q: type) -> Callable[[F], F]:
    """A decorator for the function that gives the divergence between two families."""
    for kind in (type_p, type_q):
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise TypeError(f"register_kl takes two subclasses of Distribution, and got {kind!r}")
    return _RULES.add(type_p, type_q)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `p.log_prob(x) - q.log_prob(x)`, for each member of their batches."""
    if (rule := _RULES.find(type(p).__mro__, type(q).__mro__)) is None:
        raise _unknown(p, q)
    return rule(p, q)


def _unknown(p: Distribution, q: Distribution, why: str = "") -> NotImplementedError:
    pair = f"KL({type(p).__name__} || {type(q).__name__})"
    return NotImplementedError(f"{pair} has no registered formula{why}. Estimate it from samples.")


def _check_events(p: Distribution, q: Distribution) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(f"the event shapes {p.event_shape} and {q.event_shape} differ")


def _batched(value: Tensor, p: Distribution, q: Distribution) -> Tensor:
    return expanded(value, gs.broadcast_shapes(p.batch_shape, q.batch_shape))


# Two members of one family. These are arranged so that little cancels when the two are close.


@register_kl(Normal, Normal)
@register_kl(HalfNormal, HalfNormal)
def _normal(p: Normal | HalfNormal, q: Normal | HalfNormal) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return ((ratio - 1) * (ratio + 1) + shift.square()) / 2 - ratio.log()


@register_kl(Gaussian, Gaussian)
def _gaussian(p: Gaussian, q: Gaussian) -> Tensor:
    _check_events(p, q)
    trace = q._distances(p._factor).sum(-1)
    if p._noise is not None:
        trace = trace + (q._precisions() * p._noise).sum(-1)
    spread = (trace - p.event_shape[0] + q._distance(p.loc - q.loc)) / 2
    return spread + q._half_log_det() - p._half_log_det()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    # The kinks cancel. `abs` would lose the curvature where the two locations meet.
    ratio, gap = p.scale / q.scale, gs.where(p.loc < q.loc, q.loc - p.loc, p.loc - q.loc)
    return gap / q.scale + ratio * (-gap / p.scale).exp() - 1 - ratio.log()


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    distance = (p.scale - q.scale).square() + (p.loc - q.loc).square()
    return (distance / (4 * p.scale * q.scale)).log1p()


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    _check_events(p, q)
    linear = ((p.concentration - q.concentration) * p._mean_logs()).sum(-1)
    return linear + q._log_volume() - p._log_volume()


@register_kl(InverseGamma, InverseGamma)
def _inverse_gamma(p: InverseGamma, q: InverseGamma) -> Tensor:
    return kl_divergence(
        Gamma(p.concentration, p.rate, False), Gamma(q.concentration, q.rate, False)
    )


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return gs.xlogy(p.rate, p.rate) - gs.xlogy(p.rate, q.rate) + q.rate - p.rate


def _term(share: Tensor, ours: Tensor, theirs: Tensor, impossible: Tensor | None) -> Tensor:
    """One outcome's part, from its two log-probabilities, which stay finite at a given 0."""
    absent = (share == 0) & ours.isinf()
    part = times(share, ours.masked_fill(absent, 0) - theirs)
    return part if impossible is None else part.masked_fill(impossible & (share > 0), math.inf)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Choices, q: Choices) -> Tensor:
    if p._count != q._count:
        raise ValueError(f"one distribution has {p._count} categories, and the other {q._count}")
    name, given = q._given()
    return _term(p.probs, p.logits, q.logits, given == 0 if name == "probs" else None).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _trial(p: Bernoulli | Binomial | Geometric, q: Bernoulli | Binomial | Geometric) -> Tensor:
    name, given = q._given()
    ends = (given == 0, given == 1) if name == "probs" else (None, None)
    success, failure = map(_term, (p.probs, p._failure), p._logs(), q._logs(), ends)
    return success + failure


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _trial(p, q) / p.probs


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    why = " where the second has more trials"
    count = checked(
        p.total_count, p.total_count >= q.total_count, str(_unknown(p, q, why)), NotImplementedError
    )
    return times(count, _trial(p, q)).masked_fill(count > q.total_count, math.inf)


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - gs.xlogy(p.probs, q.rate) - p.entropy()


@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
def _unbounded_count(p: Poisson, q: Distribution) -> Tensor:
    return _batched(gs.full_like(p.rate, math.inf), p, q)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q, " where they take different numbers of axes")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    is_invertible = all(transform.bijective for transform in p.transforms)
    if p.transforms != q.transforms or p.event_shape != q.event_shape or not is_invertible:
        raise _unknown(p, q, " unless they have the same bijective transforms")
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _unknown(p, q)
    return p._mean_exponent(p) - p._mean_exponent(q)


# Any two continuous families. A log-density is linear in a few functions of x, so its mean under
# `p` needs only their means.


def _mean_log(p: Distribution) -> Tensor:
    match p:
        case Exponential():
            return -p.rate.log() - np.euler_gamma
        case Gamma():
            return p.concentration.digamma() - p.rate.log()
        case Beta():
            return p._mean_logs()[0]
        case Pareto():
            return p.scale.log() + 1 / p.alpha
        case Uniform():
            return _mean_log_between(p.low, p.high)
    raise NotImplementedError


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    low, high = low.clamp(min=0), high.clamp(min=0) + (high <= 0)  # The caller masks those.
    return (gs.xlogy(high, high) - gs.xlogy(low, low)) / (high - low) - 1


def _log_mean_decay(p: Distribution, rate: Tensor) -> Tensor:
    """The logarithm of the mean of `exp(-rate * x)`."""
    match p:
        case Exponential():
            return -(rate / p.rate).log1p()
        case Gamma():
            return -p.concentration * (rate / p.rate).log1p()
        case Normal():
            return (rate * p.scale).square() / 2 - rate * p.loc
        case Gumbel():
            return (1 + rate * p.scale).lgamma() - rate * p.loc
        case Uniform():
            return ops._exprel(rate * (p.low - p.high)).log() - rate * p.low
    raise NotImplementedError


def _cross_entropy(p: Distribution, q: Distribution) -> Tensor:
    match q:
        case Normal():
            square = (p.variance + (p.mean - q.loc).square()) / q.variance
            return q.entropy() + (square - 1) / 2
        case Uniform():
            return q.entropy()
        case Exponential():
            return q.rate * p.mean - q.rate.log()
        case Gamma():
            a = q.concentration
            return q.rate * p.mean - (a - 1) * _mean_log(p) + a.lgamma() - a * q.rate.log()
        case Pareto():
            return (q.alpha + 1) * _mean_log(p) - q.alpha.log() - q.alpha * q.scale.log()
        case Gumbel():
            decay = (q.loc / q.scale + _log_mean_decay(p, 1 / q.scale)).exp()
            return q.scale.log() + (p.mean - q.loc) / q.scale + decay
        case ContinuousBernoulli():
            return -q._log_density(p.mean)
        case Beta() if isinstance(p, Beta | Uniform):
            a, b = q.concentration1, q.concentration0
            if isinstance(p, Beta):
                mirrored = p._mean_logs()[1]
            else:
                mirrored = _mean_log_between(1 - p.high, 1 - p.low)
            return ops._betaln(a, b) - (a - 1) * _mean_log(p) - (b - 1) * mirrored
        case Laplace() if isinstance(p, Normal):
            z = (p.loc - q.loc) / p.scale
            distance = 2 * ops._normal_log_density(z).exp() + z * (z / math.sqrt(2)).erf()
            return (2 * q.scale).log() + distance * p.scale / q.scale
    raise NotImplementedError


def _ends(p: Distribution) -> tuple[Value, Value]:
    support = p.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _continuous(p: Distribution, q: Distribution) -> Tensor:
    (low, high), (least, most), entropy = _ends(p), _ends(q), p.entropy()
    outside: Any = (low < least) | (high > most)
    starts_lower = isinstance(q, Pareto) and not isinstance(low, Tensor)
    is_endless = isinstance(q, Uniform) and not isinstance(high, Tensor) and high == math.inf
    if starts_lower or is_endless or (low < least) is True or (high > most) is True:
        return _batched(gs.full_like(entropy, math.inf), p, q)
    try:
        value = _batched(_cross_entropy(p, q) - entropy, p, q)
    except NotImplementedError:
        raise _unknown(p, q) from None
    return value if outside is False else value.masked_fill(outside, math.inf)


_SCALAR = Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Normal, Pareto, Uniform
for _p in _SCALAR:
    for _q in _SCALAR:
        if _RULES.find([_p], [_q]) is None:
            register_kl(_p, _q)(_continuous)
