import operator
import weakref

import numpy as np
import pytest

import gradsmith as gs
from runtime.kernels import blocks, buffers, threads

SHAPE = (300, 1000)


def address(array):
    return array.__array_interface__["data"][0]


def test_memory_is_reused_only_once_its_last_view_is_gone():
    array = buffers.empty(SHAPE, "f8")
    place, view = address(array), array[:1].T
    del array
    other = buffers.empty(SHAPE, "f8")
    assert address(other) != place
    del view
    assert address(buffers.empty(SHAPE, "f8")) == place


def test_zeros_are_zero_in_reused_memory():
    buffers.empty(SHAPE, "f4").fill(7)
    assert not buffers.zeros(SHAPE, "f4").any()


def test_idle_memory_is_bounded():
    arrays = [buffers.empty((buffers.IDLE_BYTES // 5,), "u1") for _ in range(8)]
    blocks = [weakref.ref(array.base.base) for array in arrays]
    del arrays
    assert 0 < sum(block().size for block in blocks if block() is not None) <= buffers.IDLE_BYTES


def test_blocks_keep_a_layout_and_may_take_over_a_buffer():
    first, second = (np.random.default_rng(seed).normal(size=SHAPE).T for seed in (0, 1))
    expected = first * second, first + 1 + 1
    product, total = blocks.apply(lambda a, b: (a * b, a + 1 + 1), (first, second), reuse=True)
    np.testing.assert_array_equal((product, total), expected)
    assert total.flags.f_contiguous and address(product) == address(first)


def test_threads_share_a_long_array_and_the_callers_error_state(monkeypatch):
    monkeypatch.setattr(threads, "count", lambda shares: 3)
    values = np.arange(1_700_003, dtype="f4") % 7
    with np.errstate(divide="ignore"):
        expected = 1 / values
        np.testing.assert_array_equal(blocks.apply_ufunc(np.divide, 1, values), expected)
        results = blocks.apply(lambda x: (1 / x, None, x * 1 + 1), (values.copy(),), reuse=True)
    np.testing.assert_array_equal(results[::2], (expected, values + 1))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        blocks.apply(lambda x: (1 / x,), (np.r_[values + 1, 0],))


def test_single_ufuncs_run_on_any_strides_and_the_last_may_take_the_first_value():
    rng = np.random.default_rng(0)
    first, wide = rng.normal(size=(300, 400)), rng.normal(size=(301, 400))
    values = first.copy(), wide[1:, ::-1], wide[0]
    found = blocks.apply(lambda a, b, c: (a * b, None, c - a), values, reuse=True)
    np.testing.assert_equal(found, [first * wide[1:, ::-1], None, wide[0] - first])
    assert found[2] is values[0]
    same, negated = blocks.apply(lambda a: (a, -a), (kept := first.copy(),), reuse=True)
    assert same is kept
    np.testing.assert_equal([same, negated], [first, -first])


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt])
def test_comparing_the_result_of_a_ufunc_gives_an_array(compare):
    x = np.arange(-3.0, 4.0)
    (found,) = blocks.apply(lambda x: (x * compare(np.abs(x), 1),), (x,))
    np.testing.assert_array_equal(found, x * compare(np.abs(x), 1))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_slices_and_broadcasts_are_cut_into_rows(order):
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(70, 41, 52)).transpose(order)
    values = whole[1:, :-1].copy("K"), whole[:-1, 1:], whole[1:, :1], whole[:1, :1, :1]

    def function(a, b, c, d):
        return (a - b) * c, None, (a + d) * 2

    expected = function(*values)
    np.testing.assert_equal(blocks.apply(function, values, reuse=True), list(expected))


def test_gaps_between_points_lie_with_the_points_last_and_pass_for_rows():
    rng = np.random.default_rng(0)
    points, centres, weights = (rng.normal(size=s) for s in ((9000, 8), (3, 8), (9000, 3)))
    gaps = points[:, None] - centres
    assert blocks.apply_ufunc(np.subtract, points[:, None], centres).strides[0] == 8
    x, c = gs.tensor(points, requires_grad=True), gs.tensor(centres, requires_grad=True)
    found = x[:, None] - c
    distances = (found**2).sum(-1)
    np.testing.assert_allclose(distances.detach(), (gaps**2).sum(-1))
    assert found.is_contiguous() and distances.is_contiguous()
    distances.backward(gs.tensor(weights))
    np.testing.assert_allclose(x.grad, 2 * np.einsum("ij,ijk->ik", weights, gaps), 1e-9, 1e-12)
    np.testing.assert_allclose(c.grad, -2 * np.einsum("ij,ijk->jk", weights, gaps))
    np.testing.assert_array_equal(found.detach().view(-1), gaps.ravel())
