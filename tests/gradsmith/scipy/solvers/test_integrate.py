import math
import tracemalloc

import numpy as np
import pytest
from scipy import integrate, linalg, sparse, special

import gradsmith as gs
from gradsmith import func
from runtime.kernels import flows

close = np.testing.assert_allclose
TIGHT = {"method": "DOP853", "rtol": 1e-9, "atol": 1e-10}

INTEGRALS = {
    "limits": lambda p: integrate.quad(lambda x, k: math.sin(k * x), p[0], p[1], args=p[2])[0],
    "tail": lambda p: integrate.quad(lambda x: np.exp(-p[0] * x), np.inf, p[1])[0],
    "overflow": lambda p: integrate.quad(lambda x: x**3 / np.expm1(x / p[0]), 0, np.inf)[0],
    "line": lambda p: integrate.quad(lambda x: np.exp(-p[0] * x * x), -np.inf, np.inf)[0],
    "singular end": lambda p: integrate.quad(lambda x: (x * p[0] + x * x) ** -0.5, 0, p[1])[0],
    "named jump": lambda p: integrate.quad(lambda x: x * (x < p[0]), 0, 2, points=[p[0]])[0],
    "vector": lambda p: integrate.quad_vec(lambda x: np.cos(p * x), 0, 1)[0],
    "complex": lambda p: abs(
        integrate.quad(lambda x: np.exp(1j * p[0] * x), 0, 1, complex_func=1)[0]
    ),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", INTEGRALS)
def test_integrals(name, agrees):
    agrees(INTEGRALS[name], [0.7, 1.4, 2.0], second=name in ("limits", "tail", "named jump"))


def test_a_singular_end_that_moves():
    def quarter_period(top):
        return integrate.quad(lambda x: (2 * np.cos(x) - 2 * np.cos(top)) ** -0.5, 0, top)[0]

    expected = func.grad(lambda top: special.ellipk(np.sin(top / 2) ** 2))(1.0)
    close(func.grad(quarter_period)(1.0), expected, 1e-5)


def test_an_empty_span_hands_its_state_on():
    def f(y):
        return integrate.solve_ivp(lambda t, y: -y, (1, 1), [3 * y]).y[0, -1]

    assert func.grad(f)(2.0) == 3


def test_a_double_integral_with_a_moving_edge():
    def volume(a):
        return integrate.dblquad(lambda y, x: x * y, 0, a, 0, lambda x: a * x)[0]

    close(func.grad(volume)(2.0), 6 * 2.0**5 / 8)


def test_an_integrand_of_zero_still_has_a_derivative():
    def f(a):
        return integrate.quad(lambda x: a * np.sin(50 * x), 0, 1)[0]

    close([func.grad(f)(0.0), func.jacfwd(f)(0.0)], (1 - np.cos(50)) / 50, 1e-7)


def test_a_fixed_jump_is_integrated_and_a_moving_one_is_refused():
    close(func.grad(lambda a: integrate.quad(lambda x: a * (x < 0.3), 0, 1)[0])(2.0), 0.3, 1e-6)
    with pytest.raises(RuntimeError, match="jumps"):
        func.grad(lambda a: integrate.quad(lambda x: 1.0 if x < a else 0.0, 0, 1)[0])(0.3)
    with pytest.raises(RuntimeError, match="jumps"):
        func.grad(lambda a: integrate.quad(lambda x: [1.0, 3.0][int(x / a)], 0, 1)[0])(0.6)


def test_a_moving_kink_has_only_a_first_derivative():
    def f(a):
        return integrate.quad(lambda x: abs(x - a), 0, 1, epsrel=1e-5)[0]

    close(func.grad(f)(0.3), -0.4, 1e-4)
    with pytest.raises(RuntimeError, match="kink"):
        func.hessian(f)(0.3)


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"])
def test_the_value_is_scipy_s_and_the_slope_is_as_near_as_the_tolerance(method):
    def f(k):
        return integrate.solve_ivp(lambda t, y: -k * y, (0, 2), [1.0], method).y[0, -1]

    value, slope = func.value_and_grad(f)(0.7)
    assert value == f(0.7)
    close(slope, -2 * np.exp(-1.4), 1e-2)


def pendulum(t, y, g):
    return [y[1], -g * np.sin(y[0]) + t]


def test_parameters_states_and_times(agrees):
    def f(p):
        solution = integrate.solve_ivp(
            pendulum, p[:2], p[2:4], args=[p[4]], dense_output=True, **TIGHT
        )
        dense = solution.sol
        return np.r_[solution.y[:, -1], solution.t[-1], dense(dense.t_max / 2), dense(0.5)]

    agrees(f, [0.1, 1.0, 0.5, 0.2, 2.0])


def test_odeint_backwards_in_time(agrees):
    def f(p):
        times = np.linspace(p[0], 0, 4)
        return integrate.odeint(pendulum, [p[1], 0], times, (p[2],), tfirst=True, rtol=1e-10)

    agrees(f, [0.6, 0.5, 2.0], rtol=1e-4, second=False)


def test_an_event_moves(agrees):
    def f(p):
        def landed(t, y):
            return y[0] - p[2]

        landed.terminal = True
        fall = integrate.solve_ivp(
            lambda t, y: [y[1], -9.8 - p[0] * y[1]], (0, 9), [p[1], 1], events=landed, **TIGHT
        )
        return np.r_[fall.t_events[0], fall.y_events[0][0], fall.t[-1], fall.y[:, -1]]

    agrees(f, [0.3, 2.0, 0.1])


def test_a_state_at_rest_has_a_sensitivity():
    def f(p):
        def rhs(t, y):
            return [y[1], -y[0], p[2] * np.cos(9 * t)]

        return integrate.solve_ivp(rhs, (0, 4), [p[0], p[1], 0], rtol=1e-6).y[::2, -1].sum()

    close(func.grad(f)(np.zeros(3)), [np.cos(4), np.sin(4), np.sin(36) / 9], 1e-5)


def test_a_stiff_problem_takes_long_steps():
    calls = []

    def f(a):
        def rhs(t, y):
            calls.append(t)
            return -1e6 * (y - np.sin(a * t))

        return integrate.solve_ivp(rhs, (0, 2), [0.0], "Radau", rtol=1e-5).y[0, -1]

    close(func.grad(f)(1.0), 2 * np.cos(2), 1e-4)
    assert len(calls) < 1500


def test_a_large_banded_system():
    n = 24
    matrix = np.diag(np.full(n, -2.0)) + np.eye(n, k=1) + 0.5 * np.eye(n, k=-1)

    def f(y0):
        return integrate.solve_ivp(lambda t, y: matrix @ y, (0, 1), y0, rtol=1e-6).y[3, -1]

    close(func.grad(f)(np.ones(n)), linalg.expm(matrix)[3], atol=1e-6)


@pytest.mark.parametrize("transform", [func.grad, func.jacfwd])
def test_a_right_side_may_reuse_its_arrays(transform):
    def f(k):
        buffer, kept = np.zeros(2), [np.zeros(2)]
        tail = buffer[1:]

        def rhs(t, y):
            kept[0][:] = y
            buffer[0] = kept[0][1]
            tail[0] = -k * k * kept[0][0]
            kept[0] = 2 * y
            return buffer.copy()

        return integrate.solve_ivp(rhs, (0, 1), [1, 0], rtol=1e-6).y[0, -1]

    close(transform(f)(2.0), -np.sin(2), 1e-5)


def test_a_complex_state():
    def f(w):
        return (
            integrate.solve_ivp(lambda t, y: 1j * w * y, (0, 1), [1 + 0j], rtol=1e-6).y[0, -1].real
        )

    close(func.grad(f)(2.0), -np.sin(2), 1e-5)


def test_a_fixed_switch_is_integrated_and_a_moving_one_is_refused():
    def dosed(rate, until):
        def rhs(t, y):
            return [rate if t < until else 0.0]

        return integrate.solve_ivp(rhs, (0, 1), [0.0], rtol=1e-5).y[0, -1]

    def thermostat(rate):
        return integrate.odeint(lambda y, t: rate if y[0] < 0.5 else 0.1, 0, [0, 1], rtol=1e-4)[
            1, 0
        ]

    close(func.grad(dosed)(2.0, 0.4), 0.4, 1e-4)
    with pytest.raises(RuntimeError, match="jumps"):
        func.grad(dosed, 1)(2.0, 0.4)
    with pytest.raises(RuntimeError, match="jumps"):
        func.grad(thermostat)(2.0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "f",
    [
        lambda a: integrate.solve_ivp(lambda t, y: a * y * y, (0, 2), [1.0]).y[0, -1],
        lambda a: integrate.odeint(lambda y, t: np.cos(30 * a * t), 0, [0, 1], mxstep=5)[1, 0],
        lambda a: integrate.quad(lambda x: np.sin(200 * a * x), 0, 1, limit=1)[0],
    ],
)
def test_a_solver_that_failed_gives_no_derivative(f):
    with pytest.raises(RuntimeError, match=r"failed|converge"):
        func.grad(f)(1.0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"b": np.inf, "weight": "sin"}, lambda p: p[1] / (p[0] ** 2 + p[1] ** 2)),
        (
            {"b": 50, "weight": "cauchy"},
            lambda p: -np.exp(-p[0] * p[1]) * special.expi(p[0] * p[1]),
        ),
        ({"b": 50, "weight": "alg"}, lambda p: special.gamma(1 - p[1]) * p[0] ** (p[1] - 1)),
    ],
    ids=["sin", "cauchy", "alg"],
)
def test_a_weight_is_differentiated_too(options, expected):
    def f(p):
        given = (-p[1], 0) if options["weight"] == "alg" else p[1]
        return integrate.quad(lambda x: np.exp(-p[0] * x), 0, wvar=given, epsrel=1e-6, **options)[0]

    point = np.array([1.3, 0.8])
    close(func.grad(f)(point), func.grad(expected)(point), 1e-5)


@pytest.mark.parametrize("method", ["RK45", "LSODA", "BDF"])
def test_many_parameters_take_the_adjoint_through_checkpoints(method, monkeypatch):
    monkeypatch.setattr(flows, "_SEGMENT", 1)
    rates, times = np.linspace(0.1, 1, 30), np.array([0, 2.0, 5.0])

    def f(k):
        found = integrate.solve_ivp(
            lambda t, y: -k * y, (0, 5), k, method, times, rtol=1e-6, atol=1e-9, max_step=0.1
        )
        return found.y.sum()

    decay = np.exp(-np.outer(times, rates))
    close(func.grad(f)(rates), (decay * (1 - np.outer(times, rates))).sum(0), atol=1e-4)
    if method == "RK45":
        bend = times @ (decay * (np.outer(times, rates) - 2))
        close(func.hvp(f, (rates,), (np.ones(30),)), bend, atol=1e-4)
        close(func.jvp(f, (rates,), (rates,))[1], func.grad(f)(rates) @ rates, 1e-4)


def test_a_right_side_is_traced_again_when_what_it_reads_changes():
    data = np.ones(1)

    def f(k, power):
        return integrate.solve_ivp(lambda t, y: k**power * data, (0, 1), [0.0]).y[0, -1]

    close([func.grad(f)(2.0, 2), func.grad(f)(3.0, 2), func.grad(f)(3.0, 3)], [4, 6, 27])
    data[0] = 2
    close(func.grad(f)(3.0, 3), 54)


PULSES = {
    "two edges": lambda t, at: 100.0 if at < t < at + 0.01 else 0.0,
    "a distance": lambda t, at: 100.0 * (abs(t - at) < 0.02),
    "a count": lambda t, at: float(int(t / at)),
    "a table": lambda t, at: [1.0, 3.0, 2.0][int(t / at)],
    "compiled": gs.compile(lambda t, at: np.where(t < at, 1.0, 0.0)),
}


@pytest.mark.parametrize("name", PULSES)
def test_no_switch_that_moves_is_missed(name):
    def f(at):
        def rhs(t, y):
            return PULSES[name](t, at) - y

        return integrate.solve_ivp(rhs, (0, 1), [1.0], max_step=0.03).y[0, -1]

    with pytest.raises(RuntimeError, match="jumps"):
        func.grad(f)(0.4)


def test_a_fixed_switch_may_hide_one_that_moves_without_a_jump():
    def f(a):
        def rhs(t, y):
            return [(a * y[0] if y[0] > 0 else 0.0) if t < 0.5 else 0.0]

        return integrate.solve_ivp(rhs, (0, 1), [1.0], rtol=1e-7).y[0, -1]

    close(func.grad(f)(1.0), np.exp(0.5) / 2, 1e-4)


def test_a_pulse_that_scipy_has_met_is_not_stepped_over():
    def f(height):
        def rhs(t, y):
            return [height * (0.75 < t < 0.9) - y[0] / 100]

        found = integrate.solve_ivp(rhs, (0, 99), [1.0], t_eval=[99], first_step=1.1, rtol=1e-6)
        return found.y[0, 0]

    close(func.grad(f)(0.01), 0.15 * np.exp(-0.98175), 1e-3)


def test_a_right_side_with_a_memory_is_refused():
    def f(power):
        relay = {"on": True}

        def rhs(t, y):
            relay["on"] = y[0] < 0.4 or (relay["on"] and y[0] < 0.6)
            return [power * relay["on"] - y[0]]

        return integrate.solve_ivp(rhs, (0, 3), [0.0], max_step=0.05).y[0, -1]

    with pytest.raises(RuntimeError, match="remembers"):
        func.grad(f)(1.0)


def test_a_slope_may_be_infinite_at_the_start():
    def f(inflow):
        return integrate.solve_ivp(lambda t, h: inflow - np.sqrt(h), (0, 60), [0.0]).y[0, -1]

    close(func.grad(f)(0.8), 1.6, 1e-2)


def test_forward_mode_traces_a_right_side_that_reads_a_filled_array(monkeypatch):
    monkeypatch.delattr("gradsmith.scipy._solvers.ode.Recorded")

    def f(k):
        rates = np.zeros(2)
        rates[0] = k
        return integrate.odeint(lambda y, t: -rates * y, [1.0, 1.0], [0, 2])[1].sum()

    close([func.jacfwd(f)(0.5), func.jacfwd(f)(1.0)], -2 * np.exp([-1, -2]), 1e-5)


@pytest.mark.parametrize("method", ["BDF", "LSODA"])
def test_a_large_stiff_system_keeps_its_jacobian_sparse(method):
    n = 3000
    bands = sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n)) * (n + 1) ** 2
    mode = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))

    def f(k):
        def rhs(t, y):
            return k * (n + 1) ** 2 * np.diff(y, 2, prepend=0, append=0)

        options = {"jac": lambda t, y: k * bands} if method == "BDF" else {"lband": 1, "uband": 1}
        return integrate.solve_ivp(rhs, (0, 0.1), mode, method, rtol=1e-5, **options).y[n // 2, -1]

    tracemalloc.start()
    slope = func.grad(f)(1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(slope, -0.1 * np.pi**2 * np.exp(-0.1 * np.pi**2), 1e-3)
    assert peak < 8 * n * n / 2
