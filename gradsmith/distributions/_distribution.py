"""What all distributions share: shapes, checks of arguments, and expansion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self

from gradsmith import _core as gs
from gradsmith import func
from gradsmith._checks import checked
from gradsmith.distributions import constraints
from gradsmith.distributions._parameters import Value, as_floats, expanded, sum_last, uniform_draw
from gradsmith.distributions.constraints import Constraint
from runtime.tensor import Size, Tensor

Shape = Sequence[int]


class Distribution:
    """A batch of independent distributions of one family.

    A sample has the shape `sample_shape + batch_shape + event_shape`. The parameters are the
    attributes that `arg_constraints` names, and each has `batch_shape` in front.
    """

    has_rsample = False
    has_enumerate_support = False
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self._stored().items():
            setattr(self, name, self._within(constraint, name, getattr(self, name)))

    def _bind(self, validate_args: bool | None, event_dim: int = 0, **given: Value) -> None:
        """Keep the parameters, broadcast over their batch axes. The first gives the event's shape."""
        tensors = dict(zip(given, as_floats(*given.values()), strict=True))
        vars(self).update(tensors)
        splits = {}
        for name, tensor in tensors.items():
            own = self.arg_constraints[name].event_dim
            if tensor.ndim < own:
                raise ValueError(
                    f"`{name}` of {type(self).__name__} needs {own} or more axes, "
                    f"and has shape {tuple(tensor.shape)}"
                )
            splits[name] = tensor.shape[: tensor.ndim - own], tensor.shape[tensor.ndim - own :]
        batch_shape = gs.broadcast_shapes(*(batch for batch, _ in splits.values()))
        Distribution.__init__(
            self, batch_shape, [*splits.values()][0][1][:event_dim], validate_args
        )
        for name, (_, own_shape) in splits.items():
            setattr(self, name, expanded(getattr(self, name), (*batch_shape, *own_shape)))

    def _stored(self) -> dict[str, Constraint]:
        """The parameters that are kept, and not derived from others."""
        return {
            name: constraint
            for name, constraint in self.arg_constraints.items()
            if isinstance(vars(self).get(name), Tensor) and not constraints.is_dependent(constraint)
        }

    def _within(self, constraint: Constraint, name: str, value: Tensor) -> Tensor:
        if not self._validate_args:
            return value
        # A trace cannot print the bounds.
        kind = constraint if _is_fixed(constraint) else type(constraint).__name__
        message = f"`{name}` of {type(self).__name__} has values outside its constraint, {kind}"
        return checked(value, constraint.check(value), message)

    def _validate_sample(self, value: Value) -> Tensor:
        """The argument of `log_prob` or `cdf` as a tensor, which has been checked."""
        if not isinstance(value, Tensor):
            value = as_floats(value, *(v for v in vars(self).values() if isinstance(v, Tensor)))[0]
        if not self._validate_args:
            return value
        shape, events = self._extended_shape(), len(self.event_shape)
        pairs = zip(reversed(value.shape), reversed(shape), strict=False)
        if value.shape[max(value.ndim - events, 0) :] != self.event_shape or any(
            1 != ours != theirs != 1 for ours, theirs in pairs
        ):
            raise ValueError(
                f"a value of shape {tuple(value.shape)} does not fit a {type(self).__name__} with "
                f"batch_shape {tuple(self.batch_shape)} and event_shape {tuple(self.event_shape)}"
            )
        support = self.support
        return value if constraints.is_dependent(support) else self._within(support, "value", value)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Say whether parameters and values are checked where `validate_args` is not given."""
        if value not in (True, False):
            raise ValueError(f"the default must be True or False, not {value!r}")
        Distribution._validate_args = value

    # Shapes

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Self | None = None) -> Self:
        """A blank instance for `expand` to fill in, unless a subclass has more state than `cls`."""
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise NotImplementedError(f"{type(self).__name__} has its own __init__, and no expand")
        return type(self).__new__(type(self)) if _instance is None else _instance

    def expand(self, batch_shape: Shape, _instance: Self | None = None) -> Self:
        """The same distributions, repeated to fill a larger batch. No parameter is copied."""
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("gradsmith."))
        new, batch_shape = self._get_checked_instance(ours, _instance), Size(batch_shape)
        if gs.broadcast_shapes(batch_shape, self.batch_shape) != batch_shape:
            raise RuntimeError(f"cannot expand a batch of {self.batch_shape} to {batch_shape}")
        state, batch_axes = dict(vars(self)), len(self.batch_shape)
        state["_batch_shape"] = batch_shape
        for name in self._stored():
            state[name] = expanded(state[name], (*batch_shape, *state[name].shape[batch_axes:]))
        for name, inner in vars(self).items():
            if isinstance(inner, Distribution):
                state[name] = inner.expand((*batch_shape, *inner.batch_shape[batch_axes:]))
        vars(new).update(state | vars(new))
        return new

    # What a family may define

    @property
    def arg_constraints(self) -> Mapping[str, Constraint]:
        return {}

    @property
    def support(self) -> Constraint:
        return constraints.dependent

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no `{what}`")

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws that have no derivative."""
        with gs.no_grad():
            return self.rsample(sample_shape).detach()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws that are differentiable functions of the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or of the mass."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def _outcomes(self) -> Tensor:
        raise self._lacks("enumerate_support")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every outcome, along a first axis. Without `expand`, the batch axes have size 1."""
        outcomes = self._outcomes()
        outcomes = outcomes.reshape(len(outcomes), *[1] * len(self.batch_shape), *self.event_shape)
        return outcomes.expand(self._extended_shape([len(outcomes)])) if expand else outcomes

    def __repr__(self) -> str:
        parts = [repr(inner) for inner in vars(self).values() if isinstance(inner, Distribution)]
        for name in self._stored():
            value = getattr(self, name)
            parts.append(f"{name}: {value.detach() if value.numel() == 1 else value.shape}")
        return f"{type(self).__name__}({', '.join(parts)})"


def _is_fixed(constraint: Constraint) -> bool:
    return all(
        _is_fixed(part) if isinstance(part, Constraint) else not isinstance(part, Tensor)
        for part in vars(constraint).values()
    )


class ByQuantile(Distribution):
    """A family whose draws are the quantiles of uniform ones."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        like = getattr(self, next(iter(self._stored())))
        return self.icdf(uniform_draw(like, self._extended_shape(sample_shape)))


class ExponentialFamily(Distribution):
    """A base for densities `exp(natural . t(x) - log_normalizer(natural) + carrier(x))`.

    A subclass that defines the three members below gets its entropy and its divergence, since the
    gradient of the log-normaliser is the mean of `t(x)`.
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("_natural_params")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Value:
        raise self._lacks("_mean_carrier_measure")

    def _mean_exponent(self, other: ExponentialFamily) -> Tensor:
        """The mean here of the other's log-density, without the carrier."""
        slopes = func.grad(lambda natural: self._log_normalizer(*natural).sum())
        total = -other._log_normalizer(*other._natural_params)
        for theirs, mean in zip(other._natural_params, slopes(self._natural_params), strict=True):
            total = total + sum_last(theirs * mean, mean.ndim - len(self.batch_shape))
        return total

    def entropy(self) -> Tensor:
        return -self._mean_exponent(self) - self._mean_carrier_measure
