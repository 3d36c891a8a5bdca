"""Forward plus backward of PyTorch programs, eager and compiled, beside eager PyTorch.

python benchmarks/networks.py
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from turns import compare

LIBRARIES = ("torch", "gradsmith", "gradsmith numpy", "gradsmith c")


def perceptron(nn: Any, width: int) -> Any:
    hidden = [layer for _ in range(3) for layer in (nn.Linear(width, width), nn.GELU())]
    return nn.Sequential(*hidden, nn.Linear(width, 10))


def convolutional(nn: Any) -> Any:
    def block(inputs: int, outputs: int) -> list[Any]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(3, 16), *block(16, 32), nn.Flatten(), nn.Linear(32 * 64, 10))


def encoder(nn: Any) -> Any:
    layer = nn.TransformerEncoderLayer(192, 4, 768, dropout=0.0, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(96 * 192, 10))


def recurrent(nn: Any) -> Any:
    class Reader(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm, self.head = nn.LSTM(32, 128, batch_first=True), nn.Linear(128, 10)

        def forward(self, x: Any) -> Any:
            return self.head(self.lstm(x)[0][:, -1])

    return Reader()


WORKLOADS: dict[str, tuple[Callable[[Any], Any], tuple[int, ...]]] = {
    "perceptron, width 48": (lambda nn: perceptron(nn, 48), (16, 48)),
    "perceptron, width 768": (lambda nn: perceptron(nn, 768), (256, 768)),
    "convolutional network": (convolutional, (48, 3, 32, 32)),
    "transformer encoder": (encoder, (8, 96, 192)),
    "LSTM": (recurrent, (32, 40, 32)),
}


def gradient(lib: Any, backend: str, build: Any, shape: tuple[int, ...]) -> Callable[[], Any]:
    rng, model = np.random.default_rng(0), build(lib.nn)
    parameters = list(model.parameters())
    for parameter in parameters:
        values = rng.normal(size=parameter.shape) / np.sqrt(np.prod(parameter.shape[1:]))
        parameter.data = lib.tensor(values.astype("f4"))
    x, labels = lib.tensor(rng.normal(size=shape).astype("f4")), lib.arange(shape[0]) % 10

    def loss(x: Any) -> Any:
        return lib.nn.functional.cross_entropy(model(x), labels)

    run = lib.compile(loss, backend=backend) if backend else loss
    return lambda: lib.autograd.grad(run(x), parameters)


def steps(library: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    module, _, backend = library.partition(" ")
    for name, workload in WORKLOADS.items():
        yield name, gradient(importlib.import_module(module), backend, *workload)


def main() -> None:
    best = compare(LIBRARIES, steps)
    print(
        "| Workload | PyTorch, ms | Eager | Compiled to NumPy | Compiled to C |\n|---|---|---|---|---|"
    )
    for name, times in best.items():
        ratios = " | ".join(f"{times['torch'] / times[library]:.2f}" for library in LIBRARIES[1:])
        print(f"| {name} | {times['torch'] * 1e3:.2f} | {ratios} |")


if __name__ == "__main__":
    main()
