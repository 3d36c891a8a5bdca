"""SciPy's logarithm and powers of a matrix, whose derivatives hold at repeated eigenvalues too."""

from typing import Any

import scipy.linalg

from gradsmith.frontend import nests
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import unwrap, wrap
from gradsmith.numpy._values import plain
from gradsmith.scipy._operands import operands
from runtime.operators.registry import ops


@implements(scipy.linalg.logm)
def _logm(A: Any) -> Any:
    return wrap(ops.linalg_matrix_log(*operands(True, A)))


@implements(scipy.linalg.sqrtm)
def _sqrtm(A: Any) -> Any:
    return wrap(ops.linalg_matrix_sqrt(*operands(True, A)))


@implements(scipy.linalg.fractional_matrix_power)
def _fractional_matrix_power(A: Any, t: Any) -> Any:
    (matrix,) = operands(True, A)
    if nests.needs_shadow([t]):
        return wrap(ops.linalg_matrix_exp(unwrap(t * _logm(A))))
    power = float(plain(t, "the power of scipy.linalg.fractional_matrix_power"))
    if power.is_integer():
        return wrap(ops.linalg_matrix_power(matrix, int(power)))
    return wrap(ops._matrix_function(matrix, power))
