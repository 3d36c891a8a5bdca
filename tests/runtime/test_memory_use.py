"""What a pass allocates. Counts and bytes stand in for time, which benchmarks/scale.py measures."""

import tracemalloc

import numpy as np
import pytest

import gradsmith as gs
from runtime.kernels import buffers

STEPS = 60


def read_rows(x):
    return sum(x[i] * x[[i, 0]] for i in range(STEPS))


def write_rows(x):
    u = x.clone()
    for i in range(STEPS - 1):
        u[i + 1] = u[i].sin()
        u[[i + 1]] += x[i]
    return u


@pytest.mark.parametrize("loop", [read_rows, write_rows])
def test_a_loop_over_rows_does_not_make_a_whole_array_on_each_turn(loop, monkeypatch):
    x = gs.ones(STEPS, 4, requires_grad=True)
    loss, whole = loop(x).sum(), []
    for name in ("zeros", "copy"):

        def counted(*arguments, allocate=getattr(buffers, name)):  # noqa: B008
            array = allocate(*arguments)
            whole.append(array.shape == x.shape)
            return array

        monkeypatch.setattr(buffers, name, counted)
    loss.backward()
    assert 1 <= sum(whole) <= 3


def stencil(u):
    for _ in range(4):
        u[1:-1] += (u[2:] - 2 * u[1:-1] + u[:-2]).tanh()
    return u


def residual(u):
    for _ in range(4):
        u = u + u.sin() * u.sigmoid()
    return u


@pytest.mark.parametrize("function", [stencil, residual])
def test_backward_needs_at_most_four_arrays_beyond_what_is_saved(function):
    x = gs.tensor(np.linspace(0, 1, 1 << 18), requires_grad=True)
    function(x[:5].clone()).sum().backward()  # Loads the operators.
    x.grad = None
    tracemalloc.start()
    try:
        loss = function(x.clone()).sum()
        saved = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        loss.backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - saved <= 4 * x.nbytes + 50_000  # The rest is Python's objects.
