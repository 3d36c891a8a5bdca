"""`gradsmith.numpy` is NumPy, and reaches what NumPy's dispatch does not."""

import numpy
import pytest

import gradsmith.numpy as np
from gradsmith import func


def test_it_has_all_of_numpys_names():
    for ours, theirs in [(np, numpy), (np.linalg, numpy.linalg), (np.fft, numpy.fft)]:
        public = [name for name in theirs.__all__ if not name.startswith("_")]
        assert set(public) <= set(dir(ours))
    assert np.pi == numpy.pi and np.random is numpy.random and np.exp is numpy.exp
    with pytest.raises(AttributeError, match="no_such_name"):
        _ = np.no_such_name


def test_outside_a_transform_it_gives_plain_arrays():
    for result in [np.zeros(2), np.array([1.0, 2.0]), np.r_[1, 2], np.linalg.inv([[2.0]])]:
        assert type(result) is numpy.ndarray


def test_arrays_are_built_from_differentiable_values():
    def loss(x):
        a, b = x
        rotation = np.array([[np.cos(a), -np.sin(a)], [np.sin(a), 1]])
        parts = [np.sum([a, b]), np.linalg.norm([a, b]), np.full(2, b), np.r_[a, 0:2], np.c_[x, x]]
        return np.linalg.det(rotation) + sum(np.sum(part) for part in parts) + np.ravel([a, b])[0]

    a, b = 3.0, 4.0
    expected = [-numpy.sin(a) + numpy.sin(2 * a) + 1 + 0.6 + 1 + 2 + 1, 1 + 0.8 + 2 + 2]
    numpy.testing.assert_allclose(func.grad(loss)(numpy.array([a, b])), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros(2),
        lambda: np.empty(2),
        lambda: np.ones_like(numpy.zeros(2)),
        lambda: np.full(2, 0.5),
        lambda: np.eye(2)[0],
        lambda: np.array([1.0, 2.0]),
        lambda: np.copy(numpy.ones(2)),
    ],
)
def test_new_arrays_can_be_filled_inside_a_transform(make):
    def loss(x):
        array = make()
        array[0] = x**2
        array[1] = array[0] * x
        return array.sum()

    assert func.grad(loss)(2.0) == 16.0


def test_indices_and_existing_arrays_stay_plain():
    data = numpy.ones(2)

    def loss(x):
        assert type(np.array([0, 1])) is type(np.zeros(2, bool)) is numpy.ndarray
        assert np.asarray(data) is data and np.array(data, copy=False) is data
        assert np.asarray(x) is not None and np.isscalar(x) and not np.isscalar(x[None])
        return np.take(data, (x > 0).astype(int)) * x

    assert func.grad(loss)(2.0) == 1.0
