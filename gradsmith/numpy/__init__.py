"""All of NumPy, for code that is to be differentiated.

Plain `numpy` already works on the arrays that a transform hands out. Import this in its place where
NumPy would not see them: in `array([a, b])`, and for a `zeros(n)` that is filled in afterwards.
Outside a transform every function gives what NumPy's does.
"""

from typing import Any as _Any

import numpy as _np

from gradsmith.numpy import (  # noqa: F401  (Each registers the functions that it covers.)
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
