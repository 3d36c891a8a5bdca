"""The dtype that NumPy computes in. Each answer is NumPy's own, and no other module asks it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy._options import Casting
from gradsmith.numpy._values import dtype_of
from runtime.dtypes import NUMBERS
from runtime.tensor import Symbolic, Tensor


def kind_of(value: object) -> np.dtype | type:
    """What an operand brings to promotion. Python's numbers are weak, by NEP 50."""
    if isinstance(value, Tensor):
        return (value._box or value._array).dtype
    if type(value) in NUMBERS:
        return np.dtype(bool) if type(value) is bool else type(value)
    return value.kind if isinstance(value, Symbolic) else dtype_of(value)


def common_dtype(*operands: ArrayLike) -> np.dtype:
    """That of operands among which Python's numbers are weak, as in `np.where`."""
    kinds = map(kind_of, operands)
    return np.result_type(*[kind() if isinstance(kind, type) else kind for kind in kinds])


def joint_dtype(*arrays: ArrayLike) -> np.dtype:
    """That of operands which are each made an array first, as in `np.dot`."""
    return np.result_type(*map(dtype_of, arrays))


def at_least(narrowest: DTypeLike, *arrays: ArrayLike) -> np.dtype:
    """`joint_dtype`, for a function that has no loop below `narrowest`. LAPACK's is float32."""
    return np.result_type(narrowest, *map(dtype_of, arrays))


@functools.lru_cache(maxsize=4096, typed=True)  # `float` equals its dtype, but promotes otherwise.
def loop_of(
    ufunc: np.ufunc, dtype: np.dtype | None, casting: Casting, *kinds: np.dtype | type
) -> tuple[Any, ...]:
    """The dtypes of a ufunc's inputs, and then those of its outputs."""
    given = (*kinds, *[None] * ufunc.nout)
    if dtype is None:
        return tuple(ufunc.resolve_dtypes(given, casting=casting))
    signature = (*[None] * ufunc.nin, *[dtype] * ufunc.nout)
    return tuple(ufunc.resolve_dtypes(given, signature=signature, casting=casting))


@functools.cache
def reduction_dtype(ufunc: np.ufunc, dtype: np.dtype) -> np.dtype:
    return np.dtype(ufunc.reduce(np.ones(1, dtype)).dtype)
