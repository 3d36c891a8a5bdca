"""Results of SciPy's choice among LAPACK's drivers, where NumPy's would differ."""

from typing import Any

import scipy.linalg


def eigenvectors(
    matrices: list[Any], lower: bool, driver: str, by_index: Any, by_value: Any, problem: int
) -> Any:
    return scipy.linalg.eigh(
        *matrices,
        lower=lower,
        type=problem,
        driver=driver or None,
        subset_by_index=by_index,
        subset_by_value=by_value,
    )[1]


def tridiagonal_vectors(d: Any, e: Any, select: str, bounds: Any, driver: str) -> Any:
    bounds = [int(bound) for bound in bounds] if select == "i" else bounds
    return scipy.linalg.eigh_tridiagonal(d, e, False, select, bounds, lapack_driver=driver)[1]
