"""Which modules register SciPy's calls, and the guard on its special cases. It imports no SciPy."""

from __future__ import annotations

import math
import operator
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.numpy._array import ndarray, unwrap, wrap
from gradsmith.numpy._values import NotDifferentiable, is_differentiable, is_tracing
from runtime.registry import ops

LIBRARIES = {
    "numpy": "gradsmith.frontend.known.polynomials",
    "scipy.fft": "gradsmith.scipy._transforms",
    "scipy.linalg": "gradsmith.scipy.linalg",
    "scipy.spatial.distance": "gradsmith.scipy._distances",
    "scipy.special": "gradsmith.scipy.special",
    "scipy.stats": "gradsmith.scipy.stats",
}


def compared(test: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """`==` or `!=` in the source of NumPy or SciPy.

    Where a parameter equals some number, that source often takes a short cut that leaves the
    parameter out. The value is right, and the derivative would be lost without a word.
    """
    result = test(left, right)
    if type(left) is not ndarray or type(right) not in (int, float) or not math.isfinite(right):
        return result
    if not is_differentiable(left._tensor):
        return result
    equal = result if test is operator.eq else ~result
    traced = is_tracing() or left._tensor._box is not None
    if not traced and not np.any(equal):
        return result
    caller = next(
        frame
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__", "").startswith(("numpy.", "scipy."))
    )
    message = (
        f"cannot differentiate {caller.f_globals['__name__']}.{caller.f_code.co_qualname} "
        f"where a differentiated value is exactly {right}, since its source treats that as a "
        "special case. Move the value a little, or write the formula out."
    )
    if not traced:
        raise NotDifferentiable(message)
    checked = wrap(ops._never(unwrap(equal), message), True)
    return checked if test is operator.eq else ~checked
