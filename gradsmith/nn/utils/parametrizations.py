"""Weights with a learnt length, a largest singular value of 1, or orthonormal rows or columns."""

from __future__ import annotations

import functools
from typing import Any

from gradsmith import _core as gs
from gradsmith import linalg
from gradsmith.nn import functional as F
from gradsmith.nn._module import Module
from gradsmith.nn.utils._weight_norms import PowerIteration, axis_of_rows, lengths, with_lengths
from gradsmith.nn.utils.parametrize import M, register_parametrization
from runtime.tensor import Tensor

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def _weight(module: Module, name: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer '{name}'")
    return weight.detach()


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return with_lengths(direction, length, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


def _rename_keys(name: str, module: Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    for index, suffix in enumerate(("_g", "_v")):
        if (key := prefix + name + suffix) in state:
            state[f"{prefix}parametrizations.{name}.original{index}"] = state.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learn a weight as a length and a direction. State from `nn.utils.weight_norm` loads too."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, method: PowerIteration) -> None:
        super().__init__()
        self.method = method
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), method.start(weight), strict=True):
                self.register_buffer(name, vector)
            self._iterate(weight, 15)

    def _iterate(self, weight: Tensor, count: int) -> None:
        self.method.iterate(self.method.matrix(weight).mH, self._v, self._u, count)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim < 2:
            return F.normalize(weight, dim=0, eps=self.method.eps)
        self._iterate(weight, self.method.iterations if self.training else 0)
        return self.method.normalised(weight, self._u, self._v)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by its largest singular value, whose estimate each read in training refines."""
    method = PowerIteration(n_power_iterations, eps, axis_of_rows(module, dim))
    return register_parametrization(module, name, _SpectralNorm(_weight(module, name), method))


class _Orthogonal(Module):
    """`base` times an orthogonal matrix that is made from the lower triangle of the original."""

    def __init__(self, method: str, has_base: bool) -> None:
        super().__init__()
        self.method, self.has_base = method, has_base
        self.register_buffer("base", None)

    def forward(self, x: Tensor) -> Tensor:
        is_wide = x.shape[-2] < x.shape[-1]
        x = x.mT if is_wide else x
        rows, columns = x.shape[-2:]
        start = gs.eye(rows, columns, dtype=x.dtype)
        if self.method == "householder":
            # A product of reflections in the columns of V is I - V T V', with T triangular.
            normals = x.tril(-1) + start
            gram = normals.mT @ normals
            inverse = gram.triu() - gram.diagonal(0, -2, -1).diag_embed() / 2
            top = normals[..., :columns, :].mT
            q = start - normals @ linalg.solve_triangular(inverse, top, upper=True)
            q = gs.where(x.diagonal(0, -2, -1).unsqueeze(-2) < 0, -q, q)
        else:
            lower = F.pad(x.tril(), (0, rows - columns))
            skew = lower - lower.mH
            if self.method == "matrix_exp":
                q = gs.matrix_exp(skew)[..., :columns]
            else:
                identity = gs.eye(rows, dtype=x.dtype)
                q = linalg.solve(identity - skew / 2, (identity + skew / 2)[..., :columns])
        q = q if self.base is None else self.base @ q
        return q.mT if is_wide else q

    def right_inverse(self, weight: Tensor) -> Tensor:
        if not self.has_base:
            raise NotImplementedError("assigning to it needs use_trivialization=True")
        tall = weight.mT if weight.shape[-2] < weight.shape[-1] else weight
        q, r = linalg.qr(tall, mode="complete")
        signs = r.diagonal(0, -2, -1).real < 0
        flips = gs.cat([signs, signs.new_zeros(*signs.shape[:-1], q.shape[-1] - r.shape[-1])], -1)
        self.base = gs.where(flips.unsqueeze(-2), -q, q)
        return -gs.eye(*weight.shape[-2:], dtype=weight.dtype).expand(weight.shape)


def orthogonal(
    module: M,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> M:
    """Keep the columns of a tall weight, or the rows of a wide one, orthonormal.

    The map is "matrix_exp" by default for a square or complex weight, or else "householder". The
    third is "cayley". With `use_trivialization` it starts from the present weight, made orthonormal.
    """
    weight = _weight(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal needs matrices, and '{name}' has shape {tuple(weight.shape)}")
    maps = ["matrix_exp", "cayley", *([] if weight.is_complex() else ["householder"])]
    if orthogonal_map is None:
        is_square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    if orthogonal_map not in maps:
        raise ValueError(f"orthogonal_map must be one of {maps}, not {orthogonal_map!r}")
    step = _Orthogonal(orthogonal_map, use_trivialization)
    return register_parametrization(module, name, step, unsafe=True)
