"""`scan` and `fixed_point`."""

import itertools

import numpy as np
import pytest
import scipy.optimize

import gradsmith as gs
from gradsmith import autograd, func

KINDS = pytest.mark.parametrize(
    "make", [np.array, lambda v: gs.tensor(np.array(v))], ids=["np", "gs"]
)


@KINDS
@pytest.mark.parametrize(("reverse", "expected"), [(False, [2, 6, 24]), (True, [24, 12, 4])])
def test_scan_collects_each_step_although_the_carry_is_written_in_place(make, reverse, expected):
    def step(carry, x):
        carry *= x["factor"]
        return carry, (carry[0], carry)

    start = make([1.0])
    last, (firsts, wholes) = func.scan(step, start, {"factor": make([2.0, 3, 4])}, reverse=reverse)
    assert (last.tolist(), firsts.tolist(), wholes[:, 0].tolist()) == ([24], expected, expected)
    assert start.tolist() == [1]


@KINDS
def test_scan_is_differentiable(make):
    def total(rate):
        return func.scan(lambda u, _: (u * rate, u), 1.0, length=4)[1].sum()

    assert func.grad(total)(make(2.0)).item() == 1 + 2 * 2 + 3 * 4
    assert func.hessian(total)(make(2.0)).item() == 2 + 6 * 2


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda c, x: (c, x), {"xs": np.ones(2), "length": 3}, "one number of steps"),
        (lambda c, x: (c, x), {}, "one number of steps"),
        (lambda c, x: (c, x), {"length": 0}, "at least one step"),
        (lambda c, x: c, {"length": 1}, r"\(carry, y\)"),
        (lambda c, x: (np.ones(2), x), {"length": 1}, "shapes"),
        (lambda c, x: ([c], x), {"length": 1}, "the carry must be"),
    ],
)
def test_scan_names_mistakes(step, options, message):
    with pytest.raises(RuntimeError, match=message):
        func.scan(step, 0.0, **options)


def by_jvp(f):
    return lambda x: func.jvp(f, (x,), (x * 0 + 1,))[1]


@KINDS
@pytest.mark.parametrize(
    "modes", [m for n in (1, 2, 3) for m in itertools.product([func.grad, by_jvp], repeat=n)]
)
def test_a_fixed_point_has_the_derivatives_of_the_closed_form(make, modes):
    def root(a):
        return func.fixed_point(lambda x: x + 0.2 * (a - x * x), make(1.0))

    for derivative in modes:
        root = derivative(root)
    expected = [1 / 4, -1 / 32, 3 / 256][len(modes) - 1]
    assert float(root(make(4.0))) == pytest.approx(expected, rel=1e-8)


def test_the_derivative_does_not_depend_on_the_iterations():
    """Starting at the answer takes one step, through which the derivative would be 1."""
    assert func.grad(lambda b: func.fixed_point(lambda x, b: x / 2 + b, 2.0, b))(
        1.0
    ) == pytest.approx(2)


def test_a_nest_that_depends_on_captured_tensors():
    def solve(w, b):
        def step(state):
            return {"u": (w @ state["u"] + b).tanh(), "v": state["u"].sum() + state["v"] / 2}

        start = {"u": gs.zeros(3).double(), "v": gs.zeros(()).double()}
        return tuple(func.fixed_point(step, start, tol=1e-14).values())

    rng = np.random.default_rng(0)
    inputs = [gs.tensor(0.3 * rng.normal(size=shape), requires_grad=True) for shape in [(3, 3), 3]]
    assert autograd.gradcheck(solve, inputs, check_forward_ad=True, fast_mode=True)
    assert autograd.gradgradcheck(solve, inputs, fast_mode=True)


def test_an_order_that_was_not_prepared_is_an_error():
    def third(**options):
        value = a = gs.tensor(4.0).double().requires_grad_()
        value = func.fixed_point(lambda x: x + 0.2 * (a - x * x), a.detach() / 4, **options)
        for _ in range(3):
            (value,) = autograd.grad(value, a, create_graph=True)
        return value.item()

    with pytest.raises(RuntimeError, match="order=3"):
        third()
    assert third(order=3) == pytest.approx(3 / 256)


def test_a_solver_finds_a_fixed_point_that_repels():
    def solver(step, start):
        return scipy.optimize.fsolve(lambda x: step(x) - x, start)

    slope = func.grad(
        lambda b: func.fixed_point(lambda x: 3 * x + b, np.zeros(2), solver=solver)[0]
    )
    np.testing.assert_allclose(slope(np.ones(2)), [-0.5, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda x, b: x + b, {"max_iter": 20}, "did not converge"),
        (lambda x, b: x / 2 + b, {"solver": lambda step, start: start}, "answer is none"),
        (lambda x, b: x + (b - 1), {}, "singular"),
        (lambda x, b: np.stack([x, b]), {}, "maps"),
    ],
)
def test_a_fixed_point_that_fails_says_why(step, options, message):
    with pytest.raises(RuntimeError, match=message):
        func.grad(lambda b: func.fixed_point(step, 0.0, b, **options))(1.0)
