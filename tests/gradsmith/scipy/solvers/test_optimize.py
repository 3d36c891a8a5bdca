import numpy as np
import pytest
from scipy import optimize

from gradsmith import func
from gradsmith.numpy import stop_gradient

close = np.testing.assert_allclose
T = np.linspace(0, 2, 7)
Y = np.exp(-T) + 0.05 * np.sin(9 * T)


def cubic(x, a):
    return x**3 - a


def decay(t, a, b):
    return a * np.exp(-b * t)


def slope_of_decay(t, a, b):
    return np.c_[np.exp(-b * t), -a * t * np.exp(-b * t)]


CUBE_ROOTS = {
    "brentq": lambda a: optimize.brentq(cubic, 0, 5, args=(a,)),
    "bisect": lambda a: optimize.bisect(cubic, 0, a, a, full_output=True)[1].root,
    "newton": lambda a: optimize.newton(lambda x: x**3 - a, a / 4, lambda x: 3 * x**2),
    "newton on arrays": lambda a: optimize.newton(cubic, np.ones(3), args=(a * np.ones(3),))[1],
    "root_scalar": lambda a: optimize.root_scalar(
        lambda x: (x**3 - a, 3 * x**2), x0=1.0, fprime=True
    ).root,
    "fsolve": lambda a: optimize.fsolve(lambda x: [x[0] * x[1] - a, x[0] ** 2 - x[1]], [1, 3])[0],
    "root": lambda a: optimize.root(cubic, [1.0], a, method="lm").x[0],
    "fixed_point": lambda a: optimize.fixed_point(lambda x: np.sqrt(a / x), 1.0),
    "minimize": lambda a: optimize.minimize(lambda x: x[0] ** 4 / 4 - a * x[0], [1.0]).x[0],
    "minimize_scalar": lambda a: optimize.minimize_scalar(lambda x: x**4 / 4 - a * x).x,
    "least_squares": lambda a: optimize.least_squares(cubic, 1.0, kwargs={"a": a}).x[0],
    "one's own": lambda a: func.implicit(cubic, np.cbrt(stop_gradient(a)), a),
}


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_each_solver_gives_the_derivatives_of_the_cube_root(name):
    f = CUBE_ROOTS[name]
    value, slope = func.value_and_grad(f)(8.0)
    assert value == f(8.0)
    close([slope, func.jvp(f, (8.0,), (1.0,))[1]], 1 / 12, 1e-5)
    close([func.hessian(f)(8.0), func.jacfwd(func.jacfwd(f))(8.0)], -1 / 144, 1e-5)


def test_third_derivatives_follow_the_nesting():
    close(func.grad(func.grad(func.grad(CUBE_ROOTS["brentq"])))(8.0), 10 / 27 / 256, 1e-9)


def test_a_closure_is_read_when_the_solver_is_called():
    def total(targets):
        return sum([optimize.brentq(lambda x: x**3 - a, 0, 5) for a in targets])  # noqa: B023

    close(func.grad(total)(np.array([1.0, 8.0])), [1 / 3, 1 / 12])


def test_a_complex_root():
    def f(a):
        return optimize.newton(lambda z: z * z + a, 1j + 0.1).imag

    close(func.grad(f)(4.0), 0.25)


def test_a_large_system_is_solved_without_its_jacobian():
    def f(b):
        return func.implicit(lambda x: 3 * x - np.roll(x, 1) - b, np.ones(400)).sum()

    close(func.grad(f)(np.full(400, 2.0)), 0.5)
    close(func.jvp(f, (np.full(400, 2.0),), (np.ones(400),))[1], 200)


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "Nelder-Mead"])
def test_a_minimum_on_its_bound_moves_with_the_bound(method):
    def f(p):
        def cost(x):
            return (x[0] - p[0]) ** 2 + (x[1] - x[0] * p[1]) ** 2

        best = optimize.minimize(cost, [1, 5], (), method, bounds=[(None, p[2]), (0, 9)], tol=1e-9)
        return np.array([best.x[1], best.fun])

    close(func.jacrev(f)(np.array([5.0, 3.0, 2.0])), [[0, 2, 3], [6, 0, -6]], atol=1e-3)


def test_a_bound_holds_only_a_minimum_that_presses_on_it():
    def f(p):
        return optimize.minimize_scalar(lambda x: (x - p[0]) ** 2, bounds=(p[1], 1)).x

    close(func.grad(f)(np.array([-1.0, 0.0])), [0, 1])
    close(func.grad(f)(np.array([1e-3, 0.0])), [1, 0])


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "soft_l1", "f_scale": 0.03, "method": "trf"}, {"bounds": (0, [2, 0.9])}],
    ids=["plain", "robust", "bounded"],
)
def test_a_fit_is_differentiated_in_its_data_and_errors(options, agrees):
    def f(p):
        tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14, "jac": slope_of_decay}
        fit = optimize.curve_fit(
            decay, T * p[0], Y + p[1], [1, 0.5], 1 + p[2] * T, **tight, **options
        )
        return fit[0]

    agrees(f, [0.9, 0.0, 0.5], rtol=1e-4, h=3e-3, second=not options)


def test_nnls(agrees):
    def f(p):
        x, distance = optimize.nnls(np.c_[T, np.exp(-p[0] * T), -(T**2) - 1], Y + p[1] * T)
        return np.r_[x, distance]

    agrees(f, [1.0, 0.3])


def test_a_by_product_has_no_derivative():
    def spread(y):
        return optimize.curve_fit(decay, T, y)[1][0, 0]

    with pytest.raises(RuntimeError, match="pcov"):
        func.grad(spread)(Y)
    assert np.isnan(func.jvp(spread, (Y,), (Y,))[1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: optimize.fsolve(lambda x: x * x + a, 1.0)[0], "did not converge"),
        (lambda a: optimize.brentq(cubic, 0, 50, (a,), maxiter=3, disp=False), "did not converge"),
        (lambda a: optimize.newton(lambda x: x * x + (a - 1), 1.0, lambda x: 2 * x), "singular"),
        (
            lambda a: optimize.newton(lambda x: x * x + a - 1, 1.0, lambda x: 2 * x, tol=1e-9),
            "singular",
        ),
        (lambda a: optimize.brentq(lambda x: x - a + 9.0 * (x > 0.5), 0, 2), "did not converge"),
        (lambda a: optimize.minimize(lambda x: (x.sum() - a) ** 2, [0, 0]).x[0], "singular"),
        (lambda a: optimize.brentq(lambda x: x + (np.sign(x) - a / 2) / 1e3, -1, 2), "smooth"),
        (lambda a: func.implicit(cubic, 1.1, a), "did not converge"),
    ],
)
def test_an_answer_that_is_no_simple_root_has_no_derivative(f, message):
    with pytest.raises(RuntimeError, match=message):
        func.grad(f)(1.0)
    with pytest.raises(RuntimeError, match=message):
        func.jvp(f, (1.0,), (1.0,))


def test_a_failed_answer_that_is_not_used_does_no_harm():
    def f(a):
        result = optimize.root(lambda x: x * x + a, 1.0)
        return result.x[0] if result.success else 3 * a

    assert func.grad(f)(1.0) == 3


def test_a_minimum_moves_with_the_constraints_that_bind():
    def f(p):
        limits = [
            {"type": "eq", "fun": lambda x, total: x.sum() - total, "args": (p[0],)},
            {"type": "ineq", "fun": lambda x: [x[0] - p[1] ** 2, 9 * p[1] - x[1]]},
        ]
        bounds = [(None, None)] * 3 + [(None, p[2])]
        return optimize.minimize(lambda x: x @ x, np.ones(4), bounds=bounds, constraints=limits).x

    expected = [[0, 3, 0], [0.5, -1.5, -0.5], [0.5, -1.5, -0.5], [0, 0, 1]]
    close(func.jacrev(f)(np.array([4.0, 1.5, 0.25])), expected, atol=1e-8)


@pytest.mark.filterwarnings("ignore:delta_grad")
@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_bounds_and_constraints_may_be_objects(method):
    def f(p):
        limits = [
            optimize.LinearConstraint([[1, 1, 0, 0]], p[0]),
            optimize.NonlinearConstraint(lambda x: x[2] / p[1], 1, 1),
        ]
        bounds = optimize.Bounds([-9, -9, -9, p[2]])
        return optimize.minimize(
            lambda x: x @ x, np.full(4, 3), (), method, lambda x: 2 * x, None, None, bounds, limits
        ).x

    expected = [[0.5, 0, 0], [0.5, 0, 0], [0, 1, 0], [0, 0, 1]]
    close(func.jacrev(f)(np.array([1.0, 2.0, 0.5])), expected, atol=1e-3)


def test_a_fit_may_omit_missing_data():
    def slope(y):
        return optimize.curve_fit(lambda t, a, b: a + b * t, np.arange(4), y, nan_policy="omit")[0][
            1
        ]

    close(func.grad(slope)(np.array([0, 1, 2.5, np.nan])), [-0.5, 0, 0.5, 0], atol=1e-7)


def test_success_is_not_believed_where_the_slope_is_far_from_zero():
    def f(top, tol):
        found = optimize.minimize(
            lambda x: (x[0] - 5) ** 2 + (x[1] - 3 * x[0]) ** 2,
            [0.0, 0.0],
            bounds=[(None, top), (None, None)],
            tol=tol,
        )
        assert found.success
        return found.x[1]

    close(func.grad(f)(2.0, 1e-14), 3)
    with pytest.raises(RuntimeError, match="did not converge"):
        func.grad(f)(2.0, 0.5)
