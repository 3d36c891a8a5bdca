"""Linear algebra, under the names of `torch.linalg`. Each operator loads on first use."""

from typing import TYPE_CHECKING, Any

import generated
from runtime.errors import LinAlgError

if TYPE_CHECKING:
    from generated import linalg_cholesky as cholesky
    from generated import linalg_cholesky_ex as cholesky_ex
    from generated import linalg_cond as cond
    from generated import linalg_cross as cross
    from generated import linalg_det as det
    from generated import linalg_diagonal as diagonal
    from generated import linalg_eig as eig
    from generated import linalg_eigh as eigh
    from generated import linalg_eigvals as eigvals
    from generated import linalg_eigvalsh as eigvalsh
    from generated import linalg_inv as inv
    from generated import linalg_inv_ex as inv_ex
    from generated import linalg_lstsq as lstsq
    from generated import linalg_lu as lu
    from generated import linalg_lu_factor as lu_factor
    from generated import linalg_lu_solve as lu_solve
    from generated import linalg_matrix_exp as matrix_exp
    from generated import linalg_matrix_log as matrix_log
    from generated import linalg_matrix_norm as matrix_norm
    from generated import linalg_matrix_power as matrix_power
    from generated import linalg_matrix_rank as matrix_rank
    from generated import linalg_matrix_sqrt as matrix_sqrt
    from generated import linalg_multi_dot as multi_dot
    from generated import linalg_norm as norm
    from generated import linalg_pinv as pinv
    from generated import linalg_qr as qr
    from generated import linalg_slogdet as slogdet
    from generated import linalg_solve as solve
    from generated import linalg_solve_triangular as solve_triangular
    from generated import linalg_svd as svd
    from generated import linalg_svdvals as svdvals
    from generated import linalg_tensorinv as tensorinv
    from generated import linalg_tensorsolve as tensorsolve
    from generated import linalg_vander as vander
    from generated import linalg_vecdot as vecdot
    from generated import linalg_vector_norm as vector_norm
    from generated import matmul

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "inv_ex",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_log",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_sqrt",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    function = globals()[name] = getattr(generated, name if name == "matmul" else f"linalg_{name}")
    return function


def __dir__() -> list[str]:
    return list(__all__)
