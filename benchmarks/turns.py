"""Times several libraries in processes of their own, so that their thread pools do not compete."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

ROUNDS, SECONDS = 5, 0.4

Steps = Callable[[str], Iterable[tuple[str, Callable[[], Any]]]]


def compare(
    libraries: Sequence[str], steps: Steps, rounds: int = ROUNDS
) -> dict[str, dict[str, float]]:
    """The fastest call of each step, by workload and library. The libraries take turns.

    `steps(library)` gives each workload's name and a function that returns its gradients, on which
    all must agree. In a worker, which is this script run again, this does not return.
    """
    if len(sys.argv) > 1:
        print(json.dumps({name: _measure(step) for name, step in steps(sys.argv[1])}))
        sys.exit()
    best: dict[str, dict[str, float]] = {}
    expected: dict[str, list[float]] = {}
    for library in [*libraries] * rounds:
        results = json.loads(subprocess.check_output([sys.executable, sys.argv[0], library]))
        for name, (seconds, sizes) in results.items():
            reference = expected.setdefault(name, sizes)
            np.testing.assert_allclose(sizes, reference, 2e-3, 1e-5 * max(sizes), err_msg=name)
            times = best.setdefault(name, {})
            times[library] = min(seconds, times.get(library, seconds))
    return best


def _measure(step: Callable[[], Any]) -> tuple[float, list[float]]:
    step()
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        start = time.perf_counter()
        grads = step()
        times.append(time.perf_counter() - start)
    return min(times), [float(abs(grad).sum()) for grad in grads]
