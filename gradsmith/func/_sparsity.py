"""`sparse_jacobian` and `sparse_hessian`. SciPy is loaded by their first call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradsmith.func._boundary import Argnums
from gradsmith.func._reverse import derivative, grad


def sparse_jacobian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives the Jacobian as a `scipy.sparse.csr_array`.

    It has a row for each element of the output, and a column for each element of the input. The
    pattern is found from the operators that `func` calls, and again whenever those change.
    """
    return derivative(_Finder(False), "sparse_jacobian", func, argnums, False)


def sparse_hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The same for the second derivatives of the scalar `func`."""
    return derivative(_Finder(True), "sparse_hessian", func, argnums, False)


class _Finder:
    """Keeps the last pattern of one function. Another process finds its own."""

    def __init__(self, twice: bool) -> None:
        self.twice = twice
        self.known: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Finder, (self.twice,)

    def __call__(
        self, name: str, func: Callable[..., object], argnums: Argnums, has_aux: bool, *call: Any
    ) -> Any:
        from gradsmith.func._sparse.matrices import matrix

        func = grad(func, argnums) if self.twice else func
        result, self.known = matrix(name, func, argnums, call, self.known)
        return result
