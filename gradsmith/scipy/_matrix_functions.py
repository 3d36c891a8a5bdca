"""SciPy's logarithm and powers of a matrix, whose derivatives hold at repeated eigenvalues too."""

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from gradsmith.frontend import nests
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Real, ndarray, unwrap, wrap
from gradsmith.numpy._values import plain
from gradsmith.scipy._operands import operands
from runtime.operators.registry import ops


@implements(scipy.linalg.logm)
def _logm(A: ArrayLike, disp: bool = True) -> Any:
    (matrix,) = operands(True, A)
    log = ops.linalg_matrix_log(matrix)
    if disp:
        return wrap(log)
    miss = wrap(ops.linalg_matrix_exp(log.detach()) - matrix.detach())
    return wrap(log), np.linalg.norm(miss, 1) / np.linalg.norm(wrap(matrix.detach()), 1)


@implements(scipy.linalg.sqrtm)
def _sqrtm(A: ArrayLike, disp: bool = True, blocksize: int = 64) -> Any:
    """Without `disp` there is also an estimate of the error, which is rounding and has no slope."""
    (matrix,) = operands(True, A)
    root = ops.linalg_matrix_sqrt(matrix)
    if disp:
        return wrap(root)
    miss = wrap((root @ root - matrix).detach())
    return wrap(root), np.linalg.norm(miss) ** 2 / np.linalg.norm(wrap(matrix.detach()))


@implements(scipy.linalg.fractional_matrix_power)
def _fractional_matrix_power(A: ArrayLike, t: Real) -> ndarray:
    (matrix,) = operands(True, A)
    if nests.needs_shadow([t]):
        return wrap(ops.linalg_matrix_exp(unwrap(t * _logm(A))))
    power = float(plain(t, "the power of scipy.linalg.fractional_matrix_power"))
    if power.is_integer():
        return wrap(ops.linalg_matrix_power(matrix, int(power)))
    return wrap(ops._matrix_function(matrix, power))
