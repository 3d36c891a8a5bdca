"""Matrix products and contractions, on every path that their sizes choose."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import gradsmith as gs


def leaves(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [gs.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]


def values(tensor):
    return tensor.detach().numpy()


def check_multilinear(ours, reference, operands):
    """The function is linear in each operand, so a gradient's product with a probe is a value."""
    rng = np.random.default_rng(1)
    arrays = [values(x) for x in operands]
    result = ours(*operands)
    assert_allclose(values(result), reference(*arrays), atol=1e-10, strict=True)
    seed = rng.normal(size=result.shape)
    for at, grad in enumerate(gs.autograd.grad(result, operands, gs.tensor(seed))):
        probe = rng.normal(size=arrays[at].shape)
        moved = reference(*arrays[:at], probe, *arrays[at + 1 :])
        assert_allclose((values(grad) * probe).sum(), (moved * seed).sum(), atol=1e-8)


@pytest.mark.parametrize(
    "shapes",
    [
        [(200, 30), (30, 150)],
        [(20000, 3), (3,)],
        [(3,), (3, 20000)],
        [(4, 50, 30), (30, 100)],
        [(20, 5), (2, 3, 5, 4)],
        [(20, 5), (3, 5, 40)],
        [(3, 1, 6, 1), (2, 1, 5)],
        [(5,), (0, 5, 2)],
        [(2, 3, 0), (0, 4)],
        [(0,), (0,)],
    ],
)
def test_matmul_agrees_with_numpy_and_is_contiguous(shapes):
    operands = leaves(*shapes)
    check_multilinear(gs.matmul, np.matmul, operands)
    assert gs.matmul(*operands).is_contiguous()


def test_gradient_of_a_shared_matrix_needs_no_copy_for_each_item():
    stack, matrix = leaves((500, 1, 100), (100, 100))
    loss = (stack @ matrix).sum()
    tracemalloc.start()
    loss.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 100 * 100 * 8 / 10


@pytest.mark.parametrize(
    "shapes", [[(), (2,)], [(2, 3), (2, 3)], [(2, 1), (3, 2)], [(2, 2, 1), (3, 1, 2)]]
)
def test_matmul_refuses_shapes_that_do_not_fit(shapes):
    with pytest.raises(RuntimeError, match="matmul"):
        gs.matmul(*leaves(*shapes))


def test_matmul_refuses_mixed_dtypes():
    with pytest.raises(RuntimeError, match="dtype"):
        gs.ones(2, 2) @ gs.ones(2, 2, dtype=gs.float64)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_zero_times_infinity_is_nan_in_a_product_of_any_shape():
    assert gs.isnan(gs.full((3, 1), np.inf) @ gs.zeros(1, 1)).all()


def test_beta_of_zero_ignores_nan():
    start = gs.full((2, 2), np.nan, requires_grad=True)
    result = gs.addmm(start, gs.eye(2), gs.eye(2), beta=0)
    result.sum().backward()
    assert_array_equal(values(result), np.eye(2))
    assert_array_equal(values(start.grad), np.zeros((2, 2)))


@pytest.mark.parametrize("seed", range(40))
def test_random_einsum_agrees_with_numpy(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcdE", rng.choice([1, 2, 7, 11], 5), strict=True))
    terms = ["".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 5))]
    output = "".join(c for c in rng.permutation(sorted(set("".join(terms)))) if rng.random() < 0.5)
    batches = [[(), (1,), (3,), (2, 1)][rng.integers(4)] for _ in terms]
    equation = ",".join(f"...{term}" for term in terms) + (f"->...{output}" if seed % 4 else "")
    shapes = [(*batch, *map(sizes.get, term)) for batch, term in zip(batches, terms, strict=True)]
    check_multilinear(
        lambda *xs: gs.einsum(equation, *xs), lambda *xs: np.einsum(equation, *xs), leaves(*shapes)
    )


def test_einsum_takes_a_list_or_integer_labels():
    a, b = leaves((2, 3), (3, 4))
    expected = (values(a) @ values(b)).T
    assert_allclose(values(gs.einsum("ij,jk->ki", [a, b])), expected)
    assert_allclose(values(gs.einsum(a, [0, 30], b, [30, ...], [..., 0])), expected)


@pytest.mark.parametrize(
    "equation", ["ij", "i,jk", "ij,ik", "ii,jk", "ij,jk->z", "ij,jk->ii", "i.,jk"]
)
def test_einsum_refuses_an_equation_that_does_not_fit(equation):
    with pytest.raises(RuntimeError, match="einsum"):
        gs.einsum(equation, *leaves((2, 3), (3, 4)))


@pytest.mark.parametrize("dims", [0, 1, ([2, 0], [0, -1])])
def test_tensordot_agrees_with_numpy(dims):
    check_multilinear(
        lambda a, b: gs.tensordot(a, b, dims),
        lambda a, b: np.tensordot(a, b, dims),
        leaves((6, 9, 10), (10, 8, 6)),
    )


def test_multi_dot_never_forms_the_large_product():
    tall, wide = gs.ones(10**6, 1), gs.ones(1, 10**6)
    assert gs.linalg.multi_dot([tall, wide, tall])[0].item() == 10**6


@pytest.mark.parametrize("offset, scale", [(0, 1), (1e7, 1), (0, 1e200), (0, 1e-200)])
def test_distances_by_product_are_accurate_anywhere(offset, scale):
    unit = np.random.default_rng(0).normal(size=(30, 3)) + offset
    points = gs.tensor(unit * scale, requires_grad=True)
    distances = gs.cdist(points, points)
    expected = cdist(unit, unit)
    assert_allclose(values(distances) / scale, expected, rtol=1e-10)
    distances.sum().backward()
    slopes = (unit[:, None] - unit) / (expected + np.eye(30))[..., None]
    assert_allclose(values(points.grad), 2 * slopes.sum(1), atol=1e-9)
