"""Dual tensors by hand, and levels that nest."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd
from gradsmith.autograd.forward_ad import dual_level, make_dual, unpack_dual


def double(values):
    return gs.tensor(np.array(values, float))


def test_a_tangent_follows_its_primal_until_the_level_closes():
    with dual_level():
        y = make_dual(double([1.0, 2.0]), double([1.0, 10.0])) ** 2
        primal, tangent = unpack_dual(y)
        assert (primal.tolist(), tangent.tolist()) == ([1, 4], [2, 40])
        assert unpack_dual(y.detach()).tangent is None
        assert unpack_dual(y > 0).tangent is None
        with gs.no_grad():
            assert unpack_dual(y * 2).tangent.tolist() == [4, 80]
    assert (y + 1).numpy().tolist() == [2, 5]
    with dual_level():
        assert unpack_dual(y * 2).tangent is None


def test_levels_keep_their_tangents_apart():
    with dual_level() as outer:
        x = make_dual(double(3.0), double(1.0))
        with dual_level():
            y = make_dual(double(5.0), double(1.0))
            assert unpack_dual(x * x).tangent is None
            by_y = unpack_dual(x * x * y + y * y).tangent
        assert (by_y.item(), unpack_dual(by_y, level=outer).tangent.item()) == (19, 6)


def test_a_write_gives_a_plain_tensor_and_its_views_a_tangent():
    direction = double([1.0, 2.0])
    with dual_level():
        x, buffer = make_dual(double([3.0, 4.0]), direction), double([0.0, 0.0, 0.0])
        tail = buffer[1:]
        buffer[:2] = x
        x.mul_(10)
        assert unpack_dual(tail).tangent.tolist() == [2, 0]
        assert unpack_dual(x).tangent.tolist() == [10, 20]
    assert direction.tolist() == [1, 2]


def test_a_missing_tangent_never_meets_infinity():
    with dual_level():
        y = make_dual(double(2.0), double(1.0)) + double(0.0).sqrt()
        z = make_dual(double(np.inf), double(1.0)) * double(3.0)
        assert (unpack_dual(y).tangent.item(), unpack_dual(z).tangent.item()) == (1, 3)


def test_backward_of_a_dual_gives_a_dual_gradient():
    x = double(2.0).requires_grad_()
    with dual_level():
        (slope,) = autograd.grad(make_dual(x, double(1.0)) ** 3, x)
        assert [part.item() for part in unpack_dual(slope)] == [12, 12]


def test_a_tangent_cannot_be_dropped_by_a_conversion():
    with dual_level():
        with pytest.raises(RuntimeError, match="detach"):
            np.asarray(make_dual(double(2.0), double(1.0)))


def test_bad_duals_are_refused():
    x = double([1.0, 2.0])
    with pytest.raises(RuntimeError, match="dual_level"):
        make_dual(x, x)
    with dual_level():
        for primal, tangent in [(x, x[:1]), (x.long(), x), (make_dual(x, x), x)]:
            with pytest.raises(RuntimeError, match="make_dual"):
                make_dual(primal, tangent)
