"""Plain NumPy loops stay loops, whatever they index, write or append, and mean what they did."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith._compiler import ir
from gradsmith._compiler.control import statements
from gradsmith.numpy import stop_gradient

POINTERS = np.cumsum([0, *np.arange(12) % 4], dtype=np.int32)
COLUMNS = np.arange(POINTERS[-1], dtype=np.uint32) * 5 % 12
WEIGHTS = [0.1 * k for k in range(12)]


def cholesky(x):
    a = np.outer(x, x) + np.eye(len(x))
    for i in range(len(x)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i][i] = np.sqrt(a[i, i] - sum(a[i, k] ** 2 for k in range(i)))
    return np.tril(a)


def thomas(x):
    n = len(x)
    c, d = np.empty(n), np.empty(n)
    for i in range(n):
        pivot = 4 + x[i] - (c[i - 1] if i > 0 else 0)
        c[i], d[i] = 1 / pivot, (x[i] - (d[i - 1] if i else 0)) / pivot
    for i in reversed(range(n - 1)):
        d[i] -= c[i] * d[i + 1]
    return d


def sparse_rows(x):
    y = np.zeros(12)
    for i, (start, stop) in enumerate(zip(POINTERS[:-1], POINTERS[1:], strict=True)):
        y[i] = np.sin(x[COLUMNS[start:stop]]).sum()
        for k in range(start, stop):
            y[i] += x[COLUMNS[k]] * WEIGHTS[i]
    return y


def windows(x):
    total = 0
    for i in range(-len(x) - 2, len(x) + 2):
        total += x[i : i + 3].sum() * x[i::-2].sum() + np.sum(x[:i] ** 2) + len(x[i:])
    return total


def banded(x):
    y = x * 1
    for i in range(len(x)):
        for j in range(max(0, i - 2), min(len(x), i + 3)):
            y[i] += np.sin(y[j]) / (1 + abs(i - j)) * (-1) ** j
    return y


def pairs(x):
    points, forces = np.stack([x, x**2], 1), np.zeros((len(x), 2))
    for i, j in itertools.product(range(len(x)), range(len(x))):
        if j <= i:
            continue
        pull = (points[i] - points[j]) * math.exp(-((i - j) ** 2) / 9)
        forces[i] -= pull
        forces[j] += pull * pull
    return forces


def rows_are_views(x):
    table = np.outer(x, [1.0, 2.0, 3.0])
    last = table[-1]
    for row in table:
        row *= np.cos(last[0])
        table[-1, 0] += row[1]
    return table * row


def bins(x):
    means = np.zeros(len(x))
    for k in range(len(x)):
        inside = x[(x > k / 6 - 1) & (x < k / 6)]
        if len(inside):
            means[k] = inside.mean()
    return means


def exchanges(x):
    old, new = x * 1, np.zeros(len(x))
    first = old
    for _ in range(len(x) + 1):
        new[1:-1] = np.sin(old[:-2]) + old[2:] / 2
        old, new = new, old
    return old + 2 * new + 3 * first


def leapfrog(x):
    before, now = np.zeros(len(x)), np.zeros(len(x))
    for t in range(len(x)):
        after = 2 * now - before
        after[1:] += np.diff(now) * x[1:] / 4
        after[0] = x[t]
        before, now = now, after
    return now


def recurrence(x):
    terms, path, tall = [1.0, x[0]], [], []
    for k in range(2, len(x)):
        terms.append(np.sin(x[k] * terms[-1] - terms[k - 2]))
        path.append(x[:2] * terms[-1] / len(terms))
        if x[k] > 0:
            tall.append((x[k], terms[k]))
    return (
        np.concatenate(path).sum() * max(terms) + np.mean(terms[1:]) + np.sum(np.array(tall) ** 2)
    )


def comprehensions(x):
    table = np.array([[np.sin(a * b) for a in x] for b in x])
    return table @ x + sum(v * i for i, v in enumerate(x) if v > 0)


def stops_early(x):
    history, total = [], 0.0
    for value, weight in zip(x, WEIGHTS * 9, strict=False):
        total += np.exp(value) * weight
        if total > 3:
            break
        history.append(total)
    return np.sum(history) + value


def keeps_state_in_objects(x):
    state, sums = SimpleNamespace(position=x[:2] * 1, marks=np.zeros(len(x))), {"work": 0.0}

    totals = {"a": 0.0, "b": x[0]}

    def advance(k):
        state.position = np.sin(state.position + x[k])
        state.marks[k % 3] += 1
        sums["work"] += state.position[0] * state.marks[0]

    for k in range(len(x)):
        advance(k)
        totals = {name: totals[name] + x[k] * state.position[1] for name in ("a", "b")}
    return state.position * sums["work"] * totals["b"] + state.marks[1]


def counts_time(x):
    t, u = 0.0, x[:3]
    while t < len(x):
        u, t = u + np.sin(u * t) / 9 - u**3 / 9, t + 0.5
    return u * t


def begins_otherwise(x):
    total, previous = 0, None
    for value in x:
        if previous is not None:
            value = value + np.sin(previous) * np.cos(previous) ** 2
        total, previous = total + x[:2] * value, value
    return total


def aligns(x):
    n = len(x)
    cost = np.full((n + 1, n + 1), 9.0)
    cost[0, 0] = 0
    for i, j in np.ndindex(n, n):
        cost[i + 1, j + 1] = (x[i] - x[j] / 2) ** 2 + min(
            cost[i, j], cost[i + 1, j], cost[i, j + 1]
        )
    return cost[n]


def builds_by_its_variable(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        ramp = np.ones(i) * x[i] + np.arange(i)
        y[:i] += np.cumsum(np.concatenate([x[: i - 1], [x[0]]]) * ramp) / i
        y[i] = np.outer(x[:i], ramp).mean() + np.linalg.norm(x[i:]) + x[:i].max()
    return y


def pivots(x):
    a = np.sin(np.outer(x, np.arange(1, len(x) + 1))) + np.eye(len(x))
    for k in range(len(x) - 1):
        p = k + np.argmax(abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def fills_a_plain_table(x):
    table, is_found = np.zeros((len(x) + 1, 3)), False
    for i in range(len(x)):
        table[i + 1][i % 3] = table[i][(i - 1) % 3] / 2 + np.roll(x, i)[1] * (is_found is True)
        is_found = bool(x[i] > 0)
    return table if x is not None else 0


def events(x):
    times = [0.0]
    for value in x:
        if value > 0:
            times.append(np.sin(times[-1]) + value)
    return np.sum(times) * times[-1]


def triangle(x):
    gaps = [abs(x[i] - x[j]) for i in range(len(x)) for j in range(i) if x[j] > 0]
    return np.cumsum(gaps)[-1] / len(gaps)


def stays_single(x):
    y = x.astype(np.float32)
    for i in range(len(x)):
        y = np.sin(y) * 0.5 + y / (i + 1) * math.cos(i / 7) + np.cos(y) * float(i) / 9
    assert y.dtype == np.float32
    return y


KEPT = [cholesky, thomas, sparse_rows, windows, banded, pairs, rows_are_views, bins, exchanges]
KEPT += [leapfrog, recurrence, comprehensions, stops_early, keeps_state_in_objects, counts_time]
KEPT += [begins_otherwise, aligns, builds_by_its_variable, pivots, fills_a_plain_table, events]
KEPT += [triangle, stays_single]


def points(length=18):
    return np.random.default_rng(0).uniform(-1, 1, (2, length))


def outcome(function, x):
    value, slope = gs.func.value_and_grad(lambda x: np.sum(np.sin(function(x))))(x)
    return [value, *slope]


def graph_of(function, x):
    """The compiled function, and the graph that it was traced to."""
    compiled, stages = gs.compile(function, fullgraph=True), {}
    with ir.watching(stages.__setitem__):
        outcome(compiled, x)
    return compiled, [*ir.walk(stages["captured"].nodes)]


@pytest.mark.parametrize("function", KEPT)
def test_a_loop_stays_one_and_agrees_with_eager(function):
    compiled, nodes = graph_of(function, points()[0])
    assert any(isinstance(node, ir.Loop) for node in nodes) and len(nodes) < 160
    x, tolerance = points()[1], 1e-4 if function is stays_single else 1e-8
    assert_allclose(outcome(compiled, x), outcome(function, x), tolerance, tolerance / 100)
    assert len(compiled.used) == 1


def test_the_number_of_steps_costs_a_trace_nothing():
    def function(x):
        if x[0] > 0:
            for i in range(10**12):
                x = np.sin(x + i)
        return x.sum()

    assert gs.func.grad(gs.compile(function, fullgraph=True))(-np.ones(2)).tolist() == [1, 1]


def appends_one_array(x):
    u, path = x * 1, []
    for i in range(len(x)):
        u[i] = np.sin(u[i - 1])
        path.append(u)
    return np.array(path)


def writes_to_what_it_appended(x):
    u, path = x, []
    for _ in x:
        path.append(u := np.sin(u) + u / 2 + u * u / 9)
    u[0] = 5
    return np.array(path)


def reads_a_list_of_arrays(x):
    parts, total = [x * k for k in range(12)], 0
    for i in range(12):
        for j in range(len(x)):
            total += np.sin(parts[i][j] * x[j])
    return total


def grows(x):
    y = x[:1]
    for value in x:
        y = np.append(y, np.sin(y[-1] * value))
    return y


def outgrows_an_int64(x):
    power, total = 1, 0.0
    for value in x:
        power, total = power * 1000, total + np.sin(value * total) + value * value
    return total * (power % 7)


def takes_a_median(x):
    return sum(np.median(x[: i + 1]) * x[i] for i in range(len(x)))


def counts_its_items(x):
    items = []
    for value in x:
        items.append(np.sin(value) * np.cos(value) ** 2 + value)
    items.pop(0)
    return np.array([len(items) * items[3], *sorted(map(len, [items]))])


def handles_the_last_step(x):
    total = 0.0
    for i in range(len(x)):
        try:
            _ = x[i + 1]
            total += np.sin(x[i] * total + 1)
        except IndexError:
            total += 5 * x[i]
    return total


def broadcasts_on_some_steps(x):
    y = x * 1
    for i in range(1, len(x)):
        y[:i] *= np.sin(x[: max(i * (i % 2), 1)])
    return y


def returns_its_list(x):
    return [np.sin(value) * np.cos(value) ** 2 + value for value in x]


@pytest.mark.parametrize(
    "function",
    [appends_one_array, writes_to_what_it_appended, reads_a_list_of_arrays, grows, takes_a_median]
    + [counts_its_items, returns_its_list, broadcasts_on_some_steps, outgrows_an_int64],
)
def test_a_loop_that_cannot_be_kept_is_unrolled(function):
    compiled = gs.compile(function, fullgraph=True)
    for x in points(16):
        assert_allclose(outcome(compiled, x), outcome(function, x), 1e-9, 1e-12)


@pytest.mark.parametrize(
    ("step", "error"),
    [(lambda x, i: x[i + 1], IndexError), (lambda x, i: x[i] * (1 / (i - 5)), ZeroDivisionError)],
)
def test_an_error_on_a_later_step_is_raised(step, error):
    def function(x):
        return sum(np.sin(step(x, i)) * np.cos(x[i]) for i in range(len(x)))

    with pytest.raises(error):
        gs.compile(function)(points()[0])


def test_an_error_that_a_step_handles_is_not_lost():
    with pytest.warns(UserWarning, match="runs eagerly"):
        found = gs.compile(handles_the_last_step)(points()[0])
    assert_allclose(found, handles_the_last_step(points()[0]))


def test_a_loop_of_no_steps_passes_its_gradient_on():
    def function(x):
        y = x * 3
        for _ in itertools.count(1):
            if y[0] < 0:
                break
            y = -np.ones(2)
        for _ in range(int(x[1])):
            y = np.ones(2)
        return y.sum()

    slope = gs.func.grad(gs.compile(function, fullgraph=True))
    assert [slope(np.array([-1.0, n])).tolist() for n in (0, 1)] == [[3, 3], [0, 0]]


def test_a_long_loop_that_is_unrolled_says_why(monkeypatch):
    monkeypatch.setattr(statements, "_SLOW", 50)
    with pytest.warns(UserWarning, match="a long loop is unrolled.*different kinds"):
        gs.compile(grows)(points()[0])


def test_exchanged_arguments_reach_the_caller():
    def function(old, new):
        for _ in range(25):
            new[1:] = np.sin(old[:-1]) + old[1:]
            old, new = new, old

    found, expected = points(), points()
    gs.compile(function, fullgraph=True)(found[0].copy(), new := found[1].copy())
    function(*expected)
    assert_allclose(new, expected[1])


def newton(a):
    x = a
    while abs(x * x - a) > 1e-14 * a:
        x = (x + a / x) / 2
    return x


def mixed(x):
    """Each member has its own branches, its own number of steps and its own slices."""
    y, total = x * 1, 0.0
    for i in range(1, 12):
        y[i % 3] += np.sin(y[i % 3 - 1]) / i if y[0] > 0.2 else y[1] * y[2] / 9
    for k in range(int(3 * abs(x[1]))):
        total += newton(2 + y[k] ** 2) * y[:k].sum()
    return total + y @ y


def steady(x):
    """It takes a gradient on each step, and stops another."""
    y, path = x * 1, []
    for i in range(10):
        force = gs.func.grad(lambda z: np.sin(z[0] * z.sum()))(y)
        y[i % 3] = force[i % 3 - 1] / 4 + x[0] * stop_gradient(x[1])
        path.append(y[0] * y[1] + np.cos(x[2]))
    return np.sum(np.array(path) ** 2)


TRANSFORMS = {
    "jvp": lambda f: lambda x: gs.func.jvp(f, (x[0],), (x[1],))[1],
    "vmap": gs.func.vmap,
    "vmap of grad": lambda f: gs.func.vmap(gs.func.grad(f)),
    "grad of vmap": lambda f: gs.func.grad(lambda x: np.sum(gs.func.vmap(f)(x) ** 2)),
    "hessian": lambda f: lambda x: gs.func.hessian(f)(x[0]),
    "rows": lambda f: lambda x: gs.func.jacrev(gs.func.grad(f))(x[0]),
}


@pytest.mark.parametrize("function", [mixed, steady])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_of_loops_stays_compiled(function, transform):
    transformed = TRANSFORMS[transform](function)
    compiled = gs.compile(transformed, fullgraph=True)
    x = np.array([[0.9, 0.8, -0.3], [-0.5, 0.1, 0.6], [0.3, -0.5, 0.2]])
    compiled(x[::-1].copy())
    assert_allclose(compiled(x), transformed(x), 1e-8, 1e-10)
    assert len(compiled.used) == 1


def test_an_index_and_a_count_are_integers_to_the_code_that_asks():
    def weight(n):
        return isinstance(n, int) + 2 * (type(n) is int) + 4 * np.isscalar(n)

    def total(x):
        found = weight(x[x > 0].size) * x[0]
        for i in range(1, len(x)):
            found = found + weight(i) * x[i]
        return found

    slopes = gs.func.grad(gs.compile(total, fullgraph=True))(np.ones(500))
    assert slopes.tolist() == [7] * 500
