"""Objects and decorators from outside a compiled function mean in a trace what they do eagerly."""

import functools
import math

import numpy as np
import pytest

import gradsmith as gs


class Power:
    def __init__(self, exponent):
        self.exponent = exponent

    def __call__(self, x):
        return x**self.exponent

    def __float__(self):
        return float(self.exponent)


@functools.singledispatch
def doubled(value):
    return 0.0


doubled.register(float, lambda value: 2 * value)
doubled.register(np.ndarray, lambda value: 2 * value.sum())
SQUARE = Power(2)


@functools.cache
def cached_square(value):
    return math.pow(value, 2)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: SQUARE(x[0]),
        lambda x: Power(2)(x[0]),
        lambda x: float(Power(x[0])) ** 2,
        lambda x: doubled(x[0]) * doubled(x) / 4,
        lambda x: cached_square(x[0]) * cached_square(1.0),
    ],
)
def test_a_square_by_way_of_an_object(loss):
    compiled = gs.func.value_and_grad(gs.compile(loss, backend="numpy", fullgraph=True))
    for x in (3.0, 5.0):
        value, gradient = compiled(np.array([x]))
        assert (value, gradient.tolist()) == (x * x, [2 * x])


def test_a_library_that_is_asked_for_the_time_is_not_frozen():
    with pytest.raises(RuntimeError, match="clock"):
        gs.compile(lambda x: x * np.datetime64("now").astype(int), fullgraph=True)(np.ones(1))


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("points", [(2.0, -1.0, 4.0), (-1.0, 2.0)])
def test_a_domain_error_that_the_function_catches_is_still_caught(points):
    def guarded(x):
        try:
            return math.log(x[0])
        except ValueError:
            return 3 * x[0]

    compiled = gs.func.value_and_grad(gs.compile(guarded, backend="numpy"))
    for x in points:
        value, gradient = compiled(np.array([x]))
        assert (value, gradient[0]) == ((math.log(x), 1 / x) if x > 0 else (3 * x, 3))


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("wrap", [lambda f: f, functools.partial(gs.compile, backend="numpy")])
def test_a_division_by_zero_that_the_function_catches_is_still_caught(wrap):
    def guarded(x):
        gap = x - 1
        try:
            return 4 / gap**2
        except ZeroDivisionError:
            return 3 * x

    differentiated = gs.func.value_and_grad(wrap(guarded))
    assert [differentiated(x) for x in (3.0, 1.0, 2.0)] == [(1, -1), (3, 3), (4, -8)]
