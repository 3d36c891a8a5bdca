"""The payload of a sharded tensor, and the carrying out of moves on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradsmith.distributed._communication import groups
from gradsmith.distributed._communication.job import job
from gradsmith.distributed._communication.linear_maps import linear_map
from gradsmith.distributed._layouts import (
    ProcessMesh,
    TensorSpec,
    block,
    block_sizes,
    laid_out,
    replicated,
)
from gradsmith.distributed._moves import Move, moves
from gradsmith.distributed._sharding.replicas import check_operands
from runtime.dispatch.boxes import Box, innermost
from runtime.tensor import ARRAYS, Array, Payload, Tensor


class Shard(Box):
    """One rank's part of a tensor.

    It is never written to: an in-place operator gives the tensor a new shard. So shards can share
    memory freely, and a saved value stays what it was. None shares memory with a plain tensor.
    """

    def __init__(self, spec: TensorSpec, local: Array, is_view: bool = True) -> None:
        self.spec, self.shape, self.dtype = spec, spec.shape, local.dtype
        self.local = np.asarray(local)
        self.is_view = is_view
        self.paid: Shard | None = None  # With its owed sums done, so that they are done once.

    def concrete(self, purpose: str) -> Any:
        values = gathered(self).view()
        values.flags.writeable = False  # A write to it would be lost.
        return values

    def has_nan(self) -> bool:
        """Every rank of the mesh gets the same answer."""
        found = np.isnan(self.local).any()
        return bool(groups.across(self.spec.mesh).all_reduce(np.array(found), "max"))

    def aliases(self, source: Payload) -> bool:
        return self.is_view

    def as_gradient(self, grad: Tensor, of: Tensor) -> Tensor:
        if not isinstance(innermost(grad), (Shard, *ARRAYS)):
            return grad
        check_operands(self.spec.mesh)
        spec = spec_of(of)
        return made_plain(grad) if spec is None else relaid(grad, settled(spec))


def spec_of(tensor: Tensor) -> TensorSpec | None:
    payload = innermost(tensor)
    return payload.spec if isinstance(payload, Shard) else None


def settled(spec: TensorSpec) -> TensorSpec:
    return laid_out(spec, spec.dims_mapping) if spec.partial else spec


def local_part(payload: Payload, target: TensorSpec) -> np.ndarray:
    """This rank's part of an array or a shard under `target`. It may share their memory."""
    if not isinstance(payload, Shard):
        return np.asarray(np.asarray(payload)[target.region(job().rank)])
    if payload.spec.mesh != target.mesh:
        check_same_ranks(payload.spec.mesh, target.mesh)
        return local_part(gathered(payload), target)
    if payload.paid is not None and not target.partial:
        payload = payload.paid
    local = payload.local
    for move in moves(payload.spec, target):
        local = _carry_out(move, local)
        if move.before.partial and not move.after.partial:
            payload.paid = Shard(move.after, local)
    return local


def check_same_ranks(first: ProcessMesh, second: ProcessMesh) -> None:
    if set(first.ranks.flat) != set(second.ranks.flat):
        raise ValueError(f"{first} and {second} do not have the same ranks")


def gathered(shard: Shard) -> np.ndarray:
    return local_part(shard, replicated(shard.shape, shard.spec.mesh))


def _carry_out(move: Move, local: np.ndarray) -> np.ndarray:
    mesh, dim = move.before.mesh, move.dim
    parts = mesh.shape[dim]
    if parts == 1:
        return local
    if move.kind == "slice":
        axis = move.after.dims_mapping.index(dim)
        own = block(local.shape[axis], parts, mesh.coordinates(job().rank)[dim])
        return local[(*[slice(None)] * axis, own)].copy()  # A view would keep the rest alive.
    groups.note(move.communication(local.dtype))
    group = groups.along(mesh, dim)
    if move.kind == "all_reduce":
        return group.all_reduce(local)

    def split(spec: TensorSpec) -> tuple[int, list[int]]:
        axis = spec.dims_mapping.index(dim)
        return axis, block_sizes(spec.shape[axis], parts)

    if move.kind == "reduce_scatter":
        return group.reduce_scatter(local, *split(move.after))
    if move.kind == "all_gather":
        return group.all_gather(local, *split(move.before))
    return group.all_to_all(local, *split(move.after), *split(move.before))


def relaid(tensor: Tensor, target: TensorSpec, name: str = "Reshard") -> Tensor:
    """A plain or sharded tensor in another layout. It is the same value, so as a function this is
    the identity, and a gradient may go back in any layout. It goes in the one that it came from.
    """
    source = spec_of(tensor)

    def apply(payload: Payload) -> Shard:
        spec = payload.spec if isinstance(payload, Shard) else None
        # A tangent need not owe the sums that its primal does.
        goal = target if spec is not None and target.partial <= spec.partial else settled(target)
        local = local_part(payload, goal)
        return Shard(goal, local.copy() if spec is None else local)

    return linear_map(
        name, tensor, apply, lambda grad: grad if source is None else relaid(grad, settled(source))
    )


def made_plain(tensor: Tensor) -> Tensor:
    """The whole of a tensor as a plain one, whose gradient is the same on every rank."""
    if spec_of(tensor) is None:
        return tensor
    return linear_map("Gather", tensor, plain_copy, lambda grad: grad)


def plain_copy(payload: Payload) -> np.ndarray:
    return np.array(gathered(payload) if isinstance(payload, Shard) else payload)
