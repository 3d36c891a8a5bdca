"""Linear algebra, under the names of `torch.linalg`."""

import generated
from gradsmith._exports import publish
from runtime.errors import LinAlgError as LinAlgError

cholesky = generated.linalg_cholesky
cholesky_ex = generated.linalg_cholesky_ex
cond = generated.linalg_cond
cross = generated.linalg_cross
det = generated.linalg_det
diagonal = generated.linalg_diagonal
eig = generated.linalg_eig
eigh = generated.linalg_eigh
eigvals = generated.linalg_eigvals
eigvalsh = generated.linalg_eigvalsh
inv = generated.linalg_inv
inv_ex = generated.linalg_inv_ex
lstsq = generated.linalg_lstsq
lu = generated.linalg_lu
lu_factor = generated.linalg_lu_factor
lu_solve = generated.linalg_lu_solve
matrix_exp = generated.linalg_matrix_exp
matrix_log = generated.linalg_matrix_log
matrix_norm = generated.linalg_matrix_norm
matrix_power = generated.linalg_matrix_power
matrix_rank = generated.linalg_matrix_rank
matrix_sqrt = generated.linalg_matrix_sqrt
multi_dot = generated.linalg_multi_dot
norm = generated.linalg_norm
pinv = generated.linalg_pinv
qr = generated.linalg_qr
slogdet = generated.linalg_slogdet
solve = generated.linalg_solve
solve_triangular = generated.linalg_solve_triangular
svd = generated.linalg_svd
svdvals = generated.linalg_svdvals
tensorinv = generated.linalg_tensorinv
tensorsolve = generated.linalg_tensorsolve
vander = generated.linalg_vander
vecdot = generated.linalg_vecdot
vector_norm = generated.linalg_vector_norm
matmul = generated.matmul


publish(globals(), also=["LinAlgError"])
