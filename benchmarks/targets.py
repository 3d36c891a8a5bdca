"""A generated PyTorch operator beside hand-written `autograd.Function`s, as ratios of CPU time."""

import importlib
import sys
import tempfile
import time
from pathlib import Path

import scipy.special
import torch

from codegen.cli import main

TABLE = """
imports: ["import scipy.special as sp"]
special:
  - name: dawson(Tensor self) -> Tensor
    forward: sp.dawsn(self)
    self: grad * (1 - 2 * self * result)
    kind: pointwise
"""


class ForTransforms(torch.autograd.Function):
    """The form that `torch.func` needs, as the generated one is."""

    @staticmethod
    def forward(x):
        return torch.from_numpy(scipy.special.dawsn(x.detach().numpy()))

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output)

    @staticmethod
    def backward(ctx, grad):
        x, result = ctx.saved_tensors
        return grad * (1 - 2 * x * result)


class BackwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = torch.from_numpy(scipy.special.dawsn(x.detach().numpy()))
        ctx.save_for_backward(x, result)
        return result

    backward = ForTransforms.backward


def seconds(function, x, with_backward):
    start = time.process_time()
    for _ in range(300):
        result = function(x)
        if with_backward:
            torch.autograd.grad(result, x, x)
    return time.process_time() - start


def report():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "ops.yaml").write_text(TABLE)
        main([f"{folder}/ops.yaml", "--out", f"{folder}/myops", "--target", "torch"])
        sys.path.insert(0, folder)
        functions = importlib.import_module("myops").dawson, ForTransforms.apply, BackwardOnly.apply
    for size in (8, 4096):
        x = torch.rand(size, dtype=torch.float64, requires_grad=True)
        for with_backward in (False, True):
            rounds = [[seconds(f, x, with_backward) for f in functions] for _ in range(5)]
            ours, full, plain = map(min, zip(*rounds, strict=True))
            print(
                f"{size:5} elements, {'with backward' if with_backward else 'call alone':13}: "
                f"{ours / full:.2f} of one for torch.func, {ours / plain:.2f} of a backward-only one"
            )


if __name__ == "__main__":
    report()
