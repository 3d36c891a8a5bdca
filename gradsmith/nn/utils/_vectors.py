"""All of a model's parameters as one vector, and back."""

from __future__ import annotations

from collections.abc import Iterable

from gradsmith import _core as gs
from runtime.tensor import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return gs.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make consecutive slices of `vec` the parameters' data."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"expected a Tensor, got {type(vec).__name__}")
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if tuple(vec.shape) != (sum(sizes),):
        raise ValueError(f"the parameters hold {sum(sizes)} values, the vector {tuple(vec.shape)}")
    for parameter, values in zip(parameters, vec.detach().split(sizes), strict=True):
        parameter.data = values.reshape(parameter.shape)
