"""In-place writes, views, the version check and snapshots."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd
from gradsmith.autograd.graph import allow_mutation_on_saved_tensors


def leaf(values):
    return gs.tensor(np.array(values, float), requires_grad=True)


VIEWS = {
    "row": lambda t: t[1],
    "element": lambda t: t[1, 2],
    "strided": lambda t: t[::2, 1::2],
    "reversed": lambda t: t[::-1, 3:0:-2],
    "transposed": lambda t: t.T[1:3],
    "flat": lambda t: t.view(-1)[3:9],
    "diagonal": lambda t: t.diagonal(1),
    "piece": lambda t: t.chunk(2, 1)[1],
    "unbound": lambda t: t.unbind(0)[2],
    "empty": lambda t: t[1:1],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_write_through_any_view_has_every_derivative(view):
    def program(x, k):
        base = x * 1
        earlier = base[:, 2]
        view(base).mul_(k).sin_()
        return base * x, earlier * k

    inputs = leaf(np.random.default_rng(0).normal(size=(3, 4))), leaf(0.7)
    assert autograd.gradcheck(program, inputs, check_forward_ad=True, fast_mode=True)
    assert autograd.gradgradcheck(program, inputs, check_fwd_over_rev=True, fast_mode=True)


def test_a_write_to_the_parts_of_a_complex_tensor():
    def program(z, r):
        w = z * 1
        w.imag[1:] = r * r
        return w * z

    z = gs.tensor(np.array([1 + 2j, 3 - 1j]), requires_grad=True)
    assert autograd.gradcheck(program, (z, leaf(0.5)), check_forward_ad=True)
    assert autograd.gradgradcheck(program, (z, leaf(0.5)))


def test_a_view_of_a_constant_gains_the_history_of_a_later_write():
    x, base = leaf([2.0, 3.0]), gs.zeros(3, dtype=gs.float64)
    tail = base[1:]
    base[:2] = x
    assert tail.requires_grad
    assert autograd.grad((tail * tail).sum(), x)[0].tolist() == [0, 6]


def test_overlapping_assignment_reads_before_it_writes():
    x = leaf([1.0, 2.0, 3.0])
    y = x * 1
    y[1:] = y[:-1]
    y[1:] *= y[:-1]
    assert y.tolist() == [1, 1, 2]
    assert autograd.grad(y.sum(), x)[0].tolist() == [1 + 2 + 2, 1, 0]


@pytest.mark.parametrize("value", [5.0, leaf([5.0, 6.0])])
def test_what_is_overwritten_whole_has_a_gradient_of_zero(value):
    x = leaf([0.0, 4.0])
    y = x.sqrt() * 1
    y[...] = value
    z = x * 1
    z.copy_(gs.as_tensor(value))
    assert autograd.grad(z.sum(), x)[0].tolist() == [0, 0]


def test_a_copy_has_a_node_of_its_own():
    source, target = leaf([1.0, 2.0]) * 1, gs.zeros(2, dtype=gs.float64)
    target.copy_(source)
    grads = autograd.grad((3 * target + source).sum(), [target, source])
    assert [grad.tolist() for grad in grads] == [[3, 3], [4, 4]]


def test_out_is_a_differentiable_write():
    x, buffer = leaf([1.0, 2.0]), gs.ones(4, dtype=gs.float64)
    gs.mul(x, x, out=buffer[1:3])
    assert autograd.grad((buffer * buffer).sum(), x)[0].tolist() == [4, 32]


def test_masks_and_repeated_indices():
    def program(x, v):
        y = x * 1
        y[gs.tensor([True, False, True])] = v[0]
        y[[1, 1]] = v
        return y.index_put_((gs.tensor([2, 2]),), v * v, accumulate=True) * x

    inputs = leaf([1.0, 2.0, 3.0]), leaf([4.0, 5.0])
    assert autograd.gradcheck(program, inputs, check_forward_ad=True)
    assert autograd.gradgradcheck(program, inputs)


@pytest.mark.parametrize(
    "write",
    [
        lambda t: t.add_(1),
        lambda t: t[1].zero_(),
        lambda t: t.detach().mul_(2),
        lambda t: t.data.__setitem__([0], 3.0),
        lambda t: gs.neg(t, out=t),
        lambda t: gs.from_numpy(t.numpy()).fill_(0),
    ],
)
def test_any_write_to_a_saved_value_is_named(write):
    weight = gs.tensor([3.0, 4.0]).double()
    y = (leaf([1.0, 2.0]) * weight).sum()
    write(weight)
    with pytest.raises(RuntimeError, match=r"`other`.*MulBackward0.*version 1.*version 0"):
        y.backward()


def test_a_write_to_a_saved_scalar_or_index_is_noticed():
    x = leaf([1.0, 2.0])
    total, index = x.sum(), gs.tensor([0])
    square, picked = total * total, x[index].sum()
    total += 1
    index += 1
    for root in (square, picked):
        with pytest.raises(RuntimeError, match="in-place"):
            root.backward()


def test_only_the_saved_elements_are_guarded():
    x, table = leaf([1.0, 1.0]), gs.tensor([[1.0, 2.0], [3.0, 4.0]]).double()
    y = (x * table[:, 0]).sum()
    table[:, 1] = 0
    table[[0, 1], [1, 1]] = 9
    assert autograd.grad(y, x, retain_graph=True)[0].tolist() == [1, 3]
    table[1] = 0
    with pytest.raises(RuntimeError, match="in-place"):
        y.backward()


def test_an_optimiser_step_between_forward_and_backward_is_noticed():
    w = leaf([1.0, 2.0])
    loss = (w * w).sum()
    with gs.no_grad():
        w -= 1
    with pytest.raises(RuntimeError, match="in-place"):
        loss.backward()


def test_a_failed_write_changes_neither_values_nor_versions():
    x = leaf([1.0, 2.0])
    y = x.exp()
    for key, value in [(slice(None), gs.ones(3)), ([0, 7], 1.0)]:
        with pytest.raises(RuntimeError):
            y[key] = value
    np.testing.assert_allclose(autograd.grad(y.sum(), x)[0], np.exp([1, 2]))


def test_writes_that_cannot_be_recorded_are_refused():
    x = leaf([1.0, 2.0])
    y = x * 1
    with gs.no_grad():
        unrecorded = y[:1]
    for target, message in [
        (x, "a leaf"),
        (x[:1], "view of a leaf"),
        (unrecorded, "no_grad"),
        (y.expand(3, 2), "one in memory"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            target.mul_(2)
    assert y.tolist() == x.tolist() == [1, 2]


@pytest.mark.parametrize("size", [2, 1000])
def test_an_ndarray_operand_is_remembered_as_it_was(size):
    x, data = leaf(np.ones(size)), np.ones(size)
    first = x * data
    data[:] = 10
    (first + x * data).sum().backward()
    np.testing.assert_array_equal(x.grad, 11)


def test_one_snapshot_serves_while_the_contents_stay():
    x, data, saved = leaf(np.ones(1000)), np.ones(1000), []
    with autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numpy()) or t, lambda t: t):
        graphs = [x * data, x * data]
        data[500] = np.nan
        graphs += [x * data, x * data]
    shared = [np.shares_memory(saved[at], saved[at + 1]) for at in range(3)]
    assert shared == [True, False, True]


def test_mutation_can_be_allowed_to_second_order():
    def program(x):
        with allow_mutation_on_saved_tensors():
            y, scale = x.exp(), x.sum()
            total = y * scale
            for _ in range(2):
                y[1:] += y[1:] * y[:-1]
                scale *= scale
                total = total + y * y * scale
        return total

    assert autograd.gradcheck(program, leaf([0.1, -0.2, 0.3]), check_forward_ad=True)
    assert autograd.gradgradcheck(program, leaf([0.1, -0.2, 0.3]))


def test_mutation_is_an_error_again_after_the_block():
    with allow_mutation_on_saved_tensors():
        y = leaf([1.0]).exp()
    y.add_(1)
    with pytest.raises(RuntimeError, match="in-place"):
        y.backward()


@pytest.mark.parametrize("source", [np.s_[1, 1:], np.s_[1:2, 1:]])
def test_a_write_reads_all_of_an_overlapping_value_first(source):
    values = np.arange(25.0).reshape(5, 5)
    tensor = gs.tensor(values)
    tensor[:4, 3] = tensor[source]
    values[:4, 3] = values[source].copy()
    assert tensor.tolist() == values.tolist()
