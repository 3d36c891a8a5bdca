"""The shapes and dtypes of a call's outputs, where no data is at hand."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.distributed._layouts import Shape
from gradsmith.distributed._sharding.labels import Call, Labelling, whole_shape
from runtime.dispatch import general
from runtime.graph.recording import switched
from runtime.tensor import wrap

REFUSALS = (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError)

_LARGEST = 1 << 26  # Elements in a stand-in.


def hollow(shape: Shape, dtype: DTypeLike, value: ArrayLike = 0) -> np.ndarray:
    """An array of any size in the memory of one element."""
    return np.broadcast_to(np.array(value, dtype), shape)


def outputs_like(call: Call, labelling: Labelling) -> list[tuple[Shape, Any]]:
    """As the entry states them. If it does not, it is run with each labelled axis of size 1."""
    dtypes = labelling.facts and labelling.facts.dtypes
    if labelling.shapes is not None and dtypes:
        return list(zip(labelling.shapes, dtypes, strict=True))
    shapes = [
        tuple(1 if label else size for label, size in zip(axes, shape, strict=True))
        for axes, shape in zip(labelling.inputs, call.shapes, strict=True)
    ]
    if max(map(math.prod, shapes), default=0) > _LARGEST:
        raise ValueError("its inputs are too large to try it on. Give its entry `axes`.")
    errors = []
    for arrays in _fillings(shapes, [payload.dtype for payload in call.payloads]):
        values = call.with_tensors(map(wrap, arrays))
        try:
            with switched(enabled=False, interceptor=None, observers=()), np.errstate(all="ignore"):
                results = call.operator.unpacked(general.general_call(call.operator, values))
        except REFUSALS as error:
            errors.append(error)
        else:
            return [
                (whole_shape(call, labelling, at, result._array.shape), result._array.dtype)
                for at, result in enumerate(results)
            ]
    raise errors[0]


def _fillings(shapes: Sequence[Shape], dtypes: Sequence[Any]) -> Iterator[list[Any]]:
    """Values of which most operators accept some: halves (zero as an index), and identities."""
    pairs = list(zip(shapes, dtypes, strict=True))
    yield [hollow(shape, dtype, 0.5) for shape, dtype in pairs]
    yield [hollow(s, dtype, np.eye(s[-2], s[-1]) if len(s) > 1 else 1) for s, dtype in pairs]
