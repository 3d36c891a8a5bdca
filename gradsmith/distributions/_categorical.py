"""Families that choose among several categories, and the Dirichlet distribution of their shares."""

from __future__ import annotations

import math

from gradsmith import _core as gs
from gradsmith.distributions import constraints
from gradsmith.distributions._binary import Binomial, Chances
from gradsmith.distributions._distribution import Distribution, Shape
from gradsmith.distributions._parameters import (
    Value,
    as_floats,
    clamp_probs,
    expanded,
    log_gamma_draw,
    the_one,
    times,
    uniform_draw,
)
from runtime.operators.registry import ops
from runtime.tensor import Tensor


class Choices(Chances):
    """The categories lie along the last axis, over which `probs` or `logits` are normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _event_dim = 1

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = the_one(probs=probs, logits=logits)
        (given,) = as_floats(given)
        if given.ndim:
            given = given / given.sum(-1, True).abs() if name == "probs" else given.log_softmax(-1)
        self._bind(validate_args, self._event_dim, **{name: given})

    @property
    def _count(self) -> int:
        return self.param_shape[-1]

    def _indices(self, sample_shape: Shape) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        if 0 in shape:
            return gs.zeros(shape, dtype=gs.int64)
        rows = self.probs.detach().reshape(-1, self._count)
        return gs.multinomial(rows, math.prod(sample_shape), True).T.reshape(shape)

    def entropy(self) -> Tensor:
        return -times(self.probs, self.logits).sum(-1)


class Categorical(Choices):
    """The index of one category."""

    has_enumerate_support = True
    _event_dim = 0

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._count - 1)

    @property
    def mean(self) -> Tensor:
        """NaN, since categories have no order."""
        return gs.full(self.batch_shape, math.nan, dtype=self._given()[1].dtype)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self._given()[1].argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._indices(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        index = self._validate_sample(value).long()
        if index.shape == self.batch_shape:
            return self.logits.gather(-1, index.unsqueeze(-1)).squeeze(-1)
        shape = gs.broadcast_shapes(index.shape, self.batch_shape)
        # Samples go along the axis that is gathered, so the logits are not repeated for each.
        batch = shape[len(shape) - len(self.batch_shape) :]
        samples = math.prod(shape[: len(shape) - len(batch)])
        columns = expanded(index, shape).reshape((samples, *batch)).movedim(0, -1)
        chosen = expanded(self.logits, (*batch, self._count)).gather(-1, columns)
        return chosen.movedim(-1, 0).reshape(shape)

    def _outcomes(self) -> Tensor:
        return gs.arange(self._count)


class OneHotCategorical(Choices):
    """A vector that is one at one category, and zero at the others."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _one_hot(self, indices: Tensor) -> Tensor:
        return ops.one_hot(indices, self._count).to(self._given()[1].dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self._given()[1].argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._indices(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return times(self._validate_sample(value).detach(), self.logits).sum(-1)

    def _outcomes(self) -> Tensor:
        return self._one_hot(gs.arange(self._count))


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its `rsample` gives one-hot vectors that have the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs
        return self.sample(sample_shape) + (probs - probs.detach())


class Multinomial(Choices):
    """How often each category comes in `total_count` draws. `log_prob` takes smaller totals too."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("the total_count of a Multinomial must be one int")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def entropy(self) -> Tensor:
        n, probs = self.total_count, self.probs
        counts = gs.arange(n + 1, dtype=probs.dtype)
        masses = Binomial(n, probs[..., None], validate_args=False).log_prob(counts).exp()
        orders = (masses * (counts + 1).lgamma()).sum((-2, -1))
        return n * super().entropy() - math.lgamma(n + 1) + orders

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = expanded(self.probs.detach(), self._extended_shape(sample_shape))
        return ops._multinomial_counts(probs, self.total_count)

    def log_prob(self, value: Tensor) -> Tensor:
        counts, logits = as_floats(self._validate_sample(value), self.logits)
        ways = (counts.sum(-1) + 1).lgamma() - (counts + 1).lgamma().sum(-1)
        return ways + times(counts, logits).sum(-1)


class ExpRelaxedCategorical(Choices):
    """The logarithm of a `RelaxedOneHotCategorical`."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Value,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        temperature = as_floats(temperature, self._given()[1])[0]
        self.temperature = self._within(constraints.positive, "temperature", temperature)

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        logits = self.logits
        noise = (-uniform_draw(logits, self._extended_shape(sample_shape)).log()).log()
        return ((logits - noise) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, temperature = self._count, self.temperature
        scores = (self.logits - self._validate_sample(value) * temperature).log_softmax(-1)
        return (scores + (count - 1) / count * temperature.log()).sum(-1) + math.lgamma(count)


class Dirichlet(Distribution):
    """Shares that add up to 1, with a density in proportion to `prod(x ** (concentration - 1))`."""

    concentration: Tensor
    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self._bind(validate_args, 1, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        return excess / excess.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def _log_volume(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def entropy(self) -> Tensor:
        return self._log_volume() - ((self.concentration - 1) * self._mean_logs()).sum(-1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        logarithms = log_gamma_draw(self.concentration, self._extended_shape(sample_shape))
        return clamp_probs(logarithms.softmax(-1).to(self.concentration.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        powers = gs.xlogy(self.concentration - 1, self._validate_sample(value))
        return powers.sum(-1) - self._log_volume()
