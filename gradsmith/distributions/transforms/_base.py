"""Invertible maps, and the ways to combine them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gradsmith import _core as gs
from gradsmith.distributions import constraints
from gradsmith.distributions._parameters import Value, sum_last
from gradsmith.distributions.constraints import Constraint
from runtime.methods.values import is_differentiated
from runtime.tensor import Size, Tensor

Shape = Sequence[int]


def over(constraint: Constraint, more: int) -> Constraint:
    return constraints.independent(constraint, more) if more else constraint


def _equal(one: object, other: object) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        # Equal values that have derivatives of their own may move apart.
        is_fixed = not is_differentiated(one) and not is_differentiated(other)
        return one is other or (is_fixed and gs.equal(one, other))
    return not isinstance(one, Tensor) and not isinstance(other, Tensor) and one == other


class _Seen:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.box, self.version = tensor, tensor._box, tensor._version

    def has_changed(self) -> bool:
        """Whether the tensor has been written to since. That gives a traced one a new box."""
        return self.tensor._box is not self.box or self.tensor._version != self.version


class Transform:
    """A map from `domain` to `codomain`.

    A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`. With `cache_size=1`, the
    inverse of the latest result is remembered, which helps where it cannot be computed accurately.
    """

    domain: Constraint
    codomain: Constraint
    bijective = False

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._latest: tuple[_Seen, _Seen] | None = None
        super().__init__()  # It may also be a Module.

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of how much volumes grow at `x`, whose image is `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no `log_abs_det_jacobian`")

    @property
    def sign(self) -> Value:
        """For a monotone map of numbers, 1 if it increases and -1 if it decreases."""
        raise NotImplementedError(f"{type(self).__name__} has no `sign`")

    def forward_shape(self, shape: Shape) -> Size:
        return Size(shape)

    def inverse_shape(self, shape: Shape) -> Size:
        return Size(shape)

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        y = self._call(x)
        self._latest = _Seen(x), _Seen(y)
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        if self._latest is None or self._latest[1].tensor is not y:
            return self._inverse(y)
        if any(seen.has_changed() for seen in self._latest):
            return self._inverse(y)
        x = self._latest[0].tensor
        if y.requires_grad or not gs.is_grad_enabled():
            return x
        # A constant `y` has an inverse that still depends on the transform's own parameters.
        with np.errstate(all="ignore"):
            again = self._inverse(y)
        return x + (again - again.detach()) if again.requires_grad else x

    @property
    def inv(self) -> Transform:
        return _Inverse(self)

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("the domain and the codomain differ in their event_dim")
        return self.domain.event_dim

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same map with another size of cache."""
        if cache_size == self._cache_size:
            return self
        new = type(self).__new__(type(self))
        vars(new).update(vars(self), _cache_size=cache_size, _latest=None)
        return new

    def __getstate__(self) -> dict[str, object]:
        return dict(vars(self), _latest=None)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Defined(Transform):
    """A transform that is equal to another of its class with equal attributes."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _equal(value, getattr(other, name, None))
            for name, value in vars(self).items()
            if name not in ("_cache_size", "_latest")
        )

    def __hash__(self) -> int:
        return hash(type(self))


class _Inverse(Defined):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self.transform, self.bijective = transform, transform.bijective
        self.domain, self.codomain = transform.codomain, transform.domain

    def _call(self, x: Tensor) -> Tensor:
        return self.transform._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.transform(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.transform.log_abs_det_jacobian(y, x)

    @property
    def inv(self) -> Transform:
        return self.transform

    @property
    def sign(self) -> Value:
        return self.transform.sign

    def forward_shape(self, shape: Shape) -> Size:
        return self.transform.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Size:
        return self.transform.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{self.transform!r}.inv"


class ComposeTransform(Defined):
    """Each of the parts in turn."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)

    def _event_dims(self) -> list[int]:
        """The axes of an event before each part and after the last: the fewest that suit them all."""
        dims, least = [0], 0
        for part in self.parts:
            least = max(least, part.domain.event_dim - dims[-1])
            dims.append(dims[-1] + part.codomain.event_dim - part.domain.event_dim)
        return [least + dim for dim in dims]

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        first = self.parts[0].domain if self.parts else constraints.real
        return over(first, self._event_dims()[0] - first.event_dim)

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        last = self.parts[-1].codomain if self.parts else constraints.real
        return over(last, self._event_dims()[-1] - last.event_dim)

    @property
    def sign(self) -> Value:
        return math.prod(part.sign for part in self.parts)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = []
        for at, (part, dim) in enumerate(zip(self.parts, self._event_dims(), strict=False), 1):
            after = y if at == len(self.parts) else part(x)
            terms.append(sum_last(part.log_abs_det_jacobian(x, after), dim - part.domain.event_dim))
            x = after
        return sum(terms[1:], terms[0]) if terms else gs.zeros_like(x)

    def forward_shape(self, shape: Shape) -> Size:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return Size(shape)

    def inverse_shape(self, shape: Shape) -> Size:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return Size(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts})"


class IndependentTransform(ComposeTransform):
    """A transform whose last batch axes are taken as part of one event."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform = self.parts[0]
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    def _event_dims(self) -> list[int]:
        return [dim + self.reinterpreted_batch_ndims for dim in super()._event_dims()]


class _Piecewise(Defined):
    """A transform for each piece of an axis."""

    _join: Callable[[Sequence[Tensor], int], Tensor]

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.bijective = all(transform.bijective for transform in tseq)

    def _pieces(self, value: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _call(self, x: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._pieces(x), strict=True)
        return self._join([transform(piece) for transform, piece in pairs], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._pieces(y), strict=True)
        return self._join([transform.inv(piece) for transform, piece in pairs], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim, axis = self.domain.event_dim, self.dim % x.ndim
        terms = [
            sum_last(part.log_abs_det_jacobian(before, after), event_dim - part.domain.event_dim)
            for part, before, after in zip(
                self.transforms, self._pieces(x), self._pieces(y), strict=True
            )
        ]
        return self._join(terms, axis) if axis < x.ndim - event_dim else sum(terms[1:], terms[0])


class CatTransform(_Piecewise):
    """A transform for each stretch of an axis."""

    _join = staticmethod(gs.cat)

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(tseq) if lengths is None else list(lengths)

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return constraints.cat([part.domain for part in self.transforms], self.dim, self.lengths)

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        return constraints.cat([part.codomain for part in self.transforms], self.dim, self.lengths)

    def _pieces(self, value: Tensor) -> Sequence[Tensor]:
        return value.split(self.lengths, self.dim)


class StackTransform(_Piecewise):
    """A transform for each index of an axis."""

    _join = staticmethod(gs.stack)

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return constraints.stack([part.domain for part in self.transforms], self.dim)

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        return constraints.stack([part.codomain for part in self.transforms], self.dim)

    def _pieces(self, value: Tensor) -> Sequence[Tensor]:
        return value.unbind(self.dim)
