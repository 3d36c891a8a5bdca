"""A write through an ndarray to a saved value gives the right gradient or an error."""

import operator
import sys

import numpy as np
import pytest

import gradsmith as gs

pytestmark = pytest.mark.filterwarnings("ignore:you are shuffling")


def from_array(make):
    def shared(values):
        return make(values), values

    return shared


def to_array(take):
    def shared(values):
        tensor = gs.tensor(values)
        return tensor, take(tensor)

    return shared


TAKERS = {
    "numpy": lambda t: t.detach().numpy(),
    "asarray": lambda t: np.asarray(t.detach()),
    "dlpack": lambda t: np.from_dlpack(t.detach()),
    "view": lambda t: t.data[1:].numpy(),
}
if not np.from_dlpack(np.zeros(1)).flags.writeable:  # As in NumPy 2.1, so nothing can be written.
    del TAKERS["dlpack"]
SHARERS = {
    "from_numpy": from_array(gs.from_numpy),
    "as_tensor": from_array(gs.as_tensor),
    "from_dlpack": from_array(gs.from_dlpack),
    "a view of the source": from_array(lambda array: gs.from_numpy(array[None])[0]),
    **{name: to_array(take) for name, take in TAKERS.items()},
}


class Product(gs.autograd.Function):
    @staticmethod
    def forward(ctx, w, data):
        ctx.save_for_backward(data)
        return w * data

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0], None


def dot(w, data):
    return (w * data).sum()


LOSSES = {
    "eager": lambda: dot,
    "list": lambda: lambda w, data: gs.einsum("i,i,i->", w, data, gs.ones_like(data)),
    "function": lambda: lambda w, data: Product.apply(w, data).sum(),
    "compiled": lambda: gs.compile(dot, fullgraph=True),
    "compiled to C": lambda: gs.compile(dot, backend="c", fullgraph=True),
}


def weights():
    return gs.ones(3, dtype=gs.float64, requires_grad=True)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("sharer", SHARERS)
def test_a_buffer_that_is_shared_first_may_be_filled_again_at_any_time(sharer, loss):
    (data, array), loss = SHARERS[sharer](np.zeros(3)), LOSSES[loss]()
    for value in (1.0, 2.0):
        array[-1], w = value, weights()
        total = loss(w, data)
        array[-1] = 100
        total.backward()
        assert w.grad.tolist() == [0, 0, value] and data[-1] == 100


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("taker", TAKERS)
def test_a_value_that_is_shared_once_saved_may_be_read_but_not_changed(taker, loss):
    w, data = weights(), gs.tensor(np.arange(3.0))
    total = LOSSES[loss]()(w, data)
    array = TAKERS[taker](data)
    total.backward(retain_graph=True)
    assert w.grad.tolist() == [0, 1, 2]
    array[-1] = 100
    with pytest.raises(RuntimeError, match="through an ndarray"):
        total.backward()


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_saved_result_that_is_changed_is_refused(shape):
    y = gs.zeros(shape, requires_grad=True).exp()
    y.detach().numpy()[...] = 0
    with pytest.raises(RuntimeError, match="through an ndarray"):
        y.sum().backward()


def test_a_write_in_place_to_shared_memory_saves_a_result_of_its_own():
    x, array = weights(), np.zeros(3)
    y = gs.from_numpy(array).add_(x).exp_()
    array[:] = 0
    y.sum().backward()
    assert x.grad.tolist() == pytest.approx([np.e] * 3)


def test_writes_to_other_rows_go_on_after_a_look_through_numpy():
    x, rows = weights(), gs.zeros(3, 3, dtype=gs.float64)
    rows[0] = x * 2
    rows[1] = rows[0] * rows[0]
    assert rows.detach().numpy()[1, 0] == 4
    rows[2] = rows[1] * rows[1]
    rows[2].sum().backward()
    assert x.grad.tolist() == [64] * 3


def shuffles():
    return np.random.RandomState(0).shuffle, np.random.default_rng(0).shuffle


@pytest.mark.parametrize("shape", [(9,), (9, 2)])
@pytest.mark.parametrize("which", [0, 1])
def test_numpy_shuffles_rows_as_it_does_its_own(which, shape):
    values = np.arange(np.prod(shape), dtype=float).reshape(shape)
    expected, tensor = values.copy(), gs.tensor(values)
    first = tensor[0]
    shuffles()[which](expected)
    shuffles()[which](tensor)
    assert tensor.tolist() == expected.tolist() and first.tolist() == expected[0].tolist()

    def loss(x):
        shuffles()[which](x)
        return (x * values).sum()

    slopes = np.empty(values.size)
    slopes[expected.astype(int).ravel()] = values.ravel()
    assert gs.func.grad(loss)(gs.tensor(values)).tolist() == slopes.reshape(shape).tolist()


def test_a_swap_in_python_source_means_what_it_means_for_an_ndarray():
    array, tensor = np.arange(4).reshape(2, 2), gs.arange(4).reshape(2, 2)
    for x in (array, tensor):
        x[0], x[1] = x[1], x[0]
    assert tensor.tolist() == array.tolist()


def test_freeing_runs_no_python_code_in_which_an_interrupt_could_be_swallowed():
    pooled, scalar = gs.ones(300, 300, requires_grad=True) * np.ones((300, 300)), gs.tensor(1.0)
    pooled[0], promised = 2, gs.ones(2, 3).T + gs.ones(3, 2)
    kept = [pooled, pooled[1], scalar.add_(1), promised, gs.ones(2).numpy()]
    del pooled, scalar, promised
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        kept.clear()
    finally:
        sys.setprofile(None)
    assert calls == []


def test_assignments_by_separate_calls_are_no_swap():
    array, tensor = np.arange(4).reshape(2, 2), gs.arange(4).reshape(2, 2)
    for x in (array, tensor):
        first = x[0]
        operator.setitem(x, 0, x[1])
        x[0] += 10
        operator.setitem(x, 1, first)
    assert tensor.tolist() == array.tolist()
