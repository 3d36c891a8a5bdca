"""Differentiable collectives on plain tensors, which differ from rank to rank.

Every rank calls `backward()` on a loss of its own, and the gradients are those of the sum of all
the ranks' losses. Each function returns a new tensor, and its gradient is another collective.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.distributed._communication.groups import Group, chosen, note
from gradsmith.distributed._communication.linear_maps import linear_map
from gradsmith.distributed._layouts import block_sizes
from gradsmith.distributed._moves import Communication
from gradsmith.distributed._sharding.shards import made_plain, spec_of
from runtime.graph.recording import mode
from runtime.tensor import Array, Tensor

__all__ = ["all_gather", "all_reduce", "all_to_all", "broadcast", "reduce_scatter"]


def _sizes(
    call: str, tensor: Tensor, group: Group, axis: int | None, *options: object
) -> list[int]:
    """Each rank's size along `axis`, once it is clear that they agree in all else.

    MPI checks none of this: it would read beyond a buffer, or wait for ever.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{call}: expected a Tensor, got {type(tensor).__name__}")
    if spec_of(tensor) is not None:
        raise TypeError(f"{call}: the tensor is sharded. Use reshard, or pass to_local().")
    shape = [-1 if at == axis else size for at, size in enumerate(tensor.shape)]
    recorded = mode.enabled and tensor.requires_grad
    mine = f"{call}({tensor.dtype}{shape}, {(axis, *options)}, requires_grad={recorded})"
    calls = group.exchange((mine, 0 if axis is None else tensor.shape[axis]))
    for rank, (theirs, _) in zip(group.ranks, calls, strict=True):
        if theirs != calls[0][0]:
            raise ValueError(
                f"rank {group.ranks[0]} called {calls[0][0]}, but rank {rank} {theirs}"
            )
    return [size for _, size in calls]


def _axis(call: str, tensor: Tensor, dim: int) -> int:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{call}: expected a Tensor, got {type(tensor).__name__}")
    if not -tensor.dim() <= dim < tensor.dim():
        raise IndexError(f"{call}: dimension {dim} is out of range for shape {tuple(tensor.shape)}")
    return dim % tensor.dim()


def _collective(
    kind: str, tensor: Tensor, apply: Callable[[Any], Any], transpose: Callable[[Tensor], Tensor]
) -> Tensor:
    def noted(array: Array) -> np.ndarray:
        result = apply(np.asarray(array))
        note(Communication(kind, None, max(array.nbytes, result.nbytes)))
        return result

    name = kind.title().replace("_", "")
    return linear_map(name, tensor, noted, lambda grad: transpose(made_plain(grad)))


def all_reduce(tensor: Tensor, op: str = "sum", group: Group | None = None) -> Tensor:
    """The "sum", "avg", "product", "max" or "min" of the ranks' tensors, element by element."""
    group = chosen(group)
    if op not in ("sum", "avg", "product", "max", "min"):
        raise ValueError(f"all_reduce: op must be sum, avg, product, max or min, got {op!r}")
    _sizes("all_reduce", tensor, group, None, op)
    if op in ("sum", "avg"):
        total = _sum(tensor, group)
        return total if op == "sum" else total / group.size
    if tensor._edge is None and tensor._box is None:
        return _collective("all_reduce", tensor, lambda x: group.all_reduce(x, op), lambda g: g)
    # These are not linear, so the table's own reductions give their derivatives.
    stacked = _gather(tensor.unsqueeze(0), group, 0, [1] * group.size)
    return {"product": stacked.prod, "max": stacked.amax, "min": stacked.amin}[op](0)


def _sum(tensor: Tensor, group: Group) -> Tensor:
    return _collective("all_reduce", tensor, group.all_reduce, lambda grad: _sum(grad, group))


def all_gather(tensor: Tensor, dim: int = 0, group: Group | None = None) -> Tensor:
    """The ranks' tensors joined along `dim`, where their sizes may differ."""
    group, axis = chosen(group), _axis("all_gather", tensor, dim)
    return _gather(tensor, group, axis, _sizes("all_gather", tensor, group, axis))


def _gather(tensor: Tensor, group: Group, axis: int, sizes: list[int]) -> Tensor:
    return _collective(
        "all_gather",
        tensor,
        lambda array: group.all_gather(array, axis, sizes),
        lambda grad: _scatter(grad, group, axis, sizes),
    )


def reduce_scatter(tensor: Tensor, dim: int = 0, group: Group | None = None) -> Tensor:
    """This rank's block, along `dim`, of the sum of the ranks' tensors."""
    group, axis = chosen(group), _axis("reduce_scatter", tensor, dim)
    _sizes("reduce_scatter", tensor, group, None, axis)
    return _scatter(tensor, group, axis, block_sizes(tensor.shape[axis], group.size))


def _scatter(tensor: Tensor, group: Group, axis: int, sizes: list[int]) -> Tensor:
    return _collective(
        "reduce_scatter",
        tensor,
        lambda array: group.reduce_scatter(array, axis, sizes),
        lambda grad: _gather(grad, group, axis, sizes),
    )


def all_to_all(
    tensor: Tensor, split_dim: int = 0, concat_dim: int = 0, group: Group | None = None
) -> Tensor:
    """Send block i of `split_dim` to rank i, and join the blocks that arrive along `concat_dim`."""
    group = chosen(group)
    split, join = (_axis("all_to_all", tensor, dim) for dim in (split_dim, concat_dim))
    arriving = _sizes("all_to_all", tensor, group, None if split == join else join, split, join)
    leaving = block_sizes(tensor.shape[split], group.size)
    if split == join:
        arriving = [leaving[group.index]] * group.size
    return _exchange(tensor, group, (split, leaving), (join, arriving))


def _exchange(
    tensor: Tensor, group: Group, leaving: tuple[int, list[int]], arriving: tuple[int, list[int]]
) -> Tensor:
    return _collective(
        "all_to_all",
        tensor,
        lambda array: group.all_to_all(array, *leaving, *arriving),
        lambda grad: _exchange(grad, group, arriving, leaving),
    )


def broadcast(tensor: Tensor, src: int = 0, group: Group | None = None) -> Tensor:
    """The tensor of rank `src`. The others pass one like it, whose gradient is zero."""
    group = chosen(group)
    if src not in group.ranks:
        raise ValueError(f"broadcast: rank {src} is not one of the ranks {list(group.ranks)}")
    _sizes("broadcast", tensor, group, None, src)
    root = group.ranks.index(src)

    def transpose(grad: Tensor) -> Tensor:
        total = _sum(grad, group)
        # Zeros that stay in the graph, so that a higher derivative reaches `_sum` on every rank.
        return total.masked_fill(total.new_full((), group.index != root).bool(), 0)

    return _collective("broadcast", tensor, lambda array: group.broadcast(array, root), transpose)
