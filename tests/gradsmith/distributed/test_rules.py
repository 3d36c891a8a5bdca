import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gradsmith as gs
from gradsmith.distributed import ProcessMesh, TensorSpec, sharding_rule

MESH = ProcessMesh(np.arange(6).reshape(2, 3))


def spec(text):
    """`"8:0 4 +1"` has shape (8, 4), its first axis on mesh dimension 0, and a sum owed on 1."""
    axes, _, owed = text.partition("+")
    pairs = [axis.partition(":") for axis in axes.split()]
    shape, mapping = [int(n) for n, _, _ in pairs], [int(dim or -1) for _, _, dim in pairs]
    return TensorSpec(shape, mapping, MESH, map(int, owed))


def specs(text):
    return [spec(part) for part in text.split(",")]


@pytest.mark.parametrize(
    "op, attrs, given, needed, results",
    [
        ("add", {}, "4:0 6, 6:1", "4:0 6:1, 6:1", "4:0 6:1"),
        ("mul", {}, "4 1:0, 4:1 6", "4:1 1, 4:1 6", "4:1 6"),
        ("add", {}, "4:0 6, 6:0", "4:0 6, 6", "4:0 6"),
        ("matmul", {}, "4:0 6:1, 6 5", "4:0 6:1, 6:1 5", "4:0 5 +1"),
        ("matmul", {}, "4 6:0, 6 5:0", "4 6, 6 5:0", "4 5:0"),
        ("matmul", {}, "6:1, 2:0 6 5", "6:1, 2:0 6:1 5", "2:0 5 +1"),
        ("linear", {}, "4 6, 5:0 6:1, 5", "4 6:1, 5:0 6:1, 5:0", "4 5:0 +1"),
        ("sum", {"dim": 0, "keepdim": True}, "4:0 6:1", "4:0 6:1", "1 6:1 +0"),
        ("mean", {}, "4:0 6:1", "4:0 6:1", "+01"),
        ("amax", {"dim": 1}, "4:0 6:1", "4:0 6", "4:0"),
        ("var", {"dim": 0}, "4:0 6:1", "4 6:1", "6:1"),
        ("logsumexp", {"dim": 0}, "4:0 6:1", "4 6:1", "6:1"),
        ("max", {"dim": 1}, "4:0 6:1", "4:0 6", "4:0, 4:0"),
        ("transpose", {"dim0": 0, "dim1": -1}, "4:0 5 6:1", "4:0 5 6:1", "6:1 5 4:0"),
        ("reshape", {"shape": [-1, 3, 2]}, "2:0 5 6:1", "2:0 5 6:1", "10:0 3:1 2"),
        ("reshape", {"shape": [15]}, "3:0 5", "3 5", "15"),
        ("flatten", {}, "4 6:1", "4 6", "24"),
        ("unsqueeze", {"dim": 0}, "5:1", "5:1", "1 5:1"),
        ("softmax", {"dim": -1}, "4:0 6:1", "4:0 6", "4:0 6"),
        ("cat", {"dim": 1}, "4:0 6:1, 4 2", "4:0 6, 4:0 2", "4:0 8"),
        ("split", {"split_size_or_sections": 3}, "4:0 6:1", "4 6:1", "3 6:1, 1 6:1"),
        ("layer_norm", {"normalized_shape": [6]}, "4:0 6:1, 6:1", "4:0 6, 6", "4:0 6"),
        ("embedding", {}, "9:1 4, 2:0 3", "9:1 4, 2:0 3", "2:0 3 4 +1"),
        ("cross_entropy", {}, "4:0 6:1, 4", "4:0 6, 4:0", "+0"),
        ("cross_entropy", {"reduction": "none"}, "4 6, 4:1", "4:1 6, 4:1", "4:1"),
        ("linalg_inv", {}, "4:0 3:1 3", "4:0 3 3", "4:0 3 3"),
        ("fft_fft", {}, "4:0 6:1", "4:0 6", "4:0 6"),
        ("topk", {"k": 2, "dim": 0}, "4:0 6:1", "4 6:1", "2 6:1, 2 6:1"),
        ("linalg_svdvals", {}, "4:0 3:1 5", "4:0 3 5", "4:0 3"),
        ("gather", {"dim": 1}, "4:0 6, 4 2", "4:0 6, 4:0 2", "4:0 2"),
        ("gather", {"dim": 1}, "4:0 6, 1 2", "4 6, 1 2", "1 2"),
        # A composite with no rule has those of its parts.
        ("mT", {}, "4:0 6:1", "4:0 6:1", "6:1 4:0"),
        ("addmm", {}, "5, 4:0 6:1, 6 5", "5, 4:0 6:1, 6:1 5", "4:0 5"),
        # An owed sum passes only through what is linear in it.
        ("add", {}, "4 +0, 4 +01", "4 +0, 4 +0", "4 +0"),
        ("add", {}, "4 +0, 4", "4, 4", "4"),
        ("add", {"other": 1.0}, "4 +0", "4", "4"),
        ("mul", {}, "4 +0, 4 +0", "4, 4", "4"),
        ("mul", {"other": 2.0}, "4 +0", "4 +0", "4 +0"),
        ("mul", {"other": float("inf")}, "4 +0", "4", "4"),
        ("relu", {}, "4:1 +0", "4:1", "4:1"),
        ("sum", {}, "4:1 +0", "4:1 +0", "+01"),
    ],
)
def test_forward(op, attrs, given, needed, results):
    assert sharding_rule(op).infer_forward(specs(given), **attrs) == (specs(needed), specs(results))


@pytest.mark.parametrize(
    "op, attrs, wanted, needed, results",
    [
        ("where", {}, "4:0 6:1", "4:0 1, 6:1, ", "4:0 6:1"),
        ("matmul", {}, "4:1 5:0", "4:1 6, 6 5:0", "4:1 5:0"),
        ("addmm", {}, "4:1 5:0", "5:0, 4:1 6, 6 5:0", "4:1 5:0"),
        ("sum", {"dim": 0}, "6:0", "4 6:0", "6:0"),
        ("softmax", {"dim": 0}, "4:0 6:1", "4 6:1", "4 6:1"),
        ("reshape", {"shape": [4, 6]}, "4:0 6:1", "24:0", "4:0 6"),
        ("embedding", {}, "2:0 4:1", "9 4:1, 2:0", "2:0 4:1"),
        ("layer_norm", {"normalized_shape": 6}, "4:1 6:0", "4:1 6", "4:1 6"),
    ],
)
def test_backward_goes_by_the_outputs_alone(op, attrs, wanted, needed, results):
    inputs = [TensorSpec(s.shape, [-1, 1][2 - len(s.shape) :], MESH) for s in specs(needed)]
    found = sharding_rule(op).infer_backward(inputs, specs(wanted), **attrs)
    assert found == (specs(needed), specs(results))


@pytest.mark.parametrize(
    "op, attrs, given, error, message",
    [
        ("add", {}, "4:0, 4:1", ValueError, "add: .*mesh dimensions 0 and 1"),
        ("add", {}, "4", ValueError, "add: expected 2 inputs, got 1"),
        ("relu", {}, "4, 4", ValueError, "relu: expected 1 input, got 2"),
        ("linear", {}, "4", ValueError, "expected 2 to 3 inputs, got 1"),
        ("add", {}, "4, 5", ValueError, "add: "),
        ("matmul", {}, "4 1, 5 2", ValueError, "do not fit"),
        ("sum", {"dim": 2}, "4 4", ValueError, "dimension 2 is out of range"),
        ("permute", {"dims": [0, 0]}, "4 4", ValueError, "permute"),
        ("softmax", {}, "4", TypeError, "'dim'.* is missing"),
        ("sum", {"axes": 0}, "4", TypeError, "unexpected attribute 'axes'"),
        ("sun", {}, "4", ValueError, "no operator 'sun'"),
    ],
)
def test_a_mistake_is_named(op, attrs, given, error, message):
    with pytest.raises(error, match=message):
        sharding_rule(op).infer_forward(specs(given), **attrs)


def test_wrong_outputs_and_mixed_meshes_are_named():
    rule = sharding_rule("relu")
    with pytest.raises(ValueError, match="expected 1 output, got 2"):
        rule.infer_backward(specs("4"), specs("4, 4"))
    with pytest.raises(ValueError, match=r"output 0 must have shape \(4,\)"):
        rule.infer_backward(specs("4"), specs("5"))
    with pytest.raises(ValueError, match="one mesh"):
        rule.infer_backward(specs("4"), [TensorSpec([4], [0], ProcessMesh([0, 1]))])


@pytest.mark.parametrize("op", [gs.sum, gs.abs, gs.arccos, "arccos", "max.dim", gs.zeros_like])
def test_an_operator_goes_by_its_function_alias_or_overload(op):
    attrs = {"dim": 1} if op in (gs.sum, "max.dim") else {}
    assert sharding_rule(op).infer_forward(specs("4:0 6"), **attrs)[1][0].dims_mapping[0] == 0


PACK = """
- name: product(Tensor a, Tensor b) -> Tensor
  forward: a @ b
  a: grad @ b.mT
  b: a.mT @ grad
  sharding: mk,kn->mn
- name: row_norm(Tensor x) -> Tensor
  forward: np.sqrt((x * x).sum(1))
  x: (grad / result).unsqueeze(1) * x
  sharding: ij->i
- name: trapezoids(Tensor x, int dim) -> Tensor
  forward: np.trapezoid(x, axis=dim)
  x: not_implemented("not needed")
  kind: [reduction, linear]
- name: split_cube(Tensor x) -> Tensor
  forward: x ** 3
  x: 3 * grad * x * x
  kind: pointwise
"""


def test_a_pack_gets_rules_and_only_a_true_sum_becomes_partial(tmp_path, monkeypatch):
    (tmp_path / "ops.yaml").write_text(PACK)
    command = [
        sys.executable,
        "-m",
        "codegen",
        tmp_path / "ops.yaml",
        "--out",
        tmp_path / "split_ops",
    ]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3])
    monkeypatch.syspath_prepend(tmp_path)
    pack = importlib.import_module("split_ops")

    def result(op, given, **attrs):
        return sharding_rule(op).infer_forward(specs(given), **attrs)[1]

    assert result(pack.product, "4:0 6:1, 6 5") == specs("4:0 5 +1")
    assert result("split_cube", "4:0 6:1") == specs("4:0 6:1")
    assert result("split_ops.row_norm", "4:0 6:1") == specs("4:0")
    assert result("trapezoids", "4:0 6:1", dim=1) == specs("4:0")
