import numpy as np
import pytest

import gradsmith as gs


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (True, gs.bool),
        ([True, 2], gs.int64),
        ([[1], [2.0]], gs.float32),
        ([], gs.float32),
        ([1j], gs.complex64),
        (range(2), gs.int64),
        ([1.0, np.float64(2)], gs.float64),
        ([np.ones(2, "f4"), [1, 2]], gs.float32),
        (np.ones(2, ">i2"), gs.int16),
    ],
)
def test_dtype_is_inferred_as_in_pytorch(data, dtype):
    tensor = gs.tensor(data)
    assert tensor.dtype is dtype and tensor.tolist() == np.array(data).tolist()


@pytest.mark.parametrize("data", ["12", ["1"], None, [1, None], [[1], [2, 3]], 2**70, {1: 2}])
def test_data_that_is_not_an_array_of_numbers_is_an_error(data):
    with pytest.raises(RuntimeError, match="tensor: "):
        gs.tensor(data)


def test_tensors_in_lists_keep_their_graph():
    a = gs.tensor(2.0, dtype=gs.float64, requires_grad=True)
    matrix = gs.tensor([[a, 0.1], [1, a * a]])
    matrix.sum().backward()
    assert matrix.tolist() == [[2, 0.1], [1, 4]] and a.grad.item() == 5


def test_copying_a_tensor_out_of_its_graph_warns():
    with pytest.warns(UserWarning, match="clone"):
        assert not gs.tensor(gs.ones(2, requires_grad=True)).requires_grad


def test_only_tensor_copies():
    array = np.zeros(1)
    made = [make(array) for make in (gs.tensor, gs.as_tensor, gs.from_numpy, gs.from_dlpack)]
    array[0] = 1
    assert [tensor.item() for tensor in made] == [0, 1, 1, 1]


def test_constructors_take_sizes_or_data():
    assert gs.Tensor(2, 3).shape == gs.Tensor(gs.Size([2, 3])).shape == (2, 3)
    assert gs.Tensor().shape == (0,) and gs.Tensor([2, 3]).dtype is gs.float32
    assert isinstance(gs.LongTensor([2]), gs.LongTensor)
    assert not isinstance(gs.ones(1), gs.LongTensor)


def test_factories_take_sizes_spread_or_listed_and_make_leaves():
    assert gs.zeros(2, 3).shape == gs.ones([2, 3]).shape == gs.rand(size=(2, 3)).shape == (2, 3)
    like = gs.ones(2, dtype=gs.float64, requires_grad=True) * 2
    made = like.new_zeros(3, 1, device="cpu", requires_grad=True)
    assert made.is_leaf and made.requires_grad and made.dtype is gs.float64
    assert not gs.ones_like(like).requires_grad


@pytest.mark.parametrize(
    "call",
    [
        lambda: gs.zeros(-1),
        lambda: gs.zeros(2.5),
        lambda: gs.zeros(2, device="cuda"),
        lambda: gs.zeros(2, dtype=gs.long, requires_grad=True),
        lambda: gs.full((2,), 300, dtype=gs.uint8),
        lambda: gs.arange(0, 1, 0),
        lambda: gs.arange(3, 0),
        lambda: gs.linspace(0, 1, -1),
        lambda: gs.eye(-1),
    ],
)
def test_a_factory_refuses_bad_arguments(call):
    with pytest.raises(RuntimeError):
        call()
