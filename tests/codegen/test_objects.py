"""The `Object` type, around SuperLU: a factorisation that can be neither copied nor pickled."""

import importlib
import uuid

import numpy as np
import pytest

import gradsmith as gs

HELPERS = """
import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

class Mesh:
    def __init__(self, weights):
        self.weights, self.factorised = np.array(weights), 0

    def matrix(self, stiffness):
        return np.diag(stiffness + 2) - np.diag(self.weights[1:], 1) - np.eye(len(stiffness), k=-1)

def factorised(mesh, stiffness):
    return splu(scipy.sparse.csc_array(mesh.matrix(stiffness)))
"""
TABLE = """
    imports: ["import MODULE as fem", "import scipy.linalg as sl"]
    all:
      - name: displaced(Tensor stiffness, Tensor load, Object mesh) -> (Tensor u, Object lu)
        forward: |
          lu = fem.factorised(mesh, stiffness)
          return lu.solve(load), lu
        stiffness, load: |
          back = lu.solve(grad, "T")
          return -back * u, back
        result: lu.solve(load_t - stiffness_t * u)
        promote: float64
        samples: ["rand(3), rand(3), fem.Mesh([0.1, 0.2, 0.3])"]

      - name: factor(Tensor A) -> Object
        forward: sl.lu_factor(A)
        A: non_differentiable

      - name: solved(Tensor A, Tensor b, Object factors, bool flip=False) -> Tensor
        forward: sl.lu_solve(factors, b, int(flip))
        A, b: |
          back = solved(A, grad, factors, not flip)
          return -(outer(result, back) if flip else outer(back, result)), back
        verify_through: solved(A, b, factor(A), flip)
        samples: ["spd(3), rand(3), None"]

      - name: mapped(Tensor x, Object function, Object slope, Object mesh) -> Tensor
        forward: function(x) * mesh.weights
        x: grad * slope(x) * mesh.weights
        samples: ["rand(3), np.sin, np.cos, fem.Mesh([0.1, 0.2, 0.3])"]
"""
WEIGHTS = [0.1, 0.2, 0.3]
ROWS = np.array([[0.5, 1.0, 1.5], [2.0, 0.3, 0.7]])


def with_helpers(project):
    name = f"fem_{uuid.uuid4().hex}"
    project.write(HELPERS, f"{name}.py")
    importlib.invalidate_caches()
    return TABLE.replace("MODULE", name), importlib.import_module(name)


def slopes(mesh, stiffness):
    """The gradient of the sum of the displacements under a load of ones."""
    inverse = np.linalg.inv(mesh.matrix(stiffness))
    return -inverse.sum(0) * inverse.sum(1)


def test_verify_passes_objects_through(project):
    project.write(with_helpers(project)[0])
    done = project.run("verify", "ops.yaml")
    assert done.status == 0, done.out + done.err
    assert "displaced: the second derivative of `load`: displaced has no higher" in done.out


@pytest.mark.filterwarnings("error")
def test_an_object_output_serves_the_backward_in_every_mode(project, monkeypatch):
    table, fem = with_helpers(project)
    pack, mesh = project.build(table), fem.Mesh(WEIGHTS)

    def total(stiffness):
        return pack.displaced(stiffness, np.ones(3), mesh).u.sum()

    expected, rows = np.array([slopes(mesh, row) for row in ROWS]), gs.tensor(ROWS)
    np.testing.assert_allclose(gs.func.vmap(gs.func.grad(total))(rows), expected)
    np.testing.assert_allclose(gs.func.jacfwd(total)(rows[0]), expected[0])
    np.testing.assert_allclose(gs.func.grad(total)(ROWS[0]), expected[0])
    compiled = gs.func.grad(gs.compile(total))
    np.testing.assert_allclose([compiled(row).numpy() for row in rows], expected)
    mesh.weights[1] = 0.9
    np.testing.assert_allclose(compiled(rows[0]), slopes(mesh, ROWS[0]))
    with pytest.raises(RuntimeError, match="no higher derivative"):
        gs.func.hessian(total)(rows[0])
    made = []
    monkeypatch.setattr(fem, "splu", lambda A, real=fem.splu: made.append(real(A)) or made[-1])
    u, lu = pack.displaced(rows[0].requires_grad_(), np.ones(3), mesh)
    u.sum().backward()
    assert made == [lu]


@pytest.mark.filterwarnings("error")
def test_an_object_goes_from_one_operator_to_another_in_every_mode(project):
    pack = project.build(with_helpers(project)[0])
    matrices = gs.tensor(np.eye(3) + np.random.default_rng(0).random((2, 3, 3)))
    b = gs.tensor(ROWS[0])

    def ours(A):
        return (pack.solved(A, b, pack.factor(A)) ** 2).sum()

    def theirs(A):
        return (gs.linalg.solve(A, b) ** 2).sum()

    assert type(pack.factor(matrices[0])[1]) is np.ndarray
    for transform in (
        lambda f: gs.func.vmap(gs.func.hessian(f))(matrices),
        lambda f: gs.func.hessian(f)(matrices[0]),
        lambda f: gs.stack([*map(gs.func.grad(gs.compile(f)), matrices)]),
    ):
        np.testing.assert_allclose(transform(ours), transform(theirs), 1e-9)
    with pytest.raises(TypeError, match="can only be handed to an operator"):
        gs.func.vmap(lambda A: A * float(pack.factor(A)[0][0, 0]))(matrices)


def test_a_compiled_call_sees_a_callback_as_it_is_now(project):
    table, fem = with_helpers(project)
    pack, mesh, rate = project.build(table), fem.Mesh(WEIGHTS), [2.0]

    @gs.compile
    def total(x):
        return pack.mapped(x, lambda y: rate[0] * y, lambda y: rate[0] + 0 * y, mesh).sum()

    for rate[0], mesh.weights in ((2.0, ROWS[0]), (3.0, ROWS[0]), (3.0, ROWS[1])):
        np.testing.assert_allclose(gs.func.grad(total)(gs.ones(3).double()), rate[0] * mesh.weights)
