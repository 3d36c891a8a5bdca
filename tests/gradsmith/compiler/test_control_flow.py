"""Branches and loops on values are part of the graph, or else the function runs eagerly."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs


def square_root(a):
    x = a
    while abs(x * x - a) > 1e-14 * a:
        x = (x + a / x) / 2
    return x


def until_it_converges(a):
    x = a
    for _ in range(10**6):
        new = (x + a / x) / 2
        if abs(new - x) < 1e-14 * x:
            return new
        x = new
    raise RuntimeError("no convergence")


def until_it_breaks(a):
    x = 1.0
    while True:
        step: float = (a / x - x) / 2
        x += step
        if abs(step) < 1e-14 * x:
            break
    return x


@pytest.mark.parametrize("function", [square_root, until_it_converges, until_it_breaks])
def test_the_number_of_steps_follows_the_values(function, backend):
    compiled, module = gs.compile(function, backend=backend, fullgraph=True), {}
    exec(gs.export(function, np.float64(2)), module)
    for a in (np.float64(2), np.float64(1e12)):
        expected = [math.sqrt(a), 0.5 / math.sqrt(a)]
        assert_allclose(gs.func.value_and_grad(compiled)(a), expected, 1e-9)
        value, (slope,) = module["value_and_grad"](a)
        assert_allclose([value, slope], expected, 1e-9)
    assert len(compiled.used) == 1


def test_a_second_derivative_goes_through_a_loop():
    inside = gs.compile(gs.func.grad(gs.func.grad(square_root)), fullgraph=True)
    outside = gs.func.grad(gs.func.grad(gs.compile(square_root, fullgraph=True)))
    for a in (4.0, 100.0):
        assert_allclose([inside(np.float64(a)), outside(np.float64(a))], -0.25 * a**-1.5, 1e-7)


def test_only_the_arm_that_is_taken_runs():
    def function(x):
        i = np.argmax(x) + 1
        if i < len(x) and x[i] > 0:
            return math.log(x[i]) + np.linalg.inv(x[i].reshape(1, 1)).sum()
        return x[1] ** 2

    slope = gs.func.grad(gs.compile(function, fullgraph=True))
    assert slope(np.array([1.0, 3.0])).tolist() == [0, 6]
    assert slope(np.array([5.0, 0.0])).tolist() == [0, 0]
    assert slope(np.array([5.0, 2.0])).tolist() == [0, 0.25]


def test_an_arm_that_is_not_taken_adds_no_nan():
    def function(x):
        root = np.sqrt(x[0])
        return root if x[0] > 0 else x[1]

    slope = gs.func.grad(gs.compile(function, fullgraph=True))
    assert [slope(np.array([a, 1.0])).tolist() for a in (4, 0, -1)] == [[0.25, 0], [0, 1], [0, 1]]


def test_an_index_and_a_count_may_be_values(backend):
    def function(x):
        total = x[int(x[2])]
        for i in range(int(x[1]), 0, -2):
            if total > 50:
                break
            total = total * x[0] + i
        return total

    compiled = gs.compile(function, backend=backend, fullgraph=True)
    for point in ([3, 0.5, 0], [3, 4.5, -0.5], [3, 99, 1.5], [2, -3, -3.9]):
        found, expected = (gs.func.value_and_grad(f)(np.array(point)) for f in (compiled, function))
        assert_allclose([found[0], *found[1]], [expected[0], *expected[1]])
    for index, error in ((3, IndexError), (np.nan, ValueError), (np.inf, OverflowError)):
        with pytest.raises(error):
            compiled(np.array([1.0, 1.0, index]))


def decay(steps):
    def function(rate):
        amount = 1.0
        for _ in range(steps):
            amount -= rate * amount / steps
        return amount

    return function


def test_a_long_loop_stays_a_loop(backend):
    rate, steps = np.float64(0.5), 8000
    compiled = gs.compile(decay(steps), backend=backend, fullgraph=True)
    assert_allclose(gs.func.grad(compiled)(rate), -((1 - rate / steps) ** (steps - 1)))
    assert len(compiled.source().splitlines()) < 500
    short, long = (gs.export(decay(count), rate) for count in (200, steps))
    assert len(short.splitlines()) == len(long.splitlines())


def guarded(x):
    assert x[0] < 10
    if x[1] < 0:
        raise ZeroDivisionError("a negative mass")
    return x[0] * x[1]


@pytest.mark.parametrize("is_first", [False, True])
def test_an_error_that_depends_on_values_is_still_raised(is_first):
    compiled, module = gs.compile(guarded, fullgraph=True), {}
    exec(gs.export(guarded, np.ones(2)), module)
    assert is_first or compiled(np.array([2.0, 3.0])) == 6
    for function in (compiled, module["value_and_grad"]):
        with pytest.raises(ZeroDivisionError, match="a negative mass"):
            function(np.array([1.0, -3.0]))
        with pytest.raises(AssertionError):
            function(np.array([11.0, 3.0]))
    assert compiled(np.array([2.0, 4.0])) == 8


def test_a_plain_array_is_filled_in_by_the_arms():
    def function(x):
        y, count = np.zeros(3), 0
        for i in range(3):
            if x[i] > 0:
                y[i] = x[i] ** 2
                count += 1
            elif x[i] < -1:
                y[i] = 7
        return y, count

    compiled = gs.compile(function, fullgraph=True)
    for point, expected in (([2, -2, -0.5], ([4, 7, 0], 1)), ([-3.0, 1, 3], ([7, 1, 9], 2))):
        y, count = compiled(np.array(point))
        assert (y.tolist(), count) == expected and type(count) is int


def test_a_module_branches_in_its_helper():
    class Clipped(gs.nn.Linear):
        def forward(self, x):
            return self.__limited(x @ self.weight.T + self.bias)

        def __limited(self, y):
            __size = y.norm()
            if __size > 1:
                y = y / __size
            return y

    layer = Clipped(2, 2)
    compiled = gs.compile(layer, fullgraph=True)
    for x in (gs.full((2,), 100.0), gs.zeros(2)):
        found, expected = (gs.autograd.grad(f(x)[0], layer.bias)[0] for f in (compiled, layer))
        assert gs.allclose(found, expected, atol=1e-6)


def appends(x):
    seen = []
    if x[0] > 0:
        seen.append("text")
    return x * len(seen)


def writes_to_an_alias(x):
    kept = x * 1
    y = kept if x[0] > 0 else -x
    y[1] = 5
    return kept


def writes_to_a_plain_alias(x):
    kept = np.ones(2)
    y = kept if x[0] > 0 else x * 2
    kept[1] = 5
    return y * 1


def carries_an_alias(x):
    u, last = x * 1, x * 0
    while abs(u[0]) < 8:
        u *= 2
        total = last * 1
        last = u[:]
    return u + last + total


def may_be_none(x):
    y = None
    if x[0] > 0:
        y = x
    return -x if y is None else y * 2


def handles_an_unbound_name(x):
    if x[0] > 0:
        y = x * 2
    try:
        z = y
    except NameError:
        z = -x
    return z


def handles_its_own_error(x):
    def checked():
        if x[0] < 0:
            raise KeyError
        return x * 2

    try:
        return checked()
    except KeyError:
        return -x


def asks_for_identity(x):
    y = x if x[0] > 0 else x * 1
    return x * (y is x)


def overflows(x):
    n, product = 0, 1
    while n < 15 - 10 * x[0]:
        n += 1
        product *= divmod(n, 100)[1]
    return x * float(product % 1000003)


def promotes(x):
    return np.where(x > 0, x.astype(np.float32), 0.1 if x[0] > 0 else 0.3)


def changes_shape(x):
    return x if x[0] > 0 else x[:1]


def reshapes_in_place(x):
    y = x * 1
    if x[0] > 0:
        y.shape = 2, 1
    return y * np.array([1.0, 2.0])


def recurses(x):
    return x if abs(x[0]) > 8 else recurses(2 * x)


@pytest.mark.parametrize(
    "function",
    [appends, writes_to_an_alias, writes_to_a_plain_alias, carries_an_alias, may_be_none]
    + [handles_an_unbound_name, handles_its_own_error, asks_for_identity, overflows, promotes]
    + [changes_shape, reshapes_in_place, recurses],
)
@pytest.mark.parametrize("first", [1.0, -1.0])
def test_what_no_graph_can_say_runs_eagerly(function, first):
    compiled = gs.compile(function)
    with pytest.warns(UserWarning, match="runs eagerly"):
        for point in ([first, 2], [-first, 3]):
            found, expected = compiled(np.array(point)), function(np.array(point))
            assert found.tolist() == expected.tolist() and found.dtype == expected.dtype


def test_a_parameter_that_only_one_arm_uses_keeps_none_for_its_gradient():
    weight, x = gs.ones(2, requires_grad=True), gs.ones(2, requires_grad=True)
    compiled = gs.compile(lambda x: x * weight if x[0] < 0 else x * 2)
    with warnings.catch_warnings(action="ignore"):
        compiled(x).sum().backward()
    assert weight.grad is None and x.grad.tolist() == [2, 2]


def test_a_call_that_raised_does_not_spoil_the_next_gradient():
    def strided(x, step):
        total = 0.0
        for i in range(0, len(x), int(step)):
            total += x[i] ** 2
        return total

    gradient = gs.func.grad(gs.compile(strided, fullgraph=True))
    assert_allclose(gradient(np.ones(4), np.array(2.0)), [2, 0, 2, 0])
    with pytest.raises(ValueError, match="must not be zero"):
        gradient(np.ones(4), np.array(0.0))
    assert_allclose(gradient(np.ones(4), np.array(3.0)), [2, 0, 0, 2])


@pytest.mark.filterwarnings("ignore:compile")
def test_a_fractional_power_of_a_negative_python_number_is_complex():
    def function(x):
        count = 0
        while count < x.sum():
            count += 1
        return x * abs((count - 5) ** 0.5)

    compiled = gs.compile(function)
    assert compiled(np.array([9.0])).tolist() == [18]
    assert compiled(np.array([1.0])).tolist() == [2]


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize(
    "read",
    [
        lambda rows: sum(rows, 1.5),
        lambda rows: np.array(rows).ndim,
        lambda rows: np.block(rows).ndim if rows else 0,
    ],
)
def test_a_list_of_arrays_that_a_branch_fills_means_what_a_list_does(read):
    def function(x):
        rows = []
        for i in range(3):
            if x[i] > 0:
                rows.append(x * i)
        return np.sum(x[0] * np.asarray(read(rows)))

    compiled = gs.compile(function)
    for x in (np.array([1.0, 2, 3]), np.array([-1.0, -2, -3])):
        assert compiled(x) == function(x)
