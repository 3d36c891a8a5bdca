"""`numpy.polynomial`. Its source runs as it is, apart from what it drops for being zero."""

from typing import Any

import numpy as np
from numpy.polynomial import polyutils
from numpy.typing import ArrayLike

from gradsmith.frontend import rewritten
from gradsmith.frontend.registry import implements
from gradsmith.numpy._polynomials import poly1d

implements(np.poly1d)(poly1d)


@implements(polyutils.trimseq)
def _untrimmed(seq: ArrayLike) -> ArrayLike:
    """The result has a derivative in a coefficient that is zero, so it stays."""
    return seq


@implements(polyutils.mapdomain)
def _mapped(x: Any, old: ArrayLike, new: ArrayLike) -> Any:
    """NumPy would put a series into an array of objects, which no derivative can enter."""
    if not hasattr(x, "mapparms"):
        return NotImplemented
    offset, scale = rewritten(polyutils.mapparms)(old, new)
    return rewritten(rewritten(x.__mul__)(scale).__add__)(offset)
