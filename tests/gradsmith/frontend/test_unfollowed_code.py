"""Code that is not rewritten, text and caches never lose a derivative in silence."""

import collections
import decimal
import heapq
import io
import itertools
import json
import math
import os
import shlex
import statistics
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize

import gradsmith as gs
from gradsmith import func
from gradsmith.numpy import stop_gradient

X = np.array([1.0, 2.0, 3.0])
SOURCELESS = {"np": np}
exec("def largest(cell): return np.nanmax(cell.level) if cell.level[0] > 0 else 0.0", SOURCELESS)


class Cell:
    def __init__(self, level):
        self.level = np.zeros(1)
        self.level[0] = level

    def __lt__(self, other):
        return self.level[0] < other.level[0]

    def __eq__(self, other):
        return self.level[0] == other.level[0]


def test_the_derivatives_are_those_of_the_plain_function(model, differentiates):
    differentiates(model)


def filled_arrays_compared_by_compiled_code(x):
    heap, cells = [], [Cell(level) for level in x[::-1]]
    for cell in cells:
        heapq.heappush(heap, cell)
    least = min((0, Cell(level)) for level in x[1:])[1]
    first = sorted((0, Cell(level)) for level in x[1:])[0][1]
    is_there = Cell(x[0]) in [Cell(x[0])]
    return heapq.heappop(heap).level[0] * least.level[0] + first.level[0] ** 2 * is_there


def a_filled_array_read_by_a_function_without_source(x):
    return SOURCELESS["largest"](Cell(x[1] ** 2)) + x[0]


def an_array_filled_while_compiled_code_walks_over_it(x):
    first, second, total = np.zeros(4), np.zeros(4), 0.0
    for one, other in zip(itertools.islice(first, 3), second.flat, strict=False):
        total += max(0, one) * max(0, other)
        first[:], second[:] = x, x**2
    return total


def formulas_given_as_text(x):
    filled = np.zeros(2)
    filled[:] = x[:2]
    return eval("np.nansum(filled)") * eval(" a * math.exp(b)", {"math": math}, {"a": 2, "b": x[2]})


def a_ring_buffer(x):
    recent = collections.deque(x, maxlen=3)
    return np.mean(recent) * np.dot([1.0, 2.0, 3.0], recent)


def formulas_of_other_modules(x):
    return statistics.NormalDist(x[0], x[1]).cdf(x[2]) + scipy.optimize.rosen(x)


def test_an_array_that_was_shown_its_shadow_is_put_back():
    cell = Cell(0.0)
    level = cell.level

    def loss(x):
        level[0] = x[1]
        return SOURCELESS["largest"](cell)

    assert func.grad(loss)(X).tolist() == [0, 1, 0]
    assert cell.level is level and level[0] == 2


class ByCloseness:
    point = None

    def __call__(self, x):
        if self.point is None or not np.allclose(x, self.point):
            self.point, self.result = x.copy(), np.sum(x**2)
        return self.result


class ByDistance:
    def __call__(self, x):
        if hasattr(self, "point") and np.abs(x - self.point).max() < 1e-12:
            return self.result
        self.point = np.array(x)
        self.result = np.sum(x**2)
        return self.result


def by_key():
    last, result = None, None

    def loss(x):
        nonlocal last, result
        key = tuple(x)
        if key != last:
            last, result = key, np.sum(x**2)
        return result

    return loss


def by_text():
    results = {}

    def loss(x):
        if (key := str(x)) not in results:
            results[key] = np.sum(x**2)
        return results[key]

    return loss


@pytest.mark.parametrize("make", [ByCloseness, ByDistance, by_key, by_text])
def test_a_result_that_a_plain_call_has_left_is_not_reused(make):
    loss = make()
    loss(X)
    with pytest.raises(TypeError, match="earlier call"):
        func.grad(loss)(X)
    np.testing.assert_allclose(func.grad(loss)(X + 1), 2 * (X + 1))


def test_the_best_value_so_far_is_no_cache():
    class Tracker:
        best = math.inf

        def __call__(self, x):
            loss = np.sum(x**2)
            if loss < self.best:
                self.best, self.point = loss, x.copy()
            return loss

    tracker = Tracker()
    tracker(X)
    np.testing.assert_allclose(func.grad(tracker)(X), 2 * X)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: float(str(x[0])),
        lambda x: json.loads(json.dumps(x.tolist()))[0],
        lambda x: float(decimal.Decimal(repr(float(x[0])))),
        lambda x: float(decimal.Decimal(x[0])),
    ],
)
def test_a_value_cannot_come_back_from_another_form(loss):
    with pytest.raises(TypeError, match="keeps? no derivative"):
        func.grad(loss)(X)


def test_a_refusal_deep_in_a_library_names_the_user_s_call_and_the_routine():
    with pytest.raises(TypeError, match=r"scipy\.linalg\.hessenberg.*dgeb"):
        func.grad(lambda x: scipy.linalg.hessenberg(np.outer(x, x)).sum())(X)


def test_work_for_other_processes_is_done_here_if_it_has_a_derivative(differentiates):
    joblib = pytest.importorskip("joblib")
    differentiates(lambda x: sum(joblib.Parallel(1)(joblib.delayed(math.exp)(v) for v in x)))


POINT = np.array([0.3123456789, 2.0])


def through_a_file(write, read):
    def loss(x):
        write(file := io.StringIO(), x)
        file.seek(0)
        return x[1] * np.ravel(read(file))[0]

    return loss


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: float(f"{x[0]:.15e}") * x[1],
        lambda x: float(f"b = {x[1]}".split()[-1]) * x[0],
        lambda x: np.float64("%g" % x[0]) * x[1],  # noqa: UP031
        lambda x: np.array("{} {}".format(*x).split(), float) @ x,
        lambda x: np.fromstring(np.array2string(x)[1:-1], sep=" ") @ x,
        through_a_file(lambda file, x: print(*x, file=file), np.loadtxt),
        through_a_file(lambda file, x: json.dump(x.tolist(), file), json.load),
        through_a_file(lambda file, x: file.write(f"{x[0]:.8f}"), lambda file: float(file.read())),
    ],
)
def test_formatted_digits_are_not_read_back(loss):
    with pytest.raises(TypeError, match="text keeps no derivative"):
        func.grad(loss)(POINT)


@pytest.mark.parametrize("start", [subprocess.run, lambda words: os.system(shlex.join(words))])
def test_no_program_is_started_that_may_be_given_a_value(start):
    def loss(x, report):
        print(x)
        start([sys.executable, "-Sc", "", f"{report(x[0]):.3f}"])
        return x @ x

    with pytest.raises(TypeError, match="another program"):
        func.grad(loss)(POINT, float)
    np.testing.assert_allclose(func.grad(loss)(POINT, stop_gradient), 2 * POINT)


def test_other_text_may_be_read_after_a_value_was_printed():
    def loss(x):
        print(f"at {x[0]} and {x[1]}")
        rounded = float(f"{x[0]:.2f}")
        return np.loadtxt(["2.0 0.3124"]) @ x + rounded * x[1] * float("3")

    np.testing.assert_allclose(func.grad(loss)(POINT), [2, 0.3124 + 0.93])


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("transform", [func.jacfwd, func.vmap, lambda f: func.grad(gs.compile(f))])
@pytest.mark.parametrize("read", [lambda memory: memory[0], np.asarray])
def test_memory_that_was_kept_from_before_is_not_read_under_any_transform(transform, read):
    def loss(x):
        filled = np.zeros(3)
        memory = memoryview(filled)
        filled[:] = x
        return np.sum(read(memory) * x)

    with pytest.raises(TypeError, match="kept the array"):
        transform(loss)(X)
