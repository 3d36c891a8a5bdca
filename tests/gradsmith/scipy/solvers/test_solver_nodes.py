"""Solvers that take functions, under `compile` and `export`."""

import numpy as np
import pytest
from scipy import integrate, optimize

import gradsmith as gs
from gradsmith import func

close = np.testing.assert_allclose
TIMES = np.linspace(0, 2, 5)


def time_to_halve(p):
    def halved(t, y, rate):
        return y[0] - p[1] / 2

    halved.terminal = True
    found = integrate.solve_ivp(
        lambda t, y, rate: -rate * y, (0, 99), [p[1]], events=halved, args=(p[0],), rtol=1e-8
    )
    assert found.success
    return found.t[-1] + found.y[0, -1]


def dosed(p):
    def rhs(y, t):
        return p[0] * p[1] if t < 1 else 0.0

    return integrate.odeint(rhs, 0, TIMES, tcrit=[1.0]).sum()


def pressed(p):
    bounds = optimize.Bounds(-9, [9, p[1]])
    found = optimize.minimize(lambda x: (x[0] - p[0]) ** 2 - x[1], [0, 0], bounds=bounds, tol=1e-12)
    return found.x[0] * found.x[1]


def fitted(p):
    return optimize.curve_fit(lambda t, a, b: a + b * t, TIMES, p[0] + p[0] * p[1] * TIMES)[0][1]


def nested(p):
    def area(x):
        return integrate.quad(lambda s: s / p[0] ** 2, 0, x)[0]

    return optimize.brentq(lambda x: area(x) - p[1] ** 2 / 2, 0, 9)


# Each with a closed form.
MODELS = {
    time_to_halve: lambda p: np.log(2) / p[0] + p[1] / 2,
    dosed: lambda p: 3.5 * p[0] * p[1],
    pressed: np.prod,
    fitted: np.prod,
    nested: np.prod,
}


def check(gradient, model):
    for point in np.array([[0.7, 1.2], [1.5, 0.4]]):
        for found, expected in zip(
            gradient(point), func.value_and_grad(MODELS[model])(point), strict=True
        ):
            close(np.ravel(found), np.ravel(expected), 1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_solver_is_a_node_of_a_compiled_function(model):
    check(func.value_and_grad(gs.compile(model, fullgraph=True)), model)


@pytest.mark.parametrize("model", [time_to_halve, nested])
def test_an_exported_module_calls_scipy(model):
    source, module = gs.export(model, np.array([1.0, 1.0])), {}
    assert "scipy.integrate." in source
    exec(source, module)
    check(module["value_and_grad"], model)


def test_a_compiled_solver_has_higher_derivatives():
    root = gs.compile(lambda a: optimize.brentq(lambda x: x**3 - a, 0, 5), fullgraph=True)
    close(func.grad(root)(np.float64(8)), 1 / 12)
    close(func.grad(func.grad(func.grad(root)))(np.float64(8)), 10 / 27 / 256)


def test_a_compiled_solver_that_fails_later_gives_no_derivative():
    slope = func.grad(gs.compile(lambda a: optimize.root(lambda x: x * x - a, 1.0).x[0]))
    close(slope(np.float64(4)), 0.25)
    with pytest.raises(RuntimeError, match=r"converge|singular"):
        slope(np.float64(-4))


def test_a_compiled_integral_finds_a_jump_that_moves():
    def f(a):
        return integrate.quad(lambda x: 1.0 if x < a else 0.0, 0, 1)[0]

    slope = func.grad(gs.compile(f))
    assert slope(np.float64(2)) == 0
    with pytest.raises(RuntimeError, match="jumps"):
        slope(np.float64(0.3))


def test_steps_in_c_are_scipy_s_and_so_is_the_adjoint_s_trajectory():
    def f(rates):
        found = integrate.solve_ivp(lambda t, y: -rates * y, (0, 1), np.ones(30), rtol=1e-6)
        return found.y[:, -1].sum(), found.t

    rates, compiled = np.linspace(1, 2, 30), gs.compile(f, backend="c", fullgraph=True)
    slope, times = func.grad(compiled, has_aux=True)(rates)
    close(times, f(rates)[1], 1e-8)
    close(slope, -np.exp(-rates), 1e-4)


def test_forward_mode_through_a_solver_compiles():
    slopes = gs.compile(func.jacfwd(fitted), fullgraph=True)
    close([slopes(np.array([0.7, 1.2])), slopes(np.array([2.0, 3.0]))], [[1.2, 0.7], [3, 2]], 1e-6)
