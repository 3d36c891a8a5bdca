"""Transforms of numbers, of vectors and of matrices."""

from __future__ import annotations

import math

from gradsmith import _core as gs
from gradsmith import linalg
from gradsmith.distributions import constraints
from gradsmith.distributions._distribution import Distribution
from gradsmith.distributions._parameters import (
    Value,
    as_floats,
    clamp_probs,
    expanded,
    off_zero,
    sum_last,
)
from gradsmith.distributions.constraints import Constraint
from gradsmith.distributions.transforms._base import Defined, Shape, over
from runtime.operators.registry import ops
from runtime.tensor import Size, Tensor


def _widened(shape: Shape, *values: Value) -> Size:
    return gs.broadcast_shapes(shape, *(getattr(value, "shape", ()) for value in values))


def _log_sech_squared(x: Tensor) -> Tensor:
    return math.log(4) + ops.log_sigmoid(2 * x) + ops.log_sigmoid(-2 * x)


class _Increasing(Defined):
    domain: Constraint = constraints.real
    bijective = True
    sign = 1


class ExpTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Increasing):
    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return clamp_probs(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return clamp_probs(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.log_sigmoid(x) + ops.log_sigmoid(-x)


class SoftplusTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return -ops.log_sigmoid(-x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.log_sigmoid(x)


class TanhTransform(_Increasing):
    """Its result may round to 1, which has no inverse, so `cache_size=1` suits it."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_sech_squared(x)


class CumulativeDistributionTransform(_Increasing):
    """The `cdf` of a distribution."""

    codomain = constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return self.distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)

    def forward_shape(self, shape: Shape) -> Size:
        return gs.broadcast_shapes(shape, self.distribution.batch_shape)

    inverse_shape = forward_shape


class AbsTransform(Defined):
    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class PowerTransform(Defined):
    domain = codomain = constraints.positive
    bijective = True

    def __init__(self, exponent: Value, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = exponent

    @property
    def sign(self) -> Value:
        return _sign(self.exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        power = as_floats(self.exponent, x)[0]
        return power.abs().log() + gs.xlogy(power - 1, x)

    def forward_shape(self, shape: Shape) -> Size:
        return _widened(shape, self.exponent)

    inverse_shape = forward_shape


def _sign(value: Value) -> Value:
    return value.sign() if isinstance(value, Tensor) else math.copysign(1, value)


class AffineTransform(Defined):
    """`loc + scale * x`. The last `event_dim` axes are one event."""

    bijective = True

    def __init__(self, loc: Value, scale: Value, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return over(constraints.real, self._event_dim)

    codomain = domain

    @property
    def sign(self) -> Value:
        return _sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = as_floats(self.scale, x)[0].abs().log()
        return sum_last(expanded(each, self.forward_shape(x.shape)), self._event_dim)

    def forward_shape(self, shape: Shape) -> Size:
        return _widened(shape, self.loc, self.scale)

    inverse_shape = forward_shape


class ReshapeTransform(Defined):
    """Gives the last axes another shape."""

    bijective = True

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(f"the shapes {in_shape} and {out_shape} differ in their sizes")
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return over(constraints.real, len(self.in_shape))

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        return over(constraints.real, len(self.out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Shape) -> Size:
        return _with_end(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Size:
        return _with_end(shape, self.out_shape, self.in_shape)


def _with_end(shape: Shape, old: Shape, new: Shape) -> Size:
    split = len(shape) - len(old)
    if split < 0 or tuple(shape[split:]) != tuple(old):
        raise ValueError(f"the shape {tuple(shape)} does not end in {tuple(old)}")
    return Size((*shape[:split], *new))


def _last(shape: Shape) -> int:
    if not shape:
        raise ValueError("this transform needs a tensor that has an axis")
    return shape[-1]


class SoftmaxTransform(Defined):
    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _before(terms: Tensor) -> Tensor:
    """The sum of the terms before each one, and then of them all."""
    return ops._constant_pad(terms.cumsum(-1), (1, 0), 0)


def _from_here(terms: Tensor) -> Tensor:
    return terms.flip(-1).cumsum(-1).flip(-1)


class StickBreakingTransform(Defined):
    """Each element breaks a share off what is left of a stick. Zeros give equal shares."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True

    def _offsets(self, x: Tensor) -> Tensor:
        return gs.arange(x.shape[-1], 0, -1, dtype=x.dtype).log()

    def _logs(self, x: Tensor) -> Tensor:
        odds = x - self._offsets(x)
        return ops._constant_pad(ops.log_sigmoid(odds), (0, 1), 0) + _before(ops.log_sigmoid(-odds))

    def _call(self, x: Tensor) -> Tensor:
        return off_zero(self._logs(x).exp())

    def _inverse(self, y: Tensor) -> Tensor:
        odds = off_zero(y[..., :-1]).log() - off_zero(_from_here(y[..., 1:])).log()
        return odds + self._offsets(odds)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._logs(x).sum(-1)  # The determinant telescopes to the product of the shares.

    def forward_shape(self, shape: Shape) -> Size:
        return Size((*shape[:-1], _last(shape) + 1))

    def inverse_shape(self, shape: Shape) -> Size:
        return Size((*shape[:-1], _last(shape) - 1))


class CorrCholeskyTransform(Defined):
    """The Cholesky factor of the matrix whose partial correlations, by rows, are `tanh(x)`."""

    domain, codomain = constraints.real_vector, constraints.corr_cholesky
    bijective = True

    def _triangle(self, x: Tensor) -> Tensor:
        size = self.forward_shape(x.shape)[-1]
        rows, columns = gs.arange(size)[:, None], gs.arange(size)
        places = gs.where(columns < rows, rows * (rows - 1) // 2 + columns + 1, 0)
        return ops._constant_pad(x, (1, 0), 0)[..., places]

    def _log_lengths(self, x: Tensor) -> Tensor:
        """The logarithm of the length that a row has left for each element and those after it."""
        return _before(self._triangle(_log_sech_squared(x)))[..., :-1] / 2

    def _call(self, x: Tensor) -> Tensor:
        partial = self._triangle(x.tanh())
        return (partial + gs.eye(partial.shape[-1], dtype=x.dtype)) * self._log_lengths(x).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        rows, columns = gs.tril_indices(y.shape[-1], y.shape[-1], -1)
        after = _from_here(y.tril().square())[..., rows, columns + 1]
        return (y[..., rows, columns] / after.sqrt()).asinh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_lengths(x).tril(-1).sum((-2, -1)) + _log_sech_squared(x).sum(-1)

    def forward_shape(self, shape: Shape) -> Size:
        size = (1 + math.isqrt(1 + 8 * _last(shape))) // 2
        if size * (size - 1) // 2 != shape[-1]:
            raise ValueError(f"{shape[-1]} elements do not fill the triangle below a diagonal")
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Shape) -> Size:
        size = _last(shape)
        return _with_end(shape, (size, size), (size * (size - 1) // 2,))


class LowerCholeskyTransform(Defined):
    """The lower triangle, with the exponential of its diagonal."""

    domain: Constraint = constraints.independent(constraints.real, 2)
    codomain = constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """The matrix whose Cholesky factor is the result of `LowerCholeskyTransform`."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(linalg.cholesky(y))
