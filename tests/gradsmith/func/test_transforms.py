"""The transforms on tensors and on ndarrays, alone and nested."""

import collections
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import func

KINDS = pytest.mark.parametrize(
    "make", [np.array, lambda v: gs.tensor(np.array(v))], ids=["np", "gs"]
)
A = np.array([[1.0, 2.0], [3.0, 5.0], [7.0, 11.0]])


def by_jvp(f):
    return lambda x: func.jvp(f, (x,), (x * 0 + 1,))[1]


def by_vjp(f):
    return lambda x: func.vjp(f, x)[1](x * 0 + 1)[0]


DERIVATIVES = [func.grad, by_jvp, by_vjp, func.jacrev, func.jacfwd]


@KINDS
def test_results_come_in_the_documented_order(make):
    def f(x, k):
        return (x * x).sum() * k, {"twice": 2 * x, "note": "text"}

    x = make([1.0, 2.0])
    slope, aux = func.grad(f, has_aux=True)(x, 3)
    assert (slope.tolist(), aux["twice"].tolist(), aux["note"]) == ([6, 12], [2, 4], "text")
    assert type(slope) is type(aux["twice"]) is type(x)
    (value, _), slope = func.value_and_grad(f, has_aux=True)(x, k=3)
    assert (float(value), slope.tolist()) == (15, [6, 12])
    slope, (value, aux) = func.grad_and_value(f, has_aux=True)(x, 3)
    assert (float(value), np.asarray(aux["twice"]).tolist()) == (15, [2, 4])
    value, tangent, aux = func.jvp(lambda x: f(x, 3), (x,), (make([1.0, 0.0]),), has_aux=True)
    assert (float(value), float(tangent), type(aux["twice"])) == (15, 6, type(x))


@KINDS
def test_gradients_are_nested_like_their_arguments(make):
    Point = collections.namedtuple("Point", "x y")

    def f(tree, label, k):
        return tree["point"].x * tree["list"][1][0] * k

    tree = {"point": Point(make(2.0), make(7.0)), "list": [None, make([3.0, 4.0])]}
    by_k, by_tree = func.grad(f, argnums=(-1, 0))(tree, "label", make(5.0))
    assert (by_k.item(), by_tree["point"].x.item(), by_tree["point"].y.item()) == (6, 15, 0)
    assert (by_tree["list"][0], by_tree["list"][1].tolist()) == (None, [10, 0])


@KINDS
def test_the_function_may_write_to_its_arguments(make):
    def f(x):
        x[0] = 0.0
        x *= 3
        return (x * x).sum()

    x, v = make([1.0, 2.0]), make([1.0, 1.0])
    assert func.grad(f)(x).tolist() == [0, 36]
    assert func.jvp(f, (x,), (v,))[1].item() == 36
    assert (x.tolist(), v.tolist()) == ([1, 2], [1, 1])


@KINDS
@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
def test_jacobians(make, jacobian):
    def f(x, k):
        return {"linear": make(A) @ x * k, "outer": x[:, None] * x}

    blocks = jacobian(f, argnums=(0, 1))(make([1.0, 2.0]), make(3.0))
    np.testing.assert_array_equal(blocks["linear"][0], 3 * A)
    np.testing.assert_array_equal(blocks["linear"][1], A @ [1, 2])
    np.testing.assert_array_equal(blocks["outer"][0], [[[2, 0], [2, 1]], [[2, 1], [0, 4]]])
    np.testing.assert_array_equal(blocks["outer"][1], np.zeros((2, 2)))
    assert tuple(jacobian(lambda x: x.sum() * make(A))(make([])).shape) == (3, 2, 0)


@KINDS
def test_hessian_and_its_product(make):
    def f(x):
        return x[0] ** 2 * x[1]

    x = make([1.0, 2.0])
    for hessian in (func.hessian(f), func.jacfwd(func.jacrev(f)), func.jacrev(func.jacfwd(f))):
        assert type(hessian(x)) is type(x)
        assert np.asarray(hessian(x)).tolist() == [[4, 2], [2, 0]]
    assert func.hvp(f, (x,), (make([1.0, -1.0]),)).tolist() == [2, 2]


@KINDS
def test_a_pullback_can_be_used_again_after_its_output_changed(make):
    x = make([0.0, 1.0])
    value, pull = func.vjp(lambda x: np.exp(x), x)
    value[:] = x[:] = 7
    for seed in ([1.0, 0.0], [0.0, 2.0]):
        np.testing.assert_allclose(pull(make(seed))[0], np.exp([0, 1]) * seed)


@KINDS
@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(DERIVATIVES, repeat=2)))
def test_no_pair_of_transforms_confuses_its_variables(make, outer, inner):
    # d/dx [x * d/dy (x + y)] is 1, and an engine that confuses the levels says 2.
    assert outer(lambda x: x * inner(lambda y: x + y)(make(1.0)))(make(1.0)).item() == 1
    assert outer(lambda x: x * inner(lambda y: x * y * y)(x))(make(3.0)).item() == 54
    assert outer(lambda x: x * inner(lambda y: x * x)(x))(make(3.0)).item() == 0


@KINDS
@pytest.mark.parametrize("order", list(itertools.product([func.grad, by_jvp], repeat=3)))
def test_third_derivatives_in_every_order_of_modes(make, order):
    def f(x):
        return np.sin(x) * np.exp(x) + np.stack([x, x * x]).prod()

    for derivative in order:
        f = derivative(f)
    expected = 2 * np.exp(0.4) * (np.cos(0.4) - np.sin(0.4)) + 6
    assert float(f(make(0.4))) == pytest.approx(expected)


@KINDS
def test_a_result_is_differentiable_by_a_tangent_or_cotangent(make):
    x = make(3.0)
    cube = lambda x: x**3  # noqa: E731
    assert func.grad(lambda v: func.jvp(cube, (x,), (v,))[1] ** 2)(make(1.0)).item() == 2 * 27**2
    assert func.grad(lambda v: func.vjp(cube, x)[1](v)[0])(make(1.0)).item() == 27
    assert func.grad(lambda v: func.jvp(func.grad(cube), (x,), (v,))[1])(make(1.0)).item() == 18
    assert func.grad(lambda v: func.hvp(cube, (x,), (v,)))(make(1.0)).item() == 18


@KINDS
@pytest.mark.parametrize("derivative", DERIVATIVES)
def test_a_captured_parameter_is_never_cut_off(make, derivative):
    w = gs.tensor(2.0, dtype=gs.float64, requires_grad=True)
    slope = derivative(lambda x: w * w * x * x)(make(3.0))
    assert w.grad is None
    slope.backward()
    assert (slope.item(), w.grad.item()) == (24, 24)
    with gs.no_grad():
        slope = derivative(lambda x: w * w * x * x)(make(3.0))
    assert np.asarray(slope) == 24


@pytest.mark.parametrize("outer", [func.grad, by_jvp])
@pytest.mark.parametrize("inner", [func.grad, by_jvp])
def test_the_inner_transform_may_run_in_another_thread(outer, inner):
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(inner(lambda y: y**3), x).result()

    assert outer(f)(2.0) == 12


def test_a_finished_transform_is_a_constant_to_later_ones():
    _, pull = func.vjp(lambda x: A @ x, np.zeros(2))
    for jacobian in (func.jacrev, func.jacfwd):
        transposed = jacobian(lambda v: pull(v)[0])(np.ones(3))
        assert type(transposed) is np.ndarray and transposed.tolist() == A.T.tolist()


def test_an_argument_keeps_its_layout():
    slopes = func.grad(lambda x: x.ravel("K") @ np.arange(6.0))(np.asfortranarray(A))
    assert slopes.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_numbers_are_doubles_and_other_arguments_are_left_alone():
    data = np.ones(2, np.float32)

    def f(x, given):
        assert given is data
        return x / 3

    slope = func.grad(f)(1.0, data)
    assert (type(slope), slope) == (np.float64, 1 / 3)
    assert func.grad(lambda x: (x * x).sum())(data).dtype == np.float32
    assert func.grad(lambda x: 5.0)(data).tolist() == [0, 0]


def test_a_complex_gradient_points_uphill():
    assert func.grad(lambda z: abs(z) ** 2)(3 + 4j) == pytest.approx(6 + 8j)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: func.grad(np.sin)(np.ones(2)), "real scalar"),
        (lambda: func.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: func.grad(lambda x: None)(1.0), "returned None"),
        (lambda: func.grad(np.sin, has_aux=True)(1.0), r"\(output, aux\)"),
        (lambda: func.grad(np.sin)(3), "3.0 for 3"),
        (lambda: func.grad(np.sin)("text"), "array or a number"),
        (lambda: func.grad(np.sin, argnums=1)(1.0), "1 positional"),
        (lambda: func.grad(np.sin, argnums=(0, -1))(1.0), "twice"),
        (lambda: func.grad(lambda x: float(x))(gs.ones(())), "constant"),
        (lambda: func.jvp(np.sin, np.ones(2), np.ones(2)), r"Write \(x,\)"),
        (lambda: func.jvp(np.sin, (np.ones(2),), (np.ones(3),)), r"float64\[3\]"),
        (lambda: func.jvp(np.sin, ({"a": 1.0},), ({"b": 1.0},)), "keys"),
        (lambda: func.jacrev(np.sin)(1j), "must be real"),
        (lambda: func.jacfwd(gs.rand_like, randomness="error")(gs.ones(2)), "randomness"),
    ],
)
def test_mistakes_are_named_and_leave_no_mode_behind(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
    assert type(func.grad(np.sin)(0.0)) is np.float64
