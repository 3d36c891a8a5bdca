"""Seeded random programs of views, broadcasts, writes and reductions, at sizes that are cut up."""

import importlib
import os

import numpy as np
import pytest

import gradsmith as gs
from codegen.cli import main

SEEDS = int(os.environ.get("GRADSMITH_TEST_SEEDS", 10))
SIDES = [1, 2, 5, 19, 130, 301]


def written(x, y):
    target = x.clone()
    target[::2, -1:] = y[::2, :1]
    target[1:] += target[:-1].clone() * y[1:]
    return target


# From two squares, or what broadcasts to one, to another.
STEPS = [
    lambda x, y: gs.tanh(x * y) + y,
    lambda x, y: gs.sigmoid(x - y.T) * x,
    lambda x, y: gs.where(x > y + 0.1, gs.exp(-x * x), gs.log(y * y + 1)),
    lambda x, y: x - y.mean(0),
    lambda x, y: gs.cos(x * y).mean(1, keepdim=True),
    lambda x, y: (x * y).mean() + x[0],
    lambda x, y: x.flip(0) * y[:, :1],
    lambda x, y: gs.cat([x[:, 1:], gs.sin(y[:, :1])], 1),
    lambda x, y: gs.stack([x.T.reshape(-1), y.reshape(-1)], 1).sum(1).reshape(x.shape),
    lambda x, y: x.diagonal()[:, None] * y,
    lambda x, y: x @ y.T / len(x),
    lambda x, y: gs.softmax(x, 1) * y + gs.logsumexp(y, 0),
    lambda x, y: (x + y).cumsum(0).T / len(x),
    lambda x, y: x + y.amax(1),
    lambda x, y: (x > 0.2).sum(0) * y / len(x),
    lambda x, y: x[[0] * len(x)] - y,
    lambda x, y: gs.func.scan(lambda c, row: (gs.tanh(c + row * y[0]), c * 2), y[-1], x)[1],
    lambda x, y: x.roll(1, 0).tril() + gs.nn.functional.pad(y[1:], (0, 0, 0, 1)),
    lambda x, y: (x[..., None] - y[:, None, :3]).softmax(2).amin(2) + x.softmax(0),
    lambda x, y: (x.T * y[0]).norm(dim=0) / len(x) + y.T.var(1, correction=0),
    written,
]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.sweep
def test_a_random_program_agrees_with_eager_mode(seed):
    rng = np.random.default_rng(seed)
    side = SIDES[seed % len(SIDES)]
    plan = rng.integers(1 << 30, size=(10, 3)).tolist()

    def program(*values):
        for choice, *picks in plan:
            x, y = (values[-1 - pick % min(5, len(values))].expand(side, side) for pick in picks)
            values = (*values, STEPS[choice % len(STEPS)](x, y))
        return values[-1], values[-2], sum(value.mean() for value in values)

    def results(function, arrays):
        inputs = [gs.tensor(array, requires_grad=True) for array in arrays]
        outputs = function(*inputs)
        loss = sum(gs.sin(output * 1.5).sum() for output in outputs)
        return [t.detach().numpy() for t in (*outputs, *gs.autograd.grad(loss, inputs))]

    compiled = gs.compile(program, backend="c", fullgraph=True)
    for _ in range(2):
        arrays = [rng.normal(size=shape) for shape in [(), (side,), (side, side), (side, side)]]
        pairs = zip(results(compiled, arrays), results(program, arrays), strict=True)
        for got, expected in pairs:
            np.testing.assert_allclose(got, expected, 1e-8, 1e-9 * side, strict=True)


def source_of(function, *shapes):
    tensors = [gs.ones(shape, requires_grad=True) for shape in shapes]
    compiled = gs.compile(function, backend="c", fullgraph=True)
    compiled(*tensors)
    return compiled.source()


def test_a_large_chain_and_its_sum_are_one_loop_each_way_and_save_nothing():
    def loss(x, scale):
        return gs.sigmoid(x[:, 1:] * gs.exp(scale[:, 1:]) - 1).mean()

    forward = source_of(loss, (300, 301), (300, 301)).partition("int forward_0")[0]
    assert forward.count("KERNEL int loop") == 1
    source = source_of(lambda x, y: (gs.tanh(x * y) * y).mean(), 10**5, 10**5)
    assert source.count("KERNEL int loop") == 2
    assert "pooled" not in source.partition("def forward")[2].partition("def backward")[0]


def test_an_unrolled_recurrence_shares_its_loops():
    def unrolled(steps):
        def loss(x, gain):
            for _ in range(steps):
                x = gs.tanh(x * gain)
            return x.sum()

        return source_of(loss, 16, 16).count("KERNEL int loop")

    assert unrolled(240) <= unrolled(60) + 2


PACK = """
imports: ["import numpy as np", "import ramp_kernels"]

ramps:
  - name: ramp(Tensor self, float knee=1.0, bool mirrored=False) -> Tensor
    forward: |
      x = -self if mirrored else self
      return np.where(x > knee, x - knee, 0)
    self: |
      return where(result > 0, -grad if mirrored else grad, 0)
    kind: pointwise

  - name: cube(Tensor self) -> Tensor
    forward: ramp_kernels.cube(self)
    composite: self * self * self
    self: 3 * grad * self * self
    kind: pointwise
"""


def test_a_packs_pointwise_operators_fuse(tmp_path, monkeypatch):
    (tmp_path / "ops.yaml").write_text(PACK)
    (tmp_path / "ramp_kernels.py").write_text("def cube(x):\n    return x**3\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert not main([str(tmp_path / "ops.yaml"), "--out", str(tmp_path / "ramps")])
    ramps = importlib.import_module("ramps")
    ramp, cube = ramps.ramp, ramps.cube
    compiled = gs.compile(lambda x: cube(ramp(x, 0.5, True)).sum(), backend="c", fullgraph=True)
    x = gs.tensor([-2.5, 0.0, 3.0], requires_grad=True)
    value = compiled(x)
    value.backward()
    assert (value.item(), x.grad.tolist()) == (8, [-12, 0, 0])
    assert "numpy_forward" not in compiled.source() and "numpy_backward" not in compiled.source()


def test_a_fused_kernel_is_translated_and_not_its_dearer_composite():
    """A change that stopped a kernel from running on one element would only make the C slower."""
    gelu = source_of(lambda x: gs.nn.functional.gelu(x).sum(), 64).partition("loop_0")[2]
    assert gelu.count("= exp_") == 1 and "erfc" not in gelu and "numpy_" not in gelu
    silu = source_of(lambda x: gs.nn.functional.silu(x).sum(), 64).partition("loop_0")[2]
    assert silu.count("= exp_") == 2


REDUCTIONS = """
imports: ["import dials"]

reductions:
  - name: gaps(Tensor self, Tensor other) -> Tensor
    forward: np.abs(self - other).max(-1)
    output_differentiability: [false]
    axes: ... k, ... k -> ...
    combine: max(abs(self - other))

  - name: turned(Tensor self) -> Tensor
    forward: self.sum(-1).T
    output_differentiability: [false]
    axes: a b k -> b a
    combine: sum(self)

  - name: dialled(Tensor self) -> Tensor
    forward: (self * dials.GAIN).sum(-1)
    output_differentiability: [false]
    axes: ... k -> ...
    combine: sum(self * dials.GAIN)
"""


def test_a_packs_reduction_fuses_only_where_its_terms_say_everything(tmp_path, monkeypatch):
    (tmp_path / "ops.yaml").write_text(REDUCTIONS)
    (tmp_path / "dials.py").write_text("GAIN = 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert not main([str(tmp_path / "ops.yaml"), "--out", str(tmp_path / "totals")])
    pack, x = importlib.import_module("totals"), np.arange(12.0).reshape(2, 2, 3)
    for function, expected, fuses in (
        (lambda x: pack.gaps(x, x[1, 0]), abs(x - x[1, 0]).max(-1), True),
        (pack.turned, x.sum(-1).T, False),
        (pack.dialled, 2 * x.sum(-1), False),
    ):
        compiled = gs.compile(function, backend="c", fullgraph=True)
        assert compiled(gs.tensor(x)).tolist() == expected.tolist()
        assert ("numpy_forward" not in compiled.source()) == fuses


def test_a_while_loop_waits_for_the_check_that_makes_it_end():
    def doubled(x):
        if x <= 0:
            raise ValueError("it would never grow")
        while x < 10:
            x = x * 2
        return x

    compiled = gs.compile(doubled, backend="c", fullgraph=True)
    assert compiled(gs.tensor(3.0)).item() == 12
    assert "gs_is_interrupted())" in compiled.source()
    with pytest.raises(ValueError, match="never grow"):
        compiled(gs.tensor(0.0))
