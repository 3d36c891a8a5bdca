"""Which modules register SciPy's calls, and the guard on its special cases. It imports no SciPy."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable
from typing import Any

from gradsmith.frontend.assumptions import never
from gradsmith.frontend.registry import Arguments, Keywords, Thunk, adapts
from gradsmith.numpy._array import ndarray
from gradsmith.numpy._values import is_differentiable

LIBRARIES = {
    "numpy": "gradsmith.frontend.known.polynomials",
    "scipy.fft": "gradsmith.scipy._transforms",
    "scipy.integrate": "gradsmith.scipy._solvers.integrate",
    "scipy.interpolate": "gradsmith.scipy._interpolation",
    "scipy.linalg": "gradsmith.scipy.linalg",
    "scipy.ndimage": "gradsmith.scipy._images",
    "scipy.optimize": "gradsmith.scipy._solvers.optimize",
    "scipy.signal": "gradsmith.scipy._filters",
    "scipy.sparse": "gradsmith.scipy._sparse.building",
    "scipy.sparse.linalg": "gradsmith.scipy._sparse.solving",
    "scipy.spatial.distance": "gradsmith.scipy._distances",
    "scipy.spatial.transform": "gradsmith.scipy._rotations",
    "scipy.special": "gradsmith.scipy.special",
    "scipy.stats": "gradsmith.scipy.stats",
}


@adapts("scipy.sparse")
def _is_sparse(dispatcher: Any, function: Any, given: Arguments, named: Keywords) -> Thunk | None:
    """SciPy checks its arguments with this, which reads no value."""
    is_question = getattr(function, "__name__", "") == "issparse"
    return dispatcher.opaque(function, given, named) if is_question else None


@adapts("scipy.optimize._optimize")
def _rosenbrock(dispatcher: Any, function: Any, given: Arguments, named: Keywords) -> Thunk | None:
    """The test function lives among the searches, and is none."""
    is_formula = getattr(function, "__name__", "").startswith("rosen")
    return dispatcher.python(function, given, named) if is_formula else None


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
    caller = next(
        frame
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__", "").startswith(("numpy.", "scipy."))
    )
    name = f"{caller.f_globals['__name__']}.{caller.f_code.co_qualname}"
    if name.startswith("numpy.linalg."):  # There it only chooses a dtype for real eigenvalues.
        return result
    reason = (
        f"cannot differentiate {name} where a differentiated value is exactly {right}, since its "
        "source treats that as a special case. Move the value a little, or write the formula out."
    )
    is_equality = test(right, right)
    return never(result, reason) if is_equality else ~never(~result, reason)
