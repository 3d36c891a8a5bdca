"""Packs for other frameworks. These are slow to import, so their tests are few, and all here."""

import importlib
import inspect
import subprocess
import sys
import uuid

import numpy as np
import pytest

import generated
from codegen import assert_current, load_derivatives
from codegen.commands.verification import samples
from codegen.emit.targets import TARGETS
from codegen.lower.portable import Lowering
from runtime.tensor import Tensor

TABLE = """
    imports: ["import scipy.special as sp", "import scipy.linalg as sl"]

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
"""
COMPOSITE = """
      - name: energy(Tensor self) -> Tensor
        composite: (dawson(self) ** 2).sum(-1) * np.array([1.0, 2.0])
"""


def build(project, target, table=TABLE):
    pytest.importorskip(target)
    project.write(table)
    name = f"pack_{uuid.uuid4().hex}"
    done = project.run("ops.yaml", "--out", name, "--target", target)
    assert done.status == 0, done.err
    assert project.run("ops.yaml", "--out", name, "--target", target, "--check").status == 0
    importlib.invalidate_caches()
    return importlib.import_module(name)


def dawson_curvature(x):
    value = pytest.importorskip("scipy.special").dawsn(x)
    return -2 * value - 2 * x * (1 - 2 * x * value)


@pytest.mark.parametrize("target", TARGETS)
def test_verify_finds_a_target_equal_to_our_own_pack(project, target):
    pytest.importorskip(target)
    project.write(TABLE + COMPOSITE * (target != "numpy"))
    done = project.run("verify", "ops.yaml", "--target", target)
    assert done.status == 0, done.out + done.err
    assert f" in {target}: " not in done.out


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
    torch.autograd.gradgradcheck(pack.solved, inputs, check_fwd_over_rev=True)

    def model(matrix, x):
        return pack.sealed(pack.roots(pack.dawson(pack.solved(matrix, x)) ** 2).plain).sum()

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    found, expected = (torch.autograd.grad(f(*inputs), inputs) for f in (compiled, model))
    torch.testing.assert_close(found, expected)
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
        assert jax.grad(lambda x: pack.roots(x).shifted)(0.0) == 0.5
        for refused in (lambda x: pack.sealed(x) ** 2, lambda x: pack.lifted(x, 2.0).value):
            with pytest.raises(NotImplementedError, match="no such derivative"):
                jax.hessian(refused)(x)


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
    "entry, line, words",
    [
        ("f(Tensor x) -> Tensor\n  composite: x * x", 2, "differentiate a `composite`"),
        ("f(Tensor x) -> Tensor\n  forward: x\n  x: grad * digamma(x)", 3, "call `digamma`"),
        ("f(int n, Generator? g=None) -> Tensor\n  forward: g.random(n)", 1, "take a `Generator`"),
    ],
)
def test_what_a_target_cannot_do_is_an_error_at_its_line(project, entry, line, words):
    project.write(f"- name: {entry}\n")
    done = project.run("ops.yaml", "--out", "myops", "--target", "numpy")
    assert done.status == 2
    assert f"ops.yaml:{line}:" in done.err and f"numpy cannot {words}" in done.err
    assert not (project.folder / "myops").exists()


@pytest.mark.parametrize("target", ["numpy", "torch"])  # JAX's words are NumPy's.
def test_a_vocabulary_means_what_the_built_in_table_does(project, target):
    build(project, target, "[]")
    pack = max(project.folder.glob("pack_*")).name
    rt, table = importlib.import_module(f"{pack}._rules"), load_derivatives()
    lowering = Lowering(TARGETS[target], table.catalog, {})
    scope = {"rt": rt, "np": np, "math": table.imports.value("math"), target: sys.modules[target]}
    spoken, wrong = [entry for entry in table.catalog.entries if lowering.spoken(entry)], []

    def converted(value):
        return rt.tensor(value.detach().numpy()) if isinstance(value, Tensor) else value

    for entry in spoken:
        lowering.borrow(entry)
        function, ops = lowering.borrowed[entry], generated.__pack__.ops
        exec(f"def f({', '.join(function.parameters)}): {'; '.join(function.code)}", scope)
        is_plain = all(a.is_tensor or a.default is not ... for a in entry.schema.arguments)
        default = [samples.default_sample(entry)] if is_plain else []
        for text in [text.value for text in entry.samples] or default:
            given, named = samples.evaluate(text, entry, table.imports, ops, False)
            expected = rt.mapped(converted, getattr(ops, entry.schema.name)(*given, **named))
            given = rt.mapped(converted, given)
            if entry.schema.spread and len(given) > len(inspect.signature(scope["f"]).parameters):
                continue  # The lowering gathers such sizes.
            try:
                found = scope["f"](*given, **{key: converted(x) for key, x in named.items()})
                found = getattr(found, "resolve_conj", lambda found=found: found)()
                np.testing.assert_allclose(np.asarray(found), np.asarray(expected), 1e-5, 1e-12)
                assert np.shape(found) == np.shape(expected)
            except Exception as error:
                wrong.append(f"{entry.schema.full_name}({text}): {str(error)[:80]!r}")
    assert not wrong, "\n".join(wrong)
    names = {name for entry in spoken for name in (entry.schema.name, entry.schema.full_name)}
    assert set(TARGETS[target].vocabulary) - names == set()
