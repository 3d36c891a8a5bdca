"""Forward plus backward beside PyTorch, HIPS autograd and a gradient written by hand in NumPy.

python benchmarks/operators.py
"""

from __future__ import annotations

import compileall
import importlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from turns import compare

LIBRARIES = ("gradsmith", "torch", "autograd", "by hand")
STEPS = 200


def recurrence(lib: Any, state: Any, gain: Any) -> Any:
    for _ in range(STEPS):
        state = lib.sin(state) * gain + state
    return state.sum()


def recurrence_by_hand(state: Any, gain: Any) -> Any:
    history = []
    for _ in range(STEPS):
        history.append((state, sine := np.sin(state)))
        state = sine * gain + state
    d_state, d_gain = np.ones_like(state), np.zeros_like(gain)
    for before, sine in reversed(history):
        d_gain += d_state * sine
        d_state = d_state + d_state * gain * np.cos(before)
    return d_state, d_gain


def pendulum(lib: Any, angle: Any, damping: Any) -> Any:
    speed = 0.0 * angle
    for _ in range(STEPS):
        speed = speed - 0.01 * (lib.sin(angle) + damping * speed)
        angle = angle + 0.01 * speed
    return angle


def pendulum_by_hand(angle: Any, damping: Any) -> Any:
    angle, damping, speed, history = angle[()], damping[()], 0.0, []
    for _ in range(STEPS):
        history.append((angle, speed))
        speed = speed - 0.01 * (np.sin(angle) + damping * speed)
        angle = angle + 0.01 * speed
    d_angle, d_speed, d_damping = 1.0, 0.0, 0.0
    for angle, speed in reversed(history):
        d_speed += 0.01 * d_angle
        d_angle -= 0.01 * d_speed * np.cos(angle)
        d_damping -= 0.01 * d_speed * speed
        d_speed -= 0.01 * d_speed * damping
    return d_angle, d_damping


def network(lib: Any, x: Any, first: Any, second: Any) -> Any:
    return ((lib.tanh(x @ first) @ second) ** 2).sum()


def network_by_hand(x: Any, first: Any, second: Any) -> Any:
    hidden = np.tanh(x @ first)
    d_out = 2 * (hidden @ second)
    d_hidden = (d_out @ second.T) * (1 - hidden * hidden)
    return d_hidden @ first.T, x.T @ d_hidden, hidden.T @ d_out


def draw(dtype: str, *shapes: tuple[int, ...]) -> list[Any]:
    rng = np.random.default_rng(0)
    return [np.array(rng.uniform(-0.1, 0.1, shape), dtype) for shape in shapes]


WORKLOADS: dict[str, tuple[Any, Any, list[Any]]] = {
    "recurrence, 8 doubles": (recurrence, recurrence_by_hand, draw("f8", (8,), (8,))),
    "pendulum, scalars": (pendulum, pendulum_by_hand, draw("f8", (), ())),
    "network, width 32": (network, network_by_hand, draw("f4", *[(32, 32)] * 3)),
    "network, width 512": (network, network_by_hand, draw("f4", *[(512, 512)] * 3)),
}


def gradient(library: str, model: Any, by_hand: Any, arrays: list[Any]) -> Callable[[], Any]:
    if library == "by hand":
        return lambda: by_hand(*arrays)
    lib = importlib.import_module(library)
    if library == "autograd":
        numpy = importlib.import_module("autograd.numpy")
        function = lib.grad(lambda *values: model(numpy, *values), tuple(range(len(arrays))))
        return lambda: function(*arrays)
    leaves = [lib.tensor(array, requires_grad=True) for array in arrays]
    return lambda: lib.autograd.grad(model(lib, *leaves), leaves)


def steps(library: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    for name, workload in WORKLOADS.items():
        yield name, gradient(library, *workload)


def import_ratio() -> float:
    """Both are timed in one process, so that a busy machine slows them alike."""
    program = (
        "from time import perf_counter as now; start = now(); import numpy; first = now(); "
        "import gradsmith; print((now() - start) / (first - start))"
    )
    runs = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(15)]
    return float(np.median(runs))


def main() -> None:
    best = compare(LIBRARIES, steps)
    print(
        "| Workload | gradsmith, ms | PyTorch | HIPS autograd | NumPy by hand |\n|---|---|---|---|---|"
    )
    for name, times in best.items():
        ours = times["gradsmith"]
        ratios = " | ".join(f"{times[library] / ours:.2f}" for library in LIBRARIES[1:])
        print(f"| {name} | {ours * 1e3:.2f} | {ratios} |")
    for package in ("generated", "gradsmith", "runtime"):  # As pip does, and did for NumPy.
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    print(f"import gradsmith takes {import_ratio():.2f} times as long as import numpy")


if __name__ == "__main__":
    main()
