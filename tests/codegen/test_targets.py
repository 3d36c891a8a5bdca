"""Packs for other frameworks. These are slow to import, so their tests are few, and all here."""

import importlib
import subprocess
import sys
import uuid

import numpy as np
import pytest

import generated
from codegen import assert_current
from codegen.analyse import loading
from codegen.commands.verification import samples, tables
from codegen.emit.targets import TARGETS
from codegen.lower.portable.formulas import Lowering, parameters_of
from runtime.tensor import Tensor

HELPERS = """
import numpy as np

def logs(x, axis):
    assert (x > 2).all(), "these are not the caller's values"
    return np.log(x - 2).sum(axis)

def gaps(x, pairs):
    assert (pairs[:, 0] != pairs[:, 1]).all(), "these are not the caller's values"
    return x[pairs[:, 0]] - x[pairs[:, 1]]

def adjoint(grad, x, pairs):
    return grad @ gaps(np.eye(len(x)), pairs)

class Mesh:
    def __init__(self, *weights):
        self.weights = np.array(weights)
"""
TABLE = """
    imports: ["import scipy.special as sp", "import scipy.linalg as sl", "import target_helpers"]

    examples:
      - name: dawson(Tensor self) -> Tensor
        forward: sp.dawsn(self)
        self: grad * (1 - 2 * self * result)
        kind: pointwise

      - name: twist(Tensor self, Tensor other, float scale=2.0) -> Tensor
        forward: np.exp(scale * self * other)
        self: grad * (result * scale * other).conj()
        other: grad * (result * scale * self).conj()
        kind: pointwise
        complex: true
        samples: ["rand(2, 3), rand(3)", "rand(2, complex=True), rand(3, 1), 0.5"]

      - name: roots(Tensor self) -> (Tensor shifted, Tensor plain)
        forward: np.sqrt(self + 1), np.sqrt(self)
        self: grads[0] / (2 * shifted) + grads[1] / (2 * plain)

      - name: solved(Tensor A, Tensor b) -> Tensor
        forward: sl.solve(A, b)
        A, b: |
          back = solved(A.T, grad)
          return -outer(back, result), back
        samples: ["spd(3), rand(3)"]

      - name: sealed(Tensor self) -> Tensor
        forward: np.cumsum(self ** 2)
        self: 2 * self * np.cumsum(grad.flip(0)).flip(0)
        result: np.cumsum(2 * self * self_t)
        samples: ["rand(4)"]

      - name: blend(Tensor[] parts, Tensor? bias=None, int[] dims=0) -> Tensor
        forward: np.sum(sum(parts) + (0 if bias is None else bias), dims, keepdims=True)
        parts: "[grad.expand(part.shape) for part in parts]"
        bias: grad.expand(bias.shape).to(bias.dtype)
        kind: linear
        samples: ["[rand(2, 3), rand(2, 3)]", "[rand(2, 3)], rand(2, 3), [1]"]

      - name: lifted(Tensor self, Tensor weight) -> (Tensor value, Tensor slope)
        forward: np.sin(self) * weight, np.cos(self) * weight
        output_differentiability: [true, false]
        self: grad * slope
        weight: not_implemented("nobody asked")

      - name: logs(Tensor self, int dim) -> Tensor
        forward: target_helpers.logs(self, dim)
        self: grad.unsqueeze(dim) / (self - 2)
        kind: reduction
        samples: ["rand(2, 3, low=3, high=4), 1"]

      - name: gaps(Tensor x, Tensor pairs) -> Tensor
        forward: target_helpers.gaps(x, pairs)
        x: target_helpers.adjoint(grad, x, pairs)
        pairs: non_differentiable
        kind: linear
        axes: (n), m (2) -> m
        samples: ["rand(3), tensor([[0, 1], [1, 2]])"]

      - name: quadratic(Tensor A, Tensor x, int[] dim=0) -> Tensor
        forward: np.sum(x[::-1] * (A @ x), axis=dim)
        A: grad * outer(x.flip(0), x)
        x: grad * ((A @ x)[::-1] + x[::-1] @ A)
        samples: ["rand(3, 3), rand(3)"]

      - name: weighed(Tensor A, Tensor b, Object mesh) -> (Tensor x, Object factors)
        forward: |
          factors = sl.lu_factor(A)
          return sl.lu_solve(factors, b) * mesh.weights, factors
        A, b: |
          back = sl.lu_solve(factors, grad * mesh.weights, 1)
          return -outer(back, x / mesh.weights), back
        samples: ["spd(2), rand(2), target_helpers.Mesh(1.0, 2.0)"]

      - name: again(Object factors, Tensor b) -> Tensor
        forward: sl.lu_solve(factors, b)
        b: sl.lu_solve(factors, grad, 1)
        kind: linear
        samples: ["sl.lu_factor(np.eye(2) + 1), rand(2)"]

      - name: energy(Tensor self) -> Tensor
        composite: sum([dawson(self) ** 2, np.sin(self)[:, 1:2]]).var(1) * special.i1e(self[:, 0])
"""


@pytest.fixture(autouse=True)
def helpers(project):
    project.write(HELPERS, "target_helpers.py")
    importlib.invalidate_caches()


def build(project, target, table=TABLE):
    pytest.importorskip(target)
    project.write(table)
    name = f"pack_{uuid.uuid4().hex}"
    done = project.run("ops.yaml", "--out", name, "--target", target)
    assert done.status == 0, done.err
    importlib.invalidate_caches()
    return importlib.import_module(name)


def with_objects(pack, A, b, mesh):
    x, factors = pack.weighed(A, b, mesh)
    return (x + pack.again(factors, b)).sum()


def dawson_curvature(x):
    value = pytest.importorskip("scipy.special").dawsn(x)
    return -2 * value - 2 * x * (1 - 2 * x * value)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.sweep
def test_verify_finds_a_target_equal_to_our_own_pack(project, target, monkeypatch):
    pytest.importorskip(target)
    if target != "numpy":  # Our own pack need be held against differences only once.
        monkeypatch.setattr(tables, "verify", lambda *_: [])
    project.write(TABLE)
    only = ["--only", "blend", "logs"] * (target == "jax")  # It compiles each step.
    done = project.run("verify", "ops.yaml", "--target", target, *only)
    assert done.status == 0, done.out + done.err


def test_verify_reports_a_target_that_differs(project, monkeypatch):
    monkeypatch.setitem(TARGETS["numpy"].vocabulary, "outer", "np.outer(vec2, self)")
    project.write(TABLE)
    done = project.run("verify", "ops.yaml", "--target", "numpy", "--only", "solved")
    assert done.status == 1
    assert "in numpy: the gradient differs" in done.out


def test_torch_has_every_order_and_compiles(project):
    pack, torch = build(project, "torch"), sys.modules["torch"]
    func, x = torch.func, torch.tensor([0.3, 0.6, 0.9], dtype=torch.float64)
    for outer in (func.jacfwd, func.jacrev):
        for inner in (func.jacfwd, func.jacrev):
            found = func.vmap(outer(inner(pack.dawson)))(x)
            np.testing.assert_allclose(found, dawson_curvature(x.numpy()))
    matrix = (torch.eye(3) + x.outer(x**2)).requires_grad_()
    inputs = matrix, x.clone().requires_grad_()
    torch.autograd.gradgradcheck(
        pack.solved, inputs, check_fwd_over_rev=True, check_batched_grad=True
    )

    def model(matrix, x, mesh):
        y = pack.sealed(pack.roots(pack.dawson(pack.solved(matrix, x)) ** 2).plain)
        return with_objects(pack, matrix, y, mesh) + pack.quadratic(matrix, y) + pack.logs(x + 3, 0)

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for weight in (2.0, 3.0):
        mesh = sys.modules["target_helpers"].Mesh(1.0, weight, 0.5)
        found, expected = (torch.autograd.grad(f(*inputs, mesh), inputs) for f in (compiled, model))
        torch.testing.assert_close(found, expected)
    slopes = func.vmap(func.grad(model), (0, None, None))(torch.stack([matrix.T, matrix]), x, mesh)
    torch.testing.assert_close(slopes[1], expected[0])
    assert func.grad(lambda x: pack.roots(x).shifted)(torch.tensor(0.0)) == 0.5
    for refused in (lambda x: pack.sealed(x) ** 2, lambda x: pack.lifted(x, 2.0).value):
        with pytest.raises(NotImplementedError, match="no such derivative"):
            func.jacrev(func.jacrev(refused))(x)
    with pytest.raises(NotImplementedError, match="nobody asked"):
        func.jacfwd(lambda weight: pack.lifted(x, weight).value)(x)
    with pytest.raises(TypeError, match="cannot be an array"):
        pack.twist(x, x, x[0])


def test_jax_has_every_order_under_jit_and_vmap(project):
    pack, jax = build(project, "jax"), sys.modules["jax"]
    with jax.enable_x64(True):
        x = jax.numpy.array([0.3, 0.6, 0.9])
        for outer in (jax.jacfwd, jax.jacrev):
            for inner in (jax.jacfwd, jax.jacrev):
                found = jax.vmap(outer(inner(pack.dawson)))(x)
                np.testing.assert_allclose(found, dawson_curvature(np.asarray(x)))
        matrices = np.eye(3) + np.random.default_rng(0).random((2, 3, 3))

        def curvature(solve):
            return jax.hessian(
                lambda x: (jax.vmap(solve, (0, None))(matrices * x, x**3) ** 2).sum()
            )

        expected = jax.jit(curvature(jax.numpy.linalg.solve))(x)
        np.testing.assert_allclose(jax.jit(curvature(pack.solved))(x), expected)
        mesh = sys.modules["target_helpers"].Mesh(1.0, 2.0, 0.5)
        slope = jax.grad(lambda A, b: with_objects(pack, A, b, mesh), 1)
        expected = [np.linalg.solve(A.T, mesh.weights + 1) for A in matrices]
        np.testing.assert_allclose(jax.jit(jax.vmap(slope, (0, None)))(matrices, x), expected)
        assert "callback" not in str(jax.make_jaxpr(jax.grad(pack.quadratic))(matrices[0], x))
        assert jax.grad(lambda x: pack.roots(x).shifted)(0.0) == 0.5
        for refused in (lambda x: pack.sealed(x) ** 2, lambda x: pack.lifted(x, 2.0).value):
            with pytest.raises(NotImplementedError, match="no such derivative"):
                jax.hessian(refused)(x)


EXPRESSIONS = """
    x.sum(0) * np.prod(x, axis=(0, 1)); x.max(1, keepdims=True) - np.min(x); x.std(1) + np.var(x)
    np.mean(x, axis=tuple(range(2, x.ndim))); x.cumsum(); np.cumprod(x, 1); np.sort(x, 0)
    x.dot(v); np.dot(v, v); np.inner(x, x); np.outer(x, v); np.kron(x, x); np.einsum("ij,j", x, v)
    np.trace(x, 1); x.diagonal(); np.triu(x, 1); np.diag(v); x.T.ravel(); x.reshape(3, -1)
    x[::-1, 2::-2]; x[..., None, ::-1]; np.flip(x); np.roll(x, 1); np.roll(x, -1, 0); np.diff(x, 2)
    np.where(x > 0.5, x, 0.1); x.clip(0.3, 0.6); np.maximum(x, 0.1); abs(x - 0.5) / x.size
    np.stack([x, x], 1).transpose(2, 0, 1); np.concatenate([x, v[None]]); np.expand_dims(x, 1)
    np.linalg.solve(x @ x.T, x); np.linalg.inv(x @ x.T); np.linalg.cholesky(x[:, :2] + 2 * np.eye(2))
    np.linalg.norm(x); np.linalg.norm(x, axis=0); sp.logsumexp(x, 1); sp.softmax(x, axis=0)
    np.linalg.solve((x @ x.T)[None] * v[:2, None, None], x[:, :2]); x * np.arange(3) // 0.3
"""


def test_a_forward_means_the_same_in_a_frameworks_operators(project):
    texts = [text.strip() for line in EXPRESSIONS.strip().split("\n") for text in line.split(";")]
    entry = "- name: f{}(Tensor x, Tensor v) -> Tensor\n  forward: '{}'\n  output_differentiability: false"
    entries = "\n".join(entry.format(*pair) for pair in enumerate(texts))
    pack = build(project, "torch", f"imports: import scipy.special as sp\nall:\n{entries}")
    given = np.random.default_rng(0).random((2, 3)), np.array([0.4, 0.9, 0.2])
    for at, text in enumerate(texts):
        found = getattr(pack._operators, f"_f{at}_native")(*map(pack._rules.tensor, given))
        expected = getattr(pack._operators, f"_f{at}_host")(*given)
        np.testing.assert_allclose(found.numpy(), expected, 1e-10, err_msg=text, strict=True)


def test_a_numpy_pack_needs_no_gradsmith_and_keeps_its_own_copies(project):
    name = build(project, "numpy").__name__
    assert_current("ops.yaml", name, target="numpy")
    program = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys(["gradsmith", "runtime", "generated", "codegen"]))
        import numpy as np, {name} as pack
        x = np.array([1.0, 2.0])
        value, pull_back = pack.twist_vjp(x, [0, 1], scale=0.5)
        x[:] = value[:] = 0
        np.testing.assert_allclose(pull_back(np.ones(2)), [[0, np.e / 2], [0.5, np.e]])
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "target, entry, line, words",
    [
        ("numpy", "f(Tensor x) -> Tensor\n  forward: x\n  x: grad * digamma(x)", 3, "needs SciPy"),
        (
            "torch",
            "f(int n, Generator? g=None) -> Tensor\n  forward: g.random(n)",
            1,
            "`Generator`",
        ),
        ("jax", "f(Tensor x) -> Tensor\n  composite: -x\n  variants: inplace", 1, "write in place"),
        ("jax", "f(Tensor x) -> Tensor\n  composite: x[x > 0]\n  axes: (_) -> (?)", 1, "on values"),
    ],
)
def test_what_a_target_cannot_do_is_an_error_at_its_line(project, target, entry, line, words):
    project.write(f"- name: {entry}\n")
    done = project.run("ops.yaml", "--out", "myops", "--target", target)
    assert done.status == 2
    assert f"ops.yaml:{line}:" in done.err and f"{target} cannot" in done.err and words in done.err
    assert not (project.folder / "myops").exists()


@pytest.mark.parametrize("target", ["numpy", "torch"])  # JAX's words are NumPy's.
def test_a_vocabulary_means_what_the_built_in_table_does(project, target):
    table = "- name: f(Tensor x) -> Tensor\n  forward: -x\n  x: -grad\n  variants: [inplace, out]"
    pack, catalog = build(project, target, table), loading._declarations()
    rt, lowering = pack._rules, Lowering(TARGETS[target], catalog, {}, None)
    x = rt.tensor([1.0, 2.0])
    assert pack.f_(x) is x and pack.f(2 * x, out=x) is x and x.tolist() == [2, 4]
    scope = {"rt": rt, "np": np, "math": catalog.imports.value("math"), target: sys.modules[target]}
    spoken, wrong = [entry for entry in catalog.entries if lowering.spoken(entry)], []

    def converted(value):
        return rt.tensor(value.detach().numpy()) if isinstance(value, Tensor) else value

    for entry in spoken:
        schema, code = entry.schema, "; ".join(lowering.spoken(entry))
        exec(f"def f({', '.join(parameters_of(schema))}): {code}", scope)
        (record,) = [
            o for o in generated.__pack__.operators(schema.name) if o.schema == str(schema)
        ]
        is_plain = all(a.is_tensor or a.default is not ... for a in schema.arguments)
        for text in samples.texts_of(entry) if is_plain or entry.samples else ():
            given, named = samples.evaluate(text, entry, catalog.imports, generated, False)
            values = record.bind(*given, **named)
            results = record.unpacked(record.call(values))
            try:
                found = scope["f"](
                    **dict(zip(record.names, rt.mapped(converted, values), strict=True))
                )
                for ours, theirs in zip(results, record.unpacked(found), strict=True):
                    theirs = getattr(theirs, "resolve_conj", lambda theirs=theirs: theirs)()
                    np.testing.assert_allclose(theirs, ours.detach().numpy(), 1e-5, 1e-12)
                    assert np.shape(theirs) == ours.shape
            except Exception as error:
                wrong.append(f"{schema.full_name}({text}): {str(error)[:80]!r}")
    assert not wrong, "\n".join(wrong)
    names = {name for entry in spoken for name in (entry.schema.name, entry.schema.full_name)}
    assert set(TARGETS[target].vocabulary) - names == set()
