"""An exact zero times NaN or infinity is zero in every mode, and no other NaN is hidden."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import func

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TIMES = np.array([0.0, 1.0, 4.0])
OBSERVED = np.array([2.0, np.nan, 5.0])
FEATURES = np.array([[1.0, 2.0], [np.nan, 1.0], [0.5, -1.0]])
DESIGN = np.array([[1.0, 2.0], [0.0, 0.0], [0.0, 3.0]])


def distances(x):
    points = x.reshape(3, 1) * np.array([1.0, 2.0])
    return np.sqrt(((points[:, None] - points[None]) ** 2).sum(-1))


def overwritten_diagonal(x):
    r = distances(x)
    r[np.arange(3), np.arange(3)] = np.inf
    return (1 / r).sum()


def overwritten_slice(x):
    y = np.log(x)
    y[:1] = 0
    return (y * y).sum()


def filled_in_a_loop(x):
    u = np.zeros_like(x)
    for i in range(2):
        u[i + 1] = u[i] + x[i]
    return np.sqrt(u * x[2]).sum()


def scanned(x):
    def step(total, time):
        return total + np.where(time > 0, np.log(x[0] * time), 0), np.sqrt(total * 0 + x[1] * time)

    total, roots = func.scan(step, x[2], TIMES)
    return total * roots.sum()


# Each function is smooth at its point, though a part of it that has no effect is not.
SMOOTH = {
    "branch": (lambda x: np.where(x > 0.5, x * np.log(x), x**2).sum(), [-1, 0, 2]),
    "nested branches": (
        lambda x: np.where(x < 0, np.sqrt(-x), np.where(x > 1, np.arccosh(x), x)).sum(),
        [-1, 0.5, 2],
    ),
    "masked pairs": (lambda x: (distances(x)[~np.eye(3, dtype=bool)] ** -6).sum(), [0, 1, 3]),
    "triangle": (lambda x: np.triu(1 / distances(x), 1).sum(), [0, 1, 3]),
    "weighted pairs": (lambda x: (distances(x) * (1 - np.eye(3))).sum(), [0, 1, 3]),
    "overwritten diagonal": (overwritten_diagonal, [0, 1, 3]),
    "overwritten slice": (overwritten_slice, [0, 2, 3]),
    "slice": (lambda x: np.sqrt(x)[1:].prod(), [0, 2, 3]),
    "largest": (lambda x: np.log(x).max() ** 2, [0, 2, 3]),
    "sorted": (lambda x: np.sort(np.log(x))[-1] ** 2, [3, 0, 2]),
    "floor under a logarithm": (lambda x: np.maximum(np.log(x), -5).sum(), [0, 2, 3]),
    "root of a clip": (lambda x: np.sqrt(np.clip(x, 0, 4)).sum(), [-1, 2, 5]),
    "root of a floor": (lambda x: np.sqrt(np.floor(x)).sum() * x[1], [0.5, 2.5, 3.5]),
    "zero weight": (lambda x: (x**2).sum() + 0.0 * np.sqrt(x * x).sum(), [0, 2, 3]),
    "zero in the data": (lambda x: np.sqrt(x * TIMES).sum(), [1, 2, 3]),
    "and a further factor": (lambda x: np.sqrt(x[0] * TIMES * x[1] / x[2]).sum(), [1, 2, 3]),
    "saturation": (lambda x: np.sqrt(x[0] * (1 - np.exp(-x[1] * TIMES))).sum(), [1, 2, 3]),
    "a clip and a factor": (lambda x: np.sqrt(np.maximum(x, 0) * x[2]).sum(), [-1, 2, 3]),
    "row of zeros": (lambda x: np.sqrt(DESIGN @ x[:2] * x[2]).sum(), [1, 2, 3]),
    "filled in a loop": (filled_in_a_loop, [1, 2, 3]),
    "missing data": (lambda x: (np.tanh(x * OBSERVED / 9) ** 2)[[0, 2]].sum(), [1, 2, 3]),
    "nansum": (lambda x: np.nansum((np.exp(x) - OBSERVED) ** 2), [1, 2, 3]),
    "missing features": (lambda x: np.nanmean(np.sin(FEATURES @ x[:2]) * x), [1, 2, 3]),
    "running product": (lambda x: np.cumprod(x * OBSERVED)[0] ** 2, [1, 2, 3]),
    "einsum": (lambda x: np.einsum("ij,j,i->i", FEATURES, x[:2], x)[::2].sum() ** 2, [1, 2, 3]),
    "complex": (lambda x: np.abs(np.where(x > 0.5, (1 + 2j) / x, 1 + x * 1j)).sum(), [0, 2, 3]),
    "scan": (scanned, [1, 2, 3]),
}
# At 0 each has a zero that was computed, against an infinite slope.
COMPUTED = {
    "square of a root": lambda x: (np.sqrt(x) ** 2).sum(),
    "root of a square": lambda x: np.sqrt(x * x).sum(),
    "selected": lambda x: (np.where(x >= 0, np.sqrt(x), 0) ** 2).sum(),
    "two factors": lambda x: (np.sqrt(x) * np.sqrt(x)).sum(),
    "through a sum": lambda x: np.sqrt(x).sum() ** 2,
    "through a product of matrices": lambda x: np.sqrt(x) @ np.sqrt(x),
    "cancelled": lambda x: (lambda r: (r + x * 0 - np.tanh(r)).sum())(np.cbrt(x)),
    "signed root": lambda x: (np.sign(x) * np.sqrt(np.abs(x))).sum(),
}


def exported(function, x):
    module = {}
    exec(gs.export(function, x + 0.25), module)
    return module["value_and_grad"](x)[1][0]


def twice(gradient):
    """The second call of a compiled function runs other code than the first."""

    def run(function, x):
        compiled = gradient(function)
        first, second = compiled(x), compiled(x)
        np.testing.assert_allclose(first, second, 1e-12)
        return second

    return run


MODES = {
    "reverse": lambda f, x: func.grad(f)(x),
    "forward": lambda f, x: func.jacfwd(f)(x),
    "compiled": twice(lambda f: func.grad(gs.compile(f, fullgraph=True))),
    "compiled gradient": twice(lambda f: gs.compile(func.grad(f), fullgraph=True)),
    "exported": exported,
}
SECOND = {
    "reverse": func.hessian,
    "forward": lambda f: func.jacfwd(func.jacfwd(f)),
    "forward over reverse": lambda f: func.jacfwd(func.grad(f)),
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(f)),
}


def slopes(function, x, step=1e-5):
    """One-sided differences, since some points lie at the lower end of a domain."""
    ahead = [[function(x + k * unit) for k in range(3)] for unit in np.eye(len(x)) * step]
    return np.array([2 * near - 1.5 * here - far / 2 for here, near, far in ahead]) / step


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", SMOOTH)
def test_what_has_no_effect_adds_nothing(case, mode):
    function, x = SMOOTH[case][0], np.array(SMOOTH[case][1], float)
    expected = slopes(function, x)
    np.testing.assert_allclose(MODES[mode](function, x), expected, 1e-6, 1e-7, equal_nan=False)


@pytest.mark.parametrize("mode", SECOND)
@pytest.mark.parametrize("case", SMOOTH)
def test_nor_does_it_to_second_order(case, mode):
    function, x = SMOOTH[case][0], np.array(SMOOTH[case][1], float)
    expected = slopes(func.grad(function), x)
    np.testing.assert_allclose(SECOND[mode](function)(x), expected, 1e-5, 1e-6, equal_nan=False)


@pytest.mark.parametrize("case", ["masked pairs", "missing features", "scan"])
def test_c_follows_exact_zeros_by_itself_after_its_first_nan(case, monkeypatch):
    function, x = SMOOTH[case][0], np.array(SMOOTH[case][1], float)
    gradient = func.grad(gs.compile(function, backend="c", fullgraph=True))
    gradient(x), gradient(x)
    monkeypatch.setattr("runtime.autograd.engine._carefully", None)
    np.testing.assert_allclose(gradient(x), slopes(function, x), 1e-6, equal_nan=False)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", COMPUTED)
def test_a_computed_zero_is_an_ordinary_number(case, mode):
    assert np.isnan(MODES[mode](COMPUTED[case], np.zeros(1))).all()


@pytest.mark.parametrize("mode", MODES)
def test_a_nan_that_is_used_stays_on_its_own_element(mode):
    def function(x):
        return np.where(x < 5, np.sqrt(x), np.sqrt(x - 5)).sum()

    np.testing.assert_array_equal(
        MODES[mode](function, np.array([-1.0, 4, 9])), [np.nan, 0.25, 0.25]
    )


@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("compiled", [lambda f: f, gs.compile], ids=["eager", "compiled"])
def test_the_zeros_of_a_seed_are_exact(jacobian, compiled):
    def function(x):
        return np.sqrt(np.array([[1.0, 0.0], [0.0, 4.0]]) @ x)

    found = compiled(jacobian(function))(np.array([0.0, 1.0]))
    np.testing.assert_array_equal(found, [[np.inf, 0], [0, 1]])


def test_a_factor_is_exact_only_while_it_is_not_differentiated():
    def slope(time):
        return func.grad(lambda rate: np.sqrt(rate * time))(1.0)

    assert slope(0.0) == 0
    assert not np.isfinite(func.grad(slope)(0.0))
    assert not np.isfinite(func.jvp(slope, (0.0,), (1.0,))[1])


def test_a_factor_that_requires_grad_is_exact_in_a_pass_that_leaves_it_out():
    rate, time = (gs.tensor(value, requires_grad=True) for value in (1.0, 0.0))
    assert gs.autograd.grad((rate * time).sqrt(), rate)[0].item() == 0
