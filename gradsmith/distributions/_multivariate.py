"""Normal vectors, and the distributions of their covariances and correlations."""

from __future__ import annotations

import math

from gradsmith import _core as gs
from gradsmith import linalg
from gradsmith.distributions import constraints
from gradsmith.distributions._distribution import Distribution, Shape
from gradsmith.distributions._parameters import (
    Value,
    as_floats,
    expanded,
    log_gamma_draw,
    off_zero,
    the_one,
)
from gradsmith.distributions.constraints import Constraint
from gradsmith.distributions.transforms import CorrCholeskyTransform
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_LOG_2 = math.log(2)
_MATRICES: dict[str, Constraint] = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def _solved(lower: Tensor, columns: Tensor) -> Tensor:
    return linalg.solve_triangular(lower, columns, upper=False)


def _identity(like: Tensor) -> Tensor:
    return gs.eye(like.shape[-1], dtype=like.dtype)


def _as_columns(vectors: Tensor, matrices: Tensor) -> tuple[Tensor, Shape]:
    """The vectors that meet one matrix as the columns of another, and the shape of their batch."""
    shape = gs.broadcast_shapes(vectors.shape[:-1], matrices.shape[:-2])
    split, length = len(shape) + 2 - matrices.ndim, vectors.shape[-1]
    rows = expanded(vectors, (*shape, length))
    return rows.reshape(math.prod(shape[:split]), *shape[split:], length).movedim(0, -1), shape


def _applied(matrices: Tensor, vectors: Tensor) -> Tensor:
    columns, shape = _as_columns(vectors, matrices)
    return (matrices @ columns).movedim(-1, 0).reshape(*shape, matrices.shape[-2])


class _Covariance(Distribution):
    """A family with a positive definite matrix. Its factor is kept without the batch's repeats."""

    _factor: Tensor

    def _bind_matrix(self, validate_args: bool | None, **forms: Tensor | None) -> None:
        name, given = the_one(**forms)
        (matrix,) = as_floats(given)
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(f"`{name}` must hold square matrices, not {tuple(matrix.shape)}")
        if validate_args is not None:
            self._validate_args = validate_args
        matrix = self._within(_MATRICES[name], name, matrix)
        self._form = name, matrix
        if name == "precision_matrix":  # Reversing both axes turns an upper factor into a lower.
            upper = linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1)
            self._factor = _solved(upper.mT, _identity(matrix))
        else:
            self._factor = matrix if name == "scale_tril" else linalg.cholesky(matrix)

    def _batched(self, matrix: Tensor) -> Tensor:
        return expanded(matrix, (*self.batch_shape, *matrix.shape[-2:]))

    @property
    def scale_tril(self) -> Tensor:
        return self._batched(self._factor)

    @property
    def covariance_matrix(self) -> Tensor:
        name, given = self._form
        is_given = name == "covariance_matrix"
        return self._batched(given if is_given else self._factor @ self._factor.mT)

    @property
    def precision_matrix(self) -> Tensor:
        name, given = self._form
        is_given = name == "precision_matrix"
        return self._batched(given if is_given else gs.cholesky_inverse(self._factor))

    def _half_log_det(self) -> Tensor:
        return _diagonal(self._factor).log().sum(-1)


class Gaussian(Distribution):
    """A normal vector whose covariance is `factor @ factor.mT`, and perhaps a diagonal too."""

    loc: Tensor
    _factor: Tensor
    _noise: Tensor | None = None  # The diagonal.
    support = constraints.real_vector
    has_rsample = True

    def _half_log_det(self) -> Tensor:
        raise NotImplementedError

    def _distances(self, columns: Tensor) -> Tensor:
        """The squared Mahalanobis length of each column."""
        raise NotImplementedError

    def _precisions(self) -> Tensor:
        """The diagonal of the covariance's inverse."""
        raise NotImplementedError

    def _distance(self, vectors: Tensor) -> Tensor:
        columns, shape = _as_columns(vectors, self._factor)
        return self._distances(columns).movedim(-1, 0).reshape(shape)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        total = self._factor.square().sum(-1)
        return expanded(total if self._noise is None else total + self._noise, self.loc.shape)

    def _log_volume(self) -> Tensor:
        return self._half_log_det() + self.event_shape[0] * math.log(math.tau) / 2

    def entropy(self) -> Tensor:
        return expanded(self._log_volume() + self.event_shape[0] / 2, self.batch_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape, factor = self._extended_shape(sample_shape), self._factor
        noise = gs.randn((*shape[:-1], factor.shape[-1]), dtype=factor.dtype)
        draws = self.loc + _applied(factor, noise)
        if self._noise is None:
            return draws
        return draws + self._noise.sqrt() * gs.randn(shape, dtype=factor.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._distance(self._validate_sample(value) - self.loc) / -2 - self._log_volume()


class MultivariateNormal(_Covariance, Gaussian):
    """A normal vector, given its covariance, the inverse of that, or its lower Cholesky factor."""

    arg_constraints = {"loc": constraints.real_vector, **_MATRICES}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._bind_matrix(
            validate_args,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        self._bind(validate_args, 1, loc=_location(loc, self._factor))

    def _distances(self, columns: Tensor) -> Tensor:
        return _solved(self._factor, columns).square().sum(-2)

    def _precisions(self) -> Tensor:
        return self._distances(_identity(self._factor))


def _location(loc: Tensor, factor: Tensor) -> Tensor:
    loc = as_floats(loc, factor)[0]
    if loc.shape[-1:] != factor.shape[-2:-1]:
        raise ValueError(
            f"`loc` has shape {tuple(loc.shape)}, and its matrix has {factor.shape[-2]} rows"
        )
    return expanded(loc, gs.broadcast_shapes(loc.shape, factor.shape[:-1]))


class LowRankMultivariateNormal(Gaussian):
    """The covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`, and is never formed."""

    _noise: Tensor
    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        factor, noise = as_floats(cov_factor, cov_diag)
        if factor.ndim < 2 or noise.shape[-1:] != factor.shape[-2:-1]:
            raise ValueError(
                f"`cov_factor` of shape {tuple(factor.shape)} needs a row for each element of "
                f"`cov_diag`, of shape {tuple(noise.shape)}"
            )
        factor = expanded(factor, gs.broadcast_shapes(factor.shape, (*noise.shape, 1)))
        self._bind(validate_args, 1, loc=_location(loc, factor))
        self._factor = self._within(self.arg_constraints["cov_factor"], "cov_factor", factor)
        self._noise = self._within(self.arg_constraints["cov_diag"], "cov_diag", noise)
        # By Woodbury's identity, the precision is diag(1 / noise) - correction.mT @ correction.
        scaled = self._factor.mT / self._noise[..., None, :]
        self._capacitance = linalg.cholesky(_identity(factor) + scaled @ self._factor)
        self._correction = _solved(self._capacitance, scaled)

    @property
    def cov_factor(self) -> Tensor:
        return expanded(self._factor, (*self.loc.shape, self._factor.shape[-1]))

    @property
    def cov_diag(self) -> Tensor:
        return expanded(self._noise, self.loc.shape)

    @property
    def covariance_matrix(self) -> Tensor:
        return self._factor @ self._factor.mT + self.cov_diag.diag_embed()

    @property
    def precision_matrix(self) -> Tensor:
        return (1 / self.cov_diag).diag_embed() - self._correction.mT @ self._correction

    @property
    def scale_tril(self) -> Tensor:
        return linalg.cholesky(self.covariance_matrix)

    def _half_log_det(self) -> Tensor:
        return _diagonal(self._capacitance).log().sum(-1) + self._noise.log().sum(-1) / 2

    def _distances(self, columns: Tensor) -> Tensor:
        whole = (columns.square() / self._noise[..., None]).sum(-2)
        return whole - (self._correction @ columns).square().sum(-2)

    def _precisions(self) -> Tensor:
        return 1 / self._noise - self._correction.square().sum(-2)


class Wishart(_Covariance):
    """The sum of the outer products of `df` centred normal vectors with this covariance."""

    df: Tensor
    support = constraints.positive_definite
    has_rsample = True

    def __init__(
        self,
        df: Value,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._bind_matrix(
            validate_args,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        df, shape = as_floats(df, self._factor)[0], self._factor.shape
        self.df = expanded(df, gs.broadcast_shapes(df.shape, shape[:-2]))
        super().__init__(self.df.shape, shape[-2:], validate_args)

    @property
    def _size(self) -> int:
        return self._factor.shape[-1]

    @property
    def arg_constraints(self) -> dict[str, Constraint]:
        return {"df": constraints.greater_than(self._size - 1), **_MATRICES}

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = (self.df - self._size - 1)[..., None, None]
        return (excess * self.covariance_matrix).masked_fill(excess <= 0, math.nan)

    @property
    def variance(self) -> Tensor:
        matrix = self.covariance_matrix
        products = _diagonal(matrix)[..., None] * _diagonal(matrix)[..., None, :]
        return self.df[..., None, None] * (matrix.square() + products)

    def _halves(self) -> Tensor:
        """The concentrations of the gamma variates on the diagonal of Bartlett's factor."""
        return (self.df[..., None] - gs.arange(self._size, dtype=self.df.dtype)) / 2

    def _log_volume(self) -> Tensor:
        scale = self._half_log_det() + self._size * _LOG_2 / 2
        return self.df * scale + gs.mvlgamma(self.df / 2, self._size)

    def entropy(self) -> Tensor:
        log_det = (self._halves().digamma() + _LOG_2).sum(-1) + 2 * self._half_log_det()
        return (
            self._log_volume() + (self.df * self._size - (self.df - self._size - 1) * log_det) / 2
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape, dtype = self._extended_shape(sample_shape), self._factor.dtype
        roots = ((log_gamma_draw(self._halves(), shape[:-1]) + _LOG_2) / 2).exp().to(dtype)
        factor = self._factor @ (gs.randn(shape, dtype=dtype).tril(-1) + roots.diag_embed())
        draws = factor @ factor.mT
        # A nearly singular draw must not round to one that has no Cholesky factor.
        margin = off_zero(_diagonal(draws).detach() * (self._size * gs.finfo(dtype).eps))
        return draws + margin.diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        root = linalg.cholesky(self._validate_sample(value))
        power = (self.df - self._size - 1) * _diagonal(root).log().sum(-1)
        return power - _solved(self._factor, root).square().sum((-2, -1)) / 2 - self._log_volume()


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix with density `det ** (concentration - 1)`."""

    concentration: Tensor
    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Value = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"`dim` of LKJCholesky must be at least 2, not {dim}")
        self.dim, (self.concentration,) = dim, as_floats(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _shapes(self, columns: Tensor) -> Tensor:
        """The partial correlations of a column are beta variates on (-1, 1), with this shape."""
        eta = self.concentration[..., None]
        return eta + (self.dim - 2 - columns).to(eta.dtype) / 2

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shapes = self._shapes(gs.tril_indices(self.dim, self.dim, -1)[1]).detach()
        shape = (*sample_shape, *shapes.shape)
        odds = log_gamma_draw(shapes, shape) - log_gamma_draw(shapes, shape)
        factor = CorrCholeskyTransform()(odds / 2).to(shapes.dtype)
        return gs.where(_identity(factor) == 1, off_zero(factor), factor)

    def log_prob(self, value: Tensor) -> Tensor:
        columns = gs.arange(self.dim - 1)
        b = self._shapes(columns)
        volume = (self.dim - 1 - columns) * ((2 * b - 1) * _LOG_2 + ops._betaln(b, b))
        diagonal = _diagonal(self._validate_sample(value))[..., 1:]
        return ((2 * b - 2) * diagonal.log() - volume).sum(-1)
