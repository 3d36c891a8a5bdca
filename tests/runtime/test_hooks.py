"""Hooks on tensors, nodes, leaves, passes and saved values."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd
from gradsmith.autograd.graph import saved_tensors_hooks


def leaf(values):
    return gs.tensor(np.array(values, float), requires_grad=True)


def test_every_kind_of_hook_runs_in_its_turn_and_can_be_removed():
    x, events = leaf(2.0), []
    y = x * 3
    note = lambda name: lambda *_: events.append(name)  # noqa: E731
    handles = [
        x.register_post_accumulate_grad_hook(note("accumulated")),
        x.register_hook(note("leaf")),
        y.grad_fn.register_hook(note("after")),
        y.grad_fn.register_prehook(note("before")),
        y.register_hook(note("tensor")),
        y.register_hook(lambda _: autograd.queue_callback(note("end")) and None),
        y.register_hook(lambda _: autograd.queue_callback(note("cancelled")).remove()),
    ]
    y.backward(retain_graph=True)
    assert events == ["tensor", "before", "after", "leaf", "accumulated", "end"]
    for handle in handles:
        handle.remove()
    y.backward()
    assert len(events) == 6


def test_a_callback_needs_a_pass():
    with pytest.raises(RuntimeError, match="during a backward pass"):
        autograd.queue_callback(print)


def test_node_hooks_replace_gradients():
    a, b = leaf([2.0, 2.0]), leaf(5.0)
    y = a * b
    y.grad_fn.register_prehook(lambda outputs: (outputs[0] * 10,))
    y.grad_fn.register_hook(lambda inputs, outputs: (inputs[0] + 1, inputs[1] + outputs[0][0]))
    y.sum().backward()
    assert (a.grad.tolist(), b.grad.item()) == ([51, 51], 50)


def test_hooks_on_a_node_with_several_outputs():
    class Unbind(autograd.Function):
        forward = staticmethod(lambda ctx, x: x.unbind())
        backward = staticmethod(lambda ctx, *grads: gs.stack(grads))

    x, seen = leaf([1.0, 2.0, 3.0]), []
    first, second, _ = Unbind.apply(x)
    second.register_hook(lambda grad: grad * 10)
    first.grad_fn.register_prehook(
        lambda grads: seen.extend(g if g is None else g.item() for g in grads)
    )
    (first + 2 * second).backward()
    assert (seen, x.grad.tolist()) == ([1, 20, None], [1, 20, 0])


def test_a_hook_sees_the_gradient_of_a_slice_in_full():
    x, seen = leaf([1.0, 2.0, 3.0]), []
    y = x[1]
    y.grad_fn.register_hook(lambda inputs, _: seen.append(inputs[0].tolist()))
    x.register_hook(lambda grad: seen.append(grad.tolist()))
    y.backward()
    assert seen == [[0, 1, 0]] * 2


def test_retain_grad_and_grad_see_what_the_hooks_made():
    y = leaf(1.0) * 2
    y.retain_grad()
    y.register_hook(lambda grad: grad * 7)
    assert autograd.grad(y * 1, y)[0].item() == 7
    (y * 1).backward()
    assert y.grad.item() == 7 + 7


def test_a_hook_stays_with_the_value_that_it_was_put_on():
    seen = []
    y = leaf(1.0) * 1
    y.register_hook(lambda grad: seen.append(grad.item()))
    y.mul_(5)
    y.backward()
    assert seen == [5]


def test_a_hook_may_keep_its_gradient():
    x, kept = leaf(np.ones(100_000)), []
    y = x.exp()
    y.register_hook(kept.append)
    (y * 3).sum().backward()
    np.testing.assert_array_equal(kept[0], 3)


def test_a_hook_is_differentiated_under_create_graph():
    x = leaf(3.0)
    y = x * x
    with y.register_hook(lambda grad: grad * x):
        (slope,) = autograd.grad(y, x, create_graph=True)
    assert (slope.item(), autograd.grad(slope, x)[0].item()) == (18, 12)


@pytest.mark.parametrize("wrong", [lambda g: g[:1], lambda g: g.float(), lambda g: 1.0])
def test_a_hook_must_return_something_like_its_gradient(wrong):
    x = leaf([1.0, 2.0])
    x.register_hook(wrong)
    with pytest.raises(RuntimeError, match=r"float64\[2\]"):
        x.sum().backward()


def test_an_optimiser_can_step_from_a_post_accumulate_hook():
    def step(parameter):
        parameter.detach().sub_(parameter.grad)
        parameter.grad = None

    a, b = leaf(2.0), leaf(3.0)
    for parameter in (a, b):
        parameter.register_post_accumulate_grad_hook(step)
    (a * b * b).backward()
    assert (a.item(), b.item(), a.grad) == (2 - 9, 3 - 12, None)


def test_saved_values_can_live_elsewhere_to_second_order(tmp_path):
    def pack(tensor):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, tensor.numpy())
        return path

    x = leaf([0.5, 1.0])
    with saved_tensors_hooks(pack, lambda path: gs.from_numpy(np.load(path))):
        y = x.exp().sin().sum()
    assert len(list(tmp_path.iterdir())) == 2
    (slope,) = autograd.grad(y, x, create_graph=True)
    e = np.exp([0.5, 1.0])
    np.testing.assert_allclose(autograd.grad(slope.sum(), x)[0], e * np.cos(e) - e * e * np.sin(e))


def test_the_innermost_saved_tensor_hooks_apply():
    seen = []
    with saved_tensors_hooks(lambda t: seen.append("outer") or t, lambda t: t):
        with saved_tensors_hooks(lambda t: seen.append("inner") or t, lambda t: t):
            leaf(1.0).exp()
        leaf(1.0).exp()
    leaf(1.0).exp()
    assert seen == ["inner", "outer"]


def test_a_write_is_noticed_through_hooks_that_keep_the_original():
    x = leaf([1.0, 2.0])
    with saved_tensors_hooks(lambda t: t, lambda t: t):
        kept = x.exp()
    with saved_tensors_hooks(gs.clone, lambda t: t):
        copied = x.exp()
    kept.add_(1)
    copied.add_(1)
    with pytest.raises(RuntimeError, match="in-place"):
        kept.sum().backward()
    np.testing.assert_allclose(autograd.grad(copied.sum(), x)[0], np.exp([1, 2]))


def test_an_unpack_hook_is_checked():
    with saved_tensors_hooks(lambda t: t, lambda t: t[:1]):
        y = leaf([1.0, 2.0]).exp()
    with pytest.raises(RuntimeError, match="unpack hook"):
        y.sum().backward()
