"""What a table says is what its pack does."""

import json
import sys

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import gradsmith as gs


def leaf(values, dtype="f8"):
    return gs.tensor(np.array(values, dtype), requires_grad=True)


def gradients(output, *inputs):
    """From the NumPy body, checked against the operator body."""
    plain = gs.autograd.grad(output.sum(), inputs, retain_graph=True)
    recorded = gs.autograd.grad(output.sum(), inputs, create_graph=True)
    for first, second in zip(plain, recorded, strict=True):
        assert first.dtype == second.dtype
        assert_allclose(first.numpy(), second.detach().numpy(), rtol=1e-6)
    return [grad.numpy() for grad in plain]


def test_broadcasts_and_casts_are_undone(project):
    pack = project.build("""
        - name: times(Tensor self, Tensor other) -> Tensor
          forward: self * other
          self: grad * other
          other: grad * self
        """)
    column, row = leaf([[1], [2]], "f4"), leaf([10, 20, 30])
    d_column, d_row = gradients(pack.times(column, row), column, row)
    assert_array_equal(d_column, np.array([[60], [60]], "f4"), strict=True)
    assert_array_equal(d_row, np.array([3.0, 3, 3]), strict=True)


def test_a_value_is_saved_only_for_a_gradient_that_reads_it(project):
    pack = project.build("""
        - name: times(Tensor self, Tensor other) -> Tensor
          forward: self * other
          self: grad * other
          other: grad * self
        """)
    x = leaf([1, 2])
    h, constant = x * 1, gs.tensor([3.0, 4.0])
    y = pack.times(h, constant)
    h.add_(1)
    assert_array_equal(gradients(y, x)[0], [3, 4])
    constant.add_(1)
    with pytest.raises(RuntimeError, match="`other`.*TimesBackward0"):
        y.sum().backward()


@pytest.mark.parametrize(
    "formula",
    [
        "grad.expand(self.sym_sizes())",
        "grad.expand(TensorGeometry(self).sizes())",
        "grad.expand_as(self)",
        "grad * ones_like(self)",
        "grad.expand(len(self), self.size(-1)).to(self.dtype)",
        "grad.expand(self.shape) if self.dim() == 2 and not self.is_complex() else grad",
        "grad.to(self) + self.new_zeros(self.shape)",
    ],
)
def test_metadata_alone_saves_no_values(project, formula):
    pack = project.build(
        f"- name: total(Tensor self) -> Tensor\n  forward: self.sum()\n  self: {formula}"
    )
    x = leaf(np.ones((2, 3)))
    h = x * 2
    y = pack.total(h)
    h.zero_()
    assert_array_equal(gradients(y, x)[0], np.full((2, 3), 2))


@pytest.mark.parametrize(
    "sizes",
    [
        "[s[0] for s in to_args_sizes(parts)]",
        "[p.size(0) for p in parts]",
        "[parts[i].numel() for i in range(len(parts))]",
    ],
)
def test_a_list_input_gets_a_list_of_gradients(project, sizes):
    pack = project.build(f"""
        - name: join(Tensor scale, Tensor[] parts, Tensor shift) -> Tensor
          forward: scale * np.concatenate(parts) + shift
          scale: non_differentiable
          parts: (grad * scale).split({sizes})
          shift: grad
        """)
    x, shift = leaf([1, 2]), leaf(0)
    h = x * 1
    y = pack.join(gs.tensor([1.0, 2, 3, 4, 5]), [h, gs.ones(1), h], shift)
    h.zero_()
    d_x, d_shift = gradients(y, x, shift)
    assert (d_x.tolist(), d_shift) == ([5, 7], 5)


def test_a_list_output_has_zeros_for_unused_items(project):
    pack = project.build("""
        - name: powers(Tensor self, int count) -> Tensor[]
          forward: "[self ** (k + 1) for k in range(count)]"
          self: sum([(k + 1) * self**k * g for k, g in enumerate(grads)])
        """)
    x = leaf([2])
    assert gradients(pack.powers(x, 3)[2], x)[0] == 12


def test_a_joint_formula_sees_which_gradients_are_wanted(project):
    pack = project.build("""
        - name: ratio(Tensor a, Tensor b) -> Tensor
          forward: a / b
          b, a: |
            if not grad_input_mask[0]:
                return None, grad / b
            return -grad * result / b, grad / b if grad_input_mask[1] else None
        """)
    a, b = leaf([6]), leaf([2])
    assert gradients(pack.ratio(a, b), a, b) == [0.5, -1.5]
    assert gradients(pack.ratio(a, b), a) == [0.5]
    assert gradients(pack.ratio(a.detach(), b), b) == [-1.5]


def test_a_block_cannot_disturb_another_formula(project):
    pack = project.build("""
        - name: poly(Tensor self, Tensor other, int degree) -> Tensor
          forward: sum(self**k for k in range(1, degree + 1)) * other
          self: |
            grad *= other
            slope = 0
            for k in range(1, 100):
                slope += k * self ** (k - 1)
                if k == degree:
                    return grad * slope
            return grad * math.nan
          other: grad * result / other
        """)
    x, w = leaf([2]), leaf([10])
    assert gradients(pack.poly(x, w, 3), x, w) == [170, 14]


@pytest.mark.parametrize(
    "formula",
    [
        "grads[0] * 2 + grads[1] / self",
        "(grads[0] * 4 + grads[1] * 2 / self) / 2",
        "2 * grads[0] - (-grads[1]).unsqueeze(0).squeeze(0) * (1 / self)",
        "|\n    wild = grads[1] * (1 / self)\n    return 1 * (wild + 2 * grads[0])",
        "2 * grads[0] if grads[1] is None else 2 * grads[0] + grads[1] / self",
    ],
)
def test_an_unused_infinite_output_gives_no_nan(project, formula):
    schema = "- name: pair(Tensor self) -> (Tensor twice, Tensor logarithm)"
    pack = project.build(f"{schema}\n  forward: (2 * self, np.log(self))\n  self: {formula}")
    x = leaf([0, 4])
    with np.errstate(divide="ignore"):
        both = pack.pair(x)
    assert_array_equal(gradients(both.twice, x)[0], [2, 2])
    assert gradients(both.twice + both.logarithm, x)[0][1] == 2.25


def test_a_dropped_term_leaves_the_shape_whole(project):
    pack = project.build("""
        - name: with_sums(Tensor self) -> (Tensor copy, Tensor order, Tensor sums)
          forward: (self, self.argsort(), self.sum(1))
          output_differentiability: [true, false, true]
          self: grads[0] + grads[1].unsqueeze(1)
        """)
    x = leaf(np.ones((2, 3)))
    copy, order, sums = pack.with_sums(x)
    assert not order.requires_grad and not np.shares_memory(
        copy.detach().numpy(), x.detach().numpy()
    )
    assert_array_equal(gradients(sums * gs.tensor([1.0, 2.0]), x)[0], [[1] * 3, [2] * 3])


def test_a_shared_subexpression_is_computed_once(project):
    project.write(
        "calls = []\ndef both(g):\n    calls.append(1)\n    return 2 * g, 3 * g\n", "counted.py"
    )
    pack = project.build("""
        imports: [import counted]
        linear:
          - name: mix(Tensor a, Tensor b) -> Tensor
            forward: 2 * a + 3 * b
            a: counted.both(grad)[0]
            b: counted.both(grad)[1]
        """)
    a, b = leaf([1]), leaf([1])
    pack.mix(a, b).sum().backward()
    assert (a.grad.item(), b.grad.item(), sys.modules["counted"].calls) == (2, 3, [1])


def test_foreign_code_can_neither_write_to_its_inputs_nor_change_its_results(project):
    project.write(
        """
        import numpy as np
        work = np.zeros(2)
        def double(x):
            work[:] = 2 * x
            return work
        def scribble(x):
            x *= 2
            return x
        def twice(x):
            return 2 * x
        """,
        "reusing.py",
    )
    pack = project.build("""
        imports: [import reusing]
        solvers:
          - {name: double(Tensor self) -> Tensor, forward: reusing.double(self), self: reusing.double(grad)}
          - {name: ahead(Tensor self) -> Tensor, forward: reusing.scribble(self), self: 2 * grad}
          - {name: behind(Tensor self) -> Tensor, forward: 2 * self, self: reusing.scribble(grad)}
          - {name: hidden(Tensor self) -> Tensor, forward: 2 * self, self: reusing.twice(grad)}
        """)
    x = leaf([1, 2])
    first, second = pack.double(x), pack.double(x + 1)
    (first + 10 * second).sum().backward()
    assert (first.tolist(), x.grad.tolist()) == ([2, 4], [22, 22])
    with pytest.raises(ValueError, match="ahead.*read-only"):
        pack.ahead(x)
    with pytest.raises(ValueError, match="read-only.*BehindBackward0"):
        pack.behind(x).backward(gs.ones(2))
    assert gs.func.jvp(pack.double, (x,), (x,))[1].tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="hidden.*`result`"):
        gs.func.jvp(pack.hidden, (x,), (x,))


def test_an_opaque_slope_gives_forward_mode_but_no_second_derivative(project):
    pack = project.build("""
        imports: ["from scipy.special import ber, berp"]
        optics:
          - name: kelvin(Tensor self) -> Tensor
            forward: ber(self)
            self: grad * berp(self)
            kind: pointwise
        """)
    x = leaf([0.3, 1.0])
    slope = scipy.special.berp([0.3, 1.0])
    assert_allclose(gs.func.jvp(pack.kelvin, (x,), (gs.ones_like(x),))[1].detach().numpy(), slope)
    (first,) = gs.autograd.grad(pack.kelvin(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="kelvin has no higher derivative"):
        (first + x).sum().backward()


def test_a_ufunc_reaches_its_pack_until_two_claim_it(project):
    table = """
        imports: ["import scipy.special as sp"]
        waves:
          - name: jve(Tensor self, float order) -> Tensor
            forward: sp.jve(order, self)
            self: grad * (sp.jve(order - 1, self) - order / self * result)
            kind: pointwise
            variants: [method]
        """
    project.build(table)
    x = leaf([0.5, 2.0])
    assert gs.autograd.gradgradcheck(lambda x: scipy.special.jve(1.0, x), (x,))
    assert type(x.jve(1.0).grad_fn).__name__ == "JveBackward0"
    project.build(table)
    for call in (lambda: scipy.special.jve(1.0, x), lambda: x.jve(1.0)):
        with pytest.raises(RuntimeError, match="both claim"):
            call()


def test_a_new_derivative_stays_in_its_pack(project):
    pack = project.build("- name: round(Tensor self) -> Tensor\n  self: grad\n  variants: [method]")
    x = leaf([1.7])
    assert (pack.round(x).item(), gradients(pack.round(x), x)) == (2, [1])
    assert gradients(x.round(), x) == gradients(gs.round(x), x) == [0]


def test_an_in_place_form_may_have_an_entry_of_its_own(project):
    pack = project.build("""
        - name: grow_forward(Tensor self) -> Tensor
          forward: np.exp(2 * self)
          self: 2 * grad * exp(2 * self)
          variants: [inplace, out]
        - name: grow_forward_(Tensor(a!) self) -> Tensor(a!)
          self: 2 * grad * result
        """)
    x = leaf([0.5])
    h, out = x * 1, gs.zeros(1, dtype=gs.float64)
    assert pack.grow_forward_(h) is h and pack.grow_forward(x, out=out) is out
    assert [type(t.grad_fn).__name__ for t in (out, h)] == ["GrowBackward0", "GrowBackward1"]
    assert_allclose([gradients(t, x)[0] for t in (out, h)], [[2 * np.e]] * 2)


def test_a_view_with_negative_strides_can_be_written_through(project):
    pack = project.build("""
        - name: backwards(Tensor self) -> Tensor
          forward: self[::-1]
          self: backwards(grad)
          kind: view
        """)
    x, k = leaf([1, 2, 3]), leaf(10)
    h = x * 1
    pack.backwards(h)[0].mul_(k)
    assert h.tolist() == [1, 2, 30]
    assert [g.tolist() for g in gradients(h, x, k)] == [[1, 1, 10], 3]


@pytest.mark.parametrize(
    "name",
    [
        "self_sizes",
        "self_shape",
        "self_array",
        "node",
        "on",
        "no",
        "null",
        "saved",
        "wanted",
        "record",
        "rt",
        "ops",
        "type",
        "len",
    ]
    + [
        "cos",
        "grad_self",
        "shared",
        "edges",
        "error",
        "math",
        "Tensor",
        "out",
        "sum",
        "patch",
        "F",
        "outputs",
        "result0",
    ],
)
def test_an_awkward_argument_just_works(project, name):
    pack = project.build(f"""
        - name: f(Tensor self, Tensor {name}, int times=2) -> Tensor
          forward: times * self * {name}
          self: (times * grad * {name}).expand(self.shape).reshape(self.numel())
          {name}: times * grad * self * self.dim()
          result: times * (self_t * {name} + self * {name}_t)
        """)
    x, w = leaf([3]), leaf([5])
    assert gradients(pack.f(x, **{name: w}), x, w) == [10, 6]
    assert gs.func.jvp(lambda x: pack.f(x, w), (x,), (x,))[1].item() == 30


@pytest.mark.parametrize(
    "name",
    ["sum", "type", "float", "np", "ops", "Pack", "waves", "Tensor", "PACK", "error"],
)
def test_an_awkward_operator_name_just_works(project, name):
    pack = project.build(f"""
        waves:
          - name: {name}(Tensor self, float rate=2.0, str kind="x") -> Tensor
            forward: np.sin(self) * rate
            self: grad * cos(self) * rate
        """)
    x = leaf([0])
    assert gradients(getattr(pack, name)(x, rate=3.0), x) == [3]


def test_a_users_text_stays_text(project):
    doc = 'Ends """ early? \\N{x} \\\n{{ 1 + 1 }} é\x1b[0m "'
    entry = {
        "name": 'f(Tensor self, Tensor n, str tag=\'""")#\') -> Tensor',
        "doc": doc,
        "forward": "self + len(tag)",
        "self": 'grad * len(\'\\n"""\')',
        "n": 'not_implemented(\'"""\\nraise SystemExit\')',
    }
    pack = project.build(json.dumps([entry]))
    assert [line.strip() for line in pack.f.__doc__.strip().split("\n")] == doc.split("\n")
    x = leaf([1])
    assert (pack.f(x, 0).item(), gradients(pack.f(x, 0), x)) == (6, [4])
    with pytest.raises(RuntimeError, match='"""\nraise SystemExit'):
        pack.f(x, x).sum().backward()


def test_complex_values_need_the_table_to_say_so(project):
    entry = "- name: {}(Tensor self) -> Tensor\n  forward: self * self\n  self: 2 * grad * self.conj()\n"
    pack = project.build(entry.format("plain") + entry.format("full") + "  complex: true")
    z = leaf([1 + 2j], "c16")
    assert gradients(pack.full(z).real, z) == [2 - 4j]
    assert pack.plain(z.detach()).item() == -3 + 4j
    with pytest.raises(RuntimeError, match="plain.*complex"):
        pack.plain(z)


def test_large_arrays_get_the_same_gradients_in_blocks(project):
    pack = project.build("""
        - name: wave(Tensor self, Tensor amplitude) -> Tensor
          forward: amplitude * np.sin(self)
          self: grad * amplitude * cos(self)
          amplitude: grad * sin(self)
          kind: pointwise
        """)
    values = np.random.default_rng(0).normal(size=(3, 400, 300))
    for amplitude in (values[1].T, values[1, 0, :1], values[1, :, 0]):
        x, a = gs.from_numpy(values[0].T).requires_grad_(), leaf(amplitude)
        d_x, d_a = gradients(pack.wave(x, a) * values[2].T, x, a)
        assert_allclose(d_x, values[2].T * amplitude * np.cos(values[0].T))
        assert_allclose(d_a.sum(), (values[2] * np.sin(values[0])).sum())


@pytest.mark.parametrize(
    "call, words",
    [
        (
            lambda f: f(gs.ones(2), gs.ones(3)),
            r"blend: .*broadcast.*self=float32\[2\], other=float32\[3\]",
        ),
        (lambda f: f(gs.ones(2), "a"), "blend: argument `other`: expected a Tensor, got str"),
        (
            lambda f: f(gs.ones(2), gs.ones(2), 1.5),
            "blend: argument `times`: expected an int, got float",
        ),
        (lambda f: f(gs.ones(2), gs.ones(2), 1, leaf(0.5)), "blend: .*grad"),
    ],
)
def test_a_bad_call_names_the_operator_and_what_it_got(project, call, words):
    pack = project.build("""
        - name: blend(Tensor self, Tensor other, int times=1, float share=0.5) -> Tensor
          forward: times * self + share * other
          self: times * grad
          other: share * grad
        """)
    with pytest.raises(RuntimeError, match=words):
        call(pack.blend)


def test_a_pack_of_a_later_format_says_what_to_do(project):
    pack = project.build("- {name: f(Tensor self) -> Tensor, composite: 2 * self}")
    source = (project.folder / pack.__name__ / "__init__.py").read_text()
    with pytest.raises(ImportError, match="format 99.*Upgrade"):
        exec(source.replace("format=2", "format=99"), {"__name__": "later"})


@pytest.mark.parametrize("size", [3, 70_000])
def test_a_copied_input_may_be_overwritten(project, size):
    pack = project.build("""
        - name: square(Tensor self) -> Tensor
          forward: self * self
          self: 2 * grad * self
          copies: [self]
          kind: pointwise
        """)
    x = leaf(np.linspace(1, 2, size))
    h = x * 1
    h += pack.square(h)
    assert_allclose(gradients(h, x)[0], 1 + 2 * np.linspace(1, 2, size))


def test_the_input_of_a_saturating_function_may_be_overwritten():
    x = leaf([0.5, -1.0])
    h = x * 1
    h[0] = h[0].sigmoid()
    h += h.tanh()
    s = scipy.special.expit(0.5)
    expected = (2 - np.tanh([s, -1.0]) ** 2) * [s * (1 - s), 1]
    assert_allclose(gradients(h, x)[0], expected)


def test_a_tangent_that_is_not_implemented_is_never_taken_for_zero(project):
    pack = project.build("""
        - name: scaled(Tensor self, Tensor order) -> Tensor
          forward: self * order
          self: grad * order
          order: not_implemented("no closed form")
          result: self_t * order
        """)
    x, one = gs.tensor([3.0]), gs.tensor([1.0])
    assert gs.func.jvp(lambda v: pack.scaled(v, x), (x,), (one,))[1].item() == 3
    with pytest.raises(RuntimeError, match="no closed form"):
        gs.func.jvp(lambda v: pack.scaled(x, v), (x,), (one,))
