"""The matrices are not symmetric, so each check also shows which triangle is read."""

import numpy as np
import pytest
import scipy.linalg

import gradsmith as gs
from gradsmith.scipy import linalg

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(4, 4)) + 8 * np.eye(4)
SIDES = [RNG.normal(size=4), RNG.normal(size=(4, 2))]


def both(call):
    return (lambda *arrays: call(linalg, *arrays)), (lambda *arrays: call(scipy.linalg, *arrays))


@pytest.mark.parametrize("assume_a", ["gen", "sym", "her", "pos"])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("sides", SIDES)
def test_solve(check, assume_a, lower, sides):
    check(*both(lambda m, a, b: m.solve(a, b, lower, assume_a=assume_a)), MATRIX, sides)


def test_transposed_solve(check):
    check(*both(lambda m, a, b: m.solve(a, b, transposed=True)), MATRIX, SIDES[0])


@pytest.mark.parametrize("trans", [0, "T", 2])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_solve_triangular(check, trans, lower, unit):
    check(*both(lambda m, a, b: m.solve_triangular(a, b, trans, lower, unit)), MATRIX, SIDES[unit])


@pytest.mark.parametrize("lower", [False, True])
def test_cholesky_and_its_solver(check, lower):
    check(*both(lambda m, a: m.cholesky(a, lower)), MATRIX)
    check(*both(lambda m, a, b: m.cho_solve(m.cho_factor(a, lower), b)), MATRIX, SIDES[0])
    check(*both(lambda m, c, b: m.cho_solve((c, lower), b)), MATRIX, SIDES[1])


def test_expm(check):
    check(linalg.expm, scipy.linalg.expm, MATRIX / 4)


@pytest.mark.parametrize(
    "call, error",
    [
        (lambda a: linalg.cholesky(-a), np.linalg.LinAlgError),
        (lambda a: linalg.solve(0 * a, a), np.linalg.LinAlgError),
        (lambda a: linalg.solve_triangular(0 * a, a), np.linalg.LinAlgError),
        (lambda a: linalg.solve(a, a + np.inf), ValueError),
        (lambda a: linalg.solve(a[:2], a), ValueError),
        (lambda a: linalg.solve(a, a, assume_a="round"), ValueError),
    ],
)
def test_errors_are_scipys(call, error):
    for function in (call, gs.func.grad(lambda a: call(a).sum())):
        with pytest.raises(error):
            function(MATRIX)


def test_the_rest_of_scipy_takes_plain_arrays_and_refuses_to_cut_a_graph():
    assert linalg.schur is scipy.linalg.schur
    with pytest.raises(TypeError, match="schur"):
        gs.func.grad(lambda a: linalg.schur(a)[0].sum())(MATRIX)
