"""A smooth function of a length has its Hessian where the length is 0, in every mode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradsmith as gs
from gradsmith.func import grad, hessian, jacfwd, jacrev

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

I3, ZERO = np.eye(3), np.zeros(3)
A = np.array([[1.0, 2, 0], [0, -1, 3]])
SPREAD = 2 * (I3 - 1 / 3)
PLANE = np.diag([2.0, 2, 0])


def by_a_dummy_direction(function):
    """Rows as derivatives of `H v` in `v`, taken at v = 0."""
    return lambda x: jacrev(lambda v: gs.func.hvp(function, (x,), (v,)))(x * 0)


def by_export(function):
    def matrix(x):
        module = {}
        exec(gs.export(lambda y: grad(function)(y)[0], np.ones(3)), module)
        return module["value_and_grad"](x)[1][0]

    return matrix


MODES = {
    "reverse over reverse": hessian,
    "forward over reverse": lambda f: jacfwd(grad(f)),
    "reverse over forward": lambda f: jacrev(jacfwd(f)),
    "forward over forward": lambda f: jacfwd(jacfwd(f)),
    "a dummy direction": by_a_dummy_direction,
    "of compiled code": lambda f: hessian(gs.compile(f, fullgraph=True)),
    "compiled": lambda f: gs.compile(hessian(f), fullgraph=True),
}


def own_square(length):
    return length * length


ON_ARRAYS = {
    "power": (lambda x: np.linalg.norm(x) ** 2, 2 * I3),
    "product": (lambda x: own_square(np.linalg.norm(A @ x)), 2 * A.T @ A),
    "two calls": (lambda x: np.linalg.norm(x) * np.linalg.norm(-3 * x), 6 * I3),
    "steps between": (
        lambda x: np.power(3 * np.abs(x).reshape(3, 1)[1:, 0], 2.0).sum(),
        np.diag([0, 18, 18]),
    ),
    "std": (lambda x: np.square(np.std(x + 0.1)), SPREAD / 3),
    "hypot": (lambda x: np.hypot(x[0], x[1]) ** 2 + np.hypot(x[2], 0.0) ** 2, 2 * I3),
    "complex": (lambda x: np.abs(x[0] + 1j * x[1]) ** 2, PLANE),
    "a cone of cones": (lambda x: np.linalg.norm(np.abs(x)) ** 2, 2 * I3),
    "cosine": (lambda x: np.cos(np.linalg.norm(x)), -I3),
    "Matern": (lambda x: ((1 + abs(x)) * np.exp(-abs(x))).sum(), -I3),
    "fourth power": (lambda x: np.linalg.norm(x) ** 4, 0 * I3),
    "beside a kink": (
        lambda x: (abs(x) * [1, 0, 0] + abs(x) ** 2 * [0, 1, 1]).sum(),
        np.diag([0, 2, 2]),
    ),
    "a true kink": (lambda x: abs(x).sum() + 2 * np.linalg.norm(x), 0 * I3),
}
ON_TENSORS = {
    "dist": (lambda x: gs.dist(x + 1, gs.ones(3)).square(), 2 * I3),
    "cubic norm": (lambda x: x[:1].norm(3) ** 2, np.diag([2, 0, 0])),
    "cdist": (lambda x: gs.cdist(x[None], -x[None]).square().sum(), 8 * I3),
    "cdist by products": (
        lambda x: gs.cdist(x[:, None], x[:, None], compute_mode="use_mm_for_euclid_dist")
        .pow(2)
        .sum(),
        12 * I3 - 4,
    ),
}


IN_EVERY_MODE = ("product", "a cone of cones", "a true kink")
CASES = [
    (name, mode)
    for name in ON_ARRAYS | ON_TENSORS
    for mode in (
        MODES if name in IN_EVERY_MODE else ["reverse over reverse", "reverse over forward"]
    )
]


@pytest.mark.parametrize(("name", "mode"), [*CASES, ("cubic norm", "compiled")])
def test_hessian_at_the_tip(name, mode):
    function, expected = (ON_ARRAYS | ON_TENSORS)[name]
    found = MODES[mode](function)(ZERO if name in ON_ARRAYS else gs.tensor(ZERO))
    assert_allclose(np.asarray(found), expected, 1e-14, 1e-14)


def test_generated_code_has_the_hessian_at_the_tip():
    function, expected = ON_ARRAYS["product"]
    assert_allclose(by_export(function)(ZERO), expected[0])
    curvature = gs.compile(grad(grad(lambda x: abs(x) ** 2)), backend="c", fullgraph=True)
    assert curvature(np.array(0.0)) == 2


def test_a_compiled_length_that_is_squared_outside():
    length = gs.compile(np.linalg.norm, fullgraph=True)
    assert_allclose(hessian(lambda x: length(x) ** 2 + np.cos(abs(x[0])))(ZERO), np.diag([1, 2, 2]))


def test_rows_at_and_off_the_tip_in_one_product():
    x, v = np.array([[0.0, 0], [3, 4], [0, 0]]), np.array([[1.0, -2], [5, 6], [0, 0]])
    assert_allclose(
        gs.func.hvp(lambda x: (np.linalg.norm(x, axis=1) ** 2).sum(), (x,), (v,)), 2 * v
    )


def test_the_gradient_keeps_its_convention_under_forward_mode():
    slopes, change = gs.func.jvp(grad(lambda x: abs(x).sum()), (ZERO,), (np.ones(3),))
    assert_array_equal([slopes, change], 0)


def test_a_drag_force_has_the_mean_of_its_two_curvatures():
    assert hessian(lambda x: x * abs(x))(np.array(0.0)) == 0


def test_the_fourth_derivative_of_a_fourth_power():
    assert grad(grad(grad(grad(lambda x: abs(x) ** 4))))(np.array(0.0)) == 24


@pytest.mark.parametrize("order", ["rrr", "rrf", "rfr", "frr", "fff"])
def test_the_third_derivative_where_a_square_meets_its_variable_again(order):
    def function(s):  # s² (1 + s)³, which is s² + 3 s³ and so on.
        return np.linalg.norm((s + s * s) * np.array([0.6, 0.8])) ** 2 * (1 + s)

    for mode in order:
        function = (grad if mode == "r" else jacfwd)(function)
    assert_allclose(function(np.float64(0)), 18)


def test_an_inner_jacobian_lets_the_outer_one_take_its_columns_apart():
    third = jacfwd(jacfwd(jacfwd(lambda x: np.linalg.norm(x - x) ** 2 + x[0] * x[1] ** 2)))
    assert third(np.ones(2)).tolist() == [[[0, 0], [0, 2]], [[0, 2], [2, 0]]]


def test_two_gradients_through_one_tip_keep_their_own_directions():
    x = gs.zeros(2, requires_grad=True)
    square = x.norm() ** 2
    first, second = (gs.autograd.grad(square, x, create_graph=True)[0] for _ in range(2))
    (first[0] - 3 * second[1]).backward()
    assert x.grad.tolist() == [2, -6]
    with pytest.raises(RuntimeError, match="freed"):
        first[0].backward()


def test_what_does_not_move_a_kink_keeps_its_derivative():
    def penalty(w):
        return grad(lambda x: w * abs(x) + w * w * x)(np.array(0.0)) ** 2

    assert grad(penalty)(np.array(2.0)) == 32  # That of w ** 4.


def test_a_tip_beside_pairs_that_are_masked_out():
    def energy(x):
        r = np.linalg.norm(x[:, None, None] - x[None, :, None], axis=-1)
        return (1 / r)[0, 2] + r[0, 1] ** 2

    expected = [[4, -2, -2], [-2, 2, 0], [-2, 0, 2]]
    for mode in (hessian, MODES["forward over reverse"]):
        assert_allclose(mode(energy)(np.array([0.0, 0, 1])), expected)
