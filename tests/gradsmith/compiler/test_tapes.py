"""What the backward of a loop saves, and what it computes again."""

import itertools
import tracemalloc

import numpy as np
import pytest

import gradsmith as gs
from gradsmith._compiler import ir
from gradsmith._compiler.passes.tapes import cuts, pairs

close = np.testing.assert_allclose
PUSH = ir.Pattern("push")
WHOLE = ir.Pattern("full | clone | add | _slice_backward | where | logical_or | ne")


def compiled(function, *arrays, backend="numpy"):
    """The final graphs, once the gradients have been compared with eager ones."""
    graphs, argnums = [], tuple(range(len(arrays)))
    fast = gs.func.value_and_grad(gs.compile(function, backend=backend, fullgraph=True), argnums)
    value, grads = gs.func.value_and_grad(function, argnums)(*arrays)
    with ir.watching(lambda stage, code: graphs.append(code) if stage == "taped" else None):
        for _ in range(2):
            found = fast(*arrays)
            close(found[0], value, rtol=1e-12)
            for ours, theirs in zip(found[1], grads, strict=True):
                close(ours, theirs, rtol=1e-10, atol=1e-13)
    for graph in graphs:
        ir.verify(graph)
    return graphs


def in_loops(graph):
    return [inner for node in graph.nodes for r in node.regions for inner in ir.walk(r.nodes)]


def saved(graph):
    records = [node.operands for node in ir.walk(graph.nodes) if PUSH.fits(node)]
    return [value for record in records for value in record if value.dtype != object]


def stacks(graph):
    loops = [node for node in ir.walk(graph.nodes) if isinstance(node, ir.Loop)]
    return [value for loop in loops for value in loop.outputs[loop.carries :]]


def test_a_linear_stencil_saves_nothing():
    def heat(u):
        u = u.copy()
        for _ in range(100):
            u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum(u**2)

    (graph,) = compiled(heat, np.linspace(0, 1, 40) ** 2)
    assert in_loops(graph) and not saved(graph) and not stacks(graph)


def alignment(costs, gaps):
    table = np.zeros((len(costs) + 1, len(costs) + 1))
    for i in range(len(costs)):
        for j in range(len(costs)):
            if costs[i][j] > 0.5:
                table[i + 1][j + 1] = np.sin(table[i, j] * costs[i, j]) + table[i, j + 1]
            else:
                table[i + 1, j + 1] = np.logaddexp(table[i + 1, j], gaps[j])
            table[i + 1, j + 1] += gaps[i] * (gaps[j - 1] * table[i, j] if j > 0 else 0)
    return table[-1, -1]


def test_a_write_to_one_element_costs_one_element(backend):
    rng = np.random.default_rng(0)
    (graph,) = compiled(alignment, rng.random((30, 30)), rng.random(30), backend=backend)
    assert saved(graph) and not any(value.shape for value in saved(graph)) and not stacks(graph)
    assert not any(WHOLE.fits(node) and node.outputs[0].shape for node in in_loops(graph))
    assert sum(isinstance(node, ir.Loop) for node in ir.walk(graph.nodes)) == 4


def test_following_exact_zeros_costs_one_element_too():
    def roots(x):
        out = np.zeros(len(x))
        for i in range(1, len(x)):
            out[i] = out[i - 1] / 2 + np.where(x[i] > 0, np.sqrt(x[i]), 0)
        return out.sum()

    with np.errstate(invalid="ignore"):
        _, careful = compiled(roots, np.linspace(-1, 2, 200))
    assert not any(WHOLE.fits(node) and node.outputs[0].shape for node in in_loops(careful))


def forced(u, forces):
    path = []
    for t in range(7, 160, 3):
        u = np.tanh(u * forces[t]) + t / 100
        path.append(u[0])
    return np.sum(np.array(path) ** 2) + u.sum()


def settling(u, rate):
    while u.sum() > 1:
        u = u - rate[0] * np.sin(u) ** 2
    return np.sum(u**2)


def swept(u, weights):
    u = u.copy()
    for _ in range(21):
        for i in range(1, len(u)):
            u[i] = np.sin(u[:i] @ weights[:i] + u[i])
    return u.sum()


def scanned(u, rows):
    def step(u, row):
        return np.cos(u * row), u.sum()

    last, sums = gs.func.scan(step, u, rows)
    return last.sum() + (sums**2).sum()


@pytest.mark.parametrize(
    ("function", "budget"),
    [(forced, 4000), (settling, 4000), (settling, 1000), (swept, 30_000), (scanned, 4000)],
)
def test_a_checkpointed_loop_has_the_same_gradient(function, budget, backend, monkeypatch):
    monkeypatch.setattr(pairs, "BUDGET", budget)
    monkeypatch.setattr(pairs, "_SEGMENT", 1)
    u, others = np.linspace(0.2, 0.9, 20), np.linspace(0.3, 0.6, 161)
    (graph,) = compiled(function, u, others, backend=backend)
    backward = [node for node in graph.nodes if isinstance(node, ir.Scan) and node.reverse][-1]
    assert any(isinstance(node, ir.Scan) and not node.reverse for node in backward.body.nodes)


def test_checkpoints_bound_the_memory(monkeypatch):
    def decay(u):
        for _ in range(4000):
            u = u - u * u / 4000
        return u.sum()

    monkeypatch.setattr(pairs, "BUDGET", 1 << 22)
    gradient = gs.func.grad(gs.compile(decay, fullgraph=True))
    gradient(np.ones(1000))
    tracemalloc.start()
    found = gradient(np.ones(1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(found, 0.25, rtol=1e-3)
    assert peak < 4e6  # Every state together is 32 MB.


def test_a_tape_does_not_follow_a_later_write_to_an_argument(backend):
    def power(x):
        for _ in range(2000):
            x = x * gs.cos(x) + 1e-3
        return x

    fast, grads = gs.compile(power, backend=backend, fullgraph=True), []
    for function, is_written in ((power, False), (fast, True)):
        leaf = gs.tensor([0.1, 0.2], dtype=gs.float64, requires_grad=True)
        given = leaf * 1
        total = function(given).sum()
        if is_written:
            given.zero_()
        grads.append(gs.autograd.grad(total, leaf)[0].numpy())
    close(*grads, rtol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_the_cut_is_the_least_of_all(seed):
    rng, inner = np.random.default_rng(seed), range(6)
    pairs = itertools.product([cuts.SOURCE, *inner], [*inner, cuts.SINK])
    edges = [(a, b, int(rng.integers(1, 9))) for a, b in pairs if a != b and rng.random() < 0.4]

    def cost(side):
        return sum(size for tail, head, size in edges if tail not in side and head in side)

    sides = ({cuts.SINK, *chosen} for n in range(7) for chosen in itertools.combinations(inner, n))
    assert cost(cuts.sink_side(edges)) == min(map(cost, sides))


def short_runs(x):
    for i in range(len(x) - 3):
        j = 0
        while j < 3 and x[i + j] > 0:
            x[i + j] *= np.cos(x[i])
            j += 1
    return np.sum(x**2)


def two_halves(x):
    first, second = x[:30], x[:29:-1]
    for i in range(29):
        first[i] += np.sin(second[i - 1])
        if first[i] > 0:
            second[i] *= np.cos(first[i : i + 2].sum())
    return np.sum(x**2)


def reshaped(x):
    pairs = x.reshape(-1, 2)
    for i in range(1, 30):
        for j in range(30):
            if pairs[j, 1] > 0:
                pairs[i, 0] += np.sin(pairs[j, 0] * pairs[i - 1, 1]) / 30
    return np.sum(x**2)


def transposed(x):
    cube = x.reshape(2, 1, 30).copy()
    turned = cube.transpose(2, 0, 1)
    for i in range(1, 30):
        turned[i] += np.sin(turned[i - 1])
        cube[0, 0, i] *= np.cos(turned[i, 1, 0])
    return np.sum(cube**2)


def equal_gradients(x):
    y = np.cos(x)
    for i in range(1, 60):
        y[i] += x[i] + np.sin(y[i - 1])
    return np.sum(y**2)


@pytest.mark.parametrize(
    "function", [short_runs, two_halves, reshaped, transposed, equal_gradients]
)
def test_no_step_costs_the_whole_array(function):
    def on_a_copy(x):
        return function(x.copy())

    (graph,) = compiled(on_a_copy, np.random.default_rng(0).normal(size=60))
    made = [node.outputs[0] for node in in_loops(graph) if WHOLE.fits(node)]
    assert in_loops(graph) and not stacks(graph)
    assert all(value.size <= 2 for value in (*made, *saved(graph)))
