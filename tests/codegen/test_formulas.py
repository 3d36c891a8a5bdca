"""A formula means in both bodies what it would mean as Python on tensors."""

import random
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradsmith as gs


def leaf(values, dtype="f8"):
    return gs.tensor(np.array(values, dtype), requires_grad=True)


def both_bodies(output, inputs, seed=None):
    seed = gs.ones_like(output) if seed is None else seed
    for create_graph in (False, False, True):  # Twice, since a body must leave the node as it was.
        grads = gs.autograd.grad(output, inputs, seed, retain_graph=True, create_graph=create_graph)
        yield [grad.detach().numpy() for grad in grads]


def entry(name, formula):
    return (
        f"- name: {name}(Tensor self, Tensor other, Scalar a=3) -> Tensor\n"
        "  forward: 2 * self\n"
        "  other: non_differentiable\n"
        f"  self: |\n{textwrap.indent(formula, '    ')}\n"
    )


X = np.linspace(0.1, 0.8, 8).reshape(2, 2, 2)
BYTES = np.array([1, 13], np.uint8)
MEANINGS = {
    "xs = [grad] * 2\nys = [grad] * 2\nxs[0] = 5 * grad\nreturn xs[0] + ys[0]": 6,
    "xs = [grad, 3 * grad]\nreturn 2 * xs.pop() + 2 * xs.pop()": 8,
    "xs = [grad, 3 * grad]\nlast = xs.pop()\nreturn xs[-1]": 1,
    "grad * self[0, :, [0, 1]]": X[0],
    "grad * self[1, :, other.long() // 13]": X[1],
    "grad * exp(other)": np.exp([1, 13]),
    "grad * np.log(other)": np.log([1, 13]),
    "grad * einsum('ijk,ijk->k', self, self)": (X * X).sum((0, 1)),
    "grad.contiguous() * linalg.vector_norm(self)": np.sqrt((X * X).sum()),
    "grad.reshape(self.shape + [1])[..., 0] * self.shape.numel()": 8,
    "grad * (self.dtype.is_floating_point + isinstance(a, int))": 2,
}


def test_a_formula_has_its_plain_meaning(project):
    pack = project.build("".join(entry(f"f{at}", text) for at, text in enumerate(MEANINGS)))
    for at, (text, expected) in enumerate(MEANINGS.items()):
        x = leaf(X)
        for (found,) in both_bodies(getattr(pack, f"f{at}")(x, gs.tensor(BYTES)), x):
            assert_allclose(found, np.broadcast_to(expected, X.shape), rtol=1e-6, err_msg=text)


def test_an_operator_on_numbers_keeps_double_precision(project):
    pack, x = project.build(entry("f", "grad * log(a) / sqrt(2 * math.pi)")), leaf([1])
    for (found,) in both_bodies(pack.f(x, x.detach()), x):
        assert_allclose(found, np.log(3) / np.sqrt(2 * np.pi), rtol=1e-15)


def test_a_formula_changes_only_its_own_copy_of_a_list(project):
    pack = project.build("""
        - name: pair(Tensor self, Tensor other) -> (Tensor, Tensor)
          forward: (2 * self + other, self)
          self: |
            grads[0] *= 2
            return grads[0] + grads[1]
          other: grads[0]
        - name: product(Tensor[] xs) -> Tensor
          forward: xs[0] * xs[1]
          xs: |
            others = xs
            others.reverse()
            return [grad * x for x in others]
        """)
    x, y = leaf([2]), leaf([7])
    for found in both_bodies(pack.pair(x, y)[0], (x, y)):
        assert_array_equal(found, [[2], [1]])
    for found in both_bodies(pack.product([x, y]), (x, y)):
        assert_array_equal(found, [[7], [2]])


@pytest.mark.parametrize(
    "formula",
    [
        "first, second = grads\nreturn first * 2 + second / self",
        "grads[-2] * 2 + grads[-1] / self",
        "2 * (grads[0] + grads[1].conj() / self / 2)",
        "scale = self * 0 + 2\nself = grads[1] / self\nreturn grads[0] * scale + self",
    ],
)
def test_a_missing_gradient_is_dropped_however_it_is_spelled(project, formula):
    pack = project.build(
        "- name: f(Tensor self) -> (Tensor, Tensor)\n"
        "  forward: (2 * self, np.log(self + 1))\n"
        f"  self: |\n{textwrap.indent(formula, '    ')}\n"
    )
    x = leaf([0, 1])
    for (found,) in both_bodies(pack.f(x)[0], x):
        assert_array_equal(found, [2, 2])


@pytest.mark.parametrize(
    "formula",
    [
        "[grad.expand(x.shape) for i, x in enumerate(xs)]",
        "[w * grad.expand(x.shape) for w, x in zip([1, 1], xs)]",
        "[grad.expand(x.shape) for x in reversed(xs)][::-1]",
        "result = []\nfor i, x in enumerate(xs):\n  result.append(zeros_like(x) + grad)\nreturn result",
    ],
)
def test_a_loop_over_metadata_saves_no_values(project, formula):
    pack = project.build(
        "- name: f(Tensor[] xs) -> Tensor\n"
        "  forward: sum(x.sum() for x in xs)\n"
        f"  xs: |\n{textwrap.indent(formula, '    ')}\n"
    )
    x, y = leaf([1, 2]), leaf([3])
    output = pack.f([x, y])
    assert type(output.grad_fn).saves == {}
    for dx, dy in both_bodies(output, (x, y)):
        assert (dx.tolist(), dy.tolist()) == ([1, 1], [1])


def test_a_loop_variable_that_is_read_afterwards_is_saved(project):
    pack = project.build("""
        - name: f(Tensor[] xs) -> Tensor
          forward: xs[0] ** 2
          xs: |
            for x in xs:
                shape = x.shape
            return [(2 * grad * x).reshape(shape)]
        """)
    x = leaf([3])
    for (found,) in both_bodies(pack.f([x]), x):
        assert_array_equal(found, [6])


def test_a_second_derivative_cannot_slip_through_a_foreign_object(project, monkeypatch):
    monkeypatch.delitem(sys.modules, "factoring", raising=False)
    (project.folder / "factoring.py").write_text(
        "def factor(a): return lambda g: 2 * a * g\ndef solve(f, g): return f(g)\n"
    )
    pack = project.build("""
        imports: [import factoring]
        solvers:
          - name: squared(Tensor a) -> Tensor
            forward: a * a
            a: factoring.solve(factoring.factor(a), grad)
        """)
    a = leaf([3])
    assert gs.autograd.grad(pack.squared(a).sum(), a)[0].item() == 6
    with pytest.raises(RuntimeError, match="squared has no higher derivative"):
        gs.autograd.grad(pack.squared(a).sum(), a, create_graph=True)


@pytest.mark.parametrize(
    ("kind", "factor", "given"), [("Scalar[]", "z[0]", [3j]), ("Object", "z", np.array(3j))]
)
def test_a_complex_option_keeps_its_conjugate_where_all_tensors_are_real(
    project, kind, factor, given
):
    pack = project.build(f"""
        - name: energy(Tensor self, {kind} z) -> Tensor
          forward: np.abs(self * {factor}) ** 2
          self: 2 * grad * (conj(self * {factor}) * {factor}).real
        """)
    x = leaf([2.0])
    assert gs.autograd.grad(pack.energy(x, given).sum(), x)[0].item() == 36  # That of 9 x².


def test_two_random_draws_in_a_formula_are_not_taken_for_one(project):
    pack = project.build("""
        - name: noisy(Tensor self) -> Tensor
          forward: self * 1
          self: grad * (randn_like(grad) - randn_like(grad))
        """)
    x = leaf(np.ones(4000))
    assert gs.autograd.grad(pack.noisy(x).sum(), x)[0].var().item() == pytest.approx(2, rel=0.2)


UNARY = """
    sin({}) {}.conj() -{} tanh({}) {}.abs() sigmoid({}) {}.square() relu({}) {}.sum() {}.mean()
    np.cos({}) {}.detach() {}.clamp(0.2,0.7) sign({}) ones_like({}) {}.double() {}.amax()
    {}.reshape(-1)[0] {}.unsqueeze(0)[0] {}.flatten().flip(0)[-1] softmax({},-1) {}.cumsum(0)
    {}.clone() erf({}) {}.t().t() {}.pow(2) {}.sum(-1,keepdim=True) log1p({}.abs()) {}[...]
    {}.masked_fill({}>0.5,2) {}.expand({}.shape) stack([{},{}]).sum(0) {}.prod() {}.max(0).values.sum()
""".split()
BINARY = """
    ({}+{}) ({}-{}) ({}*{}) ({}/(2+{}.abs())) maximum({},{}) where({}>0.4,{},0.5) atan2({},{})
    ({}*({}<0.6)) add({},{},alpha=a) lerp({},{},0.25) ({}*{}.numel()) hypot({},{})
""".split()


def random_formula(rng, depth):
    if depth == 0:
        return rng.choice(["self", "self", "(self * other)", "(a * self)", "result"])
    first, second = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    if rng.random() < 0.5:
        return f"({rng.choice(UNARY).replace('{}', first)})"
    return rng.choice(BINARY).format(first, second)


def test_random_formulas_mean_what_they_do_on_tensors(project):
    rng = random.Random(0)
    formulas = [f"grad * {random_formula(rng, 3)}" for _ in range(40)]
    pack = project.build("".join(entry(f"f{at}", text) for at, text in enumerate(formulas)))
    draw = np.random.default_rng(0)
    for at, text in enumerate(formulas):
        for shape, dtype, other in [((), "f8", "f8"), ((2, 3), "f4", "i8"), ((3,), "f8", "?")]:
            x = leaf(draw.uniform(0.1, 0.9, shape), dtype)
            y = gs.tensor(np.asarray(draw.uniform(0, 3, shape)).astype(other))
            seed = gs.tensor(np.asarray(draw.normal(size=shape), dtype))
            names = {name: getattr(gs, name) for name in dir(gs) if name in text}
            names |= dict(np=np, grad=seed, self=x.detach(), other=y, a=3, result=2 * x.detach())
            expected = eval(text, names).to(x.dtype).numpy()
            for (found,) in both_bodies(getattr(pack, f"f{at}")(x, y), x, seed):
                assert found.dtype == dtype
                assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=text)
