import numpy as np
import pytest

import gradsmith as gs
from gradsmith import func


def _slope(f, x, direction, h):
    def central(h):
        return (f(x + h * direction) - f(x - h * direction)) / (2 * h)

    return (4 * central(h / 2) - central(h)) / 3


@pytest.fixture
def agrees():
    """Checks a function of a vector against SciPy's own values, and differences of those."""

    def check(f, x, rtol=1e-5, second=True, h=1e-2):
        x, rng = np.array(x, float), np.random.default_rng(0)
        direction, plain = rng.uniform(0.5, 1.5, x.shape), f(x)
        weights = rng.uniform(0.5, 1.5, np.shape(plain))

        def loss(x):
            return np.sum(weights * f(x))

        value, gradient = func.value_and_grad(loss)(x)
        np.testing.assert_allclose(value, np.sum(weights * plain), 1e-11)
        slope = _slope(loss, x, direction, h)
        np.testing.assert_allclose(np.sum(gradient * direction), slope, rtol)
        np.testing.assert_allclose(func.jvp(loss, (x,), (direction,))[1], slope, rtol)
        if second:
            bend = _slope(lambda x: _slope(loss, x, direction, 2 * h), x, direction, 2 * h)
            found = np.sum(func.hvp(loss, (x,), (direction,)) * direction)
            np.testing.assert_allclose(found, bend, 100 * rtol, 100 * rtol * abs(slope))

    return check


@pytest.fixture
def compiles():
    """Checks that a trace made at one point, and its export, give the eager gradient at another."""

    def check(f):
        def loss(x):
            return np.sum(f(x) ** 2)

        first, second = np.array([[0.8, 0.6, 0.2], [0.75, 0.64, 0.17]])
        expected, module = func.grad(loss)(second), {}
        gradient = func.grad(gs.compile(loss, fullgraph=True))
        gradient(first)
        np.testing.assert_allclose(gradient(second), expected, 1e-8, 1e-12)
        exec(gs.export(loss, first), module)
        np.testing.assert_allclose(module["value_and_grad"](second)[1][0], expected, 1e-8, 1e-12)

    return check
