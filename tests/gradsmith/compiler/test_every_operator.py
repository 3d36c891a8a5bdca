"""Each entry of the table, on its own first sample, compiles and exports to what it gives eagerly."""

import importlib
import os
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import generated
import gradsmith as gs
from codegen import load_derivatives
from codegen.cli import main
from codegen.commands.verification import samples
from gradsmith._compiler.backends.export import exporting
from runtime.dispatch import general
from runtime.operators import registry

TABLE = load_derivatives(
    os.path.join(os.path.dirname(generated.__file__), "..", "derivatives.yaml")
)
FAMILIES = {}
for operator in TABLE.operators:
    FAMILIES.setdefault(operator.entry.family, []).append(operator.entry)


def case(entry):
    """A scalar function of the sample's tensors, and those tensors."""
    text = entry.samples[0].value if entry.samples else samples.default_sample(entry)
    positional, keywords = samples.evaluate(text, entry, TABLE.imports, registry.ops, False)
    overloads = registry.built_in().operators(entry.schema.name)
    record = next(o for o in overloads if o.schema.startswith(f"{entry.schema.full_name}("))
    arguments = [
        list(v) if type(v) is tuple and v and gs.is_tensor(v[0]) else v
        for v in record.bind(*positional, **keywords)
    ]

    def loss(*tensors):
        supply = iter(tensors)
        given = general.each_tensor(arguments, lambda _: next(supply))
        total = gs.zeros((), dtype=gs.float64)
        for output in record.unpacked(record.dispatch(*given)):
            output = gs.view_as_real(output) if output.is_complex() else output.double()
            total = total + (output.sin() + output).sum()
        return total

    return loss, [t.detach().requires_grad_(t.requires_grad) for t in general.tensors_in(arguments)]


def results(function, inputs):
    gs.manual_seed(0)
    value, wanted = function(*inputs), [tensor for tensor in inputs if tensor.requires_grad]
    if not value.requires_grad:
        return [value.item()]
    grads = gs.autograd.grad(value, wanted, materialize_grads=True)
    return [value.item(), *(grad.numpy() for grad in grads)]


def check(entry):
    try:
        loss, inputs = case(entry)
        expected = results(loss, inputs)
    except (samples.NoSample, RuntimeError):
        assert entry.verify_through or not entry.samples
        return  # The bare sample does not suit this entry, even eagerly.
    for found, wanted in zip(
        results(gs.compile(loss, fullgraph=True), inputs), expected, strict=True
    ):
        assert_allclose(found, wanted, 1e-6, 1e-9)
    source, module = gs.export(loss, *inputs), {}
    exec(source, module)
    options = {"rng": 0} if "rng=None" in source else {}
    value, grads = module["value_and_grad"](*(t.detach().numpy() for t in inputs), **options)
    grads = [grad for grad, tensor in zip(grads, inputs, strict=True) if tensor.requires_grad]
    for found, wanted in zip([value, *grads], expected, strict=False):
        assert_allclose(found, wanted, 1e-6, 1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_compiles_and_exports(family, monkeypatch):
    monkeypatch.setattr(exporting, "_formatted", str)  # Formatting would be most of the time.
    for entry in FAMILIES[family]:
        with warnings.catch_warnings(action="ignore"):
            check(entry)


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
