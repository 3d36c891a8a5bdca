"""For a constraint, a transform that takes unconstrained numbers into it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradsmith.distributions import constraints, transforms
from gradsmith.distributions._dispatch import Rules
from gradsmith.distributions.constraints import Constraint, _Named
from gradsmith.distributions.transforms import AffineTransform, ComposeTransform, Transform

Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """Calling it with a constraint gives the transform of the factory registered for that kind."""

    def __init__(self) -> None:
        self._rules = Rules()

    def register(
        self, constraint: Constraint | type[Constraint], factory: Factory | None = None
    ) -> Any:
        """Register a factory, or without one give a decorator that does."""
        kind: Any = constraint if isinstance(constraint, _Named | type) else type(constraint)
        if isinstance(kind, type) and not issubclass(kind, Constraint):
            raise TypeError(f"expected a Constraint or a class of them, got {constraint!r}")
        return self._rules.add(kind) if factory is None else self._rules.add(kind)(factory)

    def __call__(self, constraint: Constraint) -> Transform:
        kinds = [constraint] if isinstance(constraint, _Named) else type(constraint).__mro__
        if (factory := self._rules.find(kinds)) is None:
            raise NotImplementedError(f"no transform is registered for {constraint!r}")
        return factory(constraint)


def _between(c: constraints.interval) -> Transform:
    if c is constraints.unit_interval:
        return transforms.SigmoidTransform()
    stretch = AffineTransform(c.lower_bound, c.upper_bound - c.lower_bound)
    return ComposeTransform([transforms.SigmoidTransform(), stretch])


def _registry(factories: dict[Any, Factory]) -> ConstraintRegistry:
    find, exp = ConstraintRegistry(), transforms.ExpTransform
    common: dict[Any, Factory] = {
        constraints.real: lambda c: transforms.identity_transform,
        constraints.greater_than: lambda c: ComposeTransform(
            [exp(), AffineTransform(c.lower_bound, 1)]
        ),
        constraints.less_than: lambda c: ComposeTransform(
            [exp(), AffineTransform(c.upper_bound, -1)]
        ),
        constraints.interval: _between,
        constraints.corr_cholesky: lambda c: transforms.CorrCholeskyTransform(),
        constraints.independent: lambda c: transforms.IndependentTransform(
            find(c.base_constraint), c.reinterpreted_batch_ndims
        ),
        constraints.cat: lambda c: transforms.CatTransform([*map(find, c.cseq)], c.dim, c.lengths),
        constraints.stack: lambda c: transforms.StackTransform([*map(find, c.cseq)], c.dim),
    }
    for kind, factory in (common | factories).items():
        find.register(kind, factory)
    return find


# One to one, with a Jacobian, as a change of variables needs.
biject_to = _registry({constraints.simplex: lambda c: transforms.StickBreakingTransform()})
# Onto, which is all that an optimizer needs.
transform_to = _registry(
    {
        constraints.simplex: lambda c: transforms.SoftmaxTransform(),
        constraints.lower_cholesky: lambda c: transforms.LowerCholeskyTransform(),
        constraints.positive_definite: lambda c: transforms.PositiveDefiniteTransform(),
        constraints.positive_semidefinite: lambda c: transforms.PositiveDefiniteTransform(),
    }
)
