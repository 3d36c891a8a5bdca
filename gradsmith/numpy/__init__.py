"""The differentiable array, and NumPy's functions on it.

Code that the front end rewrites needs only plain `numpy`. This module has all of NumPy's names too,
for code without source, where NumPy would not see the array in `array([a, b])` or `zeros(n)[0] = a`.
Outside a transform every function gives what NumPy's does.
"""

from typing import Any as _Any

import numpy as _np

from gradsmith.numpy import (  # noqa: F401  (Each registers the functions that it covers.)
    _borrowed,
    _calculus,
    _composed,
    _creation,
    _fourier,
    _histograms,
    _inspection,
    _joining,
    _linalg,
    _namespace,
    _polynomials,
    _products,
    _reductions,
    _selection,
    _shapes,
    _sorting,
    _statistics,
    _ufuncs,
    fft,
    linalg,
)
from gradsmith.numpy._array import ndarray
from gradsmith.numpy._creation import stop_gradient
from gradsmith.numpy._namespace import c_, isscalar, r_

__all__ = ["c_", "fft", "isscalar", "linalg", "ndarray", "r_", "stop_gradient"]
__all__ += sorted({name for name in _np.__all__ if not name.startswith("_")} - set(__all__))


def __getattr__(name: str) -> _Any:
    return _namespace.attribute(_np, globals(), name)


def __dir__() -> list[str]:
    return sorted(__all__)
