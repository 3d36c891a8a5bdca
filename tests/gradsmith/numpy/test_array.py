"""The array class: indexing, assignment, aliasing, and what it refuses."""

import copy
import math
import pickle

import numpy as np
import pytest

import gradsmith as gs
import gradsmith.numpy as gnp
from gradsmith import func

READS = """
v[1], v[-1], v[1, ...], m[1], m[1, 2], m[::-1, 1::2], t[..., None, 0], y[()], y[...], x[...], x[None], v[np.int64(2)], v[5:]
v[[0, 0, 3]], m[[0, 2], [1, 1]], m[:, [1]], m[np.ix_([0, 1], [3, 2])], v[[]], v[range(2)], v[np.array(1)], m[np.array(1)], v[np.array([1], "u1")]
t[0, :, [0, 1]], t[:, 0, [0, 1]], t[[0, 1], :, [1, 2]], t[:, [0], ..., [1]], t[:, [0, 1], None, 2], t[None, 0, :, [[0], [1]]], t[..., [0, 1]], t[::-1, [1, 0], 1:]
m[MASK], t[:, MASK], t[1, MASK], m[m > 0], m[MASK[:, 0], 1:], m[MASK[:, 0], [0, 1]], v[True], v[False], x[x > 0], m[[True, False, True]], t[0, :, MASK[0]]
v[v.argmax()], m[m[:, 0].argmin()], v[v.argsort()], m[[v.argmax() % 3, 0]], v[: v.argmax()], list(m), list(v), list(reversed(v)), v[0] in v
""".strip().splitlines()

WRITES = """
v[1:] = v[:-1]; w[::-1] = w; a += a.T; m[0], m[1] = m[1], m[0]; u[0], u[1] = u[1], u[0]
v[[0, 0, 1]] = u[:3]; w[[0, 0, 1]] += u[:3]; m[MASK] = x; n[n > 0] *= n[n > 0]; t[0, :, [0, 1]] = a[:2, :3]
r = v[0]; r += 1; v[1] *= v[0]; y += x; x += y
r = y; r *= 2; v[...] = v * y
r = m.T[1]; m *= m; r **= 2; r /= p[:3]; m[::-1, ::-2] -= m[:, :2]
r = np.atleast_1d(x); r[0] = 2; v[1:3] = [x, 1]; m[:] = u[None, None]; n[[0, 1]] = u[None, None]; a[[]] = t[:, :0]
r = np.zeros((3, 5), like=v); r[0] = v; r[1] = np.sin(r[0]) * r[0]; r[0] = r[1] ** 2; r.reshape(-1)[::4] += u
r = np.exp(v); r[2:] = 0; r *= r; a @= a; w %= 0.3; z[1:] *= v[1:]; c.real[0] = u
r = v.argsort(); r[:2] = 3 * w[:2]; r += 1; r = r, (v > 0); r[1][0] = False; m[r[0] % 3] = u
""".strip().splitlines()


@pytest.mark.parametrize("source", READS + WRITES, ids=lambda source: source[:40])
def test_subscripts_agree_with_numpy(agrees_with_numpy, source):
    agrees_with_numpy(source)


def inside(function, *arrays):
    """Call `function` on differentiable arrays."""

    def loss(*given):
        function(*given)
        return given[0].sum()

    func.grad(loss, argnums=tuple(range(len(arrays) or 1)))(*(arrays or [np.arange(1.0, 4.0)]))


def without_source(text):
    return eval(f"lambda x: {text}", {"np": np, "math": math, "pickle": pickle})


@pytest.mark.parametrize(
    "escape",
    [
        "np.zeros(3).__setitem__(0, x[0])",
        "np.zeros(3).__iadd__(x)",
        "np.asarray(x)",
        "pickle.dumps(x)",
        "np.array([x[0], x[1]])",
        "float(x[0])",
        "complex(x[0])",
        "math.exp(x[0])",
        "np.eye(3).dot(x)",
        "np.add.at(np.zeros(3), [0, 1, 1], x)",
        "np.copyto(np.zeros(3), x)",
        "np.sum(x, out=np.zeros(()))",
    ],
)
def test_code_that_is_not_rewritten_cannot_leave_the_graph(escape):
    with pytest.raises((TypeError, ValueError)) as caught:
        inside(without_source(escape))
    assert "would cut" in f"{caught.value} {caught.value.__cause__}"


def test_leaving_the_graph_raises_in_forward_mode_too():
    with pytest.raises(TypeError, match="cut a differentiable value"):
        func.jvp(without_source("math.exp(x)"), (1.0,), (1.0,))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: np.quantile(x, 0.5, weights=x), ValueError, "weights"),
        (lambda x: np.pad(x, 1, mode=print), NotImplementedError, "mode"),
        (lambda x: np.linalg.qr(np.diag(x), "raw"), NotImplementedError, "raw"),
        (lambda x: np.sin(x, order="F"), NotImplementedError, "order"),
        (lambda x: np.matmul(x, x, axes=[0, 0, ()]), NotImplementedError, "axes"),
        (lambda x: x.view(np.int64), TypeError, "reinterpreted"),
        (lambda x: x.astype(object), TypeError, "object"),
        (lambda x: x[0.5], IndexError, "only integers"),
        (lambda x: x[x], IndexError, "only integers"),
        (lambda x: x[3], IndexError, "out of bounds"),
        (lambda x: x[[0], [0]], IndexError, "too many"),
        (lambda x: x[0].__setitem__(..., 1), TypeError, "item assignment"),
        (lambda x: x.__iadd__(1j), TypeError, "cannot cast"),
        (lambda x: x.__iadd__(np.ones((2, 3))), ValueError, "does not fit"),
        (lambda x: x.sum(1), np.exceptions.AxisError, "out of bounds"),
        (lambda x: x[:0].max(), ValueError, "zero-size"),
        (lambda x: len(x[0]), TypeError, "unsized"),
        (lambda x: bool(x), ValueError, "ambiguous"),
        (lambda x: hash(x), TypeError, "unhashable"),
        (lambda x: x * np.ma.masked_all(3), TypeError, "mask"),
    ],
)
def test_bad_calls_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        inside(call)


def test_item_and_tolist_keep_the_gradient():
    def loss(x):
        a, b = x.tolist()
        return a * b + x.item(0) + copy.deepcopy(x)[1:].item()

    assert func.grad(loss)(np.array([2.0, 3.0])).tolist() == [4.0, 3.0]


def test_values_without_a_derivative_can_leave():
    def loss(x):
        table = np.array([10.0, 20.0, 30.0])
        table[x < 2] = 0
        assert f"{x[0]:.1f} {x}" == "1.0 [1. 2. 3.]"
        assert repr(x) == "array([1., 2., 3.])"
        return table[x.argmax()] * x[int(x[0])] + table @ x + float(gnp.stop_gradient(x[0]))

    assert func.grad(loss)(np.array([1.0, 2.0, 3.0])).tolist() == [0.0, 50.0, 30.0]


def test_a_plain_operand_may_change_after_its_use():
    def loss(x):
        scale, index = np.ones(100), np.arange(100)
        first = np.dot(x[index] * scale, scale) + np.interp(x, index, scale).sum()
        scale[:], index[:] = 5, 0
        return first

    np.testing.assert_array_equal(func.grad(loss)(np.linspace(1, 2, 100)), np.ones(100))


def test_numpy_functions_on_tensors_have_numpys_meaning_and_give_tensors():
    values = np.array([[1.0, 4.0], [2.0, 8.0]])
    tensor = gs.tensor(values, requires_grad=True)
    results = [
        np.std(tensor),
        np.max(tensor, 0),
        np.add.reduce(tensor),
        np.linalg.slogdet(tensor + 1)[1],
    ]
    expected = [values.std(), values.max(0), values.sum(0), np.linalg.slogdet(values + 1)[1]]
    for result, want in zip(results, expected, strict=True):
        assert type(result) is gs.Tensor and result.requires_grad
        np.testing.assert_allclose(result.detach().numpy(), want)
    np.sum(np.concatenate([tensor, np.multiply(tensor, 2, dtype=float)])).backward()
    assert tensor.grad.tolist() == [[3.0, 3.0], [3.0, 3.0]]


def test_operators_take_wrapped_arrays():
    gradient = func.grad(lambda x: gs.sin(x).sum())(np.array([0.0, np.pi]))
    np.testing.assert_allclose(gradient, [1, -1])


def test_a_logged_value_converts_once_its_transform_has_returned():
    history = []

    def loss(x):
        history.append(np.sum(x * x))
        return history[-1]

    for start in (1.0, 2.0):
        func.grad(loss)(np.full(2, start))
    assert np.array(history).tolist() == [2, 8] and float(history[0]) == 2


def test_products_take_a_list_of_differentiable_numbers():
    for product in (np.dot, np.inner):
        slope = func.grad(lambda x, product=product: product(x, [x[0], x[1], 1]))(np.ones(3))
        assert slope.tolist() == [2, 2, 1]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_the_product_of_an_np_matrix_is_not_taken_elementwise():
    with pytest.raises(TypeError, match="np.matrix"):
        func.grad(lambda x: np.sum(np.matrix([[1.0, 2], [3, 4]]) * x))(np.eye(2))
