"""`derive: true`: the derivatives come from the author's own NumPy function."""

import importlib
import uuid

import numpy as np
import pytest

import gradsmith as gs

HELPERS = """
import numpy as np

GAIN = np.array([1.0])

def blended(level, value, weight):
    return level + weight * (value - level)

def smooth(x, weight):
    out = np.zeros(len(x))
    level = 0.0
    for i in range(len(x)):
        level = blended(level, x[i], weight)
        out[i] = level
    return out * GAIN[0]

def powers(x, picks, count):
    total = x[picks]
    for _ in range(count):
        total = total * x[picks]
    return total, total.sum()
"""
SMOOTH = """
    imports: ["import MODULE as filters"]
    all:
      - name: smooth(Tensor self, Tensor weight) -> Tensor
        forward: filters.smooth(self, weight)
        derive: true
        samples: ["rand(3), rand()"]
"""
OTHERS = """
      - name: powers(Tensor x, Tensor picks, int count=1) -> (Tensor each, Tensor total)
        forward: filters.powers(x, picks, count)
        derive: true
        samples: ["rand(3), tensor([2, 0])"]

      - name: root(Tensor x, Tensor y) -> Tensor
        forward: np.where(x > 0, np.sqrt(x), 0.0) * y
        derive: true
        kind: pointwise
"""


def with_helpers(project, table):
    name = f"filters_{uuid.uuid4().hex}"
    project.write(HELPERS, f"{name}.py")
    importlib.invalidate_caches()
    return table.replace("MODULE", name), name


def smoothing(count, weight):
    """The matrix that `smooth` multiplies by."""
    lags = np.subtract.outer(np.arange(count), np.arange(count))
    return np.tril(weight * (1 - weight) ** np.abs(lags))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_derivatives_hold_for_other_sizes_and_options_than_the_samples(project):
    table, _ = with_helpers(project, SMOOTH + OTHERS)
    pack, weight = project.build(table), gs.tensor(0.3, dtype=gs.float64)
    for count in (1, 40):
        for jacobian in (gs.func.jacrev, gs.func.jacfwd):
            found = jacobian(pack.smooth)(gs.rand(count, dtype=gs.float64), weight)
            np.testing.assert_allclose(found, smoothing(count, 0.3), atol=1e-15)
    x = gs.tensor([2.0, 3.0, 5.0, 7.0])
    total = gs.func.hessian(lambda x: pack.powers(x, gs.tensor([3, 1, 3]), 2).total)
    np.testing.assert_allclose(total(x), np.diag([0, 18, 0, 84]))
    slope = gs.func.grad(lambda x: pack.root(x, gs.ones(2, 1, 1)).sum())(gs.tensor([-1.0, 4.0]))
    assert slope.tolist() == [0, 0.5]
    with pytest.raises(ValueError, match=r"not derived for \(float32\[2, 2\], int64\[1\], 1\)"):
        gs.func.grad(lambda x: pack.powers(x, gs.tensor([0])).total)(x.reshape(2, 2))


def test_verify_checks_what_was_derived_to_second_order(project):
    project.write(with_helpers(project, SMOOTH)[0])
    done = project.run("verify", "ops.yaml", "--target", "numpy")
    assert done.status == 0 and "1 operator verified: 0 failures, 0 unchecked" in done.out


def test_a_change_to_a_helper_or_its_data_is_noticed(project, monkeypatch):
    table, name = with_helpers(project, SMOOTH)
    pack = project.build(table)
    check = ("ops.yaml", "--out", pack.__name__, "--check")
    assert project.run(*check).status == 0
    text = project.files(pack.__name__)["_derived.py"]
    assert b"# return level + weight * (value - level)" in text
    monkeypatch.setattr(module := importlib.import_module(name), "GAIN", np.array([2.0]))
    with pytest.raises(RuntimeError, match="generate the pack again"):
        gs.func.jacrev(pack.smooth)(gs.ones(2), gs.tensor(0.5))
    project.write(HELPERS.replace("weight * (", "weight**2 * ("), f"{name}.py")
    importlib.reload(module)
    assert project.run(*check).status == 1


@pytest.mark.parametrize(
    "entry, words",
    [
        ("forward: x\n  x: grad", "with no formula"),
        ("forward: np.random.random(x.shape) * x", "cannot be derived"),
        ("forward: sl.lapack.dpotrf(x)[0]\n  samples: ['spd(2)']", "it is compiled code"),
    ],
)
def test_what_cannot_be_derived_is_an_error_at_the_key(project, entry, words):
    head = "imports: import scipy.linalg as sl\nall:\n- name: f(Tensor x) -> Tensor\n  derive: true"
    project.write(f"{head}\n  {entry}")
    done = project.run("ops.yaml", "--out", "myops")
    assert done.status == 2 and "ops.yaml:4:3" in done.err and words in done.err
    assert not (project.folder / "myops").exists()
