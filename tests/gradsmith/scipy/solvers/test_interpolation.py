import numpy as np
import pytest
from scipy import integrate, interpolate
from scipy.sparse.linalg import spsolve

from gradsmith import func

X, AT = np.array([0, 0.9, 2.1, 3, 4.2, 5]), np.array([[0.4, 2.5], [3.6, 4.7]])
TABLE = np.sin(np.outer(X, [1, 2, 3]))


def knots(p):
    return X + p[0] * np.sin(X) / 9


def data(p):
    return np.cos(p[1] * X) + X / 3


def cubic(p, **options):
    return interpolate.CubicSpline(knots(p), data(p), **options)


def periodic(p):
    return interpolate.CubicSpline(knots(p), np.r_[data(p)[:-1], data(p)[0]], bc_type="periodic")


def spline(p, k, ends=None):
    return interpolate.make_interp_spline(knots(p), data(p), k, bc_type=ends)


def on_grid(p, **options):
    return interpolate.RegularGridInterpolator((knots(p), [3, 2, 0]), TABLE * p[1], **options)


def closed(p, k):
    return interpolate.make_interp_spline(
        knots(p), data(p)[[0, 1, 2, 3, 4, 0]], k, bc_type="periodic"
    )


def smooth_grid(p, **options):
    table = np.cos(np.outer(X, X[:4]) * p[1] / 5)
    return interpolate.RegularGridInterpolator((knots(p), X[:4]), table, "cubic", **options)


FITTED = interpolate.UnivariateSpline(X, TABLE[:, 0], s=0, ext="const")
SURFACE = smooth_grid([0, 1])
CURVES = {
    "closed splines": lambda p: closed(p, 3)(AT * 2 + p[2]) + closed(p, 2)(AT - p[2], 1),
    "spline calculus": lambda p: spline(p, 3).derivative()(AT)
    + spline(p, 3).integrate(p[2], 4)
    + closed(p, 3).integrate(-p[2], 12),
    "fitted": lambda p: FITTED(AT * p[0] * 2),
    "cubic grid": lambda p: smooth_grid(p, solver=spsolve)(AT / 2 + p[2], nu=(1, 0)),
    "plain surface": lambda p: SURFACE(p[:2]) + on_grid(p, method="nearest")(p[1:]),
    "slope beyond held ends": lambda p: FITTED(AT * p[0] * 9, 1),
    "akima": lambda p: interpolate.Akima1DInterpolator(knots(p), data(p))(AT - p[2]),
    "interpn": lambda p: interpolate.interpn((X, X[:3]), TABLE * p[0], p[1:]),
    "cubic": lambda p: cubic(p)(AT + p[2]) + cubic(p, bc_type="natural")(AT * 2, 2),
    "given slopes": lambda p: cubic(p, bc_type=((1, p[2]), (2, p[0])))(1.3),
    "plain curve": lambda p: interpolate.CubicSpline(X, TABLE.T, axis=1)(p),
    "periodic": lambda p: periodic(p)(AT * 3 - p[2]) + periodic(p).integrate(-p[2], 12),
    "calculus": lambda p: cubic(p).derivative()(AT) + cubic(p).antiderivative(2)(AT + p[2]),
    "integral": lambda p: cubic(p).integrate(4.0, p[2]),
    "pchip": lambda p: interpolate.PchipInterpolator(knots(p), data(p))(AT + p[2]),
    "interp1d": lambda p: interpolate.interp1d(knots(p), data(p))(AT + p[2]),
    "cubic interp1d": lambda p: interpolate.interp1d(knots(p), data(p), "cubic")(AT + p[2]),
    "splines": lambda p: sum([spline(p, k)(AT + p[2]) for k in (1, 2, 3)]),
    "spline's ends": lambda p: spline(p, 3, ("natural", [(1, p[2])]))(AT, 1),
    "B-spline": lambda p: interpolate.BSpline(knots(p), data(p)[:3], 2)(AT + p[2]),
    "grid": lambda p: on_grid(p)(np.c_[AT[0], p[:2]]) + on_grid(p)((p[2], 2.5)),
    "off the grid": lambda p: on_grid(p, bounds_error=False, fill_value=2.0)(AT[:, ::-1] + p[2]),
    "simpson": lambda p: integrate.simpson(data(p), x=knots(p))
    + integrate.trapezoid(data(p), knots(p)),
    "cumulative": lambda p: integrate.cumulative_trapezoid(data(p), knots(p), initial=0)
    + integrate.cumulative_simpson(data(p), x=knots(p), initial=0),
    "fixed_quad": lambda p: integrate.fixed_quad(lambda x: np.sin(p[0] * x), p[2], 1)[0],
}


@pytest.mark.parametrize("name", CURVES)
def test_in_the_knots_the_data_and_the_points(name, agrees):
    agrees(CURVES[name], [0.8, 0.6, 0.2], h=1e-3, second=name in ("cubic", "splines"))


def test_a_plain_interpolant_drives_an_ode():
    inflow = interpolate.interp1d([0, 0.5, 1], [0, 2, 1])

    def f(k, **tolerances):
        return integrate.solve_ivp(lambda t, y: [k * inflow(t)], (0, 1), [0], **tolerances).y[0, -1]

    np.testing.assert_allclose(func.grad(f)(2.0, rtol=1e-9, atol=1e-10), 1.25, 1e-7)
    # RK45 underrates its error on the step over the kink, so SciPy's own value is off by 12 times
    # this tolerance. The solution is proportional to k, and the derivative is off by just as much.
    np.testing.assert_allclose(func.grad(f)(2.0, rtol=1e-5), f(2.0, rtol=1e-5) / 2, 1e-9)


def test_a_cubic_grid_has_scipy_s_iterated_value_and_the_exact_slope():
    def f(p, solver=None):
        return smooth_grid(p, solver=solver)([1.0, 2.0])[0]

    point = np.array([0.8, 0.6])
    value, gradient = func.value_and_grad(f)(point)
    np.testing.assert_allclose(value, f(point), 1e-10)
    np.testing.assert_allclose(gradient, func.grad(f)(point, spsolve), 1e-3)


@pytest.mark.parametrize("name", ["B-spline"])
def test_compiled_and_exported(name, compiles):
    compiles(CURVES[name])
