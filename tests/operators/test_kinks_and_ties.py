"""The policy of docs/derivatives.md, in both backward bodies and in forward mode."""

import itertools
import math

import numpy as np
import pytest

import gradsmith as gs

INF, NAN = math.inf, math.nan

POLICY = {
    "abs at zero": (gs.abs, [0, -2], [0, -1]),
    "abs of NaN": (gs.abs, [NAN, 1], [0, 1]),
    "rounding": (lambda x: x.floor() + x.ceil() + x.round() + x.sign(), [0, 0.5], [0, 0]),
    "clamp on its bounds": (lambda x: x.clamp(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "clamp between equal bounds": (lambda x: gs.clamp(x[0], x[1], x[1]), [-1, 3], [0, 1]),
    "maximum of a tie": (lambda x: gs.maximum(x[0], x[1]), [2, 2], [0.5, 0.5]),
    "fmax of a tie": (lambda x: gs.fmax(x[0], x[1]), [2, 2], [1, 0]),
    "fmin beside NaN": (lambda x: gs.fmin(x[0], x[1]), [NAN, 2], [0, 1]),
    "amax of a tie": (gs.amax, [3, 1, 3], [0.5, 0, 0.5]),
    "amin of NaN": (gs.amin, [3, NAN, 1], [0, 1, 0]),
    "max along a dim": (lambda x: x.max(0).values, [3, 1, 3], [1, 0, 0]),
    "cummax of a tie": (lambda x: x.cummax(0).values, [3, 1, 3], [2, 0, 1]),
    "norm at the origin": (gs.norm, [0, 0], [0, 0]),
    "cubic norm at the origin": (lambda x: x.norm(3), [0, 0], [0, 0]),
    "root norm on an axis": (lambda x: x.norm(0.5), [0, 4], [0, 1]),
    "infinity norm of a tie": (lambda x: x.norm(INF), [-2, 2], [-0.5, 0.5]),
    "hypot at the origin": (lambda x: gs.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "hypot at infinity": (lambda x: gs.hypot(x[0], x[1]), [-INF, 1], [-1, 0]),
    "atan2 at the origin": (lambda x: gs.atan2(x[0], x[1]), [0, 0], [0, 0]),
    "std of equal values": (gs.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "zeroth power of zero": (lambda x: x**0 + x ** gs.zeros(1), [0], [0]),
    "power of a zero base": (lambda x: gs.zeros(1) ** x + 0**x, [2], [0]),
    "xlogy at the origin": (lambda x: gs.xlogy(x[0], x[1]), [0, 0], [0, 0]),
    "sqrt at zero": (gs.sqrt, [0], [INF]),
    "logaddexp of no mass": (lambda x: gs.logaddexp(x[0], x[1]), [-INF, -INF], [0.5, 0.5]),
    "logsumexp of no mass": (lambda x: x.logsumexp(0), [-INF, -INF], [0.5, 0.5]),
    "logsumexp of infinity": (lambda x: x.logsumexp(0), [INF, 1], [1, 0]),
    "logcumsumexp after no mass": (lambda x: x.logcumsumexp(0)[1:], [-INF, 0, 0], [0, 1.5, 0.5]),
    "nansum": (gs.nansum, [NAN, 1], [0, 1]),
    "nanmean": (gs.nanmean, [NAN, 1, 2], [0, 0.5, 0.5]),
    "nan_to_num": (lambda x: x.nan_to_num(0, 1, -1), [NAN, INF, 1], [0, 0, 1]),
}


@pytest.mark.parametrize("name", POLICY)
def test_gradient_follows_the_policy(name):
    function, point, expected = POLICY[name]
    x = gs.tensor(point, dtype=gs.float64, requires_grad=True)
    for create_graph in (False, True):
        (grad,) = gs.autograd.grad(function(x).sum(), x, create_graph=create_graph)
        np.testing.assert_allclose(grad.detach().numpy(), expected, 1e-14)
    direction = np.arange(1.0, len(point) + 1)
    _, tangent = gs.func.jvp(lambda x: function(x).sum(), (x.detach(),), (gs.tensor(direction),))
    np.testing.assert_allclose(tangent.item(), direction @ expected, 1e-14)


@pytest.mark.parametrize("point", [[2, 3, 5, 7], [2, 0, 5, 7], [0, 3, 0, 7], [0, 0, 0, 7]], ids=str)
@pytest.mark.parametrize("running", [False, True])
def test_products_have_three_exact_derivatives_at_zeros(point, running):
    weights = [1, 10, 100, 1000] if running else [0, 0, 0, 1]
    x = gs.tensor(point, dtype=gs.float64, requires_grad=True)
    total = (x.cumprod(0) * gs.tensor(weights)).sum() if running else x.prod()

    def exact(indices):
        return sum(
            weight * math.prod(point[i] for i in range(last + 1) if i not in indices)
            for last, weight in enumerate(weights)
            if max(indices) <= last and len(set(indices)) == len(indices)
        )

    for path in itertools.product(range(4), repeat=2):
        current = total
        for depth in range(3):
            (grad,) = gs.autograd.grad(current, x, create_graph=True)
            assert grad.tolist() == [exact((*path[:depth], i)) for i in range(4)]
            current = grad[path[depth % 2]]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool", "complex128"])
@pytest.mark.parametrize("size", [6, 6000])
def test_where_lets_nothing_leak_from_the_other_side(dtype, size):
    rng = np.random.default_rng(0)
    special = [NAN, INF, -0.0, 1.5] if dtype[0] in "fc" else [0, 1, -3]
    a, b = (rng.choice(special, size).astype(dtype) for _ in range(2))
    mask = rng.random(size) < 0.5
    for x, y in [(a, b), (a, False), (False, b), (a, True)]:
        assert gs.where(gs.tensor(mask), x, y).numpy().tobytes() == np.where(mask, x, y).tobytes()


BAD_CALLS = {
    "out of range": lambda x: x.sum(2),
    "twice": lambda x: x.mean((1, -1)),
    "size 0": lambda x: x[:0].amax(0),
    "floating-point or complex": lambda x: x.long().mean(),
    "division by zero": lambda x: x.long() % 0,
    "scaled by the float": lambda x: x.long().add(x.long(), alpha=0.5),
    "bool tensor": lambda x: gs.where(x, x, x),
    "cannot hold": lambda x: x.byte().masked_fill(x > 0, 300),
    "min and max": lambda x: x.clamp(),
    "rounding_mode": lambda x: x.div(x, rounding_mode="up"),
    "not both": lambda x: x.var(0, True, correction=0),
    "does not broadcast": lambda x: x.sum_to_size(2),
    "no order": lambda x: gs.complex(x, x).amax(),
    "complex tensor": lambda x: gs.imag(x),
    "cannot be negative": lambda x: gs.polygamma(-1, x),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_bad_input_is_an_error_that_names_the_cause(cause):
    with pytest.raises((ValueError, TypeError, IndexError), match=cause):
        BAD_CALLS[cause](gs.ones(2, 3))
