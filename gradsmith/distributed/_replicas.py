"""Checks that ranks which should hold the same values do. If not, no gradient would be right."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from gradsmith.distributed import _groups
from gradsmith.distributed._layouts import ProcessMesh, Shape, TensorSpec
from runtime.tensor import ARRAYS

_SAMPLES = 256
_LONGEST_SUM = 1 << 20  # Elements.
_LONGEST_BACKLOG = 256


class _Fingerprint(NamedTuple):
    """Enough of an array to tell another batch or another seed from mere rounding."""

    shape: Shape
    dtype: Any
    sample: Any
    total: float

    @classmethod
    def of(cls, values: Any) -> _Fingerprint:
        array = np.asarray(values)
        sample = array.flat[:: array.size // _SAMPLES + 1].astype(complex)
        summed = array if array.size <= _LONGEST_SUM else sample
        with np.errstate(all="ignore"):
            total = np.abs(summed).sum(dtype=float, where=np.isfinite(summed))
        return cls(array.shape, array.dtype, sample, total)

    def matches(self, other: _Fingerprint) -> bool:
        if self[:2] != other[:2]:
            return False
        if self.total == other.total and self.sample.tobytes() == other.sample.tobytes():
            return True
        # Hosts with different processors may round differently.
        slack = math.sqrt(np.finfo(self.dtype).eps) if self.dtype.kind in "fc" else 0
        scale = np.abs(self.sample).max(initial=0, where=np.isfinite(self.sample))
        close = np.allclose(self.sample, other.sample, 0, slack * scale, equal_nan=True)
        return close and math.isclose(self.total, other.total, rel_tol=slack)


def check_replicas(values: Any, spec: TensorSpec, complaint: str) -> None:
    """Raise on every rank if `values` differ along a mesh dimension that `spec` does not use."""
    mesh = spec.mesh
    dims = [d for d in range(mesh.ndim) if d not in spec.dims_mapping and d not in spec.partial]
    if not dims or not isinstance(values, ARRAYS):
        return
    own = _Fingerprint.of(values)
    differing = [d for d in dims if not all(map(own.matches, _groups.along(mesh, d).exchange(own)))]
    if found := set().union(*_groups.across(mesh).exchange(differing)):
        raise ValueError(complaint.format(dim=min(found)))


_backlog: defaultdict[ProcessMesh, list[tuple[str, _Fingerprint]]] = defaultdict(list)


def note_operand(mesh: ProcessMesh, operator: str, array: Any) -> None:
    """A plain tensor met a sharded one. The check waits for backward, to spare forward a message."""
    _backlog[mesh].append((operator, _Fingerprint.of(array)))
    if len(_backlog[mesh]) >= _LONGEST_BACKLOG:
        check_operands(mesh)


def check_operands(mesh: ProcessMesh) -> None:
    if not (own := _backlog.pop(mesh, None)):
        return
    first, *others = _groups.across(mesh).exchange(own)
    for theirs in others:
        for (operator, expected), (_, found) in zip(first, theirs, strict=False):
            if not expected.matches(found):
                raise ValueError(
                    f"a plain {expected.dtype}{list(expected.shape)} tensor that met a sharded one "
                    f"in {operator} differs between ranks. Give every rank the same seed and the "
                    "same data, or join the ranks' own batches with from_local."
                )
