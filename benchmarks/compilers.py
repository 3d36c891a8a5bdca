"""Forward plus backward, compiled: both back ends beside `jax.jit` and `torch.compile`.

    python benchmarks/compilers.py [--quick] [--jax PYTHON] [--timeout S] [--only RUNNER] [WORKLOAD ...]

A cell gives eager PyTorch's time over the runner's, and the seconds of the first call with an empty
cache. Each is the best of three processes. `--jax` names an interpreter that has JAX, if this one has
not. `--quick` leaves out `torch.compile`, and waits 15 s for a cell and not 120.
It exits with 1 if a result disagrees with PyTorch's.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

RUNNERS = ("torch", "gradsmith-numpy", "gradsmith-c", "jax.jit", "torch.compile")
ROUNDS, SECONDS = 3, 0.5

Problem = tuple[Callable[..., Any], list[Any]]


def draw(dtype: str, *shapes: tuple[int, ...]) -> list[Any]:
    rng = np.random.default_rng(0)
    return [rng.normal(scale=0.3, size=shape).astype(dtype) for shape in shapes]


def chain(lib: Any) -> Problem:
    """Many operators on a few numbers."""

    def loss(state: Any, gain: Any, offset: Any) -> Any:
        for _ in range(300):
            state = lib.tanh(state * gain + offset)
        return state.sum()

    return loss, draw("f8", (16,), (16,), (16,))


def pendulum(lib: Any) -> Problem:
    """Scalars: 200 leapfrog steps of a damped pendulum."""

    def loss(start: Any) -> Any:
        angle, speed, drag = start[0], start[1], start[2] ** 2
        for _ in range(200):
            speed = speed - 0.02 * (lib.sin(angle) + drag * speed)
            angle = angle + 0.02 * speed
        return angle * angle + speed * speed

    return loss, draw("f8", (3,))


def recurrent(lib: Any) -> Problem:
    """A gated cell of 64 units, unrolled over 20 steps for a batch of 16."""

    def loss(inputs: Any, gating: Any, mixing: Any, state: Any) -> Any:
        for step in range(20):
            gate = 0.5 + 0.5 * lib.tanh(state @ gating / 4 + inputs[step])
            state = gate * state + (1 - gate) * lib.tanh(state @ mixing / 4)
        return (state * state).mean()

    return loss, draw("f4", (20, 16, 64), (64, 64), (64, 64), (16, 64))


def stencil(lib: Any) -> Problem:
    """Five steps of reaction and diffusion on a grid of 512 by 512."""

    def loss(u: Any, rate: Any) -> Any:
        for _ in range(5):
            middle = u[1:-1, 1:-1]
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            u = middle + 0.1 * (around - 4 * middle) + rate * middle * (1 - middle)
        return (u * u).mean()

    return loss, draw("f4", (512, 512), ())


def mixture(lib: Any) -> Problem:
    """The likelihood of 4,096 points in 16 dimensions under 32 Gaussians, by broadcasting."""

    def loss(points: Any, means: Any, log_scales: Any) -> Any:
        z = (points[:, None] - means) * lib.exp(-log_scales)
        return -lib.log(lib.exp((-0.5 * z * z - log_scales).sum(2)).sum(1)).mean()

    return loss, draw("f4", (4096, 16), (32, 16), (32, 16))


def elementwise(lib: Any) -> Problem:
    """A likelihood over two million floats."""

    def loss(x: Any, mean: Any, log_scale: Any) -> Any:
        z = (x - mean) * lib.exp(-log_scale)
        return (lib.log(1 + z * z / 3) * 2 + log_scale).mean()

    return loss, draw("f4", *[(1 << 21,)] * 3)


WORKLOADS = {w.__name__: w for w in (chain, pendulum, recurrent, stencil, mixture, elementwise)}


def stepper(runner: str, name: str) -> Callable[[], list[Any]]:
    """A function that gives the loss and the gradients."""
    if runner == "jax.jit":
        jax = importlib.import_module("jax")
        jax.config.update("jax_enable_x64", True)
        loss, arrays = WORKLOADS[name](jax.numpy)
        arrays = [jax.numpy.asarray(array) for array in arrays]
        both = jax.jit(jax.value_and_grad(loss, tuple(range(len(arrays)))))
        return lambda: jax.tree.leaves(jax.block_until_ready(both(*arrays)))
    lib = importlib.import_module("torch" if runner.startswith("torch") else "gradsmith")
    loss, arrays = WORKLOADS[name](lib)
    leaves = [lib.tensor(array, requires_grad=True) for array in arrays]
    if runner != "torch":
        backend = runner.partition("-")[2]
        loss = lib.compile(loss, backend=backend) if backend else lib.compile(loss)

    def step() -> list[Any]:
        value = loss(*leaves)
        return [value.detach(), *lib.autograd.grad(value, leaves)]

    return step


def measure(runner: str, name: str) -> dict[str, Any]:
    step = stepper(runner, name)
    times: list[float] = []
    while len(times) < 6 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    sizes = [float(np.abs(np.asarray(result)).sum(dtype="f8")) for result in step()]
    return {"first": times[0], "seconds": float(np.quantile(times[1:], 0.25)), "sizes": sizes}


def run(python: str, runner: str, name: str, timeout: float) -> dict[str, Any] | str:
    """The first call with an empty cache and the best round's time, or why there are none."""
    rounds = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        for _ in range(ROUNDS):
            found = run_round([python, __file__, "--worker", runner, name], cache, timeout)
            if isinstance(found, str):
                return found
            rounds.append(found)
    return {**rounds[0], "seconds": min(found["seconds"] for found in rounds)}


def run_round(command: list[str], cache: str, timeout: float) -> dict[str, Any] | str:
    environment = {**os.environ, "GRADSMITH_CACHE": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
    pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # Its compilers too.
            return f"over {timeout:g} s"
    if process.returncode:
        print(f"{command[-2:]}: {errors.strip().splitlines()[-1:]}", file=sys.stderr)
        return "failed"
    return json.loads(output.splitlines()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--jax", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--timeout", type=float, metavar="S")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", action="append", choices=RUNNERS[1:])
    parser.add_argument("--worker", choices=RUNNERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - WORKLOADS.keys():
        parser.error(f"no workload {unknown.pop()}; there are {', '.join(WORKLOADS)}")
    if options.worker:
        print(json.dumps(measure(options.worker, *options.names)))
        return 0
    runners, wrong = options.only or RUNNERS[1 : -1 if options.quick else None], False
    timeout = options.timeout or (15 if options.quick else 120)
    print("| Workload | Eager PyTorch, ms |", *[f"{runner} |" for runner in runners])
    print("|---" * (len(runners) + 2) + "|")
    for name in options.names:
        eager = run(sys.executable, "torch", name, timeout)
        if isinstance(eager, str):
            sys.exit(f"eager PyTorch gave no figure for {name}: {eager}")
        print(f"| {name} | {eager['seconds'] * 1e3:.1f} |", end="", flush=True)
        for runner in runners:
            python = options.jax if runner == "jax.jit" else sys.executable
            found = run(python, runner, name, timeout)
            if isinstance(found, str):
                cell = found
            elif np.allclose(found["sizes"], eager["sizes"], rtol=2e-3):
                cell = f"{eager['seconds'] / found['seconds']:.1f} ({found['first']:.1f} s)"
            else:
                cell, wrong = "WRONG", True
            print(f" {cell} |", end="", flush=True)
        print()
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
