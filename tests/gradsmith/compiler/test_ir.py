"""The representation's own tools: inference, the printer, the verifier and patterns."""

import contextvars
import importlib
import pkgutil

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import _compiler
from gradsmith._compiler import ir
from gradsmith._compiler.ir import patterns, primitives
from runtime.operators import registry

DOUBLE, BOOL = np.dtype(np.float64), np.dtype(bool)


def value(*shape, dtype=DOUBLE, name=None):
    return ir.Value(shape, dtype, name=name)


def graph_of(name, *inputs):
    call = ir.call(name, *inputs)
    return ir.Graph(inputs, (call,), call.outputs)


def with_outputs(node):
    return node.replace(outputs=ir.outputs_of(node))


def test_shapes_and_dtypes_are_inferred_for_arrays_too_large_to_exist():
    rows = value(10**9, 10**9)
    (product,) = ir.call("matmul", rows, value(10**9, 3)).outputs
    (mask,) = ir.call("gt.Scalar", product, 0).outputs
    (count,) = ir.call("sum", mask, (0,), True, None).outputs
    assert (count.shape, count.dtype) == ((1, 3), np.int64)
    with pytest.raises(ValueError):
        ir.call("matmul", rows, value(4, 3))


def test_a_size_that_depends_on_values_is_not_guessed():
    with pytest.raises(ValueError, match="does not say"):
        ir.call("index", value(5), [value(5, dtype=BOOL)])


def test_a_graph_prints_with_its_regions():
    body = graph_of("mul.Tensor", value(2, name="total"), value(2))
    given = ir.constant(np.ones(2)), value(5, 2, name="rows")
    loop = with_outputs(ir.Scan(body, 5, False, 1, 1, given))
    last = ir.call("_slice", loop.outputs[0], (slice(1, None), ...))
    assert ir.printed(ir.Graph(given[1:], (loop, last), last.outputs)).splitlines() == [
        "graph(rows: float64[5, 2]):",
        "    %1: float64[2] = Scan(constant(float64[2]), rows, length=5, carries=1, sequences=1)",
        "        body(total: float64[2], %3: float64[2]):",
        "            %4: float64[2] = mul.Tensor(total, %3)",
        "            return %4",
        "    %5: float64[1] = _slice(%1, [1:, ...])",
        "    return %5",
    ]


def malformed_graphs():
    x, flag = value(3), value(dtype=BOOL)
    first = ir.call("sin", x)
    second = ir.call("cos", first.outputs[0])
    yield "not defined", [second, first]
    yield "defined twice", [first, first]
    yield "what the table says", [first.replace(outputs=(value(4),))]
    yield "what the table says", [first.replace(outputs=(value(3, dtype=BOOL),))]
    yield "do not fit", [ir.call("mul.Tensor", x, x).replace(arguments=(x, ir.constant([1.0, 2])))]
    yield "number of arguments", [first.replace(arguments=(x, x))]

    def arm(*outputs):
        inputs = value(dtype=BOOL), value(3)
        return ir.Graph(inputs, (), outputs or inputs[1:])

    yield "not defined", [with_outputs(ir.Branch(arm(), arm(x), (flag, x)))]
    yield "do not fit its node", [with_outputs(ir.Branch(arm(), arm(ir.constant(1.0)), (flag, x)))]
    yield "those of its regions", [ir.Branch(arm(), arm(), (flag, x), (value(2),))]
    yield "one boolean", [with_outputs(ir.While(graph_of("sin", value(3)), 1, (x,)))]
    yield "carry changes", [
        with_outputs(ir.Scan(graph_of("isnan", value(3)), 2, False, 1, 0, (x,)))
    ]
    yield "length", [with_outputs(ir.Scan(graph_of("sin", value()), 4, False, 0, 1, (x,)))]


@pytest.mark.parametrize(("complaint", "nodes"), list(malformed_graphs()))
def test_the_verifier_names_what_is_wrong(complaint, nodes):
    made = {output for node in nodes for output in node.outputs}
    inputs = [v for v in ir.subgraph(nodes, ()).inputs if v not in made]
    with pytest.raises(ir.Malformed, match=complaint):
        ir.verify(ir.Graph(tuple(inputs), tuple(nodes), ()))


def test_every_stage_can_be_watched():
    seen = []
    with ir.watching(lambda stage, code: seen.append(stage)):
        gs.compile(gs.sin)(gs.ones(2, requires_grad=True))
    assert {"captured", "derived", "simplified_program", "with_patches"} <= {*seen}


def test_a_stage_may_read_from_outside_only_what_its_argument_did():
    outer, other, seen = value(3), value(3), []
    graph = ir.Graph((), (call := ir.call("sin", outer),), call.outputs)

    def run():
        with ir.watching(lambda stage, code: seen.append(code)):
            ir.stage(ir.reading)(graph, {})
            ir.stage(ir.reading)(graph, {outer: other})

    contextvars.Context().run(run)  # The watcher that every test has must not see the fault.
    ir.verify(seen[0])
    with pytest.raises(ir.Malformed, match="not defined"):
        ir.verify(seen[1])


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("add", set()),
        ("(sub | add.Tensor)(a, neg(a), 1)", {"a"}),
        ("add(_, b := neg(a))", {"a", "b"}),
        ("add.Scalar", None),
        ("add(a, a)", None),
        ("add(neg(a))", None),
        ("add(_, _, 1.0)", None),
        ("add(_, _, _, _)", None),
    ],
)
def test_what_a_pattern_fits(pattern, names):
    negation = ir.call("neg", value(2))
    total, bound = ir.call("add.Tensor", *negation.operands, *negation.outputs, 1), {}
    fits = ir.Pattern(pattern).fits(total, {negation.outputs[0]: negation}, bound)
    assert (set(bound) if fits else None) == names


@pytest.mark.parametrize(
    ("test", "yes", "no"),
    [
        (ir.subscripts, "_slice", "index _slice_put expand"),
        (ir.repeats, "expand _spread full", "cat _slice_backward _normal reshape"),
        (ir.counts, "arange.start linspace", "full eye randperm"),
        (ir.moves, "clone cat index", "_slice_put neg"),
    ],
)
def test_the_table_tells_what_kind_of_work_an_operator_does(test, yes, no):
    found = [name for name in f"{yes} {no}".split() if test(primitives.built_in(name))]
    assert found == yes.split()


def test_every_pattern_names_an_operator():
    for module in pkgutil.walk_packages(_compiler.__path__, f"{_compiler.__name__}."):
        importlib.import_module(module.name)
    table = registry.built_in()
    for name in patterns.NAMED - primitives.BY_NAME.keys():
        function = name.partition(".")[0]
        assert function in table.functions, name
        assert name in {function, *(operator.built_in for operator in table.operators(function))}
