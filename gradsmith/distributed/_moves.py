"""The steps from one layout of a tensor to another. Plans print them, and jobs carry them out."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from gradsmith.distributed._layouts import TensorSpec, laid_out, local_bytes


class Communication(NamedTuple):
    """One collective. `nbytes` is the larger of what a rank puts in and what it takes out."""

    kind: str
    mesh_dim: int | None
    nbytes: int

    def __str__(self) -> str:
        where = "" if self.mesh_dim is None else f" over mesh dimension {self.mesh_dim}"
        return f"{self.kind}{where}, {self.nbytes:,} bytes"


class Move(NamedTuple):
    """A change of what one mesh dimension does: a collective, or the local "slice"."""

    kind: str
    dim: int
    before: TensorSpec
    after: TensorSpec

    def communication(self, dtype: np.dtype) -> Communication | None:
        if self.kind == "slice" or self.before.mesh.shape[self.dim] == 1:
            return None
        nbytes = max(local_bytes(self.before, dtype), local_bytes(self.after, dtype))
        return Communication(self.kind, self.dim, nbytes)


@functools.lru_cache(maxsize=4096)
def moves(source: TensorSpec, target: TensorSpec) -> tuple[Move, ...]:
    assert target.partial <= source.partial and target.shape == source.shape
    found = []
    while source != target:
        found.append(_next_move(source, target))
        source = found[-1].after
    return tuple(found)


def _next_move(source: TensorSpec, target: TensorSpec) -> Move:
    """Whatever shrinks the local part goes first, and whatever grows it last."""
    have, want = source.dims_mapping, target.dims_mapping

    def move(kind: str, dim: int, axis: int | None = None) -> Move:
        mapping = [dim if at == axis else -1 if d == dim else d for at, d in enumerate(have)]
        return Move(kind, dim, source, laid_out(source, mapping, source.partial - {dim}))

    ready = [(dim, axis) for axis, dim in enumerate(want) if dim >= 0 and have[axis] < 0]
    for dim, axis in ready:
        if dim not in have:
            return move("reduce_scatter" if dim in source.partial else "slice", dim, axis)
    if owed := source.partial - target.partial:
        return move("all_reduce", min(owed))
    if ready:
        return move("all_to_all", *ready[0])
    misplaced = [dim for dim, wanted in zip(have, want, strict=True) if dim not in (-1, wanted)]
    # A dimension that the target still uses may get there by an all-to-all once the way is clear.
    return move("all_gather", min(misplaced, key=lambda dim: dim in want))
