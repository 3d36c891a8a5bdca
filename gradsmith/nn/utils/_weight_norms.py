"""Weight and spectral normalisation, and their forms in which a hook recomputes the weight."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from gradsmith import _core as gs
from gradsmith import linalg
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


def lengths(weight: Tensor, dim: int | None) -> Tensor:
    # As in PyTorch, -1 means the whole tensor and not the last axis.
    if dim is None or dim == -1:
        return linalg.vector_norm(weight)
    if not -weight.dim() <= dim < weight.dim():
        raise IndexError(f"dim {dim} is out of range for a weight of shape {tuple(weight.shape)}")
    others = [axis for axis in range(weight.dim()) if axis != dim % weight.dim()]
    return linalg.vector_norm(weight, 2, others, keepdim=True) if others else weight.abs()


def with_lengths(direction: Tensor, length: Tensor, dim: int | None) -> Tensor:
    return direction * (length / lengths(direction, dim))


@dataclass
class _WeightNorm(_Derived):
    dim: int | None

    def compute(self, module: Module, update: bool) -> Tensor:
        length, direction = self.members(module, "_g", "_v")
        return with_lengths(direction, length, self.dim)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learn a weight as a length `name_g` and a direction `name_v` (Salimans and Kingma, 2016)."""
    hook, weight = _WeightNorm(name, dim), _take_parameter(module, name).detach()
    length = lengths(weight, dim)
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(length))
    module.register_parameter(f"{name}_v", Parameter(weight))
    setattr(module, name, hook.compute(module, update=False).detach())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    return _remove(module, name, _WeightNorm, "_g", "_v")


@dataclass
class PowerIteration:
    """Estimates the largest singular value of a weight whose rows lie along `dim`."""

    iterations: int
    eps: float
    dim: int

    def __post_init__(self) -> None:
        if self.iterations <= 0:
            raise ValueError(f"n_power_iterations must be positive, not {self.iterations}")

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def start(self, weight: Tensor) -> list[Tensor]:
        """Random guesses at the left and the right singular vector."""
        guesses = (gs.randn(size, dtype=weight.dtype) for size in self.matrix(weight).shape)
        return [F.normalize(guess, dim=0, eps=self.eps) for guess in guesses]

    def iterate(self, matrix: Tensor, left: Tensor, right: Tensor, count: int) -> None:
        with gs.no_grad():
            for _ in range(count):
                right.copy_(F.normalize(matrix.mH @ left, dim=0, eps=self.eps))
                left.copy_(F.normalize(matrix @ right, dim=0, eps=self.eps))

    def normalised(self, weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
        # Copies, since a second call before backward overwrites the two vectors.
        return weight / gs.vdot(left.clone(), self.matrix(weight) @ right.clone())


@dataclass
class _SpectralNorm(PowerIteration, _Derived):
    def compute(self, module: Module, update: bool) -> Tensor:
        weight, left, right = self.members(module, "_orig", "_u", "_v")
        self.iterate(self.matrix(weight), left, right, self.iterations if update else 0)
        return self.normalised(weight, left, right)


def axis_of_rows(module: Module, dim: int | None) -> int:
    """By default that of the outputs, which a transposed convolution's weight has second."""
    return int(getattr(module, "transposed", False)) if dim is None else dim


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by its largest singular value, by power iteration (Miyato et al., 2018)."""
    hook = _SpectralNorm(name, n_power_iterations, eps, axis_of_rows(module, dim))
    weight = _take_parameter(module, name)
    vectors = hook.start(weight.detach())
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    for suffix, vector in zip(("_u", "_v"), vectors, strict=True):
        module.register_buffer(name + suffix, vector)
    setattr(module, name, weight.detach())
    module.register_forward_pre_hook(hook)
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    return _remove(module, name, _SpectralNorm, "_orig", "_u", "_v")
