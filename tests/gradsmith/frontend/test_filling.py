"""Every usual way to make an array and to put differentiated values into it."""

import copy
import math

import numpy as np
import pytest
import scipy.linalg

import gradsmith as gs
from gradsmith import func

DATA = np.arange(12.0).reshape(3, 4) / 7


def test_the_derivatives_are_those_of_the_plain_function(model, differentiates):
    differentiates(model)


def weighed(array):
    array = np.asarray(array)
    return np.sum(np.real(array) ** 2 * np.arange(1, array.size + 1).reshape(array.shape))


def constructors(x):
    made = [np.zeros(4), np.ones(4), np.empty(4), np.full(4, 2.0), np.ndarray(4), np.eye(4)[1]]
    made += [np.zeros_like(DATA[0]), np.empty_like(DATA[0]), np.linspace(0, 1, 4), np.arange(4.0)]
    for at, array in enumerate(made):
        array[:] = x * at
        array[at % 4] = math.sin(x[0])
    return weighed(made)


def made_by_anyone(x):
    copied, doubled, negated, theirs = DATA.copy(), DATA * 2, -DATA, scipy.linalg.hilbert(4)
    copied[0] = x
    doubled[:, 1] *= x[2]
    negated += x
    theirs[1, 2] = x[0] * x[1]
    return weighed(copied) + weighed(doubled @ theirs) + weighed(negated)


def from_values(x):
    a, b = x[:2]
    parts = [
        np.array([[a, 1], (2.0, b)]),
        np.asarray([x, DATA[0]], dtype=float),
        np.full((2, 2), a),
        np.full_like(DATA, b),
        np.fromiter((v * v for v in x), float),
        np.fromfunction(lambda i, j: a * i + j, (2, 3)),
        np.arange(a, 2.0, b / 2),
        np.linspace(0, a, 3),
        np.diag([a, b]),
        np.block([[np.eye(2) * a, np.zeros((2, 1))], [np.array([[a, b, 1]])]]),
        np.hstack([a, [b, 1]]),
        np.append([], a),
        np.exp([a, b]),
        np.pad(DATA[0], 1, constant_values=a),
        np.array(a, ndmin=2),
        np.float64(a) + np.atleast_1d([b]),
        DATA[:, :2] @ [a, b],
        [a, b] * DATA[:, :2],
        np.asarray_chkfinite(x),
    ]
    return sum(map(weighed, parts))


def index_tricks(x):
    parts = [np.r_[x[0], 1:3, x], np.c_[x, DATA[0]], np.r_["0,2", x, x], np.r_[0 : x[1] : 3j]]
    return sum(map(weighed, parts)) + weighed(np.mgrid[0 : x[0] : 3j, 0:1:2j])


def functions_that_write(x):
    a, b, c, d, e, f = (np.ones((4, 4)) for _ in range(6))
    np.fill_diagonal(a, x)
    np.copyto(b, x, where=np.eye(4) > 0)
    np.add.at(c, ([0, 0, 1, 1], 2), x)
    np.put(d, [0, 5], x[:2])
    np.putmask(e, np.eye(4) > 0, x)
    np.place(f, np.eye(4) > 0, [x[0], x[3]])
    return weighed([a, b, c, d, e, f])


def out_arguments(x):
    a, b, c, d, e, f = np.zeros((6, 4))
    np.sin(x, out=a)
    np.multiply(x, a, b)
    np.cumsum(x, 0, None, c)
    np.dot(np.eye(4) + 1, x, out=d)
    np.divide(1, x, out=e, where=x > 1)
    x.clip(0.5, 1.5, out=f)
    return weighed([a, b, c, d, e, f])


def methods_of_plain_arrays(x):
    a, b, c, d = np.zeros((2, 2)), np.zeros(4), np.eye(2), np.zeros(2, complex)
    a.flat[::3] = x[:2]
    b.fill(x[2])
    c.flat = x
    d.real, d.imag = x[:2], x[2:]
    total = weighed(DATA.dot(x)) + weighed(DATA.clip(x[0], x[1])) + np.ndarray.sum(x)
    return total + weighed([a, c]) + weighed(b) + abs(d).sum() + sum(a.flat)


def views_taken_before_the_write(x):
    whole = np.zeros((5, 4))
    views = [whole[1], whole[:, 2], whole.T, whole[::-2, ::-1], whole.ravel()[3:17:3], whole[None]]
    views += [whole.reshape(2, 10)[:, 1:4], whole.diagonal(), np.broadcast_to(whole[2], (2, 4))]
    views += [whole[::2, 1:3], whole[1, 1, ...], whole[2:2]]
    views.append(np.lib.stride_tricks.sliding_window_view(whole[:, 1], 2))
    whole[...] = np.outer(np.arange(1, 6), x)
    views[3][0] *= x
    return sum(map(weighed, views)) + weighed(whole)


def a_write_through_a_view_reaches_the_base(x):
    whole = np.ones((3, 4), order="F")
    whole[1][2] = x[0]
    whole.T[0] += x[1:]
    waves = np.zeros(4, complex)
    real, imaginary = waves.real, waves.imag
    imaginary[:] = x
    real += x**2
    return weighed(whole.ravel("K")) + abs(waves).sum()


def rows_and_elements_of_a_loop(x):
    table, chain = np.zeros((2, 4)), np.ones(4)
    for at, row in enumerate(table):
        row += x * (at + 1)
    for at, link in enumerate(chain[:-1]):
        chain[at + 1] = link * x[at] + 1
    for index, value in np.ndenumerate(table):
        chain[index[1]] += value
    return weighed(table) + weighed(chain)


def aliases_in_containers(x):
    shared = np.zeros(4)
    holder = {"a": shared, "b": [shared, shared[:2]], "c": (shared,)}
    measure = shared.sum
    shared += x
    twin = copy.deepcopy(holder)
    twin["a"] *= 2
    (first, _, _, last), _ = holder["b"]
    total = weighed(np.concatenate(holder["b"])) + weighed(sum(holder["c"])) + measure()
    return total + weighed(twin["c"]) + first * last + max(*holder["a"]) + (holder["a"] is shared)


def writes_into_arguments(x):
    def step(state, rates, out):
        out[:] = state * rates
        state[1:] -= out[:-1]

    state, work = np.ones(4), np.empty(4)
    for _ in range(3):
        step(state, x, work)
    x[0] = state[1]
    return weighed(state) + weighed(x)


def swaps_and_unpacking(x):
    a = np.arange(4.0)
    a[0], a[1] = x[1], x[0]
    a[2], a[0] = a[0], a[2]
    for a[3] in x:
        a[1] += a[3]
    b = c = np.zeros(2)
    b[0] = c[1] = x[2]
    return weighed(a) + weighed(b)


def integers_drop_the_fraction(x):
    counts, picks = np.zeros(4, int), np.zeros(2, int)
    counts[:] = 3 * x + 0.05
    picks[0] = np.argmax(x)
    mask = np.zeros(4, bool)
    mask |= x > 1
    return weighed(x * counts) + x[picks].sum() + weighed(DATA[:, mask] * x[mask])


def arrays_of_objects(x):
    cells = np.empty(2, dtype=object)
    cells[0], cells[1] = x[0], x[1:]
    total = cells[0] * cells[1].sum()
    cells[1] = x[2]
    return total + cells.astype(float).prod() + np.array([x[0], 2], dtype=object).prod()


def a_new_shape(x):
    a = np.zeros(4)
    tail = a[2:]
    a[:] = x
    a.shape = 2, 2
    return weighed(a @ a) + weighed(tail)


def earlier_uses_keep_their_values(x):
    scale = np.full(4, 2.0)
    first = scale * x
    scale[:2] = x[2:]
    second = scale * x
    scale[:] = 0
    return weighed(first) + weighed(second)


def functions_along_an_axis(x):
    rows = np.apply_along_axis(lambda row: math.log(1 + row @ x), 1, DATA)
    columns = np.apply_along_axis(spread, 0, DATA * x)
    steps = np.piecewise(DATA[0], [DATA[0] < 0.2], [lambda t: t * x[0], lambda t: x[1] ** t])
    return weighed(rows) + weighed(columns) + weighed(steps)


def spread(column):
    return np.array([float(column[0]), math.exp(column[1])])


def draws(x):
    rng, old = np.random.default_rng(0), np.random.RandomState(0)
    parts = [rng.normal(x[0], x[1], 3), rng.uniform(0, x), old.lognormal(x[2]), old.exponential(x)]
    parts += [rng.permutation(x), old.choice(x, 3), mixed := np.outer(x, x)]
    rng.shuffle(mixed)
    return sum(map(weighed, parts))


def test_random_views_of_a_filled_array_agree_with_numpy():
    rng = np.random.default_rng(0)

    def view_of(array, choices):
        for choice, a, b in choices:
            if choice == 0:
                array = np.swapaxes(array, a % array.ndim, b % array.ndim)
            elif choice == 1:
                array = array.reshape(-1, 2) if array.size % 2 == 0 else array.reshape(-1)
            else:
                array = array[(slice(None),) * (a % array.ndim) + (STEPS[b],)]
        return array

    def filled(values, choices):
        whole = np.zeros((3, 4, 5))
        view = view_of(whole, choices)
        whole[...] = values
        view[...] *= 2
        return np.concatenate([view.ravel(), whole.ravel()])

    for _ in range(60):
        choices, (values, tangent) = rng.integers(0, 5, (4, 3)), rng.normal(size=(2, 3, 4, 5))
        found = func.jvp(lambda v, c=choices: filled(v, c), (values,), (tangent,))
        np.testing.assert_array_equal(found, [filled(values, choices), filled(tangent, choices)])


STEPS = [
    slice(None, None, 2),
    slice(None, None, -1),
    slice(0, 3),
    slice(-2, None),
    slice(None, None, -3),
]


def test_an_array_from_outside_gets_the_values_that_were_written():
    work = np.zeros((2, 3))
    tail = work[1]

    def loss(x, scratch):
        work[1] = x**2
        scratch += x
        return tail @ scratch

    scratch, x = np.ones(3), np.array([1.0, 2.0, 3.0])
    np.testing.assert_allclose(func.grad(loss)(x, scratch), 2 * x + 3 * x**2)
    assert work.tolist() == [[0, 0, 0], [1, 4, 9]] and scratch.tolist() == [2, 3, 4]


def test_an_array_from_outside_is_usable_after_an_error():
    work = np.ones(2)

    def loss(x):
        work[0] = x
        raise KeyError

    with pytest.raises(KeyError):
        func.grad(loss)(5.0)
    assert work.tolist() == [5, 1]


def test_a_read_only_array_stays_so():
    def loss(x):
        np.broadcast_to(np.zeros(1), 2)[0] = x

    with pytest.raises(ValueError, match="read-only"):
        func.grad(loss)(1.0)


@pytest.mark.parametrize("program", [writes_into_arguments, views_taken_before_the_write])
def test_filled_arrays_compile(program):
    compiled = func.grad(gs.compile(program, fullgraph=True))
    for point in DATA[1:]:
        np.testing.assert_allclose(compiled(point), func.grad(program)(point))


def a_method_of_a_differentiated_array_with_a_plain_out(x):
    first, second, third = np.zeros(4), np.zeros(4), np.zeros(4)
    x.cumsum(out=first)
    x.clip(0.5, 1.5, second)
    np.outer(x, x).dot(x, third)
    return first @ (second * third)


class Point(np.ndarray):
    @property
    def height(self):
        return self[1]


def a_subclass_that_only_adds_a_property(x):
    point = np.zeros(4).view(Point)
    point[:] = x**2
    return point.height


def a_walk_in_the_order_of_memory(x):
    table, total = np.zeros((2, 2)), 0.0
    for step, element in enumerate(np.nditer(x.reshape(2, 2).T[::-1])):
        total += step * element**2
    with np.nditer([table, x[:2]], op_flags=[["readwrite"], ["readonly"]]) as walk:
        for place, element in walk:
            place[...] = element * total
    walk = np.nditer(table, flags=["multi_index"], op_flags=["readwrite"])
    while not walk.finished:
        walk[0] *= x[sum(walk.multi_index)]
        walk.iternext()
    return table.sum()
