"""What the rewrite owes its users beside right derivatives: errors, lines, and nothing left over."""

import contextlib
import ctypes
import ctypes.util
import importlib.util
import json
import linecache
import logging
import math
import sys
import threading
import traceback
import types
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize

import gradsmith as gs
import gradsmith.numpy as gnp
from gradsmith import func

X = np.array([1.0, 2.0, 3.0])
close = np.testing.assert_allclose
LAST = None


@pytest.fixture
def cbrt():
    function = ctypes.CDLL(ctypes.util.find_library("m")).cbrt
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double]
    return function


def test_foreign_code_is_refused_with_the_line_and_an_entry_to_write(cbrt):
    with pytest.raises(TypeError) as caught:
        func.grad(lambda x: cbrt(float(x[0])))(X)
    for words in ("cbrt(float(x[0]))", "name: cbrt(Tensor x0)", __file__):
        assert words in str(caught.value)


def test_foreign_code_takes_what_has_no_derivative(cbrt):
    def loss(x):
        order = np.argsort(x)
        np.random.default_rng(0).shuffle(order)
        return cbrt(float(gnp.stop_gradient(x[0]) * 8)) * x[order[0]]

    close(func.grad(loss)(X), 2 * np.eye(3)[np.random.default_rng(0).permutation(3)[0]])


def test_no_handler_turns_a_refusal_into_a_zero_gradient(cbrt):
    def penalised(x):
        try:
            return cbrt(x[0])
        except Exception:
            return 1e10

    def suppressed(x):
        with contextlib.suppress(TypeError):
            return cbrt(x[0])
        return 1e10

    for loss in (penalised, suppressed):
        with pytest.raises(TypeError, match="cbrt"):
            func.grad(loss)(X)


def test_a_search_cannot_drop_what_its_callback_closes_over():
    def best(a):
        return scipy.optimize.golden(lambda t: (t - a) ** 2)

    with pytest.raises(TypeError, match="scipy.integrate.nquad"):
        func.grad(lambda a: scipy.integrate.nquad(lambda t: a * t, [(0, 1)])[0])(1.0)
    with pytest.raises(TypeError, match="golden"):
        func.grad(best)(1.0)
    close(func.grad(lambda a: a * best(3.0))(1.0), 3)


def test_a_reader_that_is_not_followed_is_noticed():
    def loss(x):
        table = np.zeros(3)
        memory = memoryview(table)
        table[:] = x
        return memory[0] + x[0]

    with pytest.raises(TypeError, match="was read by code"):
        func.grad(loss)(X)


def test_a_writer_that_is_not_followed_is_noticed():
    work = np.zeros(3)
    memory = memoryview(work)

    def loss(x):
        work[:] = x
        memory[0] = 0.0
        return work.sum()

    with pytest.raises(TypeError, match="written to by code"):
        func.grad(loss)(X)


def test_a_differentiated_value_is_no_key():
    with pytest.raises(TypeError, match="key of a dict"):
        func.grad(lambda a: {a: a * a}[a])(2.0)
    assert func.grad(lambda x: {2: x[0]}[np.argmax(x)])(X).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "same", [np.array_equal, np.allclose, lambda a, b: (a == b).all(), lambda a, b: not any(a != b)]
)
def test_a_result_kept_for_the_last_point_is_not_taken_for_a_constant(same):
    last = {"x": None}

    def loss(x):
        if last["x"] is None or not same(x, last["x"]):
            last.update(x=x.copy(), value=np.sum(x**2))
        return last["value"]

    close(func.grad(loss)(X), 2 * X)
    close(func.grad(loss)(X + 1), 2 * X + 2)
    with pytest.raises(TypeError, match="earlier call"):
        func.grad(loss)(X + 1)


def test_what_outlives_the_call_is_plain():
    kept, history, seen = types.SimpleNamespace(state=np.zeros(3)), [], None
    state = kept.state

    def loss(x):
        global LAST
        nonlocal seen
        kept.state += x
        kept.whole = LAST = x * 2
        kept.parts = {"tail": kept.whole[1:], "pair": (float(x[0]), [x[1]])}
        seen = x.sum()
        history.append(seen.item())
        return seen, history

    for _ in range(2):
        gradient, aux = func.grad(loss, has_aux=True)(X)
    assert gradient.tolist() == [1, 1, 1] and aux == [6, 6]
    assert kept.state is state and state.tolist() == [2, 4, 6]
    assert LAST is kept.whole and np.shares_memory(kept.whole, kept.parts["tail"])
    assert [type(v) for v in (LAST, seen, history[1])] == [np.ndarray, np.float64, float]
    assert json.dumps(kept.parts["pair"]) == "[1.0, [2.0]]"


def test_printing_and_logging_see_the_values(capsys, caplog):
    def loss(x):
        table = np.zeros(2)
        table[0] = a = float(x[0])
        old_style = "%.1f %s" % (a, table)  # noqa: UP031
        print([a], {"t": table}, f"{a!r} {x[1]:.1f}", old_style, json.dumps(a))
        logging.getLogger("model").warning("%.2f", a)
        return a

    func.grad(loss)(X)
    assert capsys.readouterr().out == "[1.0] {'t': array([1., 0.])} 1.0 2.0 1.0 [1. 0.] 1.0\n"
    assert (caplog.records[0].funcName, caplog.messages) == ("loss", ["1.00"])


def test_warnings_and_tracebacks_have_the_users_lines():
    def loss(x):
        warnings.warn("mine", stacklevel=1)
        np.log(-x)
        np.zeros(1) / 0
        return np.zeros(2) + x

    with pytest.warns() as found, pytest.raises(ValueError) as caught:
        func.grad(loss)(X)
    lines = [linecache.getline(w.filename, w.lineno).strip() for w in found]
    assert lines == ['warnings.warn("mine", stacklevel=1)', "np.log(-x)", "np.zeros(1) / 0"]
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert ("loss", "return np.zeros(2) + x") in [(f.name, f.line) for f in frames]


def test_transforms_in_several_threads_keep_apart():
    barrier, found = threading.Barrier(3), {}

    def loss(a):
        table = np.zeros(2)
        table[0] = a
        barrier.wait(10)
        return table @ table

    threads = [
        threading.Thread(target=lambda k=k: found.update({k: func.grad(loss)(k)}))
        for k in (1.0, 2.0, 3.0)
    ]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert found == {1: 2, 2: 4, 3: 6}


def imported(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location("model", path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(text, str(path), "exec"), vars(module))
    return module


def test_source_that_has_changed_is_not_believed(tmp_path):
    path, text = tmp_path / "model.py", "import math\ndef f(x):\n    return math.{}(x)\n"
    old = imported(path, text.format("sin"))
    new = imported(path, text.format("cosh"))
    with pytest.raises(TypeError, match="source"):
        func.grad(old.f)(0.0)
    assert func.grad(new.f)(0.0) == 0
    assert func.grad(imported(path, text.format("exp")).f)(0.0) == 1


def test_a_formula_may_have_very_many_terms(tmp_path):
    text = f"import math\ndef f(x):\n    return {' + '.join(['math.sin(x)'] * 900)}\n"
    assert func.grad(imported(tmp_path / "model.py", text).f)(0.0) == 900


def test_a_loop_over_plain_values_notices_when_they_are_plain_no_more():
    def loss(x):
        table, box = np.ones(2), {"gain": [1.0]}
        total = 0.0
        for turn in range(3):
            total += sum(math.exp(v) for v in table) + sum([math.exp(g) for g in box["gain"]])
            if turn == 0:
                table[0] = x[0]
            box["gain"][0] = x[1] if turn else 1.0
        return total

    close(func.grad(loss)(X), [2 * math.e, math.e**2, 0])


def test_a_notebook_cell_is_a_source():
    lines = ["import math\n", "def f(x):\n", "    return math.sin(x)\n"]
    linecache.cache["<cell 1>"] = 0, None, lines, "<cell 1>"
    namespace = {"math": math}
    exec(compile("\n" + "".join(lines[1:]), "<cell 1>", "exec"), namespace)
    assert func.grad(namespace["f"])(0.0) == 1


def test_lambdas_on_one_line_keep_apart():
    pair = (lambda x: math.sin(x)), (lambda x: (lambda y: math.exp(y))(2 * x))
    assert [func.grad(f)(0.0) for f in pair] == [1, 2]


def test_a_jitted_function_runs_as_its_original():
    numba = pytest.importorskip("numba")

    @numba.njit
    def squares(x):
        out = np.empty(len(x))
        for i in numba.prange(len(x)):
            out[i] = math.pow(x[i], 2)
        return out

    cubes = numba.vectorize(lambda v: math.pow(v, 3))
    close(func.grad(lambda x: np.sum(squares(x) + cubes(x)))(X), 2 * X + 3 * X**2)


class Metres(np.ndarray):
    def __mul__(self, other):
        return np.asarray(self) * other / 1000


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("make", "name"),
    [(np.matrix, "matrix"), (np.ma.array, "masked"), (lambda a: a.view(Metres), "Metres")],
)
@pytest.mark.parametrize(
    "use",
    [
        lambda x, odd: x @ odd,
        lambda x, odd: x + odd,
        lambda x, odd: np.dot(odd, x),
        lambda x, odd: np.concatenate([x, odd]),
        lambda x, odd: np.where(x > 0, x, odd),
        lambda x, odd: odd.dot(x),
        lambda x, odd: odd.__setitem__(0, x[0]),
    ],
)
def test_a_subclass_with_a_meaning_of_its_own_is_refused_by_name(make, name, use):
    odd = make(np.eye(2))
    with pytest.raises(TypeError, match=name):
        func.grad(lambda x: np.sum(use(x, odd)))(np.ones((2, 2)))
    with pytest.raises(TypeError, match=name):
        func.grad(np.sum)(odd)


@pytest.mark.parametrize(
    "transform", [func.grad, func.value_and_grad, func.jacrev, func.jacfwd, func.hessian]
)
def test_a_derivative_survives_cloudpickle(transform):
    cloudpickle = pytest.importorskip("cloudpickle")
    derivative = transform(lambda a: math.exp(2 * a))
    assert cloudpickle.loads(cloudpickle.dumps(derivative))(0.5) == derivative(0.5)


def test_a_pull_back_survives_cloudpickle():
    cloudpickle = pytest.importorskip("cloudpickle")
    pull = func.vjp(lambda x: np.array([math.pow(x[0], 2), x[1]]), X)[1]
    close(cloudpickle.loads(cloudpickle.dumps(pull))(np.ones(2))[0], [2, 1, 0])


def test_a_module_may_have_a_table_of_operators(tmp_path):
    path = tmp_path / "calculator.py"
    path.write_text(
        "import math\nOPERATORS = {'exp': math.exp}\ndef f(x): return OPERATORS['exp'](x)"
    )
    spec = importlib.util.spec_from_file_location("calculator", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    close(func.grad(module.f)(1.0), math.e)


def test_a_formula_of_very_many_terms_leaves_the_recursion_limit_as_it_was(tmp_path):
    path, limit = tmp_path / "formula.py", sys.getrecursionlimit()
    path.write_text("import math\ndef f(x): return " + " + ".join(["math.sin(x)"] * 600))
    spec = importlib.util.spec_from_file_location("formula", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    close(func.grad(module.f)(1.0), 600 * math.cos(1))
    assert sys.getrecursionlimit() == limit


class Slotted:
    __slots__ = ("kept",)


class WithDict(Slotted):
    pass


@pytest.mark.parametrize("kind", [Slotted, WithDict, threading.local])
def test_a_value_that_outlives_the_call_is_plain_wherever_an_object_keeps_it(kind):
    holder = kind()

    def loss(x):
        holder.kept = 2 * x
        return holder.kept.sum()

    close(func.grad(loss)(X), [2, 2, 2])
    assert type(holder.kept) is np.ndarray and holder.kept.tolist() == [2, 4, 6]


def test_math_keeps_its_values_at_the_ends_of_the_range():
    def values(x):
        total = math.fsum([1e100, x, -1e100])
        return [total, math.gamma(5 * x), math.ldexp(1e-300 * x, 1020), math.modf(x * math.inf)[0]]

    assert func.jvp(values, (1.0,), (1.0,))[0] == values(1.0)


def test_rows_of_a_tensor_are_exchanged_as_the_statement_says():
    def exchanged(x):
        x = x.clone()
        x[0], x[1] = x[1], x[0]  # The rows are views, so both end as the second one.
        return x

    assert func.vmap(exchanged)(gs.arange(4.0).reshape(1, 2, 2)).tolist() == [[[2, 3], [2, 3]]]
