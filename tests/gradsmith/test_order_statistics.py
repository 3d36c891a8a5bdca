"""Sorting, selection, quantiles and covariances, with ties, NaN and long rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradsmith as gs


def rows(length, kind):
    data = np.random.default_rng(length).normal(size=(3, length))
    if kind == "ties":
        data = np.round(data * 2)
    if kind == "nan":
        data[1, ::3] = np.nan
    return data


def stable_order(row, descending):
    keys = np.where(np.isnan(row), np.inf, row)
    return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)


@pytest.mark.parametrize("length", [7, 200])
@pytest.mark.parametrize("kind", ["distinct", "ties", "nan"])
@pytest.mark.parametrize("descending", [False, True])
def test_sort_and_topk_are_stable_with_nan_greatest(length, kind, descending):
    data = rows(length, kind)
    expected = np.array([stable_order(row, descending) for row in data])
    x = gs.tensor(data.T, requires_grad=True)
    assert_array_equal(x.sort(0, descending).indices.numpy().T, expected)
    top = x.topk(3, 0, descending)
    assert_array_equal(top.indices.numpy().T, expected[:, :3])
    (top.values * gs.arange(1, 4)[:, None]).sum().backward()
    assert_array_equal(np.take_along_axis(x.grad.numpy().T, expected, 1)[:, :4], [[1, 2, 3, 0]] * 3)


@pytest.mark.parametrize("length", [7, 200])
@pytest.mark.parametrize("kind", ["distinct", "ties", "nan"])
def test_selection_picks_what_a_stable_sort_would(length, kind):
    data = rows(length, kind)
    order = np.array([stable_order(row, False) for row in data])
    for k in (1, length // 2, length):
        assert_array_equal(gs.tensor(data).kthvalue(k).indices.numpy(), order[:, k - 1])
    middle = (np.isfinite(data).sum(1) - 1) // 2
    assert_array_equal(gs.tensor(data).nanmedian(1).indices.numpy(), order[range(3), middle])


def test_equal_medians_share_the_gradient():
    x = gs.tensor([2.0, 1, 2, 7], requires_grad=True)
    x.median().backward()
    assert x.grad.tolist() == [0.5, 0, 0.5, 0]


def test_nan_is_the_median_unless_it_is_skipped():
    x = gs.tensor([[4.0, np.nan, 1, 3, 2], [np.nan] * 5])
    assert x.median(1).indices.tolist() == [1, 0]
    assert x.median().isnan() and x.nanmedian() == 2
    assert_array_equal(x.nanmedian(1).values.numpy(), [2, np.nan])


def test_mode_is_the_least_of_the_most_frequent():
    value, index = gs.tensor([5, 3, 5, 3, 1]).mode()
    assert (value.item(), index.item()) == (3, 3)


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
@pytest.mark.parametrize("name", ["quantile", "nanquantile"])
@pytest.mark.parametrize("dim", [None, 1])
def test_quantiles_agree_with_numpy(name, method, dim):
    data, q = rows(9, "nan"), np.array([0, 0.25, 0.33, 1])
    ours = getattr(gs, name)(gs.tensor(data), gs.tensor(q), dim, True, interpolation=method)
    assert_allclose(ours.numpy(), getattr(np, name)(data, q, dim, keepdims=True, method=method))


@pytest.mark.parametrize("method", ["lower", "higher"])
def test_a_quantile_in_single_precision_lands_on_its_element(method):
    found = gs.arange(11.0).quantile(gs.arange(11) / 10, interpolation=method)
    assert found.tolist() == list(range(11))


@pytest.mark.parametrize(
    "call, reason",
    [
        (lambda x: x.topk(4), "k must lie"),
        (lambda x: x.kthvalue(0), "k must lie"),
        (lambda x: x.sort(1), "out of bounds"),
        (lambda x: x[:0].median(0), "empty"),
        (lambda x: (x * 1j).sort(), "no order"),
        (lambda x: x.quantile(1.5), "between 0 and 1"),
        (lambda x: x.cov(aweights=-x), "negative"),
        (lambda x: x.cov(fweights=x), "integers"),
        (lambda x: gs.trapezoid(x, x[:2]), "one element for each"),
    ],
)
def test_bad_arguments_name_their_cause(call, reason):
    with pytest.raises(RuntimeError, match=reason):
        call(gs.ones(3))


def test_weighted_covariance_agrees_with_numpy():
    data, counts, weights = rows(4, "distinct"), np.array([1, 3, 2, 1]), np.array([0.5, 2, 1, 4])
    ours = gs.cov(gs.tensor(data), correction=2, fweights=counts, aweights=weights)
    assert_allclose(ours.numpy(), np.cov(data, ddof=2, fweights=counts, aweights=weights))


def test_correlation_does_not_depend_on_the_scale_of_a_row():
    data = rows(6, "distinct")
    scaled = gs.tensor(data * [[1e30], [1], [1e-30]], dtype=gs.float32)
    assert_allclose(gs.corrcoef(scaled).numpy(), np.corrcoef(data), atol=1e-6)


def test_differences_and_integrals_agree_with_numpy():
    data, points = rows(5, "distinct"), np.array([0, 1, 3.5])
    x = gs.tensor(data)
    assert_allclose(x.diff(2, append=x[:, :1]).numpy(), np.diff(data, 2, append=data[:, :1]))
    whole = np.trapezoid(data, points, axis=0)
    assert_allclose(gs.trapezoid(x, gs.tensor(points), dim=0).numpy(), whole)
    assert_allclose(gs.cumulative_trapezoid(x, gs.tensor(points), dim=0)[-1].numpy(), whole)
