"""Which modules register SciPy's calls, and what is refused elsewhere in it. It imports no SciPy."""

from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import (
    LIBRARIES,
    Arguments,
    Callee,
    Keywords,
    Thunk,
    adapts,
    refuses,
)

LIBRARIES |= {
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
def _is_sparse(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    """SciPy checks its arguments with this, which reads no value."""
    is_question = getattr(function, "__name__", "") == "issparse"
    return d.opaque(function, given, named) if is_question else None


refuses(
    "scipy.optimize",
    "a search has no derivative step by step. Use a solver that is covered, such as root or "
    "minimize. Or solve on gradsmith.numpy.stop_gradient of the parameters, and hand the answer to "
    "gradsmith.func.implicit.",
)
refuses(
    "scipy.sparse",
    "this part of scipy.sparse takes no differentiated values. Use a dense array, from `.toarray()`.",
)
