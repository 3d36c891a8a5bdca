"""SciPy's functions that only move elements about, or only ask about their pattern."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import lift
from gradsmith.numpy._values import plain, values_of


def rearranged(function: Callable[..., Any], *arrays: Any) -> Any:
    """Given the elements' numbers, `function` itself says where each goes. Number 0 is a zero."""
    arrays = tuple(map(lift, arrays))
    starts = np.cumsum([1, *(array.size for array in arrays)])
    numbers = [
        np.arange(a.size).reshape(a.shape) + at for a, at in zip(arrays, starts, strict=False)
    ]
    elements = [array.reshape(-1) for array in arrays]
    return np.concatenate([np.zeros(1, arrays[0].dtype), *elements])[function(*numbers)]


@implements(scipy.linalg.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Any:
    return rearranged(scipy.linalg.toeplitz, c, np.conj(lift(c)) if r is None else r)


@implements(scipy.linalg.hankel)
def _hankel(c: Any, r: Any = None) -> Any:
    return rearranged(scipy.linalg.hankel, c, *[r] * (r is not None))


@implements(scipy.linalg.circulant)
def _circulant(c: Any) -> Any:
    return rearranged(scipy.linalg.circulant, c)


implements(scipy.linalg.block_diag)(partial(rearranged, scipy.linalg.block_diag))


def _asked(question: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    return question(plain(a, question.__name__, values_of), *args, **kwargs)


for _question in (scipy.linalg.issymmetric, scipy.linalg.ishermitian, scipy.linalg.bandwidth):
    implements(_question)(partial(_asked, _question))
