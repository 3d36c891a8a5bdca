import numpy as np
import pytest

import gradsmith as gs

NORMAL = np.random.default_rng(0).normal(size=2400).astype("f4")
ARRAYS = [
    *(NORMAL[:24].reshape(2, 3, 4), NORMAL[:30].astype("f8"), NORMAL[:7].astype("f8")),
    *(NORMAL, NORMAL.reshape(8, 2, 150), NORMAL[:6].view("c8"), NORMAL[:3] > 0),
    *(np.float32(3), np.arange(40), np.arange(5, dtype="i4"), np.zeros((2, 2), "f4")),
    *(np.zeros(0, "f4"), np.zeros((0, 3), "i8")),
    *(np.array(row, "f4") for row in ([1e-5, 1], [1, 2000], [np.nan, -np.inf, 10], [0, -0.5])),
]


@pytest.mark.parametrize("array", ARRAYS)
def test_text_is_pytorchs(array):
    torch = pytest.importorskip("torch")
    ours = repr(gs.tensor(array)).replace("gradsmith", "torch")
    assert ours.split() == repr(torch.tensor(array)).split()


def test_text_shows_the_place_in_the_graph():
    x = gs.tensor([[1.5, -2], [3, 4]], requires_grad=True)
    assert (
        repr(x) == "tensor([[ 1.5000, -2.0000],\n        [ 3.0000,  4.0000]], requires_grad=True)"
    )
    assert repr(x.sum()) == "tensor(6.5000, grad_fn=<SumBackward0>)"


def test_options_change_the_precision():
    gs.set_printoptions(precision=1)
    try:
        assert repr(gs.tensor([0.26])) == "tensor([0.3])"
    finally:
        gs.set_printoptions(profile="default")
