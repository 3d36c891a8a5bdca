"""`sparse_jacobian` and `sparse_hessian`. SciPy is loaded by their first call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradsmith._transforms._boundary import Argnums, Selection
from gradsmith._transforms._reverse import derivative, grad


def sparse_jacobian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives the Jacobian as a `scipy.sparse.csr_array`.

    It has a row for each element of the output, and a column for each element of the input. The
    pattern is found from the operators that `func` calls, and again whenever those change.
    """
    return derivative(_Finder(), "sparse_jacobian", func, argnums, False)


def sparse_hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The same for the second derivatives of the scalar `func`."""
    return derivative(_Finder(), "sparse_hessian", grad(func, argnums), argnums, False)


class _Finder:
    """Keeps the last pattern of one function. Another process finds its own."""

    known: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Finder, ()

    def __call__(self, call: Selection, has_aux: bool) -> object:
        from gradsmith._transforms._sparse.matrices import matrix

        result, self.known = matrix(call, self.known)
        return result
