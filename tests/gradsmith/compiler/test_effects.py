"""A compiled function has its effects once for each call, and a trace has none of its own."""

import contextlib
import functools
import gc
import inspect
import itertools
import logging
import pickle
import subprocess
import sys
import threading
import types
import warnings

import numpy as np
import pytest
from scipy import stats

import gradsmith as gs
from gradsmith import nn
from gradsmith._compiler.trace import tracing
from runtime.graph.recording import mode

COUNT = 0


def strict(function):
    return gs.compile(function, fullgraph=True)


def test_counters_lists_and_printing_stay_compiled(capsys):
    log, total = [], 0

    class Counted(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.inner = 0, nn.Identity()

        def forward(self, x):
            global COUNT
            nonlocal total
            COUNT += 1
            total += 2
            self.calls += 1
            self.last_length = len(x)
            log.append(("length", len(x)))
            print("step", tuple(x.shape))
            return self.inner(x)

    model, before = Counted(), COUNT
    compiled = strict(model)
    for length in (1, 1, 2, 1):
        compiled(gs.ones(length))
        assert model.last_length == length
    assert (COUNT - before, total, model.calls) == (4, 8, 4)
    assert log == [("length", length) for length in (1, 1, 2, 1)]
    assert capsys.readouterr().out == "step (1,)\nstep (1,)\nstep (2,)\nstep (1,)\n"


def test_logs_and_warnings_come_on_each_call_from_their_own_line(caplog):
    logger = logging.getLogger("model")

    def function(x):
        logger.warning("%d rows", len(x))
        warnings.warn("careful", FutureWarning, stacklevel=1)
        return x

    compiled, line = strict(function), function.__code__.co_firstlineno
    with warnings.catch_warnings(record=True, action="always") as caught:
        compiled(np.ones(3)), compiled(np.ones(3))
    assert [(r.getMessage(), r.lineno) for r in caplog.records] == [("3 rows", line + 1)] * 2
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, line + 2)] * 2


def changers(path):
    """Functions with an effect that cannot be put off, each with a way to count those."""
    state, rows, table = types.SimpleNamespace(n=0), [], np.zeros(1)
    seen, numbers, scope = set(), itertools.count(), {"n": 0}
    exec("def sourceless(x):\n    global n\n    n += 1\n    return x", scope)

    def reads_its_counter(x):
        state.n += 1
        return x * state.n

    def keeps_a_value(x):
        rows.append(x * 2)
        return x

    def counts_and_then_reads(x):
        state.n += 1
        return x * len(f"{x}")

    def writes_an_array(x):
        np.add.at(table, 0, 1)
        return x

    def writes_a_file(x):
        with path.open("a") as file:
            file.write(".")
        return x

    def writes_through_a_method(x):
        np.zeros(1).tofile(f"{path}.{len([*path.parent.iterdir()])}")
        return x

    return [
        (reads_its_counter, lambda: state.n),
        (keeps_a_value, lambda: len(rows)),
        (counts_and_then_reads, lambda: state.n),
        (writes_an_array, lambda: table[0]),
        (writes_a_file, lambda: len(path.read_text())),
        (writes_through_a_method, lambda: len([*path.parent.iterdir()])),
        (lambda x: seen.add(len(seen)) or x, lambda: len(seen)),
        (lambda x: x + 0 * next(numbers), lambda: int(repr(numbers)[6:-1])),
        (scope["sourceless"], lambda: scope["n"]),
    ]


@pytest.mark.parametrize("which", range(9))
def test_any_other_effect_runs_eagerly_and_exactly_once(which, tmp_path):
    function, count = changers(tmp_path / "out")[which]
    compiled = gs.compile(function)
    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        compiled(np.ones(1))
    assert caught[0].filename == function.__code__.co_filename and count() == 1
    compiled(np.ones(1))
    assert count() == 2
    with pytest.raises(RuntimeError, match="cannot be traced"):
        strict(function)(np.ones(1))


def test_the_warning_quotes_the_line_that_changes_the_state():
    history = {"sizes": []}

    def function(x):
        y = x * 2
        history["sizes"].append(len(x))
        return y

    with pytest.warns(UserWarning, match=r'history\["sizes"\].append'):
        gs.compile(function)(np.ones(1))


@pytest.mark.parametrize("source", ["stats.norm.rvs()", "np.loadtxt(['1'])", "open(__file__)"])
def test_a_function_without_source_is_held_to_the_same_rules(source):
    scope = {"stats": stats, "np": np, "__file__": __file__}
    assert strict(eval("lambda x: np.sin(x) + stats.norm.cdf(0)", scope))(np.zeros(1)) == 0.5
    with pytest.raises(RuntimeError, match="cannot be traced"):
        strict(eval(f"lambda x: x + bool({source})", scope))(np.zeros(1))


def test_fall_backs_for_a_mode_are_reported():
    x = np.ones(1)
    with pytest.warns(UserWarning, match="forward mode"):
        assert gs.func.jvp(functools.partial(gs.compile(lambda x: x * x)), (x,), (x,))[1] == 2
    with pytest.raises(RuntimeError, match="forward mode"):
        gs.func.jvp(functools.partial(strict(lambda x: x * x)), (x,), (x,))


def during_the_trace(monkeypatch, action):
    """Has `action` happen as a trace makes its second operator call."""
    emit, calls = tracing.Tracer.emit, itertools.count()

    def interposed(*arguments):
        if next(calls) == 1:
            action()
        return emit(*arguments)

    monkeypatch.setattr(tracing.Tracer, "emit", interposed)


def test_a_failed_trace_leaves_another_threads_work_alone(monkeypatch):
    state, rows, drawn = types.SimpleNamespace(scale=1.0), [1], []

    def work():
        state.scale = 3.0
        rows.append(2)
        drawn.append(gs.rand(()).item())

    def in_a_thread():
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    def function(x):
        y = (x + gs.rand(())) * state.scale * len(rows)
        return y if y.item() > 0 else -y

    gs.manual_seed(0)
    first, second = gs.rand(()).item(), gs.rand(()).item()
    gs.manual_seed(0)
    during_the_trace(monkeypatch, in_a_thread)
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert gs.compile(function)(gs.zeros(())).item() == pytest.approx(6 * second)
    assert (state.scale, rows, drawn) == (3.0, [1, 2], [first])


def test_an_interrupted_trace_leaves_nothing_behind(monkeypatch):
    total, log, before = gs.zeros(1), [], dict(vars(mode))

    def function(x):
        log.append("called")
        with gs.no_grad(), np.errstate(all="raise"):
            total.add_(x)
            return total * 2 + 1

    def interrupt():
        raise KeyboardInterrupt

    compiled, errors = strict(function), np.geterr()
    during_the_trace(monkeypatch, interrupt)
    with contextlib.suppress(KeyboardInterrupt):
        compiled(gs.ones(1))
    assert (total.item(), log, vars(mode), np.geterr()) == (0, [], before, errors)
    assert gc.isenabled()
    assert (compiled(gs.ones(1)).item(), total.item(), log) == (3, 1, ["called"])


FORK = """
import gc, os, threading, signal, gradsmith as gs
from gradsmith._compiler import control

compiled, capture = gs.compile(lambda x: x * 2), control.capture
inside, done, parent = threading.Event(), threading.Event(), os.getpid()

def slow(*arguments, **keywords):
    if os.getpid() == parent:
        inside.set()
        done.wait()
    return capture(*arguments, **keywords)

control.capture = slow
threading.Thread(target=compiled, args=(gs.ones(()),)).start()
inside.wait()
if not os.fork():
    signal.alarm(30)
    os._exit(int(compiled(gs.ones(())).item()) + gc.isenabled())
print(os.waitstatus_to_exitcode(os.wait()[1]))
done.set()
"""

SCRIPT = """
import pickle, sys, cloudpickle, gradsmith as gs
SCALE = 3

@gs.compile
def power(x, n):
    return SCALE * x if n == 1 else x * power(x, n - 1)

assert power(gs.ones(()), 2) == pickle.loads(pickle.dumps(power))(gs.ones(()), 2) == 3
sys.stdout.buffer.write(cloudpickle.dumps(power))
"""


def output_of(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="It has no fork.")
def test_a_fork_while_another_thread_traces_does_not_hang():
    assert output_of(FORK).strip() == b"3"


def test_a_scripts_compiled_function_can_go_to_another_process():
    pytest.importorskip("cloudpickle")
    assert pickle.loads(output_of(SCRIPT))(gs.full((), 2.0), 3).item() == 24


@pytest.mark.usefixtures("own_locks")
def test_an_interrupt_at_any_point_of_a_first_call_leaves_nothing_behind():
    log, before, errors = [], dict(vars(mode)), np.geterr()

    def function(x):
        log.append("called")
        return (x * x).sum()

    def trace(frame, event, _):
        if frame.f_code.co_flags & inspect.CO_GENERATOR:  # Closing one swallows any error.
            return None
        if next(countdown) == 0:
            raise KeyboardInterrupt
        return trace

    strict(function)(gs.ones(1, requires_grad=True))
    for position in itertools.count(0, 397):
        compiled, x = strict(function), gs.ones(1, requires_grad=True)
        countdown, outer = itertools.count(position, -1), sys.gettrace()
        log.clear()
        try:  # The end of a `with` block would itself be traced, and could be interrupted.
            sys.settrace(trace)
            compiled(x)
        except KeyboardInterrupt:
            pass
        sys.settrace(outer)
        assert (vars(mode), np.geterr(), gc.isenabled()) == (before, errors, True) and len(log) < 2
        compiled(x).backward()
        assert x.grad.item() == 2
        if next(countdown) >= 0:
            break
    assert position > 1000


def by_try(m):
    try:
        np.linalg.cholesky(m)
    except np.linalg.LinAlgError:
        return -m.sum()
    return m.sum()


def by_suppress(m):
    sign = -1.0
    with contextlib.suppress(np.linalg.LinAlgError):
        np.linalg.inv(m + np.eye(2))
        sign = 1.0
    return sign * m.sum()


def on_tensors(m):
    try:
        gs.linalg.cholesky(m)
    except RuntimeError:
        return -m.sum()
    return m.sum()


@pytest.mark.parametrize("function", [by_try, by_suppress, on_tensors])
def test_a_call_that_is_made_only_for_its_error_is_kept(function, backend):
    array = gs.tensor if function is on_tensors else np.array
    gradient = gs.func.grad(gs.compile(function, backend=backend))
    assert gradient(array(np.eye(2))).tolist() == [[1, 1], [1, 1]]
    with pytest.warns(UserWarning, match="raised an error"):
        assert gradient(array(-np.eye(2))).tolist() == [[-1, -1], [-1, -1]]


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("first", [0, 2])
@pytest.mark.parametrize(
    "attempt",
    [
        lambda chosen: chosen[1],
        lambda chosen: chosen.max(),
        lambda chosen: chosen.reshape(2),
        lambda chosen: 1 / chosen.size,
        lambda chosen: chosen.size**-1,
        lambda chosen: np.split(chosen, 2),
        lambda chosen: chosen.size.bit_length(),
    ],
)
def test_a_handler_is_reached_for_the_same_sizes_as_in_an_eager_run(attempt, first):
    def function(x):
        try:
            attempt(x[x > 0])
        except Exception:
            return 100 * x.sum()
        return x.sum()

    compiled = gs.compile(function)
    for count in (first, 0, 1, 2, 3):
        x = np.where(np.arange(3) < count, 1.0, -2.5)
        assert compiled(x) == function(x)
