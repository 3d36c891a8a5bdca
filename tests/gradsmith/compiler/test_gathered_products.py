"""A loop's products of rows and columns become one, with the same values and gradients."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith._compiler import ir

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def driven(a, b):
    def step(h, row):
        h = gs.tanh(h + (b[:5] @ row) * (row @ b.T[:, 1:6]) + row @ b[0])
        return h, h

    return gs.func.scan(step, gs.zeros(5, dtype=a.dtype), a)[1].sum() + (a.T @ a).sin().sum()


def products_in_loops(function, *arguments):
    found = []

    def note(stage, code):
        if stage == "before_derivation":
            inner = [n for loop in code.nodes for r in loop.regions for n in ir.walk(r.nodes)]
            found.append((bool(inner), sum(map(ir.Pattern("matmul").fits, inner))))

    with ir.watching(note):
        got = gs.func.value_and_grad(gs.compile(function, fullgraph=True), (0, 1))(*arguments)
    value, grads = gs.func.value_and_grad(function, (0, 1))(*arguments)
    for one, other in zip([got[0], *got[1]], [value, *grads], strict=True):
        np.testing.assert_allclose(one, other, 1e-9, 1e-9)
    assert found[-1][0]
    return found[-1][1]


def draw():
    return np.random.default_rng(0).normal(size=(2, 70, 70)) / 4


def test_the_rows_of_a_sequence_are_multiplied_all_at_once():
    assert products_in_loops(driven, *map(gs.tensor, draw())) == 0


def triangle(a, b):
    out = np.zeros(a.shape)
    for i in range(69):
        out[i, i + 1 :] = a[:, i] @ a[:, i + 1 :] + b[i + 1 :, 3:] @ a[i, 3:]
        out[:, i] += a[i] @ b + b[:, :-1].T[1] @ a[:, i] + a[i] @ b[0]
    return np.sum(np.sin(out))


def diagonal(a, b):
    total = 0.0
    for i in range(70):
        total += np.sin(a[i] @ b[:, i]) + np.sum(a[i, :i] @ b[:i])
    return total


def test_slices_of_arrays_that_do_not_change_are_slices_of_their_product():
    assert products_in_loops(triangle, *draw()) == 0


def test_a_product_stays_in_the_loop_if_most_of_the_large_one_would_be_wasted_or_wrong():
    assert products_in_loops(diagonal, *draw()) == 2
