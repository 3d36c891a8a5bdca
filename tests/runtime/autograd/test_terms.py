"""A Jacobian whose batch is kept as a short sum is the one that plain passes give row by row."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import func
from runtime.autograd.batching import terms

N = 24
rng = np.random.default_rng(0)
DATA, MATRIX = rng.normal(size=N), rng.normal(size=(N, N)) / 5
PICKS = rng.integers(0, N, N)


def stencil(x, y):
    r = 2 * x
    r[1:] -= y[:-1]
    r[:-1] -= x[1:] ** 2
    return r


def element(x, y):
    r = x.copy()
    r[3] = y[5] * x[0]
    return r


STEPS = [
    lambda x, y: np.tanh(x) * DATA,
    lambda x, y: x * y - y / 3,
    lambda x, y: np.where(DATA > 0, x, np.sin(y)),
    lambda x, y: np.maximum(x, 0) + np.sqrt(np.maximum(y, 0)),
    lambda x, y: np.concatenate([x[5:], y[:5] * 2]),
    lambda x, y: np.roll(x, 2) + y[::-1],
    lambda x, y: x.reshape(4, 6).T.ravel() + y,
    lambda x, y: (x.reshape(4, 6) * y[:6]).ravel(),
    lambda x, y: np.cos(x[:, None] * y[:3]).sum(1),
    lambda x, y: np.pad(x[2:] - 2 * x[1:-1] + y[:-2], 1),
    lambda x, y: np.stack([x[::2], y[1::2]], 1).reshape(N),
    lambda x, y: x[PICKS] * y,
    lambda x, y: np.sin(MATRIX @ x),
    lambda x, y: x @ MATRIX + y.sum() / N,
    lambda x, y: x.astype(np.float32).astype(float) + y[0],
    stencil,
    element,
]


def program(seed):
    steps = [STEPS[at] for at in np.random.default_rng(seed).integers(0, len(STEPS), 4)]

    def function(x):
        before = x
        for step in steps:
            x, before = step(x, before), x
        return x

    return function


@pytest.mark.parametrize("seed", [*range(14), 139])
def test_random_programs(seed):
    function, x = program(seed), rng.normal(size=N)
    expected = func.jacrev(function, chunk_size=1)(x)
    found = [func.jacrev(function), func.jacfwd(function), func.jacrev(function, chunk_size=10)]
    if seed % 5 == 0:
        found += [gs.compile(jacobian, fullgraph=True) for jacobian in found[:2]]
    for jacobian in found:
        np.testing.assert_allclose(jacobian(x), expected, 1e-5, 1e-6, equal_nan=False)
    sparse = func.sparse_jacobian(function)(x).toarray()
    np.testing.assert_allclose(sparse, expected, 1e-5, 1e-6, equal_nan=False)


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd])
def test_a_pointwise_chain_makes_one_stack(transform, monkeypatch):
    made, original = [], terms._multiplied_out
    monkeypatch.setattr(terms, "_multiplied_out", lambda box: made.append(1) or original(box))
    x = rng.normal(size=N)
    jacobian = transform(lambda x: np.exp(np.sin(x[1:]) * x[:-1]))(x)
    np.testing.assert_allclose(
        jacobian.diagonal(), np.exp(np.sin(x[1:]) * x[:-1]) * np.sin(x[1:]), 1e-12
    )
    assert len(made) == 1
