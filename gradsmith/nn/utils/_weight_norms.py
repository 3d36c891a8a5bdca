"""Weights that a hook recomputes from other parameters before each call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

import gradsmith as gs
from gradsmith.nn import functional as F
from gradsmith.nn._module import Module
from runtime.tensor import Parameter, Tensor

M = TypeVar("M", bound=Module)


@dataclass
class _Derived:
    """A forward pre-hook that sets the attribute `name` from the members `name + suffix`."""

    name: str

    def compute(self, module: Module, update: bool) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute(module, module.training))

    def members(self, module: Module, *suffixes: str) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in suffixes]


def _take_parameter(module: Module, name: str) -> Parameter:
    if module._parameters.get(name) is None:
        raise RuntimeError(f"{type(module).__name__} has no parameter '{name}' to normalise")
    return module._parameters[name]


def _remove(module: M, name: str, kind: type[_Derived], *suffixes: str) -> M:
    for hook in module._call_hooks:
        if isinstance(hook.function, kind) and hook.function.name == name:
            weight = hook.function.compute(module, update=False).detach()
            module._call_hooks.remove(hook)
            for suffix in suffixes:
                delattr(module, name + suffix)
            setattr(module, name, Parameter(weight))
            return module
    raise ValueError(f"'{name}' of {type(module).__name__} has no such normalisation to remove")


@dataclass
class _WeightNorm(_Derived):
    dim: int | None

    def lengths(self, weight: Tensor) -> Tensor:
        # As in PyTorch, -1 means the whole tensor and not the last axis.
        if self.dim in (None, -1):
            return gs.linalg.vector_norm(weight)
        others = [axis for axis in range(weight.dim()) if axis != self.dim % weight.dim()]
        return gs.linalg.vector_norm(weight, 2, others, keepdim=True) if others else weight.abs()

    def compute(self, module: Module, update: bool) -> Tensor:
        length, direction = self.members(module, "_g", "_v")
        return direction * (length / self.lengths(direction))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learn a weight as a length `name_g` and a direction `name_v` (Salimans and Kingma, 2016)."""
    hook, weight = _WeightNorm(name, dim), _take_parameter(module, name).detach()
    lengths = hook.lengths(weight)
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(lengths))
    module.register_parameter(f"{name}_v", Parameter(weight))
    setattr(module, name, hook.compute(module, update=False).detach())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    return _remove(module, name, _WeightNorm, "_g", "_v")


@dataclass
class _SpectralNorm(_Derived):
    iterations: int
    eps: float
    dim: int

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def compute(self, module: Module, update: bool) -> Tensor:
        weight, left, right = self.members(module, "_orig", "_u", "_v")
        matrix = self.matrix(weight)
        with gs.no_grad():
            for _ in range(self.iterations if update else 0):
                right.copy_(F.normalize(left @ matrix, dim=0, eps=self.eps))
                left.copy_(F.normalize(matrix @ right, dim=0, eps=self.eps))
        # Copies, since a second call before backward overwrites the two vectors.
        return weight / (left.clone() @ (matrix @ right.clone()))


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by its largest singular value, by power iteration (Miyato et al., 2018)."""
    if n_power_iterations <= 0:
        raise ValueError(f"n_power_iterations must be positive, not {n_power_iterations}")
    if dim is None:
        dim = 1 if getattr(module, "transposed", False) else 0
    hook, weight = _SpectralNorm(name, n_power_iterations, eps, dim), _take_parameter(module, name)
    sizes = hook.matrix(weight.detach()).shape
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    for suffix, size in zip(("_u", "_v"), sizes, strict=True):
        start = gs.randn(size, dtype=weight.dtype)
        module.register_buffer(name + suffix, F.normalize(start, dim=0, eps=eps))
    setattr(module, name, weight.detach())
    module.register_forward_pre_hook(hook)
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    return _remove(module, name, _SpectralNorm, "_orig", "_u", "_v")
