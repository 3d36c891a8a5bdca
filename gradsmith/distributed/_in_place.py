"""PyTorch's spelling of the common collectives, which write their result over their argument."""

from __future__ import annotations

import enum

from gradsmith.distributed import functional
from gradsmith.distributed._communication.groups import Group
from runtime.tensor import Tensor


class ReduceOp(enum.StrEnum):
    SUM = "sum"
    AVG = "avg"
    PRODUCT = "product"
    MAX = "max"
    MIN = "min"


def all_reduce(tensor: Tensor, op: str = ReduceOp.SUM, group: Group | None = None) -> Tensor:
    """`functional.all_reduce`, written over `tensor`, which is returned."""
    result = functional.all_reduce(tensor, str(op), group)
    if result.dtype != tensor.dtype:
        raise TypeError(f"all_reduce: a {result.dtype} result does not fit a {tensor.dtype} tensor")
    return tensor.copy_(result)


def broadcast(tensor: Tensor, src: int = 0, group: Group | None = None) -> Tensor:
    """`functional.broadcast`, written over `tensor`, which is returned."""
    return tensor.copy_(functional.broadcast(tensor, src, group))
