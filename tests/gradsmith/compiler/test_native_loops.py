"""Loops in C: what they compute in place, what they refuse to touch, and what they keep."""

import ctypes
import gc
import math
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith._compiler.backends.c import bands, driver
from gradsmith._compiler.backends.c.routines import tapes

N = 23
ORDER = np.random.default_rng(0).permutation(N)
STARTS = np.array([0, 0, 3, 4, 4, 11, 12, 15, 15, 19, 20, 22, N])


def triangular(a, x):
    a = a + 4 * np.eye(N)
    for i in range(N):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        a[i, i:] -= a[i, :i] @ a[:i, i:] * x[i]
    return np.sin(a).sum()


def overlapping(a, x):
    a, y = a.copy(), x.copy()
    for k in range(1, N):
        y[:k] += 0.3 * y[k] * y[:k][::-1]
        row = a[k - 1].copy()
        a[k - 1, 1:] = a[k - 1, :-1]
        a[ORDER[k]] = np.sin(row + a[:, k]) * y
    return np.sin(a).sum() + y @ y


def rotating(a, x):
    first, second, third, kept = a.copy(), a * x, np.zeros((N, N)), a.T.copy()
    for t in range(20):
        third[1:-1] = np.sin(first[2:] + second[:-2]) + 0.5 * third[1:-1]
        if third[t % N, 3] > 0:
            first, kept = kept, first
        else:
            second[t] *= x
        first, second, third = second, third, first
    return np.sin(first + 2 * second + 3 * third + 4 * kept).sum()


def ragged(a, x):
    rows = []
    for i in range(len(STARTS) - 1):
        start, end = STARTS[i], STARTS[i + 1]
        rows.append(a[i, start:end] @ x[ORDER[start:end]])
    return np.sin(np.array(rows)).sum()


def masked(a, x):
    total, x = 0.0, x.copy()
    for i in range(N):
        chosen = a[i] > 0.1
        total += np.exp(x[chosen] * a[i][chosen]).mean() + (a[chosen] ** 2).sum()
        x[x > a[0, i]] *= 0.9
    return total


def converging(a, x):
    path = []
    while x @ x > 1e-3:
        x = np.tanh(a @ x) / 4
        path.append(x)
    return np.sin(np.array(path)).sum()


def switching(a, x):
    level, total = 1.0, 0.0
    for shock in a.ravel():
        total += math.log(level)
        if shock < 0:
            level = 0.1 + x[0] ** 2 * shock * shock + 0.5 * level
        else:
            level = 0.2 + x[1] ** 2 / (1 + level)
    return total


def calling_numpy(a, x):
    for i in range(N):
        x = scipy.special.j0(x + a[i]) * np.sort(x)[i]
    return x.sum()


def inputs(seed=0, side=N):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 0.4, (side, side)), rng.normal(0, 0.4, side)


def compiled(function):
    native = gs.compile(function, backend="c", fullgraph=True)
    return native, gs.func.value_and_grad(native, (0, 1))


def assert_as_numpy(function, differentiated, arrays):
    value, grads = differentiated(*arrays)
    assert_allclose(value, function(*arrays), rtol=1e-11)
    ways = inputs(99, len(arrays[1]))
    ends = [[a + step * way for a, way in zip(arrays, ways, strict=True)] for step in (1e-7, -1e-7)]
    slope = sum((grad * way).sum() for grad, way in zip(grads, ways, strict=True))
    assert_allclose(slope, (function(*ends[0]) - function(*ends[1])) / 2e-7, rtol=2e-5)


@pytest.mark.parametrize(
    "function", [triangular, overlapping, rotating, ragged, masked, converging, switching]
)
def test_a_loop_runs_wholly_in_c(function):
    native, differentiated = compiled(function)
    for seed in (0, 1):
        assert_as_numpy(function, differentiated, inputs(seed))
    assert "numpy_" not in native.source()


def test_a_call_that_c_lacks_leaves_its_loop_in_c():
    native, differentiated = compiled(calling_numpy)
    assert_as_numpy(calling_numpy, differentiated, inputs())
    assert "numpy_call" in native.source() and "numpy_forward" not in native.source()


def diffusing(a, x):
    edges = np.where(a[1:] * a[:-1] > 0, a[1:] - a[:-1], 0) * x
    middle = edges[1:, 1:-1] - edges[:-1, 1:-1] + a[1:-1, 2:] * a[1:-1, :-2]
    return ((middle[2:] + middle[:-2]) ** 2).sum() + middle.max(1).sum()


def waving(a, x):
    before, now = np.zeros(a.shape), a * x
    for _ in range(20):
        after = 2 * now - before
        after[1:-1, 1:-1] += a[1:-1, 1:-1] ** 2 * (now[2:, 1:-1] + now[1:-1, :-2]) / 30
        before, now = now, after
    return np.sin(now / 50).sum()


@pytest.mark.parametrize(("function", "sign"), [(diffusing, "band_"), (waving, "gs_stream(")])
def test_stencils_that_would_not_fit_in_the_cache(function, sign, monkeypatch):
    monkeypatch.setattr(bands, "_LEAST_SAVED", 1)
    monkeypatch.setattr(bands, "_SHORTEST_ROW", 1)
    monkeypatch.setattr(tapes, "_COLD_FROM", 1)
    native, differentiated = compiled(function)
    assert_as_numpy(function, differentiated, inputs(side=77))
    assert sign in native.source()


def periodic(a, x):
    for _ in range(20):
        around = np.roll(a, 1, 0) + np.roll(a * x, -2, 1) - np.pad(a[2:, 1:-1], 1)
        marked = around.copy()
        marked[0] = x
        a = np.sin(a + 0.1 * around) * np.concatenate([a[:, 5:], a[:, :5]], 1) + marked / 9
    return np.sin(a).sum()


def test_what_is_rolled_or_padded_is_read_where_it_came_from():
    assert_as_numpy(periodic, compiled(periodic)[1], inputs(side=40))
    native = gs.compile(lambda a: np.roll(a, 1, 0) * np.roll(a, 1, 1), backend="c", fullgraph=True)
    a = inputs(side=200)[0]
    assert_allclose(native(a), np.roll(a, 1, 0) * np.roll(a, 1, 1), rtol=0)
    assert native.source().count("pooled(") == 1  # The result alone.


def test_division_by_a_constant_rounds_as_numpys():
    rng = np.random.default_rng(0)
    x = rng.normal(size=50_000) * 10.0 ** rng.integers(-280, 280, 50_000)
    x[:6] = 0.0, -0.0, np.inf, -np.inf, np.nan, 1.7e308
    divisors = 3.0, -0.0044444444444444444, 1.9999999999999998, 1e-20
    results = gs.compile(lambda x: [x / d for d in divisors], backend="c", fullgraph=True)(x)
    for got, divisor in zip(results, divisors, strict=True):
        with np.errstate(all="ignore"):
            expected = x / divisor
        assert np.array_equal(got, expected, equal_nan=True)
        assert np.array_equal(np.signbit(got[:4]), np.signbit(expected[:4]))


def test_an_index_from_the_data_never_leaves_its_array():
    def walk(x, places):
        x = x.copy()
        for i in range(len(places)):
            x[places[i]] += x[places[i] : places[i] + 2].sum()
        return x.sum()

    native = gs.compile(walk, backend="c", fullgraph=True)
    x, places = np.linspace(0, 1, N), np.resize(np.arange(-N, N), 100)
    assert_allclose(native(x, places), walk(x, places))
    for wrong in (N, -N - 1, 2**40, 2**63 - 3, -(2**63)):
        places[70] = wrong
        with pytest.raises(IndexError):
            native(x, places)


def growing(x):
    for _ in range(5000):
        x = x + x * x / 5000
    return x


def test_a_tape_outlives_later_calls_and_serves_two_passes():
    native = gs.compile(growing, backend="c", fullgraph=True)
    starts = [gs.tensor(x, dtype=gs.float64, requires_grad=True) for x in (0.2, 0.5)]
    ends = [*map(native, starts)]
    for start, end in [*zip(starts, ends, strict=True)] * 2:
        (slope,) = gs.autograd.grad(end, start, retain_graph=True)
        assert_allclose(slope.item(), 1 / (1 - start.item()) ** 2, rtol=1e-3)


def test_threads_have_tapes_of_their_own_which_are_released(monkeypatch):
    slope = gs.func.grad(gs.compile(growing, backend="c", fullgraph=True))
    starts = np.linspace(0.1, 0.5, 40)
    slope(np.array(0.1))
    released, release = [], driver._releaser()
    monkeypatch.setattr(driver, "_releaser", lambda: lambda state: released.append(release(state)))
    with ThreadPoolExecutor(4) as pool:
        slopes = [*pool.map(lambda x: slope(np.array(x)), starts)]
    gc.collect()
    assert_allclose(slopes, 1 / (1 - starts) ** 2, rtol=1e-3)
    assert len(released) == len(starts)


def test_ctrl_c_stops_a_counted_loop(request):
    # A job in the background begins with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def turns(x, count):
        for _ in range(int(count)):
            for j in range(100):
                x = x * 0.5 + j
        return x

    native = gs.compile(turns, backend="c", fullgraph=True)
    native(np.array(1.0), np.array(30))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        native(np.array(1.0), np.array(10**8))
    assert native(np.array(1.0), np.array(30)) == 196


MAIN = r"""
#include <stdio.h>
int value_and_grad(const double *, const double *, double *, double *, double *);
int main(void) {
    double a, weights[3] = {1, 10, 100}, value, slope, slopes[3];
    while (scanf("%lf", &a) == 1) {
        const int failed = value_and_grad(&a, weights, &value, &slope, slopes);
        printf("%d %.17g %.17g %.17g\n", failed, value, slope, slopes[1]);
    }
    return 0;
}
"""


@pytest.fixture(params=["gcc", "clang"])
def compiler(request):
    return shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")


def test_exported_c_rounds_each_product_outside_matrix_products(tmp_path, compiler):
    x, y = np.random.default_rng(0).normal(size=(2, 1))
    z = -x * y  # A fused multiply-add would give the product's rounding error, and not 0.
    text = gs.export(lambda x, y, z: (x * y + z)[0], x, y, z, backend="c")
    (tmp_path / "f.c").write_text(text)
    build = [compiler, *"-O1 -march=native -shared -fPIC f.c -o f.so -lm -pthread".split()]
    subprocess.run(build, cwd=tmp_path, check=True)
    value, *grads = np.ones((4, 1))
    entry = ctypes.CDLL(str(tmp_path / "f.so")).value_and_grad
    assert entry(*[array.ctypes for array in (x, y, z, value, *grads)]) == 0
    assert_allclose([value, *grads], [[0], y, x, [1]], rtol=0)


def test_exported_c_is_a_program_by_itself(tmp_path, compiler):
    def weighted_root(a, weights):
        assert a > 0
        x = a
        while abs(x * x - a) > 1e-14 * a:
            x = (x + a / x) / 2
        return x * weights[int(x)]

    text = gs.export(weighted_root, np.array(2.0), np.ones(3), backend="c")
    (tmp_path / "root.c").write_text(text)
    (tmp_path / "main.c").write_text(MAIN)
    build = f"{compiler} -Wall -Werror root.c main.c -o root -lm -pthread"
    subprocess.run(build.split(), cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "root"], input="2.25 16 -1", text=True)
    right, out_of_range, refused = np.loadtxt(printed.splitlines())
    assert_allclose(right, [0, 15, 10 / 3, 1.5], rtol=1e-12)
    assert (out_of_range[0], refused[0]) == (1, 2)
    with pytest.raises(RuntimeError, match=r"no C for _bessel_j0 .*test_native_loops.py:\d+"):
        gs.export(calling_numpy, *inputs(), backend="c")
