"""The sets in which parameters and samples lie."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gradsmith import _core as gs
from gradsmith import linalg
from gradsmith.distributions._parameters import Value
from runtime.tensor import Tensor


class Constraint:
    """A set, each of whose members takes up the last `event_dim` axes of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each member of a batch is in the set."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@dataclass(eq=False, repr=False)
class _Named(Constraint):
    """A set that has no parameters, and so is one object of this module."""

    name: str
    test: Callable[[Tensor], Tensor]
    event_dim: int = 0
    is_discrete: bool = False

    def check(self, value: Tensor) -> Tensor:
        return self.test(value)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


@dataclass(eq=False)
class greater_than(Constraint):
    lower_bound: Value

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


@dataclass(eq=False)
class less_than(Constraint):
    upper_bound: Value

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


@dataclass(eq=False)
class interval(Constraint):
    lower_bound: Value
    upper_bound: Value

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


@dataclass(eq=False)
class integer_interval(Constraint):
    lower_bound: Value
    upper_bound: Value
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        inside = (value >= self.lower_bound) & (value <= self.upper_bound)
        if not value.is_floating_point():
            return inside
        return inside & value.isfinite() & (value.floor() == value)


@dataclass(eq=False)
class multinomial(Constraint):
    """Vectors of counts whose total is at most `upper_bound`."""

    upper_bound: Value
    is_discrete = True
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


@dataclass(eq=False)
class independent(Constraint):
    """Arrays, with this many axes, of members of another set."""

    base_constraint: Constraint
    reinterpreted_batch_ndims: int

    def __post_init__(self) -> None:
        self.is_discrete = self.base_constraint.is_discrete
        self.event_dim = self.base_constraint.event_dim + self.reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        return _all_last(self.base_constraint.check(value), self.reinterpreted_batch_ndims)


@dataclass(eq=False)
class MixtureSameFamilyConstraint(Constraint):
    """What lies in all the sets along the last batch axis of `base_constraint`."""

    base_constraint: Constraint

    def __post_init__(self) -> None:
        self.is_discrete = self.base_constraint.is_discrete
        self.event_dim = self.base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)


class _Joined(Constraint):
    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(part.is_discrete for part in cseq)
        self.event_dim = max(part.event_dim for part in cseq)


class cat(_Joined):
    """A set for each stretch of an axis."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        super().__init__(cseq, dim)
        self.lengths = [1] * len(cseq) if lengths is None else list(lengths)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return gs.cat([constraint.check(part) for constraint, part in parts], self.dim)


class stack(_Joined):
    """A set for each index of an axis."""

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.unbind(self.dim), strict=True)
        return gs.stack([constraint.check(part) for constraint, part in parts], self.dim)


class _Dependent(Constraint):
    """A set that is only known for an instance of a distribution."""

    def __call__(self, *, is_discrete: bool = False, event_dim: int = 0) -> _Dependent:
        known = _Dependent()
        known.is_discrete, known.event_dim = is_discrete, event_dim
        return known

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked")


def is_dependent(constraint: object) -> bool:
    return isinstance(constraint, _Dependent | property)


def dependent_property(fn: Callable[[Any], Constraint] | None = None, **known: object) -> Any:
    """`property`, for a support that depends on the parameters."""
    return property if fn is None else property(fn)


def _all_last(mask: Tensor, count: int) -> Tensor:
    return functools.reduce(lambda rest, _: rest.all(-1), range(count), mask)


def _tolerance(value: Tensor) -> float:
    return max(1e-6, 16 * gs.finfo(value.dtype).eps) if value.is_floating_point() else 0


def _is_boolean(value: Tensor) -> Tensor:
    return (value == 0) | (value == 1)


def _is_simplex(value: Tensor) -> Tensor:
    return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() <= _tolerance(value))


def _is_lower(value: Tensor) -> Tensor:
    return _all_last(value.tril() == value, 2)


def _is_cholesky(value: Tensor) -> Tensor:
    return _is_lower(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


def _is_correlation_factor(value: Tensor) -> Tensor:
    error = (value.square().sum(-1) - 1).abs()
    return _is_cholesky(value) & (error <= value.shape[-1] * _tolerance(value)).all(-1)


def _is_square(value: Tensor) -> Tensor:
    return gs.full(value.shape[:-2], value.shape[-1] == value.shape[-2], dtype=gs.bool)


def _symmetric_and(test: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def check(value: Tensor) -> Tensor:
        if value.shape[-1] != value.shape[-2]:
            return _is_square(value)
        value = value.detach()
        # The rounding error of a product follows the diagonal, however small the element is.
        root = value.diagonal(0, -2, -1).abs().sqrt()
        slack = 1e-6 + 10 * _tolerance(value) * root[..., None] * root[..., None, :]
        return _all_last((value - value.mT).abs() <= slack, 2) & test(value)

    return check


def _is_semidefinite(value: Tensor) -> Tensor:
    spectrum = linalg.eigvalsh(value)
    return spectrum[..., 0] >= -gs.finfo(value.dtype).eps * spectrum.abs().sum(-1)


dependent = _Dependent()
real = _Named("real", lambda value: value == value)
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
nonnegative_integer = integer_interval(0, gs.inf)
positive_integer = integer_interval(1, gs.inf)
boolean = _Named("boolean", _is_boolean, 0, True)
one_hot = _Named("one_hot", lambda v: _is_boolean(v).all(-1) & (v.sum(-1) == 1), 1, True)
simplex = _Named("simplex", _is_simplex, 1)
square = _Named("square", _is_square, 2)
lower_triangular = _Named("lower_triangular", _is_lower, 2)
lower_cholesky = _Named("lower_cholesky", _is_cholesky, 2)
corr_cholesky = _Named("corr_cholesky", _is_correlation_factor, 2)
symmetric = _Named("symmetric", _symmetric_and(_is_square), 2)
positive_semidefinite = _Named("positive_semidefinite", _symmetric_and(_is_semidefinite), 2)
positive_definite = _Named(
    "positive_definite", _symmetric_and(lambda value: linalg.cholesky_ex(value)[1] == 0), 2
)
