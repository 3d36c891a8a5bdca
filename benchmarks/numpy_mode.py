"""NumPy code as written: the time of a gradient beside HIPS autograd's, and how loops scale.

    python benchmarks/numpy_mode.py

It exits with 1 if a target is missed.
"""

from __future__ import annotations

import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import autograd
import autograd.numpy
import numpy as np

from gradsmith import func

SPEEDUP = 3.0
GROWTH = 1.5  # The most that one step's cost may grow, in a loop that is eight times as long.


def chain(lib: Any) -> tuple[Any, list[Any]]:
    """Small pointwise operations, so that the cost is all overhead."""

    def loss(state: Any, gain: Any, offset: Any) -> Any:
        for _ in range(300):
            state = lib.tanh(state * gain + offset)
        return state.sum()

    return loss, list(np.random.default_rng(0).normal(size=(3, 16)))


def ode(lib: Any) -> tuple[Any, list[Any]]:
    """Runge-Kutta steps on scalars."""

    def loss(rates: Any) -> Any:
        birth, predation, death, growth = rates[0], rates[1], rates[2], rates[3]

        def slope(prey: Any, hunters: Any) -> tuple[Any, Any]:
            return (
                birth * prey - predation * prey * hunters,
                growth * prey * hunters - death * hunters,
            )

        x, y, misfit, dt = birth * 0 + 1, birth * 0 + 1, 0, 0.05
        for _ in range(50):
            x1, y1 = slope(x, y)
            x2, y2 = slope(x + dt / 2 * x1, y + dt / 2 * y1)
            x3, y3 = slope(x + dt / 2 * x2, y + dt / 2 * y2)
            x4, y4 = slope(x + dt * x3, y + dt * y3)
            x, y = x + dt / 6 * (x1 + 2 * x2 + 2 * x3 + x4), y + dt / 6 * (
                y1 + 2 * y2 + 2 * y3 + y4
            )
            misfit = misfit + (x - 2) ** 2 + (y - 1) ** 2
        return misfit

    return loss, [np.array([1.5, 1.0, 3.0, 1.0])]


def rows(x: Any, steps: int) -> Any:
    history = np.zeros((steps + 1, len(x)), like=x)
    history[0] = x
    for i in range(steps):
        history[i + 1] = np.sin(history[i]) * x
    return history.sum()


def elements(x: Any, steps: int) -> Any:
    line = np.ones(64 * steps, like=x)
    for i in range(1, steps):
        line[i] *= line[i - 1] * x[0]  # Overwrites a value that the gradient needs.
    return line.sum()


def scattered(x: Any, steps: int) -> Any:
    totals = np.zeros((steps, len(x)), like=x)
    for i in range(steps):
        totals[[i, i - 1]] += np.cos(totals[[i - 1, i - 2]]) * x
    return totals.sum()


def fastest(calls: list[Callable[[], Any]], rounds: int) -> list[float]:
    """The least CPU time of each call. They take turns, so that noise falls on all alike."""
    best = [np.inf] * len(calls)
    for _ in range(rounds):
        for at, call in enumerate(calls):
            start = time.process_time()
            call()
            best[at] = min(best[at], time.process_time() - start)
    return best


def speedup(workload: Any) -> float:
    (ours, arrays), (theirs, _) = workload(np), workload(autograd.numpy)
    argnums = tuple(range(len(arrays)))
    gradient, peer = func.grad(ours, argnums), autograd.grad(theirs, argnums)
    np.testing.assert_allclose(gradient(*arrays), peer(*arrays), rtol=1e-9, atol=1e-12)
    our_time, their_time = fastest([lambda: gradient(*arrays), lambda: peer(*arrays)], 30)
    return their_time / our_time


def peak_memory(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def growth(loop: Any) -> tuple[float, float]:
    """The time and the memory of a step in a long loop, over those in a short one."""
    x, gradient = np.full(64, 0.9), func.grad(loop)
    calls = [lambda: gradient(x, 500), lambda: gradient(x, 4000)]
    short, long = fastest(calls, 3)
    return long / short / 8, peak_memory(calls[1]) / peak_memory(calls[0]) / 8


def main() -> int:
    met = True
    print(f"HIPS autograd's time over ours (target {SPEEDUP})")
    for workload in (chain, ode):
        ratio = speedup(workload)
        met &= ratio >= SPEEDUP
        print(f"  {workload.__name__:<10}{ratio:5.2f}")
    print(f"Cost of a step among 4,000 over that among 500 (1 is linear; at most {GROWTH})")
    for loop in (rows, elements, scattered):
        seconds, memory = growth(loop)
        met &= max(seconds, memory) <= GROWTH
        print(f"  {loop.__name__:<10}time {seconds:4.2f}   memory {memory:4.2f}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
