"""Distributions that are made from others."""

from __future__ import annotations

from collections.abc import Sequence

from gradsmith import _core as gs
from gradsmith.distributions import constraints
from gradsmith.distributions._binary import LogitRelaxedBernoulli
from gradsmith.distributions._categorical import Categorical, ExpRelaxedCategorical
from gradsmith.distributions._distribution import Distribution, Shape
from gradsmith.distributions._location_scale import Normal
from gradsmith.distributions._parameters import Value, as_floats, expanded, off_zero, sum_last
from gradsmith.distributions.constraints import Constraint
from gradsmith.distributions.transforms import (
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    StickBreakingTransform,
    Transform,
)
from runtime.dispatch.boxes import has_tangent
from runtime.tensor import Tensor


def _of_base(name: str) -> property:
    return property(lambda self: getattr(self.base_dist, name))


class Independent(Distribution):
    """A distribution whose last batch axes are taken as part of one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if not 0 <= count <= len(base.batch_shape):
            raise ValueError(f"cannot take {count} axes from a batch of {tuple(base.batch_shape)}")
        self.base_dist, self.reinterpreted_batch_ndims = base, count
        self.has_rsample = base.has_rsample
        self.has_enumerate_support = base.has_enumerate_support and not count
        shape, split = base._extended_shape(), len(base.batch_shape) - count
        super().__init__(shape[:split], shape[split:], validate_args)

    mean, mode, variance = _of_base("mean"), _of_base("mode"), _of_base("variance")

    @property
    def support(self) -> Constraint:
        support, count = self.base_dist.support, self.reinterpreted_batch_ndims
        is_same = not count or constraints.is_dependent(support)
        return support if is_same else constraints.independent(support, count)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support")
        return self.base_dist.enumerate_support(expand)


class MixtureSameFamily(Distribution):
    """A `Categorical` chooses among the components, which lie along their last batch axis."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        weights, parts = mixture_distribution, component_distribution
        if not isinstance(weights, Categorical) or not isinstance(parts, Distribution):
            raise ValueError("a mixture is made of a Categorical and a Distribution")
        if parts.batch_shape[-1:] != weights.param_shape[-1:]:
            raise ValueError(
                f"there are {weights.param_shape[-1]} weights, but the components have "
                f"batch_shape {tuple(parts.batch_shape)}"
            )
        shape = gs.broadcast_shapes(weights.param_shape, parts.batch_shape)
        self.mixture_distribution = weights
        self.component_distribution = parts if parts.batch_shape == shape else parts.expand(shape)
        super().__init__(shape[:-1], parts.event_shape, validate_args)

    @property
    def support(self) -> Constraint:
        support = self.component_distribution.support
        is_known = not constraints.is_dependent(support)
        return constraints.MixtureSameFamilyConstraint(support) if is_known else support

    @property
    def _axis(self) -> int:
        return -1 - len(self.event_shape)

    def _average(self, values: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        return (probs.reshape(*probs.shape, *[1] * len(self.event_shape)) * values).sum(self._axis)

    def _for_each(self, value: Tensor) -> Tensor:
        return self._validate_sample(value).unsqueeze(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        weights = self.mixture_distribution
        if weights.batch_shape != self.batch_shape:
            weights = weights.expand(self.batch_shape)
        chosen = weights.sample(sample_shape)
        index = chosen.reshape(*chosen.shape, *[1] * -self._axis)
        index = expanded(index, (*chosen.shape, 1, *self.event_shape))
        draws = self.component_distribution.sample(sample_shape)
        return draws.gather(self._axis, index).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        parts = self.component_distribution.log_prob(self._for_each(value))
        return (parts + self.mixture_distribution.logits).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        parts = self.component_distribution.cdf(self._for_each(value))
        return (parts * self.mixture_distribution.probs).sum(-1)


class TransformedDistribution(Distribution):
    """The distribution of a variable after one transform, or after each of a list in turn."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(transform, Transform) for transform in self.transforms):
            raise ValueError("`transforms` must be a Transform or a list of them")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape = whole.forward_shape(base._extended_shape())
        # A transform's own parameters may widen the batch, and each member needs its own draw.
        source = whole.inverse_shape(shape)
        batch_shape = source[: len(source) - len(base.event_shape)]
        if batch_shape != base.batch_shape:
            base = base.expand(batch_shape)
        if (more := whole.domain.event_dim - len(base.event_shape)) > 0:
            base = Independent(base, more)
        self.base_dist, self.has_rsample = base, base.has_rsample
        split = len(base.batch_shape)
        super().__init__(shape[:split], shape[split:], validate_args)

    @property
    def support(self) -> Constraint:
        if not self.transforms:
            return self.base_dist.support
        support = self.transforms[-1].codomain
        more = len(self.event_shape) - support.event_dim
        return constraints.independent(support, more) if more else support

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with gs.no_grad():
            draws = self._forward(self.base_dist.sample(sample_shape))
        # Otherwise it stays the very tensor that a transform's cache knows.
        return draws.detach() if has_tangent(draws) else draws

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim = self._validate_sample(value), len(self.event_shape)
        stretch: Value = 0.0
        for transform in reversed(self.transforms):
            x, more = transform.inv(y), event_dim - transform.codomain.event_dim
            stretch = stretch + sum_last(transform.log_abs_det_jacobian(x, y), more)
            y, event_dim = x, more + transform.domain.event_dim
        return self.base_dist.log_prob(y) - stretch

    def _rising(self, share: Tensor) -> Tensor:
        """A decreasing transform swaps the two tails."""
        sign = ComposeTransform(self.transforms).sign
        if isinstance(sign, Tensor):
            return gs.where(sign > 0, share, 1 - share)
        return share if sign > 0 else 1 - share

    def cdf(self, value: Tensor) -> Tensor:
        x = self._validate_sample(value)
        for transform in reversed(self.transforms):
            x = transform.inv(x)
        return self._rising(self.base_dist.cdf(x))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._rising(value)))


class LogNormal(TransformedDistribution):
    """The exponential of `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    has_rsample = True
    loc, scale = _of_base("loc"), _of_base("scale")

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """A normal vector, taken by stick breaking to shares that have one more element."""

    arg_constraints = Normal.arg_constraints
    has_rsample = True
    loc = property(lambda self: self.base_dist.base_dist.loc)
    scale = property(lambda self: self.base_dist.base_dist.scale)

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        loc, scale = as_floats(loc, scale)
        base = Normal(gs.atleast_1d(loc), scale, validate_args)
        super().__init__(base, StickBreakingTransform(), validate_args)


class _Relaxed(TransformedDistribution):
    has_rsample = True
    temperature, probs, logits = _of_base("temperature"), _of_base("probs"), _of_base("logits")


class RelaxedBernoulli(_Relaxed):
    """A differentiable draw in (0, 1), which nears a Bernoulli one as `temperature` falls."""

    arg_constraints = LogitRelaxedBernoulli.arg_constraints

    def __init__(
        self,
        temperature: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """The softmax of `logits` plus Gumbel noise, which nears one-hot as `temperature` falls."""

    arg_constraints = ExpRelaxedCategorical.arg_constraints
    support = constraints.simplex

    def __init__(
        self,
        temperature: Value,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)

    def _forward(self, x: Tensor) -> Tensor:
        return off_zero(super()._forward(x))
