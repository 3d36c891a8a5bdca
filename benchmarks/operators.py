"""Forward plus backward beside PyTorch, HIPS autograd and a gradient written by hand in NumPy.

    python benchmarks/operators.py

Every library gets the same numbers, in processes of their own that take turns, and all gradients
must agree. A figure is the fastest of the calls.
"""

from __future__ import annotations

import importlib
import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

ROUNDS, SECONDS = 3, 0.5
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


def measure(library: str) -> dict[str, tuple[float, list[float]]]:
    results = {}
    for name, workload in WORKLOADS.items():
        step, times = gradient(library, *workload), []
        while sum(times) < SECONDS:
            start = time.perf_counter()
            grads = step()
            times.append(time.perf_counter() - start)
        results[name] = min(times), [float(abs(grad).sum()) for grad in grads]
    return results


def import_time(module: str) -> float:
    program = (
        f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    )
    return min(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(15))


def main() -> None:
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
        return
    rounds = [
        {
            lib: json.loads(subprocess.check_output([sys.executable, __file__, lib]))
            for lib in LIBRARIES
        }
        for _ in range(ROUNDS)
    ]
    print(
        f"{'their time over ours':24}{'ours, ms':>10}"
        + "".join(f"{lib:>10}" for lib in LIBRARIES[1:])
    )
    for name in WORKLOADS:
        for lib in LIBRARIES:
            np.testing.assert_allclose(
                rounds[0][lib][name][1], rounds[0]["by hand"][name][1], rtol=1e-3
            )
        ours, *theirs = (min(result[lib][name][0] for result in rounds) for lib in LIBRARIES)
        print(
            f"{name:24}{ours * 1e3:10.3f}"
            + "".join(f"{seconds / ours:10.2f}" for seconds in theirs)
        )
    print(
        f"import gradsmith takes {import_time('gradsmith') / import_time('numpy'):.2f} times import numpy"
    )


if __name__ == "__main__":
    main()
