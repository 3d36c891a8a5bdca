"""SciPy's functions that only move elements about, or only ask about their pattern."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, lift
from gradsmith.numpy._values import plain, values_of


def rearranged(function: Callable[..., Any], *arrays: ArrayLike) -> Array:
    """Given the elements' numbers, `function` itself says where each goes. Number 0 is a zero."""
    parts = list(map(lift, arrays))
    starts = np.cumsum([1, *(part.size for part in parts)])
    numbers = [
        np.arange(p.size).reshape(p.shape) + at for p, at in zip(parts, starts, strict=False)
    ]
    elements = [part.reshape(-1) for part in parts]
    return np.concatenate([np.zeros(1, parts[0].dtype), *elements])[function(*numbers)]


@implements(scipy.linalg.toeplitz)
def _toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Any:
    return rearranged(scipy.linalg.toeplitz, c, np.conj(lift(c)) if r is None else r)


@implements(scipy.linalg.hankel)
def _hankel(c: ArrayLike, r: ArrayLike | None = None) -> Any:
    return rearranged(scipy.linalg.hankel, *([c] if r is None else [c, r]))


@implements(scipy.linalg.circulant)
def _circulant(c: ArrayLike) -> Any:
    return rearranged(scipy.linalg.circulant, c)


implements(scipy.linalg.block_diag)(partial(rearranged, scipy.linalg.block_diag))


def _asked(question: Callable[..., Any], a: ArrayLike, *args: object, **kwargs: object) -> Any:
    return question(plain(a, question.__name__, values_of), *args, **kwargs)


for _question in (scipy.linalg.issymmetric, scipy.linalg.ishermitian, scipy.linalg.bandwidth):
    implements(_question)(partial(_asked, _question))
