import numpy as np
import pytest
from scipy import linalg

import gradsmith as gs
from gradsmith import func

RANDOM = np.random.default_rng(0)
A, B, Q = RANDOM.normal(0, 0.3, (3, 3, 3))
BANDS, SIDES = RANDOM.normal(0, 0.5, (4, 5)), RANDOM.normal(size=(5, 2))
EYE = np.eye(3)


def riccati(solve, p):
    return solve(A * p[0], B[:, :2] + p[1], EYE + p[2] * Q @ Q.T, np.diag(p[:2]), s=Q[:, :2] * p[2])


SYSTEMS = {
    "banded": lambda p: linalg.solve_banded(
        (2, 1), BANDS * p[0] + np.c_[[0, 3, 0, 0]], SIDES * p[1]
    ),
    "complex banded": lambda p: abs(
        linalg.solve_banded((1, 2), BANDS * (p[0] + 1j) + np.c_[[0, 0, 3, 0]], SIDES[:, 0] + p[1])
    ),
    "upper": lambda p: linalg.solveh_banded(BANDS[:3] * p[0] + np.c_[[0, 0, 4]], SIDES * p[1]),
    "lower": lambda p: abs(
        linalg.solveh_banded(BANDS[:2] * (p[0] + 1j) + np.c_[[4, 0]], SIDES[:, 0], lower=True)
    ),
    "toeplitz": lambda p: linalg.solve_toeplitz((p + [3, 0, 0], p**2), B * p[0]),
    "symmetric toeplitz": lambda p: linalg.solve_toeplitz(p + [3, 0, 0], B[0]),
    "sylvester": lambda p: linalg.solve_sylvester(
        A * p[0] + EYE, B[:2, :2] + p[1], Q[:, :2] * p[2]
    ),
    "lyapunov": lambda p: linalg.solve_continuous_lyapunov(A * p[0] - EYE, Q * p[1]),
    "discrete lyapunov": lambda p: linalg.solve_discrete_lyapunov(A * p[0], Q * p[1]),
    "riccati": lambda p: riccati(linalg.solve_continuous_are, p),
    "discrete riccati": lambda p: riccati(linalg.solve_discrete_are, p),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_equations_on_arrays(name, agrees):
    agrees(SYSTEMS[name], [0.8, 0.6, 0.3], h=2e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_singular_equation_has_no_derivative():
    with pytest.raises(RuntimeError, match="singular"):
        func.grad(lambda a: linalg.solve_sylvester(a * EYE, -EYE, 0 * Q).sum())(1.0)


@pytest.mark.parametrize("name", ["banded", "discrete riccati"])
def test_a_solve_compiles(name):
    def f(p):
        return SYSTEMS[name](p).sum()

    compiled = gs.compile(f, fullgraph=True)
    for point in np.array([[0.8, 0.6, 0.3], [0.5, 0.9, 0.1]]):
        np.testing.assert_allclose(func.grad(compiled)(point), func.grad(f)(point))
