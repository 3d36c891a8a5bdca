"""Numbers, ndarrays and mixed dtypes as operands, and what a bad call says."""

import numpy as np
import pytest

import gradsmith as gs


def tensor(dtype, shape=(2,)):
    return gs.ones(shape, dtype=getattr(gs, dtype))


@pytest.mark.parametrize(
    "first, second, expected",
    [
        (tensor("float32"), np.ones(2), gs.float64),
        (tensor("float32"), np.ones(()), gs.float32),
        (tensor("float32"), np.ones(2, "i8"), gs.float32),
        (tensor("float32", ()), np.ones(2, "f2"), gs.float16),
        (tensor("int64"), 0.5, gs.float32),
        (tensor("uint8"), tensor("int8"), gs.int16),
        (tensor("float64"), 1j, gs.complex128),
        (tensor("bool"), 2, gs.int64),
    ],
)
def test_operands_are_promoted_by_category_and_then_rank(first, second, expected):
    assert gs.mul(first, second).dtype == expected
    assert gs.where(gs.tensor(True), second, first).dtype == expected


def test_a_number_keeps_the_precision_of_the_tensor_beside_it():
    assert gs.where(gs.tensor([False]), tensor("float64", (1,)), 0.1).item() == 0.1


@pytest.mark.parametrize("size", [3, 300, 100_000])
def test_a_saved_ndarray_is_a_snapshot_that_follows_its_contents(size):
    data, x = np.full(size, 2.0), gs.ones(size, dtype=gs.float64, requires_grad=True)
    first = (x * data).sum()
    data[-1] = 5.0
    second = (x * data).sum()
    data[:] = np.nan
    assert gs.autograd.grad(first, x)[0][-1] == 2 and gs.autograd.grad(second, x)[0][-1] == 5


def test_keywords_survive_the_conversion_of_an_operand():
    assert gs.add(gs.ones(1), np.ones(1, "f4"), alpha=3).item() == 4
    assert gs.add(input=gs.ones(1), other=np.ones(1), alpha=3).item() == 4


def test_numpys_keywords_stand_for_dim_and_keepdim():
    x = gs.arange(6.0).reshape(2, 3)
    assert x.cumsum(axis=0)[1].tolist() == x.sum(axis=0, keepdims=True)[0].tolist() == [3, 5, 7]
    with pytest.raises(TypeError, match="cumsum: argument `dim`: it is required"):
        x.cumsum()


def test_a_call_that_fits_no_overload_lists_them():
    with pytest.raises(
        TypeError, match=r"(?s)max: no signature fits \(float32\[2\], 'a'\).*max\.dim"
    ):
        gs.max(gs.ones(2), "a")


@pytest.mark.parametrize("order", [gs.lt, gs.le, gs.gt, gs.ge])
def test_complex_numbers_have_no_order(order):
    z = tensor("complex64")
    for first, second in [(z, z), (z, 1), (gs.ones(2), 1j), (gs.ones(2), np.ones(2, complex))]:
        with pytest.raises(TypeError, match="no order"):
            order(first, second)
