"""Compiled C against eager mode, which finite differences check elsewhere."""

import ctypes
import math
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

import gradsmith as gs
from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import support, toolchain, translation
from gradsmith._compiler.trace import regions
from gradsmith.nn import functional as F
from runtime.graph.recording import mode
from runtime.operators import registry
from runtime.operators.registry import ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 20.0, -95.0, 88.5, 709.5, -730.0, 1e-40, 1e30]
SPECIAL += [math.inf, -math.inf, math.nan]
WITH_OPTIONS = "add sub softplus hardtanh elu leaky_relu nan_to_num logit"
LABELS = gs.tensor([3, 0, -100, 18, 7, 7])
ROWS, COLUMNS = gs.tensor([[2, -1], [2, 0]]), gs.tensor([1, -3])


def results(function, arrays):
    inputs = [gs.tensor(array, requires_grad=True) for array in arrays]
    outputs = function(*inputs)
    outputs = [outputs] if isinstance(outputs, gs.Tensor) else list(outputs)
    rng = np.random.default_rng(1)
    seeds = [gs.tensor(rng.normal(size=o.shape), dtype=o.dtype) for o in outputs]
    gradients = gs.autograd.grad(outputs, inputs, seeds)
    return [tensor.detach().numpy() for tensor in (*outputs, *gradients)]


def assert_as_eager(function, arrays):
    compiled = gs.compile(function, backend="c", fullgraph=True)
    for got, expected in zip(results(compiled, arrays), results(function, arrays), strict=True):
        tolerance = 200 * np.finfo(expected.dtype).eps
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(got, expected, tolerance, tolerance * scale, strict=True)


def source_of(function, *arrays):
    tensors = [gs.tensor(array, requires_grad=True) for array in arrays]
    compiled = gs.compile(function, backend="c", fullgraph=True)
    compiled(*tensors)
    return compiled.source()


def draw(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def stencil(u, k):
    u = u.clone()
    for _ in range(2):
        u[1:-1, 1:-1] += k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] - 3 * u[1:-1, 1:-1])
    return u, u.flip(0)[::2].sum(0)


def recurrent(h, xs, w):
    def cell(h, x):
        h = gs.tanh(h @ w + x)
        return h, h.sum(1)

    return gs.func.scan(cell, h, xs)


def heads(x):
    q, k, v = (part.reshape(2, 70, 3, 8).transpose(1, 2) for part in x.split(24, dim=-1))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return mixed.transpose(1, 2).reshape(2, 70, 24)


def windows(x, k, b, grouped):
    return (
        F.max_pool2d(F.relu(F.conv2d(x, k, b, padding=1)), 2),
        F.conv2d(x, grouped, stride=(2, 3), padding=(0, 2), dilation=(2, 1), groups=2),
        F.max_pool2d(x, 3, stride=2, padding=1, ceil_mode=True),
    )


def masked(q, k, v):
    allowed = gs.tensor(np.random.default_rng(0).random((2, 1, 70, 33)) > 0.3)
    allowed[0, 0, 5] = False  # This query sees no key.
    masks = allowed, allowed[:, :, :1], allowed[1, 0].to(q.dtype), allowed[..., :1]
    return [F.scaled_dot_product_attention(q, k, v, mask) for mask in masks]


def cells(gates, h, c, w, b):
    gru = ops._gru(gates[..., :15], h, w[:15] / 2, b)[0]
    return (
        *ops._lstm(gates[..., 3:8], h, c, w.flip(0), w / 2, w[:, 0])[:2],
        gru,
        ops._gru(gates[..., 5:], c, w[5:] / 2)[0],
    )


def points(x, y, w):
    gaps = x[:, None] - y
    scores = w - gaps.norm(dim=-1)
    return gaps * 2, scores.softmax(1), scores.log_softmax(1).T, scores.logsumexp(1), gaps.amin(2)


def norms(x, w, b):
    return (
        F.batch_norm(x, None, None, w, b, training=True),
        F.group_norm(x, 2, w, b),
        F.instance_norm(x),
        F.rms_norm(x.reshape(-1, 5), (5,)),
    )


def picked(x):
    columns = LABELS.abs().clamp_max(18)[:, None].expand(6, 2)
    return (
        *[F.nll_loss(x, LABELS, reduction=r) for r in ("mean", "none")],
        x.gather(1, columns),
        x.T.scatter_add(0, columns.T, x.T[:2] * 3),
    )


def writes(x, row):
    y = x * 2
    y[ROWS, COLUMNS] = row  # One place is written twice.
    y[:, COLUMNS] = x[:, :2] + y[:, 1:]
    return y, x.index_put((ROWS,), row, accumulate=True), (x.mT * 3).index_put((COLUMNS,), row[:3])


# Each with the shapes of its arguments. None of them leaves C.
PROGRAMS = {
    "sums": (
        lambda x, m: [((x - m) ** 2).sum(d) for d in (0, 2, (0, 2))] + [x.mean(1), (x * m).mean()],
        [(37, 300, 19), (300, 1)],
    ),
    "recomputed": (lambda x, s: (gs.sigmoid(x * gs.exp(-s)) * x).sum(), [(70001,), (70001,)]),
    "stencil": (stencil, [(9, 21), (7, 19)]),
    "scan": (recurrent, [(3, 5), (11, 3, 5), (5, 5)]),
    "joins": (lambda a, b: (gs.cat([a * 2, b.T], 1), gs.stack([a[0], a[1]], 1)), [(3, 4), (2, 3)]),
    "aliases": (lambda a: (a, a.T, (b := a * 2), b, b[0], a[1].expand(2, 4)), [(3, 4)]),
    "products": (
        lambda a, b, v: (a @ b, a[0] @ v, v @ b, v @ v, b.T @ a.mT, a[:, ::2] @ a.mT),
        [(3, 13, 37), (37, 21), (37,)],
    ),
    "large_products": (
        lambda a, b: (
            *(a @ b, a[:7] @ b, a[:, :50] @ b[:50, :70], a[:99, None, :9] @ b[:9]),
            *(a @ b[:, 0], a[0] @ b, a.T @ a[:, :1], b.flip(0)[:, ::2].T @ a[1], a[:1] @ a[1:].T),
        ),
        [(301, 250), (250, 233)],
    ),
    "pooled": (
        lambda x: [F.max_pool2d(F.relu(x * s), *w) * 2 for s, w in ((1, [2]), (-1, [3, 2, 1]))],
        [(2, 3, 9, 8)],
    ),
    "layers": (lambda x, w, b: F.gelu(F.linear(x, w, b)), [(2, 40, 300), (70, 300), (70,)]),
    "rows": (
        lambda x: (x.softmax(-1), x.log_softmax(1), x.logsumexp(2), x.logsumexp((0, 1))),
        [(3, 5, 19)],
    ),
    "cross_entropy": (
        lambda x: [F.cross_entropy(x, LABELS, reduction=r) for r in ("mean", "sum", "none")],
        [(6, 19)],
    ),
    "layer_norm": (
        lambda x, w, b: (F.layer_norm(x, (130,), w, b), F.rms_norm(x, (90, 130))),
        [(4, 90, 130), (130,), (130,)],
    ),
    "causal_attention": (heads, [(2, 70, 72)]),
    "attention": (F.scaled_dot_product_attention, [(2, 5, 7), (2, 33, 7), (2, 33, 3)]),
    "windows": (windows, [(9, 4, 23, 18), (33, 4, 3, 3), (33,), (6, 2, 2, 3)]),
    "averages": (
        lambda x: [F.avg_pool2d(x, (3, 4), (2, 3), 1, True, counts) for counts in (True, False)]
        + [F.avg_pool2d(x, 2, divisor_override=3), F.avg_pool1d(x[0], 3, 2, ceil_mode=True)],
        [(2, 3, 10, 12)],
    ),
    "signals": (
        lambda x, k: F.max_pool1d(F.conv_transpose1d(x, k, stride=2, output_padding=1), 3),
        [(2, 3, 11), (3, 4, 3)],
    ),
    "masked_attention": (masked, [(2, 3, 70, 7), (2, 3, 33, 7), (2, 3, 33, 3)]),
    "cells": (cells, [(9, 17, 20), (17, 5), (17, 5), (20, 5), (15,)]),
    "short_rows": (points, [(3000, 3), (5, 3), (5,)]),
    "norms": (norms, [(6, 4, 9, 15), (4,), (4,)]),
    "moments": (
        lambda x: (x.var(0), x.std((1, 2), keepdim=True), x.norm(), x.amax(2), x.amax((0, 1))),
        [(40, 30, 150)],
    ),
    "rearranged": (
        lambda x: (
            *(x.roll((2, -9, 3), (1, 2, 0)), x.roll(4), x.tril(1), x.triu(-2), x.triu(99)),
            *(F.pad(x, (2, -1, 0, 3), value=1.5), F.pad(x, (-1, -2)), F.pad(x, (-9, 4))),
            *(x.cumsum(0), x.cumsum(-1)),
        ),
        [(3, 5, 7)],
    ),
    "einsum": (
        lambda a, b: (
            *(gs.einsum(e, a, b) for e in ("bij,bjk->kbi", "bij,bjk->b", "bij,bjk->jkbi")),
            gs.einsum("ij,jk", a[0, :2], b[0, :, :3]),
        ),
        [(3, 20, 9), (3, 9, 30)],
    ),
    "extremes": (
        lambda x: (
            *(x.max(1)[0], x.min(0, keepdim=True)[0] * x.argmax(), x.sum(1, dtype=gs.float64)),
            x[gs.arange(4), x.argmin(1).int()] * (x > 1).any(1) * (x > -2).all(),
        ),
        [(4, 9)],
    ),
    "crosses": (lambda a, b: gs.linalg.cross(a, b, dim=1), [(5, 3, 2), (1, 3, 2)]),
    "writes": (writes, [(4, 3, 5), (5,)]),
    "picked": (picked, [(6, 19)]),
    "lookups": (
        lambda x: (x[ROWS, COLUMNS], x[:, COLUMNS], F.embedding(ROWS.abs(), x[0]), x[ROWS] * 2),
        [(4, 3, 5)],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.sweep
def test_programs_agree_with_eager_mode(name, dtype):
    function, shapes = PROGRAMS[name]
    assert_as_eager(function, draw(dtype, *shapes))


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_are_one_call_of_c_each_way(name):
    function, shapes = PROGRAMS[name]
    source = source_of(function, *draw(np.float32, *shapes))
    assert "numpy_forward" not in source and "numpy_backward" not in source


def test_an_operator_with_no_c_form_runs_between_regions():
    def function(x):
        y = gs.lgamma(gs.exp(x).T[1:]).cumsum(0)
        return gs.linalg.inv(y[:, 1:] * 2).sort(0)[0] * y[0, 0], y.amax(1)

    assert_as_eager(function, draw(np.float64, (4, 4)))


def translated(dtype):
    """The entries on one or two tensors that have a formula in C."""
    pack, found = registry.built_in(), []
    for operator in dict.fromkeys(o for name in pack.functions for o in pack.operators(name)):
        if "pointwise" in operator.kind and operator.types in (("Tensor",), ("Tensor",) * 2):
            operands = tuple(ir.Value((2,), dtype) for _ in operator.types)
            for result in (dtype, np.dtype(bool)):
                outputs = tuple(ir.Value((2,), result) for _ in operator.outputs)
                if operator.forward and translation.formula_of(
                    ir.Call(operator, operands, outputs)
                ):
                    found.append(operator)
    return found + [pack.operators(name)[0] for name in WITH_OPTIONS.split()]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_behave_as_in_eager_mode(dtype):
    operators = translated(np.dtype(dtype))
    assert {"silu", "_gelu_tanh_backward", "relu", "xlogy"} <= {o.name for o in operators}

    def function(*grids):
        return [o.unpacked(o.function(*grids[: len(o.tensor_positions)]))[-1] for o in operators]

    x, y = (gs.tensor(grid.ravel().astype(dtype)) for grid in np.meshgrid(SPECIAL, SPECIAL))
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        pairs = zip(gs.compile(function, backend="c")(x, y), function(x, y), strict=True)
    for name, pair in zip([o.name for o in operators], pairs, strict=True):
        got, expected = (tensor.numpy().astype(dtype) for tensor in pair)
        if name == "_gamma" and np.isinf(special.gamma(-1.0)):
            # SciPy 1.14 gives +inf at every pole, where later versions agree with C.
            is_pole = ((x <= 0) & (x == x.floor())).numpy()
            got, expected = got[~is_pole], expected[~is_pole]
        info = np.finfo(dtype)
        np.testing.assert_allclose(got, expected, 100 * info.eps, 100 * info.tiny, err_msg=name)
        # Which of two zeros that tie is chosen differs among NumPy's own loops.
        zeros = (expected == 0) & (got == 0) & (name not in ("fmax", "fmin"))
        np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(expected[zeros]), name)


@pytest.mark.parametrize("dtype, reach", [(np.float32, 104), (np.float64, 746)])
def test_the_exponential_is_accurate_from_underflow_to_overflow(dtype, reach):
    x = np.linspace(-reach, reach, 200_001).astype(dtype)
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(dtype)
        got = gs.compile(gs.exp, backend="c")(gs.tensor(x)).numpy()
    np.testing.assert_array_max_ulp(got, expected, 1)


def test_long_float32_sums_are_correctly_rounded():
    x = np.random.default_rng(0).uniform(1, 2, (1 << 20, 3)).astype(np.float32)
    total, columns = gs.compile(lambda x: (x.sum(), x.sum(0)), backend="c")(gs.tensor(x))
    assert total.item() == np.float32(x.sum(dtype=np.float64))
    np.testing.assert_array_equal(columns.numpy(), x.sum(0, np.float64).astype(np.float32))


@pytest.mark.parametrize(
    "function, wrong",
    [(lambda x, i: x[i], 4), (lambda x, i: x[i], -5), (lambda x, i: F.embedding(i, x), -1)]
    + [(loss, wrong) for loss in (F.cross_entropy, F.nll_loss) for wrong in (3, -1)]
    + [(lambda x, i: x.gather(1, i[:, None]), wrong) for wrong in (3, -1)]
    + [(lambda x, i: x.index_put((i,), x * 2), wrong) for wrong in (4, -5)],
)
def test_an_index_out_of_range_is_an_error(function, wrong):
    compiled, x = gs.compile(function, backend="c"), gs.ones(4, 3)
    compiled(x, gs.tensor([0, 1, 2, 0]))
    with pytest.raises(IndexError, match=f" {wrong} is out of"):
        compiled(x, gs.tensor([0, 1, wrong, 0]))


def test_integer_constants_are_not_narrowed():
    compiled = gs.compile(lambda x: x + gs.full_like(x, 100_000) ** 2, backend="c")
    assert compiled(gs.arange(2)).tolist() == [10**10, 10**10 + 1]


def test_an_input_that_no_formula_reads_may_be_overwritten_before_backward():
    loss = gs.compile(lambda x, w: ((x - w) ** 2).mean(), backend="c")
    batch, w = np.ones(1 << 15), gs.zeros((), dtype=gs.float64, requires_grad=True)
    value = loss(gs.from_numpy(batch), w)
    batch[:] = 5
    assert gs.autograd.grad(value, w)[0].item() == -2
    h = gs.from_numpy(batch) + w
    h += gs.compile(lambda h: (h * 2 + 1) ** 2, backend="c")(h)
    assert gs.autograd.grad(h.mean(), w)[0].item() == 45


def test_inputs_may_have_any_strides():
    compiled = gs.compile(lambda x: x * 2 + x.sum(0), backend="c")
    base = gs.arange(24.0).reshape(4, 6)
    for x in (base[:, :4], base[:, 2:].T, base[0, :4].expand(4, 4)):
        assert gs.equal(compiled(x), x * 2 + x.sum(0))


def test_threads_may_call_one_function_together():
    function, shapes = PROGRAMS["sums"]
    compiled, arrays = gs.compile(function, backend="c"), draw(np.float32, *shapes)
    inputs = [[array * scale for array in arrays] for scale in range(1, 9)]
    alone = [results(compiled, given) for given in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(
            list(pool.map(lambda given: results(compiled, given), inputs)), alone
        )


def test_results_do_not_depend_on_the_number_of_threads():
    script = """if True:
        import numpy as np, gradsmith as gs
        x = gs.tensor(np.random.default_rng(0).normal(size=(999, 1001)))
        sums = gs.compile(lambda x: (x.tanh().sum(), x.exp().sum(0)), backend="c")(x)
        print([tensor.tolist() for tensor in sums])
    """
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            env={**os.environ, "OPENBLAS_NUM_THREADS": count, "OMP_NUM_THREADS": count},
        )
        for count in "12"
    }
    assert len(printed) == 1


def test_products_and_threads_need_no_openblas():
    tools = toolchain.find()
    support.library(tools).gs_connect(None, None, 2)
    support.library(tools).gs_connect_algebra((ctypes.c_void_p * 9)())
    try:
        for name in ("large_products", "sums"):
            function, shapes = PROGRAMS[name]
            assert_as_eager(function, draw(np.float32, *shapes))
    finally:
        support.library.cache_clear()
        support.library(tools)


def test_threads_are_borrowed_only_from_a_blas_that_shows_it_lends_them():
    tools, number = toolchain.find(), ctypes.CFUNCTYPE(ctypes.c_int)
    two, runs_nothing = number(lambda: 2), number(lambda: 0)
    try:
        assert not support.library(tools).gs_connect(two, runs_nothing, 2)
        function, shapes = PROGRAMS["sums"]
        assert_as_eager(function, draw(np.float32, *shapes))
    finally:
        support.library.cache_clear()
        support.library(tools)
    known = {"internal_api": "openblas", "threading_layer": "pthreads", "version": "0.3.31"}
    assert support.lends_threads(known)
    for change in ({"internal_api": "mkl"}, {"threading_layer": "openmp"}, {"version": "0.4.0"}):
        assert not support.lends_threads(known | change)


def test_objects_that_are_laid_out_otherwise_are_left_to_numpy(monkeypatch):
    monkeypatch.setattr(support, "tuple", type("Shorter", (), {"__slots__": ()}), raising=False)
    with pytest.warns(UserWarning, match="does not lay out its objects"):
        assert gs.compile(lambda x: x * 3, backend="c")(gs.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tanh_is_accurate_near_zero_and_far_from_it(dtype):
    x = np.concatenate([np.geomspace(1e-30, 1, 20_000), np.linspace(-25, 25, 100_001)]).astype(
        dtype
    )
    got = gs.compile(gs.tanh, backend="c")(gs.tensor(x)).numpy()
    np.testing.assert_array_max_ulp(got, np.tanh(x.astype(np.longdouble)).astype(dtype), 3)


def test_pooling_breaks_ties_and_follows_nan_as_eager_mode_does():
    x = np.random.default_rng(0).choice(
        [0, 1, -np.inf, np.nan], (2, 3, 9, 20), p=[0.4, 0.2, 0.3, 0.1]
    )
    assert_as_eager(lambda x: (F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1)), [x])


@pytest.mark.parametrize("copies", [(1, 1), (40, 1), (1, 13)], ids=["few", "short", "long"])
def test_rows_with_infinities_and_nan_behave_as_in_eager_mode(copies):
    inf = np.inf
    x = np.array([[0, -inf, 1], [-inf] * 3, [inf, 0, inf], [np.nan, 0, 1], [1e300, 0, -1e300]])
    functions = (gs.softmax, gs.log_softmax, gs.logsumexp, gs.amax, gs.amin, gs.var)
    functions += (lambda x, dim: x.max(dim)[0], lambda x, dim: x.min(dim)[0])
    with np.errstate(all="ignore"):
        for function in functions:
            compiled, rows = gs.compile(function, backend="c"), np.tile(x, copies)
            got, expected = (results(lambda x, f=f: f(x, 1), [rows]) for f in (compiled, function))
            for pair in zip(got, expected, strict=True):
                np.testing.assert_allclose(*pair, 1e-13, 1e-14, err_msg=function.__name__)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_norm_and_its_gradient_are_right_where_squares_leave_the_range(dtype):
    info = np.finfo(dtype)
    units = np.array([0, info.smallest_subnormal, info.tiny, 1, 2.0 ** (info.maxexp - 3)], dtype)
    x = gs.tensor(units[:, None] * np.array([3, 4], dtype), requires_grad=True)
    lengths = gs.compile(lambda x: x.norm(dim=1), backend="c")(x)
    lengths.sum().backward()
    np.testing.assert_array_equal(lengths.detach().numpy(), 5 * units)
    np.testing.assert_allclose(x.grad.numpy(), [[0, 0], *[[0.6, 0.8]] * 4], 4 * info.eps)


def test_branches_and_while_loops_run_in_c_and_can_be_interrupted():
    def halved(x, bound):
        def step(carries, _):
            flag, x = carries
            arms = (lambda: [x / 2]), (lambda: [x - 1])
            (x,) = regions.branched(mode.interceptor, x.sum() > 10, *arms)
            return [x.sum() > bound, x]

        return regions.repeated(mode.interceptor, step, [x.sum() > bound, x])[1]

    compiled = gs.compile(halved, backend="c", fullgraph=True)
    assert compiled(gs.tensor([8.0, 24.0]), gs.tensor(5.0)).tolist() == [0, 4]
    assert compiled(gs.tensor([1.0, 2.0]), gs.tensor(5.0)).tolist() == [1, 2]
    assert "numpy_forward" not in compiled.source()
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            compiled(gs.tensor([1.0, 2.0]), gs.tensor(-math.inf))
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_an_empty_vector_joins_arrays_of_any_shape():
    compiled = gs.compile(lambda e, x: gs.cat([e, x * 2, e, x], 1), backend="c", fullgraph=True)
    assert compiled(gs.zeros(0), gs.ones(2, 1)).tolist() == [[2, 1], [2, 1]]


def test_any_and_all_are_accumulated_along_any_axes_and_over_no_elements():
    def truths(x, bound):
        rare, picked = x > 3, x[0, 0][x[0, 0] > bound]
        found = [f(dim) for f in (rare.any, (~rare).all) for dim in (0, 2, (0, 1, 2))]
        return [*found, picked.any(), picked.all()]

    (x,), compiled = draw(np.float32, (70, 40, 300)), gs.compile(
        truths, backend="c", fullgraph=True
    )
    for bound in (0.0, 9.0):
        rare, picked = x > 3, x[0, 0][x[0, 0] > bound]
        expected = [f(axis) for f in (rare.any, (~rare).all) for axis in (0, 2, None)]
        found = [tensor.numpy() for tensor in compiled(gs.tensor(x), gs.tensor(bound))]
        np.testing.assert_equal(found, [*expected, picked.any(), picked.all()])
    assert "numpy_" not in compiled.source()
