"""How the engine's time and memory grow. Exits 1 if a figure misses its limit.

python benchmarks/scale.py [--steps 2000] [--nodes 1000000]

Python's cycle collector makes no full pass over a small graph, and a steady number of passes for
each node of a large one. Between the two, at tens of thousands of steps, a cheap loop grows
faster than before or after. So each ratio is also given without the collector's time.
"""

from __future__ import annotations

import argparse
import gc
import sys
import time
import tracemalloc
from collections.abc import Callable

import numpy as np

import gradsmith as gs

BYTES_PER_NODE = 600
GROWTH = 13  # The cost of ten times the steps.
SPARE_ARRAYS = 4
ELEMENTS = 1 << 20


def leaf(values: object) -> gs.Tensor:
    return gs.tensor(np.array(values, float), requires_grad=True)


def chain(steps: int) -> None:
    y = leaf(0.5)
    for _ in range(steps):
        y = y.sin() * 1.0001
    y.backward()


def read_elements(steps: int) -> None:
    x, total = leaf(np.ones((steps, 8))), gs.zeros(8, dtype=gs.float64)
    for i in range(steps):
        total = total + x[i] * x[i]
    total.sum().backward()


def read_indexed_rows(steps: int) -> None:
    x, total = leaf(np.ones((steps, 8))), gs.zeros((), dtype=gs.float64)
    for i in range(steps):
        total = total + x[[i, 0]].sum()
    total.backward()


def write_recurrence(steps: int) -> None:
    rate, u = leaf(0.9), gs.ones(steps + 1, 8, dtype=gs.float64)
    for i in range(steps):
        u[i + 1] = u[i].sin() * rate
    u.sum().backward()


def overwrite_in_numpy(steps: int) -> None:
    def loss(u: np.ndarray) -> object:
        for i in range(steps):
            u[i + 1] *= np.sin(u[i])
        return u.sum()

    gs.func.grad(loss)(np.ones((steps + 1, 8)))


def write_in_forward_mode(steps: int) -> None:
    def last(rate: gs.Tensor) -> gs.Tensor:
        u = gs.ones(steps + 1, 8, dtype=gs.float64)
        for i in range(steps):
            u[i + 1] = u[i] * rate
        return u[-1]

    gs.func.jvp(last, (gs.tensor(1.0),), (gs.tensor(1.0),))


def timed(loop: Callable[[int], None], steps: int) -> tuple[float, float]:
    """The CPU time of a loop, and that time less what Python's cycle collector took."""
    marks: list[float] = []
    gc.collect()
    gc.callbacks.append(lambda phase, info: marks.append(time.process_time()))
    start = time.process_time()
    loop(steps)
    total = time.process_time() - start
    gc.callbacks.pop()
    return total, total - (sum(marks[1::2]) - sum(marks[::2]))


def growth(loop: Callable[[int], None], steps: int) -> tuple[float, str]:
    """The ratio of times at ten times the steps, and a note on it.

    Each long run stands between ten short ones, so that a busy machine slows both alike.
    """
    loop(10)
    rounds = []
    for _ in range(3):
        short = [timed(loop, steps) for _ in range(5)]
        long = timed(loop, 10 * steps)
        short += [timed(loop, steps) for _ in range(5)]
        rounds.append([*(long / np.mean(short, axis=0)), long[0] / steps * 1e5])
    ratio, without, each = np.median(rounds, axis=0)
    return ratio, f"{without:.1f} without the collector; {each:.0f} us a step"


def bytes_per_node(nodes: int) -> float:
    """The peak over forward and backward. A second chain is freed without having been run."""
    tracemalloc.start()
    x = y = leaf(0.5)
    for _ in range(nodes):
        y = y * x
    y.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for _ in range(nodes):
        y = y * x
    del y
    return peak / nodes


def pointwise_chain(x: gs.Tensor) -> gs.Tensor:
    for _ in range(12):
        x = (x * x + 1).log().tanh() * 0.5
    return x


def residual_chain(x: gs.Tensor) -> gs.Tensor:
    for _ in range(12):
        x = x + x.sin() * x.sigmoid()
    return x


def shared_input(x: gs.Tensor) -> gs.Tensor:
    return sum(((x * k).cos() / (x + k) for k in range(1, 12)), x)


def stencil(x: gs.Tensor) -> gs.Tensor:
    u = x.clone()
    for _ in range(12):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]).tanh()
    return u


def spare_arrays(function: Callable[[gs.Tensor], gs.Tensor]) -> float:
    """How far backward's peak is above what the forward left, in arrays of the input's size."""
    x = leaf(np.linspace(0, 1, ELEMENTS))
    tracemalloc.start()
    loss = function(x).sum()
    saved = tracemalloc.get_traced_memory()[0]
    tracemalloc.reset_peak()
    loss.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - saved) / (8 * ELEMENTS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2000, help="the shorter length of each loop")
    parser.add_argument("--nodes", type=int, default=1_000_000, help="the length of the long chain")
    options = parser.parse_args()
    missed = []

    def report(name: str, figure: float, unit: str, limit: float, note: str = "") -> None:
        missed.append(figure > limit)
        verdict = "MISSED" if missed[-1] else "ok"
        print(f"{name:24}{figure:8.1f} {unit:28} limit {limit:<4} {verdict:7}{note}", flush=True)

    report(f"{options.nodes:,} nodes", bytes_per_node(options.nodes), "bytes each", BYTES_PER_NODE)
    reads = (chain, read_elements, read_indexed_rows)
    for loop in (*reads, write_recurrence, overwrite_in_numpy, write_in_forward_mode):
        ratio, note = growth(loop, options.steps)
        report(loop.__name__, ratio, "times, for 10 times the steps", GROWTH, note)
    for function in (pointwise_chain, residual_chain, shared_input, stencil):
        report(
            function.__name__, spare_arrays(function), "arrays above what is saved", SPARE_ARRAYS
        )
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
