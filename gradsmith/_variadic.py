"""The operators on several tensors that also take them one by one."""

from __future__ import annotations

from typing import Any

from runtime.operators.registry import ops
from runtime.tensor import Tensor


def _is_list(tensors: tuple[Any, ...]) -> bool:
    return len(tensors) == 1 and isinstance(tensors[0], list | tuple)


def _listed(tensors: tuple[Any, ...]) -> list[Any]:
    return list(tensors[0] if _is_list(tensors) else tensors)


def _each(operator: Any, tensors: tuple[Any, ...]) -> Any:
    results = tuple(map(operator, _listed(tensors)))
    return results[0] if len(tensors) == 1 and not _is_list(tensors) else results


def atleast_1d(*tensors: Any) -> Any:
    """Each tensor with at least one axis."""
    return _each(ops.atleast_1d, tensors)


def atleast_2d(*tensors: Any) -> Any:
    """Each tensor with at least two axes. A vector becomes a row."""
    return _each(ops.atleast_2d, tensors)


def atleast_3d(*tensors: Any) -> Any:
    """Each tensor with at least three axes. A matrix gains a last one."""
    return _each(ops.atleast_3d, tensors)


def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with these blocks down its diagonal. A vector is one row."""
    return ops.block_diag(_listed(tensors))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views that are broadcast to one shape."""
    return ops.broadcast_tensors(_listed(tensors))


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Every way to take one element from each vector, as rows."""
    return ops.cartesian_prod(_listed(tensors))


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Vectors expanded to the coordinates of a grid. With "xy" the first two axes swap."""
    return ops.meshgrid(_listed(tensors), indexing="ij" if indexing is None else indexing)
