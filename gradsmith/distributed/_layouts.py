"""Meshes of ranks, and how a tensor is laid out on one. Nothing here needs MPI."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Shape = tuple[int, ...]


def integers(what: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{what} must be a sequence of integers, got {values!r}") from None


class ProcessMesh:
    """An array of ranks. Each of its dimensions can split one axis of a tensor."""

    def __init__(self, ranks: ArrayLike) -> None:
        array = np.array(ranks)
        if not array.ndim or not array.size:
            raise ValueError(f"a mesh is an array of at least one rank, got {ranks!r}")
        if array.dtype.kind not in "iu":
            raise TypeError(f"a mesh's ranks must be integers, got {array.dtype} values")
        distinct, counts = np.unique(array, return_counts=True)
        if distinct[0] < 0:
            raise ValueError(f"a mesh's ranks cannot be negative, got {distinct[0]}")
        if counts.max() > 1:
            raise ValueError(f"rank {distinct[counts.argmax()]} appears twice in the mesh")
        self.ranks = array.astype(np.int64)
        self.ranks.flags.writeable = False
        self.shape: Shape = array.shape
        self.ndim, self.size = array.ndim, array.size
        self._key = self.shape, self.ranks.tobytes()
        self._places: dict[int, Shape] = {}

    def coordinates(self, rank: int) -> Shape:
        """Where `rank` stands in the mesh."""
        if rank not in self._places:
            found = np.argwhere(self.ranks == rank)
            if not len(found):
                raise ValueError(f"rank {rank} is not in {self}")
            self._places[rank] = tuple(found[0].tolist())
        return self._places[rank]

    def ranks_along(self, dim: int, rank: int) -> Shape:
        """The ranks whose coordinates differ from those of `rank` in mesh dimension `dim` only."""
        if not 0 <= dim < self.ndim:
            raise ValueError(f"{self} has no dimension {dim}")
        key: list[Any] = list(self.coordinates(rank))
        key[dim] = slice(None)
        return tuple(self.ranks[tuple(key)].tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessMesh) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        if self.size > 16:
            return f"<ProcessMesh of shape {self.shape}>"
        return f"ProcessMesh({self.ranks.tolist()})"


def block(size: int, parts: int, index: int) -> slice:
    """One part of an axis. Parts have `ceil(size / parts)` elements until the axis runs out."""
    step = -(-size // parts)
    return slice(min(size, index * step), min(size, (index + 1) * step))


def block_sizes(size: int, parts: int) -> list[int]:
    return [part.stop - part.start for part in (block(size, parts, at) for at in range(parts))]


@dataclass(frozen=True, init=False, repr=False)
class TensorSpec:
    """A tensor's whole shape and its layout.

    `dims_mapping` gives for each axis the mesh dimension that splits it, or -1. `partial` holds the
    mesh dimensions over which a sum is still owed. Along any other, ranks hold the same values.
    """

    shape: Shape
    dims_mapping: Shape
    mesh: ProcessMesh
    partial: frozenset[int]

    def __init__(
        self,
        shape: Sequence[int],
        dims_mapping: Sequence[int],
        mesh: ProcessMesh,
        partial: Iterable[int] = (),
    ) -> None:
        if not isinstance(mesh, ProcessMesh):
            raise TypeError(f"mesh must be a ProcessMesh, got {type(mesh).__name__}")
        shape, mapping = integers("shape", shape), integers("dims_mapping", dims_mapping)
        owed = frozenset(integers("partial", partial))
        if min(shape, default=0) < 0:
            raise ValueError(f"shape {shape} has a negative size")
        if len(mapping) != len(shape):
            raise ValueError(f"dims_mapping {mapping} needs one entry for each axis of {shape}")
        used = [dim for dim in mapping if dim != -1]
        for what, dims in ((f"dims_mapping {mapping}", used), ("partial", owed)):
            for dim in dims:
                if not 0 <= dim < mesh.ndim:
                    raise ValueError(
                        f"{what} names mesh dimension {dim}, but the mesh has shape {mesh.shape}"
                    )
        for dim in used:
            if used.count(dim) > 1:
                raise ValueError(f"dims_mapping {mapping} splits two axes on mesh dimension {dim}")
            if dim in owed:
                raise ValueError(f"mesh dimension {dim} is both in dims_mapping and partial")
        vars(self).update(shape=shape, dims_mapping=mapping, mesh=mesh, partial=owed)

    def region(self, rank: int) -> tuple[slice, ...]:
        """The part of the whole tensor that `rank` holds."""
        at = self.mesh.coordinates(rank)
        return tuple(
            slice(0, size) if dim < 0 else block(size, self.mesh.shape[dim], at[dim])
            for size, dim in zip(self.shape, self.dims_mapping, strict=True)
        )

    def local_shape(self, rank: int | None = None) -> Shape:
        """The shape of that part. The default is the mesh's first rank, whose part is largest."""
        region = self.region(int(self.mesh.ranks.flat[0]) if rank is None else rank)
        return tuple(part.stop - part.start for part in region)

    def __repr__(self) -> str:
        partial = f", partial={set(self.partial)}" if self.partial else ""
        return f"TensorSpec({self.shape}, {self.dims_mapping}, {self.mesh}{partial})"


def laid_out(spec: TensorSpec, mapping: Sequence[int], partial: Iterable[int] = ()) -> TensorSpec:
    """The same tensor in another layout."""
    return TensorSpec(spec.shape, mapping, spec.mesh, partial)


def replicated(shape: Sequence[int], mesh: ProcessMesh) -> TensorSpec:
    return TensorSpec(shape, (-1,) * len(shape), mesh)


def local_bytes(spec: TensorSpec, dtype: np.dtype) -> int:
    """The most that one rank holds of this tensor."""
    return math.prod(spec.local_shape()) * int(dtype.itemsize)
