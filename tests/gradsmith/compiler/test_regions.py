"""Branches and while loops, on graphs that are built by hand.

A function that replays such a graph is run eagerly, compiled and exported. The oracle is the same
mathematics in plain Python, which the engine differentiates step by step.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.building import evaluated
from gradsmith._compiler.guards.world import World
from gradsmith._compiler.passes.simplification import simplified
from gradsmith._compiler.trace.replay import replay

DOUBLE, BOOL = np.dtype(np.float64), np.dtype(bool)


class Sketch:
    """A graph that is being built. Its inputs are like the values that it is given."""

    def __init__(self, *likes):
        self.inputs = tuple(ir.Value(like.shape, like.dtype) for like in likes)
        self.nodes = []

    def __call__(self, name, *arguments):
        self.nodes.append(ir.call(name, *arguments))
        return self.nodes[-1].outputs[0]

    def total(self, value):
        return self("sum", value, None, False, None)

    def nested(self, node, *arguments):
        self.nodes.append(node.replace(arguments=arguments, outputs=ir.outputs_of(node)))
        return self.nodes[-1].outputs

    def graph(self, *outputs):
        return ir.Graph(self.inputs, tuple(self.nodes), outputs)


VECTOR, SCALAR, FLAG = ir.Value((3,), DOUBLE), ir.Value((), DOUBLE), ir.Value((), BOOL)


def add_branch(g, x, w):
    then, otherwise = Sketch(FLAG, x, w), Sketch(FLAG, x, w)
    root = then("sqrt", then.total(then.inputs[1]))
    product = otherwise("mul.Tensor", otherwise("sin", otherwise.inputs[1]), otherwise.inputs[2])
    arms = then.graph(then("mul.Tensor", then.inputs[1], root)), otherwise.graph(product)
    return g.nested(ir.Branch(*arms), g("gt.Scalar", g.total(x), 0), x, w)[0]


def branch(x, w):
    return x * x.sum().sqrt() if x.sum() > 0 else x.sin() * w


def add_while(g, x, w, add_step=lambda g, x, w: x):
    def goes_on(sketch, value):
        return sketch("lt.Scalar", sketch.total(sketch("mul.Tensor", value, value)), 20)

    body = Sketch(FLAG, x, w)
    _, old, rate = body.inputs
    new = body("add.Tensor", body("cosh", rate), body("abs", add_step(body, old, rate)), 1)
    new = body("mul.Tensor", new, body("cosh", body("sin", old)))
    return g.nested(ir.While(body.graph(goes_on(body, new), new), 2), goes_on(g, x), x, w)[1]


def growth(x, w, step=lambda x, w: x):
    while (x * x).sum() < 20:
        x = (w.cosh() + step(x, w).abs()) * x.sin().cosh()
    return x


def add_scan_of_whiles(g, x, w):
    body = Sketch(x, w)
    step = body.graph(body("sin", add_while(body, *body.inputs)))
    return g.nested(ir.Scan(step, 3, False, 1, 0), x, w)[0]


def scan_of_whiles(x, w):
    for _ in range(3):
        x = growth(x, w).sin()
    return x


CASES = {
    "branch": (add_branch, branch),
    "while": (add_while, growth),
    "branch in while": (lambda *a: add_while(*a, add_branch), lambda x, w: growth(x, w, branch)),
    "while in scan": (add_scan_of_whiles, scan_of_whiles),
}
# They take either arm, and no step, one or several.
POINTS = [
    ([4.0, 3, -1], [0.1, 0.2, 0.3]),
    ([-0.1, 0.2, -0.3], [0.3, -0.2, 0.1]),
    ([1.0, 2, 1],) * 2,
]


def losses(case):
    add, plain = CASES[case]
    g = Sketch(VECTOR, VECTOR)
    graph = g.graph(add(g, *g.inputs))
    ir.verify(graph)

    def replayed(x, w):
        return (run(graph, x, w) * w).sin().sum()

    return replayed, lambda x, w: (plain(x, w) * w).sin().sum()


def run(graph, *inputs):
    return replay(graph, inputs)[0]


@pytest.fixture(autouse=True)
def graphs_are_taken_on_trust(monkeypatch):
    """A trace would otherwise make a twin of the graph, which is no data of the function's."""
    made = World._made
    monkeypatch.setattr(
        World, "_made", lambda w, v, at: v if isinstance(v, ir.Graph) else made(w, v, at)
    )


def tensors(point):
    return [gs.tensor(values, dtype=gs.float64) for values in point]


def assert_agree(function, oracle, points=POINTS):
    for point in points:
        (value, grads), expected = (
            gs.func.value_and_grad(f, (0, 1))(*tensors(point)) for f in (function, oracle)
        )
        assert_allclose(value.item(), expected[0].item())
        assert_allclose(gs.stack(grads).numpy(), gs.stack(expected[1]).numpy(), 1e-9, 1e-12)


def steepness(function):
    return lambda x, w: sum((g * g).sum() for g in gs.func.grad(function, (0, 1))(x, w))


@pytest.mark.parametrize("case", CASES)
def test_a_replay_has_derivatives_of_the_first_and_second_order(case):
    replayed, plain = losses(case)
    assert_agree(replayed, plain)
    assert_agree(steepness(replayed), steepness(plain))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("first", [0, 1])
def test_one_trace_serves_every_way_through_the_regions(case, first, backend):
    replayed, plain = losses(case)
    compiled = gs.compile(replayed, backend=backend, fullgraph=True)
    assert_agree(compiled, plain, POINTS[first:] + POINTS[:first])
    assert len(compiled.used) == 1


@pytest.mark.parametrize("case", [case for case in CASES if case != "while in scan"])
def test_a_derivative_of_regions_is_differentiated_in_its_turn(case):
    replayed, plain = losses(case)
    assert_agree(gs.compile(steepness(replayed), fullgraph=True), steepness(plain))


@pytest.mark.parametrize("case", CASES)
def test_regions_are_exported_as_statements(case):
    replayed, plain = losses(case)
    source, module = gs.export(replayed, *tensors(POINTS[0])), {}
    assert ("else:" if case == "branch" else "while ") in source
    exec(source, module)
    for point in POINTS:
        value, grads = module["value_and_grad"](*map(np.array, point))
        expected = gs.func.value_and_grad(plain, (0, 1))(*tensors(point))
        assert_allclose(value, expected[0].item())
        assert_allclose(grads, gs.stack(expected[1]).numpy(), 1e-9, 1e-12)


def test_an_arm_that_is_not_taken_raises_nothing():
    matrix = ir.Value((2, 2), DOUBLE)
    g, then, otherwise = Sketch(matrix), Sketch(FLAG, matrix), Sketch(FLAG, matrix)
    inverse = then.graph(then("linalg_inv", then.inputs[1]))
    is_regular = g("ne.Scalar", g.total(g.inputs[0]), 0)
    node = ir.Branch(inverse, otherwise.graph(otherwise.inputs[1]))
    graph = g.graph(*g.nested(node, is_regular, *g.inputs))
    slope = gs.func.grad(gs.compile(lambda x: run(graph, x).sum(), fullgraph=True))
    assert slope(gs.zeros(2, 2, dtype=gs.float64)).tolist() == [[1, 1], [1, 1]]
    assert slope(2 * gs.eye(2, dtype=gs.float64)).tolist() == [[-0.25, -0.25], [-0.25, -0.25]]


def test_a_while_loop_stacks_a_row_for_each_step_that_it_takes():
    g, body = Sketch(SCALAR), Sketch(FLAG, SCALAR)
    half = body("mul.Scalar", body.inputs[1], 0.5)
    node = ir.While(body.graph(body("gt.Scalar", half, 1), half, body.inputs[1]), 2)
    graph = g.graph(g.nested(node, g("gt.Scalar", g.inputs[0], 1), *g.inputs)[2])
    for start, rows in ((6.0, [6, 3, 1.5]), (1.0, [])):
        assert evaluated(graph, [np.float64(start)])[0].tolist() == rows
        assert run(graph, gs.tensor(start, dtype=gs.float64)).tolist() == rows


def test_what_no_arm_needs_is_dropped_and_a_known_condition_leaves_one_arm():
    g = Sketch(VECTOR, VECTOR)
    add_branch(g, *g.inputs)
    node = g.nodes[-1]
    known = node.replace(arguments=(ir.constant(False), *node.arguments[1:]))
    graph = simplified(ir.Graph(g.inputs, (known,), known.outputs))
    assert [call.operator.name for call in graph.nodes] == ["sin", "mul"]
    twice = ir.trimmed(node.replace(otherwise=node.then), node.outputs)
    assert twice.arguments == node.arguments[:2]
