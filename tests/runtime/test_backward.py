"""Roots, seeds, inputs, accumulators, failures and threads."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd

SIZES = [3, 5000, 100_000]  # Each side of the sizes at which buffers start to be reused.


def leaf(values, dtype=np.float64):
    return gs.tensor(np.array(values, dtype), requires_grad=True)


def test_roots_have_their_own_seeds_and_one_may_feed_another():
    x = leaf([2.0, 3.0])
    square = x * x
    autograd.backward([square, square.sum() * 5, square], [gs.tensor([1.0, 2.0]), None, x.detach()])
    assert x.grad.tolist() == [4 * (1 + 5 + 2), 6 * (2 + 5 + 3)]


def test_every_public_name_loads():
    assert all(getattr(autograd, name) for name in autograd.__all__)
    assert not hasattr(autograd, "no_such_name")


def test_a_root_may_be_a_leaf():
    x = autograd.Variable(leaf(1.0) * 2, requires_grad=True)
    autograd.backward([x, x * 3])
    assert x.grad.item() == 4
    assert autograd.grad(x, x)[0].item() == 1


def test_constant_roots_are_skipped_unless_all_are():
    x, constant = leaf(2.0), gs.tensor(1.0)
    autograd.backward([constant, x * 3])
    assert x.grad.item() == 3
    with pytest.raises(RuntimeError, match="does not require grad"):
        autograd.backward([constant])


@pytest.mark.parametrize(
    ("seed", "message"),
    [
        (None, "real scalar"),
        (gs.ones(3), r"float32\[3\]"),
        (gs.ones(2, dtype=gs.complex64), "complex64"),
        ([gs.ones(2), gs.ones(2)], "1 tensors and 2 gradients"),
        (1.0, "must be a tensor"),
    ],
)
def test_a_bad_seed_changes_nothing(seed, message):
    x = leaf([1.0, 2.0])
    with pytest.raises(RuntimeError, match=message):
        autograd.backward(x * 2, seed)
    assert x.grad is None


def test_a_freed_graph_says_what_to_pass():
    x = leaf(0.0)
    y = x.exp()
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="ExpBackward0.*retain_graph=True"):
        y.backward()
    assert x.grad.item() == 2


def test_backward_to_inputs_fills_those_alone():
    a, b = leaf(2.0), leaf(3.0)
    middle = a * b
    (middle * middle).backward(inputs=[a, middle])
    assert (a.grad.item(), middle.grad.item(), b.grad) == (36, 12, None)


def test_grad_of_a_value_and_of_its_ancestor():
    x = leaf(3.0)
    y = x * x
    dy, dx, again = autograd.grad(y * x, [y, x, x])
    assert (dy.item(), dx.item(), x.grad) == (3, 27, None)
    dx.zero_()
    assert again.item() == 27


def test_grad_does_not_need_the_history_before_its_inputs():
    x = leaf(1.0)
    middle = x.exp()
    middle.backward()  # Frees it.
    assert autograd.grad(middle * 4, middle)[0].item() == 4


@pytest.mark.parametrize("order", [contextlib.nullcontext, autograd.sorted_accumulation])
def test_a_computed_input_is_captured_however_many_slices_reach_it(order):
    middle = leaf([1.0, 2.0, 3.0]) * 1
    with order():
        (found,) = autograd.grad((middle[1:] * middle[:-1]).sum() + middle[0], middle)
    assert found.tolist() == [3, 4, 2]


def test_unused_inputs():
    x, unused = leaf(1.0), leaf([1.0, 2.0])
    with pytest.raises(RuntimeError, match="input 1.*allow_unused"):
        autograd.grad(x * 2, [x, unused])
    assert autograd.grad(x * 2, [x, unused], allow_unused=True)[1] is None
    assert autograd.grad(x * 2, unused, materialize_grads=True)[0].tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="does not require grad"):
        autograd.grad(x * 2, gs.ones(1))


def test_a_dict_of_inputs_gives_a_dict():
    x = leaf(3.0)
    assert autograd.grad(x * x, {"x": x})["x"].item() == 6


@pytest.mark.parametrize(("dtype", "rows"), [(np.float16, 6000), (np.float32, 500_000)])
def test_a_long_broadcast_is_undone_without_losing_digits(dtype, rows):
    bias = leaf([1.0, 1.0], dtype)
    (gs.zeros(rows, 2, dtype=bias.dtype) + bias).backward(gs.full((rows, 2), 0.1, dtype=bias.dtype))
    np.testing.assert_allclose(bias.grad, rows / 10, rtol=50 * np.finfo(dtype).eps)


def test_create_graph_accumulates_a_differentiable_grad():
    x = leaf(2.0)
    (x**3).backward(create_graph=True)
    (x**2).backward(create_graph=True)
    assert autograd.grad(x.grad, x)[0].item() == 6 * 2 + 2


def test_the_gradient_is_differentiable_by_its_seed():
    x, seed = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    (slope,) = autograd.grad(x * x, x, seed, create_graph=True)
    assert autograd.grad(slope.sum(), seed)[0].tolist() == [2, 4]


@pytest.mark.parametrize("size", SIZES)
def test_gradients_share_no_memory_with_each_other_or_the_seed(size):
    a, b, c = (leaf(np.ones(size)) for _ in range(3))
    seed = gs.tensor(np.full(size, 2.0))
    middle = a + b
    middle.retain_grad()
    (middle + c + a).backward(seed)
    held = [t.numpy() for t in (a.grad, b.grad, c.grad, middle.grad, seed)]
    assert [array[0] for array in held] == [4, 2, 2, 2, 2]
    assert not any(np.shares_memory(p, q) for i, p in enumerate(held) for q in held[:i])


@pytest.mark.parametrize("size", SIZES)
def test_a_branch_that_reuses_its_buffer_leaves_its_sibling_alone(size):
    values = np.linspace(0, 1, size)
    x, y = leaf(values), leaf(values)
    ((x.sin().exp() + y.cos()) * 2).sum().backward()
    np.testing.assert_allclose(x.grad, 2 * np.exp(np.sin(values)) * np.cos(values))
    np.testing.assert_allclose(y.grad, -2 * np.sin(values))


def test_a_seed_that_is_some_leaf_s_grad_is_read_before_it_grows():
    a, b = leaf([1.0, 1.0]), leaf([1.0, 1.0])
    a.grad = gs.tensor([1.0, 2.0]).double()
    (a + b * 3).backward(a.grad)
    assert (a.grad.tolist(), b.grad.tolist()) == ([2, 4], [3, 6])


def test_a_grad_can_be_written_to_although_it_came_from_a_broadcast():
    x = leaf(np.ones((2, 3)))
    x.sum().backward()
    x.grad[0, 0] = 5
    assert x.grad.tolist() == [[5, 1, 1], [1, 1, 1]]


def test_the_sorted_accumulator_orders_slices_among_dense_gradients():
    x = leaf([1.0, 1.0], np.float32)
    roots = [(x * 1.0).sum(), x[0] * -1e8, x[0] * 1e8]
    with autograd.sorted_accumulation():
        autograd.backward(roots)
    assert x.grad.tolist() == [1, 1]


def test_an_exception_keeps_its_type_and_gains_the_node():
    class Stop(Exception):
        pass

    def fail(grad):
        raise Stop("no")

    x = leaf(1.0)
    y = x.exp()
    with y.register_hook(fail), pytest.raises(Stop, match="no.*ExpBackward0"):
        y.backward()
    assert gs.is_grad_enabled()
    y.backward()
    assert x.grad.item() == pytest.approx(np.e)


def test_a_pass_can_start_inside_another():
    x, inner = leaf(2.0), leaf(5.0)

    def nested(grad):
        with gs.enable_grad():
            return grad * autograd.grad(inner * inner, inner)[0]

    y = x * 3
    y.register_hook(nested)
    y.backward()
    assert x.grad.item() == 30


def test_threads_share_one_retained_graph():
    x = leaf(np.ones(3000))
    y = (x * x)[::2].sum() + (x * 2).sum()
    threads = [
        threading.Thread(target=lambda: [y.backward(retain_graph=True) for _ in range(25)])
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(x.grad, np.tile([400, 200], 1500))


def test_saved_values_are_freed_as_the_pass_goes():
    data = np.ones(3)
    alive, seen = weakref.ref(data), []
    x = leaf([1.0, 2.0, 3.0])
    early = x * 2
    early.register_hook(lambda grad: seen.append(alive()))
    loss = (early * gs.from_numpy(data)).sum()
    del data
    loss.backward()
    assert seen == [None]


def test_no_kind_of_graph_needs_the_cycle_collector():
    class Keep(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.result = result = x * 2
            ctx.save_for_backward(result)
            return result

        backward = staticmethod(lambda ctx, grad: 2 * grad)

    def build():
        x = leaf([1.0, 2.0, 3.0, 4.0])
        y = Keep.apply(x.exp()).clone()
        y.retain_grad()
        first, second = y.chunk(2)
        y[0] = first[1] * second[1]
        y.sort().values.tanh().sum().backward(create_graph=True)
        return [weakref.ref(item) for item in (x, y, y.grad_fn, x.grad, first)]

    build()
    gc.collect()
    gc.disable()
    try:
        assert [reference() for reference in build()] == [None] * 5
    finally:
        gc.enable()


def test_a_deep_graph_runs_and_is_freed_without_recursion():
    x = leaf([1.0, 1.0])
    y, view = x.clone(), x
    for _ in range(5000):
        y[0] = y[1] + 1
        view = view[:]
    assert autograd.grad(y.sum() + view.sum(), x)[0].tolist() == [1, 3]
    del y, view
