"""Results of SciPy's choice among LAPACK's drivers, where NumPy's would differ."""

from typing import Any

import scipy.linalg


def eigenvectors(
    matrices: list[Any], lower: bool, driver: str, by_index: Any, by_value: Any
) -> Any:
    return scipy.linalg.eigh(
        *matrices,
        lower=lower,
        driver=driver or None,
        subset_by_index=by_index,
        subset_by_value=by_value,
    )[1]
