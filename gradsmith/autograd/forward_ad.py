"""Forward mode by hand: dual tensors carry a tangent through every operator."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from runtime.autograd import forward_mode
from runtime.errors import BadType, BadValue, describe
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.scopes import scope
from runtime.tensor import Tensor

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


@scope
def dual_level() -> Iterator[int]:
    """Open a level of perturbation, and give its number. Levels nest.

    After the block, the dual tensors of this level act as their primals.
    """
    with forward_mode.dual_level():
        yield len(mode.levels) - 1


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A copy of `tensor` that moves along `tangent`, at the innermost level by default."""
    for value in (tensor, tangent):
        if not isinstance(value, Tensor) or value.dtype.kind not in "fc":
            raise BadType(f"make_dual: expected floating-point tensors, got {describe(value)}")
    if tangent.shape != tensor.shape or (tangent.is_complex() and not tensor.is_complex()):
        raise BadValue(
            f"make_dual: the tangent is {describe(tangent)}, but the tensor is {describe(tensor)}"
        )
    found = _level("make_dual", level)
    if found.tangent(tensor) is not None or found.tangent(tangent) is not None:
        raise RuntimeError("make_dual: there is a tangent at this level already; open another")
    return found.dual(ops.clone(tensor), ops._cast(tangent, tensor.dtype))


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The primal and the tangent, which is None if the tensor does not move at this level."""
    if not isinstance(tensor, Tensor):
        raise BadType(f"unpack_dual: expected a tensor, got {describe(tensor)}")
    if not mode.levels and level is None:
        return UnpackedDualTensor(tensor, None)
    found = _level("unpack_dual", level)
    tangent = found.tangent(tensor)
    if tangent is None:
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(ops.clone(found.primal(tensor)), ops.clone(tangent))


def _level(call: str, level: int | None) -> forward_mode.Level:
    if not mode.levels:
        raise RuntimeError(f"{call} must be called inside `with forward_ad.dual_level():`")
    if level is not None and not 0 <= level < len(mode.levels):
        raise BadValue(f"{call}: level {level} is not open; there are {len(mode.levels)}")
    return mode.levels[-1 if level is None else level]
