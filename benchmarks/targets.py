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

  - name: soft_product(Tensor self, Tensor other, float sharpness=2.0) -> Tensor
    forward: np.tanh(sharpness * self * other)
    self: grad * (1 - result * result) * sharpness * other
    other: grad * (1 - result * result) * sharpness * self
    kind: pointwise
"""


class Dawson(torch.autograd.Function):
    """The cheapest form: it has no forward mode, and `torch.func` refuses it."""

    @staticmethod
    def forward(ctx, x):
        result = torch.from_numpy(scipy.special.dawsn(x.detach().numpy()))
        ctx.save_for_backward(x, result)
        return result

    @staticmethod
    def backward(ctx, grad):
        x, result = ctx.saved_tensors
        return grad * (1 - 2 * x * result)


class SoftProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, sharpness):
        result, ctx.sharpness = torch.tanh(sharpness * x * y), sharpness
        ctx.save_for_backward(x, y, result)
        return result

    @staticmethod
    def backward(ctx, grad):
        x, y, result = ctx.saved_tensors
        grad_x = grad * (1 - result * result) * ctx.sharpness * y
        return grad_x, grad * (1 - result * result) * ctx.sharpness * x, None


def seconds(function, arguments, with_backward):
    inputs = [value for value in arguments if isinstance(value, torch.Tensor)]
    start = time.process_time()
    for _ in range(100):
        result = function(*arguments)
        if with_backward:
            torch.autograd.grad(result, inputs, inputs[0])
    return time.process_time() - start


def report():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "ops.yaml").write_text(TABLE)
        main([f"{folder}/ops.yaml", "--out", f"{folder}/myops", "--target", "torch"])
        sys.path.insert(0, folder)
        pack = importlib.import_module("myops")
    for size in (8, 4096):
        x, y = (torch.rand(size, dtype=torch.float64, requires_grad=True) for _ in range(2))
        cases = (pack.dawson, Dawson, (x,)), (pack.soft_product, SoftProduct, (x, y, 2.0))
        for generated, by_hand, arguments in cases:
            ratios = []
            for with_backward in (False, True):
                functions = generated, by_hand.apply
                rounds = [
                    [seconds(f, arguments, with_backward) for f in functions] for _ in range(15)
                ]
                ours, theirs = map(min, zip(*rounds, strict=True))
                ratios.append(ours / theirs)
            print(
                f"{generated.__name__:12} {size:5} elements: call {ratios[0]:.2f}, with backward {ratios[1]:.2f}"
            )


if __name__ == "__main__":
    report()
