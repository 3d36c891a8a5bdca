"""Each entry of the table, on its own first sample, gives the same results in every mode.

An entry that takes complex values is tried on those too, in a family of its own. A whole family is compiled or exported at once, which costs far less than each entry alone.
"""

import functools
import importlib
import os
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs
from codegen.analyse import loading
from codegen.analyse.model import Table
from codegen.cli import main
from codegen.commands.verification import samples, tables
from gradsmith._compiler.backends.export import exporting
from runtime.dispatch import general
from runtime.operators import registry

# Analysing the formulas would take seconds, and the generated code is what is tested.
CATALOG = loading._declarations()
TABLE = Table("derivatives.yaml", CATALOG.imports, (), CATALOG)
# The engine reads this mark beside the cone that it names, and its sample names none.
MARK = "_at_tip"
FAMILIES = {}
for entry in (entry for entry in CATALOG.entries if entry.schema.name != MARK):
    FAMILIES.setdefault(entry.family, []).append((entry, False))
    if entry.complex:
        FAMILIES.setdefault(f"complex {entry.family}", []).append((entry, True))

# Their parameters would differ between members that share a draw, which `vmap` refuses.
DRAWS = {"normal.Tensor", "bernoulli", "poisson", "binomial", "multinomial"}
DRAWS |= {"_multinomial_counts", "_von_mises", "_log_gamma_noise", "_noise"}
# On real numbers these are step functions, whose slope is zero.
STEPS = {
    "floor",
    "ceil",
    "trunc",
    "round",
    "round.decimals",
    "floor_divide",
    "sign",
    "sgn",
    "angle",
}
STEPS |= {"_rint", "_trunc_divide", "_real_angle", "_gammasgn"}

each_family = pytest.mark.parametrize("family", FAMILIES)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Case:
    """An entry as a function of its sample's tensors, whose results are real."""

    def __init__(self, entry, is_complex):
        self.name, pack = entry.schema.full_name, registry.built_in()
        text = entry.samples[0].value if entry.samples else samples.default_sample(entry)
        positional, keywords = samples.evaluate(
            text, entry, TABLE.imports, registry.ops, is_complex
        )
        overloads = pack.operators(entry.schema.name)
        record = next(o for o in overloads if o.schema.startswith(f"{self.name}("))
        self.arguments = [
            list(v) if type(v) is tuple and v and gs.is_tensor(v[0]) else v
            for v in record.bind(*positional, **keywords)
        ]
        self.operator = record.dispatch
        if entry.verify_through:
            self.operator = tables.through(TABLE, entry, record, pack)
        # An input that the table gives a formula varies, and one that it refuses does not.
        stated = {name: not d.refusal for d in entry.derivatives for name in d.inputs}
        if entry.verify_through and stated:  # It may compute with an input that has no formula.
            stated = {name: stated.get(name, False) for name in record.names}
        self.inputs = [
            tensor.detach().requires_grad_(
                stated.get(name, tensor.requires_grad) and tensor.dtype.kind in "fc"
            )
            for name, argument in zip(record.names, self.arguments, strict=True)
            for tensor in general.tensors_in([argument])
        ]
        # Such an output is a by-product, which moves with the inputs and has no derivative.
        self.constant = [
            at
            for at, name in enumerate(entry.schema.outputs)
            if name not in entry.differentiable_outputs and not entry.verify_through
        ]
        self.varying = [tensor for tensor in self.inputs if tensor.requires_grad]
        # A composite has a slope if it records one.
        self.has_slope = any(not d.refusal for d in entry.derivatives) or any(
            output.requires_grad for output in self.outputs(*self.inputs)
        )
        rng = np.random.default_rng(0)
        self.weights = [gs.tensor(rng.normal(size=o.shape)) for o in self.outputs(*self.inputs)]
        self.directions = [
            gs.tensor(rng.normal(size=t.shape) * (1 + 0.5j if t.is_complex() else 1)).to(t.dtype)
            for t in self.varying
        ]

    def outputs(self, *tensors):
        supply = iter(tensors)
        result = self.operator(*general.each_tensor(self.arguments, lambda _: next(supply)))
        results = result if isinstance(result, tuple | list) else [result]
        return [gs.view_as_real(output) if output.is_complex() else output for output in results]

    def loss(self, *varying):
        gs.manual_seed(0)
        supply = iter(varying)
        given = [next(supply) if t.requires_grad else t for t in self.inputs]
        outputs = self.outputs(*given)
        moving = [at for at in range(len(outputs)) if at not in self.constant]
        return inner([outputs[at] for at in moving], [self.weights[at] for at in moving])

    def slope(self, *varying):
        """Of the loss along the directions, by reverse mode."""
        return inner(gradients(self.loss(*varying), varying, create_graph=True), self.directions)

    def difference(self, function, step=1e-6):
        """Of a function along the directions."""
        ahead, behind = (
            function(*[x + s * d for x, d in zip(self.varying, self.directions, strict=True)])
            for s in (step, -step)
        )
        return (ahead - behind).item() / (2 * step)


def inner(tensors, weights):
    terms = [(a * b.conj()).real.double().sum() for a, b in zip(tensors, weights, strict=True)]
    return sum(terms, gs.zeros((), dtype=gs.float64))


def gradients(loss, inputs, **options):
    if not loss.requires_grad:
        return [gs.zeros_like(tensor) for tensor in inputs]
    return gs.autograd.grad(loss, inputs, materialize_grads=True, **options)


@functools.cache
def cases(family):
    return [Case(*listed) for listed in FAMILIES[family]]


def reverse(case):
    return case.slope(*case.varying).item(), case.difference(case.loss)


def forward(case):
    primals = tuple(tensor.detach() for tensor in case.varying)
    tangent = gs.func.jvp(case.loss, primals, tuple(case.directions))[1]
    return tangent.item(), case.difference(case.loss)


def second_order(case):
    curvature = inner(gradients(case.slope(*case.varying), case.varying), case.directions)
    return curvature.item(), case.difference(case.slope)


@each_family
def test_derivatives_agree_with_finite_differences(family):
    for case in cases(family):
        for mode in (reverse, forward, second_order) if case.varying else ():
            assert_allclose(*mode(case), 1e-5, 1e-6, False, f"{mode.__name__} of {case.name}")


def test_every_formula_is_reached():
    """The test above would pass an entry that nothing varies, or whose sample gives it no slope."""
    stated = [case for family in FAMILIES for case in cases(family) if case.has_slope]
    reached = {case.name for case in stated if case.varying and case.slope(*case.varying).item()}
    assert {case.name for case in stated} - reached == STEPS


def batched(case):
    """The gradients and values of two members from one call, and from a loop."""
    pairs = zip(case.varying, case.directions, strict=True)
    stacks = [gs.stack([x, x + 1e-6 * direction]).detach() for x, direction in pairs]

    def both(*varying):
        slopes, value = gs.func.grad_and_value(case.loss, tuple(range(len(varying))))(*varying)
        return (*slopes, value)

    members = [both(*[stack[at] for stack in stacks]) for at in range(2)]
    return gs.func.vmap(both, randomness="same")(*stacks), map(gs.stack, zip(*members, strict=True))


@each_family
@pytest.mark.sweep
def test_a_batch_gives_what_a_loop_gives(family):
    for case in cases(family):
        if case.name in DRAWS:
            with pytest.raises(RuntimeError, match="share each draw"):
                batched(case)
        elif case.varying:
            for got, expected in zip(*batched(case), strict=True):
                assert_allclose(got.numpy(), expected.numpy(), 1e-9, 1e-10, True, case.name)


class Batch:
    """The cases of a family, as one function."""

    def __init__(self, family):
        self.cases = cases(family)
        self.inputs = [tensor for case in self.cases for tensor in case.inputs]
        self.weights = [weight for case in self.cases for weight in case.weights]
        self.names = [f"{c.name}, output" for c in self.cases for _ in c.weights]
        self.names += [f"{c.name}, gradient" for c in self.cases for _ in c.varying]

    def function(self):
        calls = [(case.outputs, len(case.inputs)) for case in self.cases]

        def outputs(*tensors):
            supply = iter(tensors)
            return [o for call, n in calls for o in call(*[next(supply) for _ in range(n)])]

        return outputs

    def results(self, function):
        gs.manual_seed(0)
        outputs = function(*self.inputs)
        varying = [tensor for tensor in self.inputs if tensor.requires_grad]
        slopes = gradients(inner(outputs, self.weights), varying)
        return [tensor.detach().numpy() for tensor in (*outputs, *slopes)]

    def assert_as_eager(self, found, strict):
        for name, got, expected in zip(
            self.names, found, self.results(self.function()), strict=True
        ):
            assert_allclose(got, expected, 1e-6, 1e-9, True, name, strict=strict)


@each_family
@pytest.mark.sweep
def test_a_family_compiles(family, backend, monkeypatch):
    monkeypatch.setenv(
        "CC", f"{os.environ.get('CC', 'cc')} -O0"
    )  # It builds in a third of the time.
    batch = Batch(family)
    compiled = gs.compile(batch.function(), backend=backend, fullgraph=True)
    batch.assert_as_eager(batch.results(compiled), strict=True)
    assert ("Generated by gradsmith. */" in compiled.source()) == (backend == "c")


@each_family
@pytest.mark.sweep
def test_a_family_exports(family, monkeypatch):
    monkeypatch.setattr(exporting, "_formatted", str)  # Formatting would be most of the time.
    batch, module = Batch(family), {}
    outputs, count, inputs = batch.function(), len(batch.weights), batch.inputs

    def loss(*given):
        supply = iter(given[count:])
        results = outputs(*[next(supply) if t.requires_grad else t for t in inputs])
        # The gradients of the first arguments show the outputs.
        return inner(results, batch.weights) + inner([r.detach() for r in results], given[:count])

    arguments = [
        *map(gs.clone, batch.weights),
        *(tensor for tensor in inputs if tensor.requires_grad),
    ]
    source = gs.export(loss, *arguments)
    exec(source, module)
    options = {"rng": 0} if "rng=None" in source else {}
    _, grads = module["value_and_grad"](*(t.detach().numpy() for t in arguments), **options)
    batch.assert_as_eager(grads, strict=False)


PACK = """
imports: ["import scipy.special as sp", "import bump_kernels"]

bumps:
  - name: bump(Tensor self, float width=1.0) -> Tensor
    forward: bump_kernels.bump(self, width)
    self: grad * bump_kernels.slope(self, width=width)
    kind: pointwise

  - name: bessel(Tensor self) -> Tensor
    forward: sp.jv(0, self)
    self: -grad * sp.jv(1, self)
    kind: pointwise

  - name: round(Tensor self) -> Tensor
    self: grad

  - name: clipped(Tensor self) -> Tensor
    forward: bump_kernels.checked(self)
    self: clamp(grad, -bump_kernels.LIMIT, bump_kernels.LIMIT)
    kind: pointwise
"""
KERNELS = """
import numpy as np

LIMIT = 0.5

def checked(x):
    assert isinstance(x, np.ndarray | np.generic)
    return x

def scaled(x, width):
    return x / width

def bump(x, width):
    return np.exp(-scaled(x, width) ** 2)

def slope(x, width):
    return -2 * bump(x, width) * x / width**2

def unused():
    pass
"""


@pytest.fixture
def bumps(tmp_path, monkeypatch):
    (tmp_path / "ops.yaml").write_text(PACK)
    (tmp_path / "bump_kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    assert main([str(tmp_path / "ops.yaml"), "--out", str(tmp_path / "bumps")]) == 0
    importlib.invalidate_caches()
    yield importlib.import_module("bumps")
    del registry.packs["bumps"]
    for name in [name for name in sys.modules if name.startswith("bump")]:
        del sys.modules[name]


def test_a_packs_operators_compile_and_export(bumps, backend):
    from scipy.special import jv

    def loss(x):
        return (bumps.bump(x, 2.0) + bumps.bessel(x)).sum()

    compiled, module = gs.compile(loss, backend=backend, fullgraph=True), {}
    source = gs.export(loss, gs.zeros(2, dtype=gs.float64))
    exec(source, module)
    assert "import bump" not in source and "unused" not in source
    for x in (np.array([0.5, 1.0]), np.array([-2.0, 3.0])):
        expected = -x / 2 * np.exp(-(x**2) / 4) - jv(1, x)
        assert_allclose(gs.func.grad(compiled)(gs.tensor(x)).numpy(), expected)
        assert_allclose(module["value_and_grad"](x)[1][0], expected)


def test_a_straight_through_operator_compiles_and_exports(bumps, backend):
    def loss(x):
        return (bumps.round(x) ** 2).sum()

    x, module = gs.tensor([0.9, 2.2]), {}
    assert gs.func.grad(gs.compile(loss, backend=backend, fullgraph=True))(x).tolist() == [2, 4]
    exec(gs.export(loss, x), module)
    assert module["value_and_grad"](x.numpy())[1][0].tolist() == [2, 4]


def test_a_clip_of_the_gradient_acts_on_each_step_and_follows_its_limit(bumps, backend):
    def loss(x):
        return gs.func.scan(lambda c, _: (c + 5 * bumps.clipped(x), None), x * 0, length=4)[0]

    slope = gs.func.grad(gs.compile(loss, backend=backend, fullgraph=True))
    assert slope(gs.ones(())).item() == 2
    sys.modules["bump_kernels"].LIMIT = 1.5
    assert slope(gs.ones(())).item() == 6
