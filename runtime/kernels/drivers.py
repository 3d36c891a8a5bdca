"""Results of SciPy's choice among LAPACK's drivers, where NumPy's would differ."""

import numpy as np
import scipy.linalg


def eigenvectors(
    matrices: list[np.ndarray],
    lower: bool,
    driver: str,
    by_index: tuple[int, ...] | None,
    by_value: tuple[float, ...] | None,
    problem: int,
) -> np.ndarray:
    return scipy.linalg.eigh(
        *matrices,
        lower=lower,
        type=problem,
        driver=driver or None,
        subset_by_index=by_index,
        subset_by_value=by_value,
    )[1]


def tridiagonal_vectors(
    d: np.ndarray, e: np.ndarray, select: str, bounds: tuple[float, ...], driver: str
) -> np.ndarray:
    bounds = tuple(map(int, bounds)) if select == "i" else bounds
    return scipy.linalg.eigh_tridiagonal(d, e, False, select, bounds, lapack_driver=driver)[1]
