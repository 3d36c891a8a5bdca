"""Random programs with views, writes and hooks, against the same programs without mutation.

The reference keeps each buffer as a flat tensor and each view as an array of positions in it, which
NumPy works out. It reads by a product with a matrix of ones and zeros, and writes by another, so it
shares nothing with the code for views and writes.
"""

import contextlib
import itertools

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd

SHAPES = [(3, 4), (4,), (2, 3, 2), ()]
UNARY = ["sin", "tanh", "neg", "cos", "sigmoid"]


class Mutating:
    def start(self, tensor):
        return tensor.clone()

    def view(self, tensor, on_tensor, on_positions):
        return on_tensor(tensor)

    def read(self, tensor):
        return tensor

    def assign(self, tensor, key, value):
        tensor[key] = value

    def update(self, tensor, name, *operands):
        getattr(tensor, f"{name}_")(*operands)

    def into(self, tensor, first, second):
        gs.mul(first, second, out=tensor)

    def watch(self, tensor):
        if tensor.requires_grad:
            tensor.register_hook(lambda grad: grad.mul_(2) * 0.5)
            tensor.retain_grad()
            tensor.grad_fn.register_hook(lambda inputs, outputs: inputs)


class Careful(Mutating):
    """Mostly computes with copies, so that many of its programs overwrite nothing that is saved."""

    def __init__(self):
        self.reads = itertools.count(1)

    def read(self, tensor):
        return tensor.clone() if next(self.reads) % 4 else tensor


class Pure:
    def start(self, tensor):
        return [tensor.reshape(-1)], np.arange(tensor.numel()).reshape(tensor.shape)

    def view(self, handle, on_tensor, on_positions):
        return handle[0], np.asarray(on_positions(handle[1]))

    def read(self, handle):
        (buffer,), positions = handle
        return (gs.tensor(np.eye(len(buffer))[positions.ravel()]) @ buffer).reshape(positions.shape)

    def assign(self, handle, key, value):
        cell, positions = handle[0], np.asarray(handle[1][key])
        spread = np.zeros((len(cell[0]), positions.size))
        for source, position in enumerate(positions.ravel()):
            spread[position] = np.eye(positions.size)[source]  # The last write wins.
        flat = (value * gs.ones(positions.shape, dtype=gs.float64)).reshape(-1)
        cell[0] = cell[0] * gs.tensor(1 - spread.sum(1)) + gs.tensor(spread) @ flat

    def update(self, handle, name, *operands):
        self.assign(handle, ..., getattr(self.read(handle), name)(*operands))

    def into(self, handle, first, second):
        self.assign(handle, ..., first * second)

    def watch(self, handle):
        pass


def random_view(rng, layout):
    """The same view as a function of tensors and as a function of ndarrays."""
    axis = int(rng.integers(max(layout.ndim, 1)))
    choice = rng.integers(7) if layout.ndim else 0
    if choice == 0:
        return lambda t: t.unsqueeze(0), lambda a: a[None]
    if choice == 1 and layout.flags.c_contiguous:
        return lambda t: t.view(-1), lambda a: a.reshape(-1)
    if choice == 2:
        return lambda t: t.transpose(0, axis), lambda a: a.swapaxes(0, axis)
    if choice == 3 and layout.ndim == 2:
        return lambda t: t.diagonal(), np.diagonal
    at = int(rng.integers(layout.shape[axis]))
    if choice == 4:
        return lambda t: t.unbind(axis)[at], lambda a: a[(slice(None),) * axis + (at, ...)]
    part = rng.choice([at, slice(at, None), slice(at, None, -1), slice(None, None, 2)])
    key = (slice(None),) * axis + (part, ...)
    return lambda t: t[key], lambda a: a[key]


def run(seed, machine, inputs):
    rng = np.random.default_rng(seed)
    starts = [*inputs, gs.ones(3, 2, dtype=gs.float64)]
    values = [(machine.start(x), np.empty(x.shape)) for x in starts]

    def pick():
        return values[rng.integers(len(values))]

    def operand(shape):
        fitting = [v for v, layout in values if layout.shape in (shape, shape[1:], ())]
        return machine.read(fitting[rng.integers(len(fitting))])

    loss = 0
    for _ in range(14):
        handle, layout = pick()
        action = rng.integers(11)
        if action < 3:
            on_tensor, on_array = random_view(rng, layout)
            values.append((machine.view(handle, on_tensor, on_array), on_array(layout)))
        elif action == 3:
            machine.update(handle, rng.choice(UNARY))
        elif action == 4:
            machine.update(handle, rng.choice(["mul", "add", "sub"]), operand(layout.shape))
        elif action == 5:
            machine.assign(handle, ..., operand(layout.shape))
        elif action == 6 and layout.ndim:
            key = (
                rng.integers(len(layout), size=3)
                if rng.integers(2)
                else rng.random(layout.shape) < 0.5
            )
            machine.assign(handle, key, operand(layout[key].shape).sin())
        elif action == 7:
            machine.into(handle, machine.read(handle).cos(), operand(layout.shape))
        elif action == 8:
            fresh = (machine.read(handle) * operand(layout.shape)).contiguous()
            values.append((machine.start(fresh), np.empty(layout.shape)))
        elif action == 9:
            machine.watch(handle)
        else:
            loss = loss + machine.read(handle).sin().sum()
    for handle, layout in values:
        loss = loss + (machine.read(handle).sin() * gs.tensor(rng.normal(size=layout.shape))).sum()
    return loss


def problem(seed):
    rng = np.random.default_rng([seed, 1])
    draw = lambda: tuple(gs.tensor(rng.normal(size=shape)) for shape in SHAPES)  # noqa: E731

    def mutating(*inputs):
        with autograd.graph.allow_mutation_on_saved_tensors():
            return run(seed, Mutating(), inputs)

    return mutating, lambda *inputs: run(seed, Pure(), inputs), draw(), draw()


def gradients(function, inputs, create_graph=False):
    leaves = [x.clone().requires_grad_() for x in inputs]
    loss = function(*leaves)
    return leaves, autograd.grad(loss, leaves, create_graph=create_graph, materialize_grads=True)


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one.detach(), other.detach(), atol=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_reverse_mode(seed):
    mutating, pure, inputs, _ = problem(seed)
    with autograd.sorted_accumulation() if seed % 3 == 0 else contextlib.nullcontext():
        assert_same(gradients(mutating, inputs)[1], gradients(pure, inputs)[1])


def test_without_leave_to_mutate_it_is_right_or_an_error():
    refused = 0
    for seed in range(100, 180):
        _, pure, inputs, _ = problem(seed)
        try:
            _, found = gradients(lambda *leaves, seed=seed: run(seed, Careful(), leaves), inputs)
        except RuntimeError as error:
            assert "modified by an in-place operation" in str(error)
            refused += 1
        else:
            assert_same(found, gradients(pure, inputs)[1])
    assert 10 < refused < 60


@pytest.mark.parametrize("seed", range(200, 230))
def test_second_order_in_every_order_of_modes(seed):
    mutating, pure, inputs, directions = problem(seed)
    everything = tuple(range(len(inputs)))
    expected = gs.func.hvp(pure, inputs, directions)
    leaves, slopes = gradients(mutating, inputs, create_graph=True)
    along = sum((slope * v).sum() for slope, v in zip(slopes, directions, strict=True))
    assert_same(autograd.grad(along, leaves, materialize_grads=True), expected)
    assert_same(gs.func.jvp(gs.func.grad(mutating, everything), inputs, directions)[1], expected)

    def slope(*primals):
        return gs.func.jvp(mutating, primals, directions)[1]

    assert_same(gs.func.grad(slope, everything)(*inputs), expected)
    curvature = sum((product * v).sum() for product, v in zip(expected, directions, strict=True))
    assert_same([gs.func.jvp(slope, inputs, directions)[1]], [curvature])


@pytest.mark.parametrize("seed", range(300, 340))
def test_forward_mode(seed):
    mutating, pure, inputs, directions = problem(seed)
    slopes = gradients(pure, inputs)[1]
    expected = sum((slope * v).sum() for slope, v in zip(slopes, directions, strict=True))
    assert_same(gs.func.jvp(mutating, inputs, directions), [pure(*inputs), expected])
