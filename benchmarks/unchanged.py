"""What differentiating unchanged code costs, in CPU time.

    python benchmarks/unchanged.py

It exits with 1 if a target is missed.
"""

from __future__ import annotations

import gc
import os
import resource
import runpy
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gradsmith import func

DATA = np.random.default_rng(0).normal(size=60)


def scalar_steps(x: Any) -> Any:
    u, v = x[0], x[1]
    for _ in range(200):
        u, v = u + 0.01 * (x[2] * u - u * v), v + 0.01 * (u * v - x[3] * v) * np.cos(u)
    return u * v


def small_arrays(x: Any) -> Any:
    gaps = (DATA[:30, None] - DATA[:30]) / np.exp(x[0])
    factor = np.linalg.cholesky(np.exp(x[1] - gaps**2) + np.exp(x[2]) * np.eye(30))
    return np.sum(np.linalg.solve(factor, DATA[30:60]) ** 2) + np.log(np.diag(factor)).sum()


def plain_loop(x: Any) -> Any:
    total = 0.0
    for k in range(1, 5000):
        total += 1 / k**2 if k % 2 else 0
    return np.sum(x * total)


def seconds(step: Callable[[], Any]) -> float:
    start = time.process_time()
    step()
    return time.process_time() - start


def ratio(ours: Callable[[], Any], theirs: Callable[[], Any]) -> float:
    """The two take turns, so that the machine's moods fall on both."""
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
    gc.collect()
    return float(np.median([seconds(ours) / seconds(theirs) for _ in range(60)]))


def rewriting(model: Any) -> float:
    """A copy without source runs as it is, which these models can."""
    bare = types.FunctionType(model.__code__.replace(co_filename="<none>"), model.__globals__)
    point = np.array([1.0, 0.5, 0.3, 0.8])
    return ratio(lambda: func.grad(model)(point), lambda: func.grad(bare)(point))


def first_call() -> float:
    """The extra seconds of the first call, on a model of 500 lines in 50 functions."""
    lines = ["import math", "import numpy as np"]
    for k in range(50):
        lines += [f"def stage{k}(x):", "    out = np.zeros(4)", "    for i in range(2):"]
        lines += [f"        out[i] += math.sin(x[i] * {j}) / (1 + x[i + 2] ** 2)" for j in range(6)]
        lines += [f"    return {f'stage{k - 1}(x + out / 50)' if k else 'out.sum()'}"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.py")
        path.write_text("\n".join(lines) + "\n")
        gradient = func.grad(runpy.run_path(str(path))["stage49"])
        first, later = (seconds(lambda: gradient(np.ones(4))) for _ in range(2))
    return first - later


def importing(module: str, cache: str) -> float:
    """With bytecode cached, as it is after an installation."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = used()
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True, env=environment)
    return used() - start


def main() -> int:
    figures = [("first call on 500 lines, extra seconds", first_call(), 1.0)]
    for model in (scalar_steps, small_arrays, plain_loop):
        figures.append((f"{model.__name__}: rewritten over as it is", rewriting(model), 1.1))
    with tempfile.TemporaryDirectory() as cache:
        imports = np.median(
            [importing("gradsmith", cache) / importing("numpy", cache) for _ in range(7)]
        )
    figures.append(("import: ours over NumPy's", float(imports), 2.0))
    for name, figure, most in figures:
        print(f"{name:<44}{figure:6.2f}   at most {most}{'' if figure <= most else '   MISSED'}")
    return int(any(figure > most for _, figure, most in figures))


if __name__ == "__main__":
    sys.exit(main())
