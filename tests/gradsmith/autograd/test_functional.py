"""Jacobians, Hessians and their products, against derivatives worked by hand."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd
from gradsmith.autograd import functional

A = np.array([[1.0, 2.0], [3.0, 5.0], [7.0, 11.0]])
X, K = gs.tensor([1.0, 2.0]).double(), gs.tensor(3.0).double()
STRATEGIES = ["reverse-mode", "forward-mode"]


def pair(x, k):
    return gs.tensor(A) @ x * k, x * x


def cubic(x, k):
    return k * x[0] * x[0] * x[1]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_jacobian_has_a_block_for_each_output_and_input(strategy):
    blocks = functional.jacobian(pair, (X, K), strategy=strategy)
    expected = [[3 * A, A @ [1, 2]], [np.diag([2, 4]), [0, 0]]]
    for found, wanted in zip(sum(blocks, ()), sum(expected, []), strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_hessian(strategy):
    (xx, xk), (kx, kk) = functional.hessian(cubic, (X, K), outer_jacobian_strategy=strategy)
    assert [t.tolist() for t in (xx, xk, kx, kk)] == [[[12, 6], [6, 0]], [4, 1], [4, 1], 0]
    assert not xx.requires_grad
    assert functional.hessian(gs.sum, X).tolist() == [[0, 0], [0, 0]]


def test_products():
    v = gs.tensor([1.0, -1.0]).double()
    value, product = functional.vjp(lambda x: pair(x, K)[0], X, gs.ones(3))
    assert (value.tolist(), product.tolist()) == ([15, 39, 87], [33, 54])
    assert functional.jvp(lambda x: pair(x, K)[0], X, v)[1].tolist() == [-3, -6, -12]
    for hessian_product in (functional.hvp, functional.vhp):
        value, product = hessian_product(lambda x: cubic(x, K), X, v)
        assert (value.item(), product.tolist(), value.requires_grad) == (6, [6, 6], False)


@pytest.mark.parametrize("name", functional.__all__)
def test_create_graph_makes_the_results_differentiable(name):
    def result(x):
        v = {"jacobian": (), "hessian": (), "vjp": (K,)}.get(name, (X,))
        return getattr(functional, name)(lambda x: cubic(x, K).sin(), x, *v, create_graph=True)

    assert autograd.gradcheck(result, (X / 4).requires_grad_())


def test_the_same_tensor_twice_is_two_inputs():
    x = K.clone().requires_grad_()
    blocks = functional.jacobian(lambda a, b: a * a * b, (x, x), create_graph=True)
    assert [block.item() for block in blocks] == [18, 9]


def test_strict_refuses_a_structural_zero():
    with pytest.raises(RuntimeError, match="independent of input 1"):
        functional.jacobian(lambda x, k: x * 2, (X, K), strict=True)
    with pytest.raises(RuntimeError, match="independent"):
        functional.jvp(lambda x: K, X, X, strict=True)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="v must be like"):
        functional.vjp(gs.sin, X)
    with pytest.raises(ValueError, match="one scalar"):
        functional.hessian(gs.sin, X)
    with pytest.raises(TypeError, match="inputs must be"):
        functional.jacobian(gs.sin, [1.0])
