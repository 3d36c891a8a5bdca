import numpy as np
import pytest

from runtime.kernels import indexing

SHAPE = (9, 40, 7, 20)


def cases():
    rng = np.random.default_rng(0)
    some = lambda axis, *shape: rng.integers(-SHAPE[axis], SHAPE[axis], shape)  # noqa: E731
    yield [some(0, 30)]
    yield [rng.permutation(9)]
    yield [None, some(1, 5, 6).T]
    yield [None, None, None, some(3, 25)]
    yield [some(0, 8, 1), some(1, 50)]
    yield [None, some(1, 60), None, some(3, 60)]
    yield [some(0, 4, 1), np.arange(280).reshape(40, 7) % 9 == 0]
    yield [None, rng.random((40, 7)) < 0.5]
    yield [np.int64(-1), None, some(2, 12)]
    yield [some(axis, 900) for axis in range(4)]


def numbered(indices):
    """Each picked element's offset."""
    return np.arange(np.prod(SHAPE)).reshape(SHAPE)[indexing.key_of(indices)]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("indices", list(cases()))
def test_adding_counts_every_duplicate(indices, order):
    offsets = numbered(indices)
    values = np.random.default_rng(1).normal(size=offsets.shape)
    total = np.zeros(SHAPE, order=order)
    indexing.add_indexed(total, values, indices)
    expected = np.bincount(offsets.ravel(), values.ravel(), total.size)
    np.testing.assert_allclose(total.ravel(), expected, atol=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("indices", list(cases()))
def test_survivors_are_the_values_that_a_write_leaves(indices, order):
    shape = numbered(indices).shape
    values = np.arange(np.prod(shape)).reshape(shape).copy(order)
    left = indexing.index(indexing.index_put(np.zeros(SHAPE), indices, values, False), indices)
    mask = np.broadcast_to(indexing.survivors(SHAPE, indices), shape)
    np.testing.assert_array_equal(mask, left == values)
