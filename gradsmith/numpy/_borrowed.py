"""Functions whose source in NumPy only calls others that are covered, and so serves as it is."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.numpy._array import coerce
from gradsmith.numpy._registry import implements

# By how many of their leading parameters are arrays. The source would convert a list by itself.
_BORROWED: dict[int, list[Callable[..., Any]]] = {
    0: [np.rollaxis, np.unstack],
    1: [
        *(np.split, np.hsplit, np.vsplit, np.dsplit, np.linalg.diagonal, np.linalg.trace),
        *(np.unique_all, np.unique_counts, np.unique_inverse, np.unique_values, np.isreal, np.ptp),
    ],
    2: [np.union1d, np.setxor1d],
}


def _borrowed(source: Callable[..., Any], arrays: int) -> Callable[..., Any]:
    @functools.wraps(source)
    def call(*arguments: Any, **keywords: object) -> Any:
        return source(*map(coerce, arguments[:arrays]), *arguments[arrays:], **keywords)

    return call


for _arrays, _functions in _BORROWED.items():
    for _function in _functions:
        implements(_function)(_borrowed(inspect.unwrap(_function), _arrays))
