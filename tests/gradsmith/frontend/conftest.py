"""Checks an unchanged function against itself: its plain value, and its central differences."""

import numpy as np
import pytest

from gradsmith import func

POINT = np.array([0.3, 1.1, 0.7, 1.9])


@pytest.fixture
def differentiates():
    def check(function, point=POINT):
        expected = function(point.copy())
        steps = 1e-6 * np.eye(len(point))
        slopes = [(function(point + h) - function(point - h)) / 2e-6 for h in steps]
        for _ in range(2):  # Nothing of the first call may be left for the second.
            value, gradient = func.value_and_grad(function)(point)
            np.testing.assert_allclose(value, expected, rtol=1e-10)
            np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)
        direction = np.cos(np.arange(len(point)))
        slope = func.jvp(function, (point,), (direction,))[1]
        np.testing.assert_allclose(slope, gradient @ direction, rtol=1e-8, atol=1e-10)
        ends = [func.grad(function)(point + h * direction) for h in (1e-5, -1e-5)]
        curvature = func.hvp(function, (point,), (direction,))
        np.testing.assert_allclose(curvature, (ends[0] - ends[1]) / 2e-5, rtol=1e-4, atol=1e-5)

    return check


def pytest_generate_tests(metafunc):
    """A test that takes `model` gets each function of its module that takes just `x`."""
    if "model" in metafunc.fixturenames:
        models = [
            value
            for value in vars(metafunc.module).values()
            if getattr(value, "__module__", None) == metafunc.module.__name__
            and getattr(getattr(value, "__code__", None), "co_varnames", ())[:1] == ("x",)
        ]
        metafunc.parametrize("model", models, ids=lambda model: model.__name__)
