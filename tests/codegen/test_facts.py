"""What a pack gets from the facts of its entries, and what `verify` says of untrue ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith.distributed import ProcessMesh, TensorSpec, complete_layouts, sharding_rule

MESH = ProcessMesh(np.arange(6).reshape(2, 3))
SPLIT = TensorSpec((4, 6), (0, 1), MESH)

PACK = """
    - name: cubes(Tensor self, int dim, bool keepdim=False) -> Tensor
      forward: np.sum(np.abs(self) ** 3, dim, keepdims=keepdim)
      self: 3 * self * abs(self) * (grad if keepdim else grad.unsqueeze(dim))
      kind: reduction
      samples: ["randn(2, 3), 1", "randn(2, 3), 0, True"]
    - name: doubled(Tensor self) -> Tensor
      forward: np.concatenate([self, self], -1)
      self: grad.unflatten(-1, (2, self.shape[-1])).sum(-2)
      axes: ... (n) -> ... (m)
      where: m = 2 * self.shape[-1]
    - name: backwards(Tensor self) -> Tensor
      forward: self[::-1] * 2
      self: backwards(grad)
"""


def test_one_entry_with_a_reduction_shards_and_fuses_into_c(project):
    pack = project.build(PACK)
    assert project.run("verify", "ops.yaml").status == 0
    (result,) = sharding_rule(pack.cubes).infer_forward([SPLIT], dim=1)[1]
    assert result == TensorSpec((4,), (0,), MESH, [1])

    compiled = gs.compile(lambda x: pack.cubes(x + 1, 1).sum(), backend="c", fullgraph=True)
    x = gs.tensor([[0.0, -3.0], [2.0, 1.0]], requires_grad=True)
    value = compiled(x)
    value.backward()
    assert (value.item(), x.grad.tolist()) == (1 + 8 + 27 + 8, [[3, -12], [27, 12]])
    assert "numpy_forward" not in compiled.source()


def test_stated_axes_give_a_plan_its_shapes_and_an_entry_without_any_is_gathered(project):
    pack = project.build(PACK)
    huge = TensorSpec((4, 1 << 40), (0, -1), MESH)
    plan = complete_layouts(pack.doubled, {"x": huge})
    assert plan.outputs == [TensorSpec((4, 1 << 41), (0, -1), MESH)]
    plan = complete_layouts(pack.backwards, {"x": SPLIT})
    assert plan.outputs == [TensorSpec((4, 6), (-1, -1), MESH)]


def test_one_trace_serves_every_size_that_a_packs_result_may_have(project):
    pack = project.build(PACK)
    traced = gs.compile(lambda x: pack.backwards(pack.doubled(x[x > 0])).mean(), fullgraph=True)
    for values, slopes in (([1.0, -1, 3], [1, 0, 1]), ([1.0, -1, -3], [2, 0, 0])):
        x = gs.tensor(values, requires_grad=True)
        traced(x).backward()
        assert_allclose(x.grad, slopes)
    assert len(traced.used) == 1


def entry(forward, keys):
    lines = ["- name: f(Tensor self, int dim=1) -> Tensor", f"forward: {forward}", *keys]
    return "\n  ".join([*lines, "output_differentiability: [false]", "samples: rand(3, 3)"])


@pytest.mark.parametrize(
    "forward, keys, complaint",
    [
        ("self[:, 1:]", ["axes: m (n)"], "`axes` is wrong: a result has shape (3, 2)"),
        ("self.cumsum(0)", ["axes: m (n)"], "along axis 0 of the result depend on each other"),
        ("self.cumsum(1)", ["axes: ... (n)"], "one more leading axis"),
        ("self", ["axes: n"], "expected an input with 1 axes"),
        ("self.T.flatten()", ["axes: reshape", "where: shape = (9,)"], "order of the elements"),
        ("self.sum(dim, keepdims=True)", ["kind: reduction"], "a result has shape (3, 1)"),
        ("self.mean(dim)", ["kind: reduction", "combine: sum"], "is not the sum of the results"),
        ("self.sum(dim)", ["kind: reduction", "combine: sum(2 * self)"], "of these terms"),
        ("self * np.float64(2)", ["axes: ..."], "on (float32) it gives float64, and not float32"),
        ("self[...]", ["fresh: true"], "its result is not a new array"),
    ],
)
def test_verify_names_an_untrue_fact(project, forward, keys, complaint):
    project.write(entry(forward, keys))
    run = project.run("verify", "ops.yaml")
    assert run.status == 1 and complaint in run.out, run


@pytest.mark.parametrize(
    "key, complaint",
    [
        ("axes: m (n -> m", "`m (n` does not describe a tensor's axes"),
        ("axes: m, n -> m", "has 2 inputs, and `f` has 1"),
        ("axes: m -> (k)", "`k` is not the size of an input's axis"),
        ("axes: ... (n@dims)", "did you mean `dim`?"),
        ("axes: ... (*s)", "several runs of unknown length"),
        ("axes: m if keepdim", "`keepdim` is not an argument"),
        ("where: self.shape[0]", "`where` only gives names to values"),
        ("where: k = size", "unknown name `size`"),
        ("dtype: reel", "did you mean `real`?"),
        ("combine: median", "`combine` does not say how parts are combined"),
    ],
)
def test_a_mistake_in_a_fact_is_named(project, key, complaint):
    project.write(entry("self", [key]))
    run = project.run("ops.yaml", "--out", "unwritten")
    assert run.status == 2 and complaint in run.err, run
