import numpy as np
import pytest
from scipy import linalg

from gradsmith import func

RANDOM = np.random.default_rng(0)
A, B, Q = RANDOM.normal(0, 0.3, (3, 3, 3))
BANDS, SIDES = RANDOM.normal(0, 0.5, (4, 5)), RANDOM.normal(size=(5, 2))
EYE = np.eye(3)


def riccati(solve, p, **options):
    return solve(
        A * p[0],
        B[:, :2] + p[1],
        EYE + p[2] * Q @ Q.T,
        np.diag(p[:2]),
        s=Q[:, :2] * p[2],
        **options,
    )


def modes(p, **options):
    values, vectors = linalg.eigh(A @ A.T * p[0] + np.diag(p), EYE + Q @ Q.T * p[1], **options)
    return values + vectors


def repeated_modes(p):
    """Two of the values are equal, at any p."""
    values, vectors = linalg.eigh(EYE * p[0] + np.outer(p, p), EYE * p[1])
    return values.sum() + vectors[:, -1] ** 2


SYSTEMS = {
    "descriptor": lambda p: riccati(linalg.solve_continuous_are, p, e=EYE + B * p[0]),
    "discrete descriptor": lambda p: riccati(
        linalg.solve_discrete_are, p, e=EYE + B * p[0], balanced=False
    ),
    "batch": lambda p: linalg.solve_continuous_lyapunov(np.stack([A, B]) * p[0] - EYE, Q * p[1]),
    "polar": lambda p: sum(linalg.polar(A * p + EYE))
    + linalg.polar(A * p + 1j * EYE, "left")[1].real,
    "wide polar": lambda p: linalg.polar(A[:2] * p)[0] + linalg.polar(A[:, :2] + p[0])[0].T,
    "polar of a rotation": lambda p: sum(linalg.polar(EYE + A * (p - [0.8, 0.6, 0.3]))),
    "pencil": lambda p: modes(p) + modes(p, type=2) + modes(p, type=3, lower=False),
    "repeated pencil": repeated_modes,
    "tridiagonal": lambda p: linalg.eigh_tridiagonal(p, p[:2], select="i", select_range=(0, 1))[1],
    "powers": lambda p: linalg.fractional_matrix_power(EYE * p[0] + A * p[2], p[1]),
    "matrix functions": lambda p: linalg.sqrtm(EYE + A * p)
    + linalg.logm(EYE * p[0])
    + linalg.fractional_matrix_power(EYE * p[1], 0.3),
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
    if name == "batch" and not hasattr(linalg.solve_continuous_lyapunov, "__wrapped__"):
        pytest.skip("this SciPy takes no batch of equations")
    agrees(SYSTEMS[name], [0.8, 0.6, 0.3], h=2e-3, second=name != "repeated pencil")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_singular_equation_has_no_derivative():
    with pytest.raises(RuntimeError, match="singular"):
        func.grad(lambda a: linalg.solve_sylvester(a * EYE, -EYE, 0 * Q).sum())(1.0)


@pytest.mark.parametrize("name", ["upper", "toeplitz", "discrete riccati"])
def test_compiled_and_exported(name, compiles):
    compiles(SYSTEMS[name])


@pytest.mark.parametrize("function", [linalg.sqrtm, linalg.logm])
def test_a_matrix_function_with_its_error_estimate(function):
    def f(a):
        value, error = function(a * EYE, disp=False)
        assert error < 1e-14
        return value[0, 0]

    np.testing.assert_allclose(func.grad(f)(4.0), 1 / 4)
