"""What `compile` takes, what it guards, and what it does with code that it cannot trace."""

import collections
import copy
import types
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith import nn
from gradsmith._compiler import functions

SCALE = 2.0


def leaf(*values):
    return gs.tensor(values, gs.float64, requires_grad=True)


def strict(function, **options):
    return gs.compile(function, fullgraph=True, **options)


def grad_of(value, *inputs, **options):
    return [grad.detach().numpy() for grad in gs.autograd.grad(value, inputs, **options)]


def test_the_result_is_one_node_and_each_shape_is_traced_once(backend):
    @gs.compile(backend=backend)
    def function(x):
        return (x * x).sin().sum()

    for x in (leaf(1, 2), leaf(3, 4), leaf(5, 6, 7), leaf(8, 9)):
        value = function(x)
        assert value.grad_fn.next_functions[0][0].variable is x
        values = x.detach().numpy()
        assert_allclose(grad_of(value, x)[0], 2 * values * np.cos(values**2))
    assert len(function.used) == 2


def test_nests_keywords_and_python_arguments():
    def function(parts, *, power, extra=None):
        return {"loss": (parts["a"] * parts["b"][0] ** power).sum(), "notes": [power, None]}

    compiled, a, b = strict(function), leaf(1, 2), leaf(3, 4)
    for power in (2, 3, 2.0):
        result = compiled({"a": a, "b": (b,)}, power=power)
        assert result["notes"] == [power, None]
        assert_allclose(grad_of(result["loss"], a)[0], [3**power, 4**power])


def test_ndarrays_have_numpys_meaning_and_come_back_as_ndarrays():
    x = np.array([[1.0, 4.0], [2.0, 8.0]])
    spread, largest = strict(lambda x: (x.std(), x.max(0)))(x)
    assert (type(spread), type(largest)) == (np.float64, np.ndarray)
    assert_allclose([spread, *largest], [x.std(), 2, 8])


def test_grad_mode_dtype_and_requires_grad_are_guarded():
    compiled, x = strict(lambda x: x * 2), leaf(1)
    assert compiled(x).requires_grad
    assert not compiled(x.detach()).requires_grad
    assert compiled(x.float()).dtype == gs.float32
    with gs.no_grad():
        assert not compiled(x).requires_grad


def test_captured_tensors_are_read_afresh_and_get_gradients(backend):
    weight = leaf(1, 2)

    def function(x):
        return (x * weight * weight.detach()).sum()

    compiled = strict(function, backend=backend)
    assert compiled(leaf(1, 1)).item() == 5
    with gs.no_grad():
        weight.mul_(2)
    assert compiled(leaf(1, 1)).item() == 20
    weight = leaf(3, 3)
    assert_allclose(grad_of(compiled(leaf(1, 2)), weight)[0], [3, 6])
    assert len(compiled.used) == 1


def test_captured_arrays_and_python_values_are_never_stale(monkeypatch):
    data, settings, table = np.ones(2), types.SimpleNamespace(shift=0.0), {"terms": [1.0]}

    def helper(x):
        return x * SCALE + settings.shift

    def function(x):
        return (helper(x) * np.exp(data)).sum() + sum(table["terms"])

    compiled, x = strict(function), np.array([1.0, 2.0])
    changes = [
        lambda: None,
        lambda: data.fill(3),
        lambda: setattr(settings, "shift", 1.0),
        lambda: table["terms"].append(5.0),
        lambda: monkeypatch.setitem(globals(), "SCALE", 7.0),
    ]
    for change in changes:
        change()
        assert_allclose(compiled(x), function(x))


def test_a_module_follows_its_mode_its_parameters_and_updates_its_buffers(backend):
    gs.manual_seed(0)
    eager = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 1))
    model = copy.deepcopy(eager)
    compiled, x = strict(model, backend=backend), gs.randn(8, 3)
    for step, training in enumerate([True, True, False, True, False]):
        losses = []
        for network in (eager, compiled):
            gs.manual_seed(step)
            network.train(training).zero_grad()
            losses.append(network(x).square().mean())
            losses[-1].backward()
            gs.optim.SGD(network.parameters(), lr=0.1).step()
        assert_allclose(losses[1].item(), losses[0].item(), 1e-4)
    for name, value in eager.state_dict().items():
        assert_allclose(compiled.state_dict()[name].numpy(), value.numpy(), 1e-4, 1e-6)


def test_random_numbers_are_drawn_on_each_call_and_reused_by_create_graph():
    compiled, x = strict(lambda x: (x * x * gs.rand(2, dtype=gs.float64)).sum()), leaf(1, 1)
    gs.manual_seed(3)
    draws = gs.rand(2, dtype=gs.float64).numpy(), gs.rand(2, dtype=gs.float64).numpy()
    gs.manual_seed(3)
    assert_allclose(grad_of(compiled(x), x)[0], 2 * draws[0])
    assert_allclose(grad_of(compiled(x), x, create_graph=True)[0], 2 * draws[1])


def test_a_write_to_an_argument_reaches_the_caller(backend):
    def function(state, x):
        state[1:].mul_(x)
        return state.sum()

    compiled, x = strict(function, backend=backend), leaf(2, 3)
    for _ in range(2):
        state = gs.tensor([1.0, 2.0, 4.0], gs.float64)
        compiled(state, x)
        assert state.tolist() == [1, 4, 12]
        assert_allclose(grad_of(state.square().sum(), x)[0], [16, 96])


def test_results_share_memory_with_nothing(backend):
    compiled, x = strict(lambda x: (x + x, x + x, x.clone(), gs.ones(2)), backend=backend), gs.ones(
        2
    )
    for result in compiled(x):
        result.add_(10)
        assert result.max().item() < 13
    assert [result.tolist() for result in compiled(x)] == [[2, 2], [2, 2], [1, 1], [1, 1]]


def test_overwriting_what_the_backward_needs_is_an_error():
    x = leaf(1, 2) * 1
    value = strict(lambda x: (x * x).sum())(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="in-place"):
        value.backward()


def test_an_unused_output_adds_no_nan(backend):
    compiled = strict(lambda x, y: ((x * 3).sum(), x.sqrt() * y), backend=backend)
    x, y = leaf(0, 4), leaf(1, 1)
    for _ in range(3):
        assert_allclose(grad_of(compiled(x, y)[0], x)[0], [3, 3])
    assert_allclose(grad_of(compiled(x, y)[1].sum(), y)[0], [0, 2])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0].mean(),
        lambda x: (x[x > 0] * np.exp(x)[x > 0]).sum() / x[x > 0].size,
        lambda x: np.concatenate([x[x > 0], x[:2]]).var(),
        lambda x: (x[x > 0][:, None] * x).sum() + np.cumsum(x[x < 1] ** 2)[-1],
        lambda x: np.concatenate([x[:2], x[x > 0]]).std() + x[0] * x[x > 0].size,
        lambda x: (x[np.nonzero(x > 0)] ** 3).sum() + np.sort(x[x > 0])[-1],
    ],
)
def test_a_size_that_depends_on_values_is_not_a_constant(backend, function):
    traced = strict(function, backend=backend)
    compiled = gs.func.value_and_grad(traced)
    for positive in (3, 1, 5, 2):
        x = np.linspace(0.2, 0.9, 5) * np.where(np.arange(5) < positive, 1, -1)
        for found, expected in zip(compiled(x), gs.func.value_and_grad(function)(x), strict=True):
            assert_allclose(found, expected, atol=1e-12)
    assert len(traced.used) == 1


def test_a_write_through_one_boolean_beside_an_index_has_a_gradient():
    def function(x):
        y = x * 1
        large = y.sum() > 9
        y[large, -1] = (2 * y.sum())[large]
        return y.sum()

    slope = gs.func.grad(gs.compile(function, fullgraph=True))
    assert [slope(np.array([a, 1.0])).tolist() for a in (1, 9)] == [[1, 1], [3, 2]]


def test_a_library_that_compares_such_a_size_is_checked_too():
    def function(x):
        count = x[x > 0].shape[0]
        return x * (2 if collections.UserList([count]) == [1] else 3)

    compiled = gs.compile(function, fullgraph=True)
    assert [compiled(gs.tensor([1.0, last]))[0].item() for last in (1, -1)] == [3, 2]


def test_python_that_reads_such_a_size_is_checked():
    compiled = strict(lambda x: x.sum() * len(x[x > 0]) if x[x > 0].size > 1 else x.sum() * 100)
    assert [compiled(np.array(x)) for x in ([1, 1, 1.0], [1, 1, -1.0], [1, -1, -1.0])] == [
        9,
        2,
        -100,
    ]


@pytest.mark.parametrize("convert", [np.array, gs.tensor])
def test_a_row_picked_by_a_traced_integer_is_a_view(convert):
    def function(x):
        table = x * 1
        at = x[0].argmax()
        table[at] *= 2
        table[at][1] = 5
        table[:, at][0] += 1
        return (table * table * x).sum()

    compiled = gs.func.grad(strict(function))
    for rows in ([[1.0, 2.0], [3.0, 4.0]], [[2.0, 1.0], [3.0, 4.0]]):
        assert_allclose(compiled(convert(rows)), gs.func.grad(function)(convert(rows)))


def test_missing_data_gets_no_nan_gradient():
    data = np.array([1.0, np.nan, 3.0])
    matrix = np.stack([data, data], 1)
    for function in (lambda x: np.nansum((x[0] - data) ** 2), lambda x: np.nansum(matrix @ x)):
        expected = gs.func.grad(function)(np.ones(2))
        assert np.isfinite(expected).all()
        assert_allclose(gs.func.grad(strict(function))(np.ones(2)), expected)


def test_it_composes_with_func_in_either_order(backend):
    weight = np.array([1.0, 2.0])

    def function(x):
        return np.sum(weight * x**3)

    def compiled(f):
        return strict(f, backend=backend)

    for x in (np.array([1.0, 2.0]), np.array([3.0, -1.0])):
        for gradient in (gs.func.grad(compiled(function)), compiled(gs.func.grad(function))):
            assert_allclose(gradient(x), 3 * weight * x**2)
        for hessian in (
            gs.func.hessian(compiled(function)),
            gs.func.jacrev(gs.func.grad(compiled(function))),
            gs.func.jacrev(compiled(gs.func.grad(function))),
            compiled(gs.func.hessian(function)),
            compiled(gs.func.jacrev(gs.func.grad(compiled(function)))),
        ):
            assert_allclose(hessian(x), np.diag(6 * weight * x))
        slope = compiled(lambda x: gs.func.jvp(function, (x,), (np.ones(2),))[1])
        assert_allclose(gs.func.grad(slope)(x), 6 * weight * x)


def test_a_gradient_inside_sees_captured_tensors_afresh():
    weight = leaf(2)
    compiled = strict(gs.func.grad(lambda x: (weight * x * x).sum()))
    compiled(leaf(1))
    with gs.no_grad():
        weight.fill_(5)
    result = compiled(leaf(3))
    assert (result.item(), grad_of(result, weight)[0]) == (30, 6)


def test_create_graph_respects_detach_and_no_grad():
    def function(x):
        with gs.no_grad():
            fixed = x * 2
        return (x * x * x.detach() * fixed).sum()

    x = leaf(3)
    (slope,) = gs.autograd.grad(strict(function)(x), x, create_graph=True)
    assert (slope.item(), grad_of(slope, x)[0]) == (108, 36)


def test_reading_a_value_runs_eagerly_with_one_warning():
    def function(x):
        if x.detach().sum().item() > 0:
            return x * 2
        return x * 3

    compiled = gs.compile(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [compiled(x).sum().item() for x in (leaf(1), leaf(-1), leaf(1, 1))]
    assert results == [2, -3, 4]
    (warning,) = caught
    line = function.__code__.co_firstlineno + 1
    assert f"test_compile.py:{line}" in str(warning.message)
    assert "if x.detach().sum().item() > 0:" in str(warning.message)
    with pytest.raises(RuntimeError, match=f"test_compile.py:{line}"):
        strict(function)(leaf(1))


class Doubled(gs.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


def untraceable_functions():
    state = types.SimpleNamespace(step=0, last=gs.zeros(2, dtype=gs.float64))
    rng, batches, threshold = np.random.default_rng(0), iter(range(1, 9)), gs.tensor(1.0)
    weight = leaf(1, 1)

    def counts(x):
        state.step += 1
        return x * state.step

    def remembers(x):
        state.last = state.last + x.detach()
        return x * state.last

    def hooked(x):
        y = x * 1
        y.register_hook(lambda grad: grad * 3)
        return y

    def reads_item(x):
        threshold.add_(1)
        return x * threshold.item()

    def seeds(x):
        gs.manual_seed(0)
        return x * gs.rand(2)

    def trains(x):
        (weight * weight).sum().backward()
        return x * weight.grad

    def writes_unrecorded(x):
        y = x * 1
        with gs.no_grad():
            y.mul_(2)
        return y * y

    return [
        *(counts, remembers, hooked, reads_item, seeds, trains, writes_unrecorded),
        lambda x: x * rng.normal(),
        lambda x: x * np.random.rand(),
        lambda x: x * next(batches),
        lambda x: Doubled.apply(x),
    ]


@pytest.mark.parametrize("which", range(11))
def test_what_cannot_be_traced_runs_as_if_it_had_not_been_compiled(which):
    def run(function):
        np.random.seed(0)
        gs.manual_seed(0)
        found = []
        for _ in range(3):
            x = leaf(1, 2)
            value = function(x).sum()
            found += [value.item(), *grad_of(value, x)[0]]
        return found

    expected = run(untraceable_functions()[which])
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert run(gs.compile(untraceable_functions()[which])) == expected


def test_an_unseeded_generator_is_not_frozen():
    compiled = gs.compile(lambda x: x + np.random.default_rng().normal())
    with pytest.warns(UserWarning, match="no seed"):
        assert compiled(np.zeros(1)) != compiled(np.zeros(1))


def test_arguments_that_share_memory_are_not_written_apart():
    compiled = gs.compile(lambda a, b: a.add_(1).sum() + b.sum())
    assert compiled(gs.zeros(1), gs.zeros(1)).item() == 1
    x = gs.zeros(1)
    with pytest.warns(UserWarning, match="shares memory"):
        assert compiled(x, x).item() == 2


def test_the_functions_own_error_comes_through_unchanged():
    with pytest.raises(RuntimeError, match="matmul"):
        gs.compile(lambda x: x @ gs.ones(3, dtype=gs.float64))(leaf(1, 2))
    pick = strict(lambda x, at: x[at])
    pick(gs.ones(2), gs.tensor([1]))
    with pytest.raises(IndexError):
        pick(gs.ones(2), gs.tensor([2]))


@pytest.mark.parametrize("first", [1.0, -1.0])
def test_an_error_that_the_function_handles_is_a_branch(first):
    def function(x):
        try:
            return np.linalg.cholesky(x).sum()
        except np.linalg.LinAlgError:
            return x.sum() * 10

    compiled = gs.compile(function)
    with warnings.catch_warnings(action="ignore"):
        for value in (first, 4.0, -4.0):
            assert compiled(np.array([[value]])) == function(np.array([[value]]))


def test_methods_and_hooks_that_the_code_does_not_name_are_guarded(monkeypatch):
    class Pair(NamedTuple):
        first: gs.Tensor

        def scaled(self):
            return self.first * SCALE

    class Layer(nn.Identity):
        def __call__(self, pair):
            return super().__call__(pair.scaled())

    layer = Layer()
    compiled, pair = strict(lambda pair: layer(pair)), Pair(gs.ones(()))
    assert compiled(pair).item() == 2
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert compiled(pair).item() == 3
    with layer.register_forward_hook(lambda module, inputs, output: output + 1):
        assert compiled(pair).item() == 4
    assert compiled(pair).item() == 3


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(functions, "MOST_TRACES", 3)
    cache = gs.compile(lambda x: x + 1)
    for size in range(1, 8):
        for _ in range(2):
            assert cache(gs.zeros(size)).sum().item() == size
    assert len(cache.used) == len(cache.traces) == 3


def test_tracing_stops_when_no_trace_is_used_twice():
    compiled = gs.compile(lambda x, rate: x * rate)
    with pytest.warns(UserWarning, match="in a row"):
        assert [compiled(gs.ones(()), rate).item() for rate in range(20)] == list(range(20))


def test_bad_options_are_errors():
    with pytest.raises(ValueError, match="'numpy' or 'c'"):
        gs.compile(abs, backend="cuda")
    with pytest.raises(TypeError, match="function"):
        gs.compile(3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ((x[:, :1] + x.new_ones(130) + w) * w).sum(),
        lambda x, w: ((x.T + 1) * w).sum(),
        lambda x, w: nn.functional.pad(x, (-1, 0)) * w[:, 1:],
        lambda x, w: x.roll(0) * x.clone() * w,
        lambda x, w: nn.functional.max_pool2d((w + x)[None].relu(), 2).flatten(),
        lambda x, w: (w * (x * 1)).amax(0).clone() + 0 * w.logsumexp(0),
    ],
)
def test_what_no_formula_reads_may_be_overwritten_before_backward(backend, function):
    def gradient(function):
        x, w = np.random.default_rng(0).normal(size=(2, 130, 130))
        w = gs.tensor(w, requires_grad=True)
        result = function(gs.from_numpy(x), w)
        x.fill(100)
        return grad_of(result.mul_(3).sum(), w)[0]

    assert_allclose(gradient(strict(function, backend=backend)), gradient(function), atol=1e-12)


@pytest.mark.parametrize("rows", [1, slice(1, 2)])
@pytest.mark.parametrize("is_part", [False, True])
def test_an_assignment_that_overlaps_its_value_reads_all_of_it_first(backend, rows, is_part):
    """NumPy means to copy such a value too. Between two vectors it forgets to, and is no oracle."""

    def function(a, copied=lambda value: value):
        whole = a * a
        b = whole[:5] if is_part else whole
        b[:4, 3] = copied(b[rows, 1:])
        return whole

    a = np.arange(60.0).reshape(12, 5)
    assert_allclose(strict(function, backend=backend)(a), function(a, np.copy))


@pytest.mark.parametrize("narrow", [np.float32(0.1), np.full(2, 0.1, np.float32), np.int8(100)])
def test_a_size_that_depends_on_values_takes_the_dtype_of_a_constant(narrow):
    def function(x):
        return narrow * x[x > 0].size, np.add(x[x > 0].size, np.copy(narrow))

    x = np.array([1.0, -1.0])
    for found, expected in zip(strict(function)(x), function(x), strict=True):
        assert found.dtype == expected.dtype and np.array_equal(found, expected)
