"""Checks that ranks which should hold the same values do. If not, no gradient would be right."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from gradsmith.distributed._communication import groups
from gradsmith.distributed._layouts import ProcessMesh, Shape, TensorSpec
from runtime.tensor import ARRAYS, Array, Payload

_RUN = 256  # Elements.
_LONGEST_BACKLOG = 256
# They differ in size and sign, so that neither a swap nor a pair of opposite errors cancels.
_WEIGHTS = (
    np.linspace(1, 2, _RUN)[np.arange(_RUN) * 97 % _RUN] * (-1.0) ** np.arange(_RUN) / (2 * _RUN)
)


class _Fingerprint(NamedTuple):
    """Every element of an array counts in it, yet it can tell other values from mere rounding."""

    shape: Shape
    dtype: np.dtype
    exact: int  # A checksum of what cannot be rounded: integers, infinities and NaN.
    checksum: int  # Of all the bytes.
    scale: float
    sums: Any  # A weighted sum for each run of elements.

    @classmethod
    def of(cls, values: Payload) -> _Fingerprint:
        array = np.asarray(values, order="C")
        flat = array.reshape(-1)
        checksum = zlib.crc32(flat.view(np.uint8).data)
        if array.dtype.kind not in "fc":
            return cls(array.shape, array.dtype, checksum, checksum, 0.0, np.zeros(0))
        flat, exact = flat.view(flat.real.dtype), 0
        if not (finite := np.isfinite(flat)).all():
            exact = zlib.crc32(
                np.select([finite, flat > 0, flat < 0], [0, 1, 2], 3).astype("u1").data
            )
            flat = np.where(finite, flat, 0)
        whole = flat.size - flat.size % _RUN
        weights = _WEIGHTS.astype(np.promote_types(flat.dtype, np.float32))
        sums = np.append(
            flat[:whole].reshape(-1, _RUN) @ weights, flat[whole:] @ weights[: flat.size - whole]
        )
        scale = float(max(flat.max(initial=0), -flat.min(initial=0)))
        return cls(array.shape, array.dtype, exact, checksum, scale, sums)

    def matches(self, other: _Fingerprint) -> bool:
        if self[:3] != other[:3]:
            return False
        if self.checksum == other.checksum:
            return True
        # Hosts with different processors may round differently.
        slack = math.sqrt(np.finfo(self.dtype).eps) * self.scale / _RUN
        return np.allclose(self.sums, other.sums, 0, slack)


def _compared(group: groups.Group, own: list[_Fingerprint]) -> list[list[_Fingerprint]]:
    """Each rank's fingerprints, or none if their checksums show that they are all the same."""
    summary = zlib.crc32(repr([fingerprint[:4] for fingerprint in own]).encode())
    return [] if len(set(group.exchange(summary))) == 1 else group.exchange(own)


def check_replicas(values: Payload, spec: TensorSpec, complaint: str) -> None:
    """Raise on every rank if `values` differ along a mesh dimension that `spec` does not use."""
    mesh = spec.mesh
    dims = [d for d in range(mesh.ndim) if d not in spec.dims_mapping and d not in spec.partial]
    if not dims or not isinstance(values, ARRAYS):
        return
    own = _Fingerprint.of(values)
    differing = [
        d
        for d in dims
        if not all(own.matches(theirs) for (theirs,) in _compared(groups.along(mesh, d), [own]))
    ]
    if found := set().union(*groups.across(mesh).exchange(differing)):
        raise ValueError(complaint.format(dim=min(found)))


_backlog: defaultdict[ProcessMesh, list[tuple[str, _Fingerprint]]] = defaultdict(list)


def note_operand(mesh: ProcessMesh, operator: str, array: Array) -> None:
    """A plain tensor met a sharded one. The check waits for backward, to spare forward a message."""
    _backlog[mesh].append((operator, _Fingerprint.of(array)))
    if len(_backlog[mesh]) >= _LONGEST_BACKLOG:
        check_operands(mesh)


def check_operands(mesh: ProcessMesh) -> None:
    if not (own := _backlog.pop(mesh, None)):
        return
    found_by_rank = _compared(groups.across(mesh), [fingerprint for _, fingerprint in own])
    for theirs in found_by_rank[1:]:
        for (operator, _), expected, found in zip(own, found_by_rank[0], theirs, strict=False):
            if not expected.matches(found):
                raise ValueError(
                    f"a plain {expected.dtype}{list(expected.shape)} tensor that met a sharded one "
                    f"in {operator} differs between ranks. Give every rank the same seed and the "
                    "same data, or join the ranks' own batches with from_local."
                )
