"""Jacobians, Hessians and gradients for each sample, beside torch.func and jax.jit.

    python benchmarks/jacobians.py

It also gives the cost of a sparse Jacobian in calls of its function, and that of forward mode in
gradients. Run it on an idle machine.
"""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from turns import compare

rng = np.random.default_rng(0)
GRID, WEIGHTS = np.linspace(0, 3, 1500), rng.normal(size=(160, 160)) / 12
SAMPLES = rng.normal(size=(200, 160))


def workloads(xp: Any, func: Any, array: Any) -> dict[str, tuple[Callable[..., Any], Any]]:
    grid, weights, samples = array(GRID), array(WEIGHTS), array(SAMPLES)

    def peaks(p: Any) -> Any:
        return (p[:8, None] * xp.exp(-(((grid - p[8:16, None]) * p[16:, None]) ** 2))).sum(0)

    def network(x: Any) -> Any:
        return xp.sin(weights @ xp.tanh(weights @ x))

    def springs(x: Any) -> Any:
        return ((x[1:] - x[:-1]) ** 4 + xp.cos(x[1:])).sum()

    def for_each_sample(w: Any) -> Any:
        slope = func.grad(lambda w, x: xp.sin(x @ w).sum())
        return func.vmap(lambda x: slope(w, x))(samples)

    return {
        "jacfwd of a fit": (func.jacfwd(peaks), array(np.linspace(0.5, 2.5, 24))),
        "jacrev of a network": (func.jacrev(network), array(SAMPLES[0])),
        "hessian of a chain": (func.hessian(springs), array(SAMPLES[1])),
        "gradient for each sample": (for_each_sample, array(WEIGHTS[:, :16].copy())),
    }


def steps(library: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    finish: Callable[..., Any] = lambda function: function  # noqa: E731
    if library == "torch":
        import torch

        found = workloads(torch, torch.func, torch.tensor)
    elif library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        found, finish = workloads(jax.numpy, jax, jax.numpy.asarray), jax.jit
    else:
        import gradsmith as gs

        found = workloads(np, gs.func, np.asarray)
        if library == "c":
            finish = functools.partial(gs.compile, backend="c", fullgraph=True)
    for name, (function, x) in found.items():
        yield name, functools.partial(lambda f, x: [np.asarray(f(x))], finish(function), x)


def fastest(function: Callable[..., Any], *arguments: Any) -> float:
    return min(timeit.repeat(lambda: function(*arguments), number=1, repeat=20))


def heat(u: Any) -> Any:
    return u[:-2] - 2 * u[1:-1] + u[2:] + 0.01 * np.exp(u[1:-1])


STEPS: dict[str, Callable[[Any], Any]] = {
    "pointwise": lambda x: np.sin(x) * x + 0.5,
    "slices": lambda x: np.concatenate([x[1:], x[:1]]),
    "a choice": lambda x: np.where(x > 0.5, x, 0.9 * x),
    "a product and a sum": lambda x: np.sin(WEIGHTS[:8, :8] @ x) + np.sum(x),
}


def repeated(step: Callable[[Any], Any], x: Any) -> Any:
    for _ in range(200):
        x = step(x)
    return x.sum()


def beside(ours: str, peer: str) -> None:
    times = compare([ours, peer], steps, rounds=1)
    print(f"{'':26}{ours + ' ms':>9}{peer + '/ours':>12}")
    for name, t in times.items():
        print(f"{name:26}{t[ours] * 1e3:9.2f}{t[peer] / t[ours]:12.2f}", flush=True)


def main() -> None:
    beside("eager", "torch")
    beside("c", "jax")

    from gradsmith import func

    for rows in (100_000, 400_000):
        u, jacobian = rng.normal(size=rows), func.sparse_jacobian(heat)
        first = timeit.timeit(functools.partial(jacobian, u), number=1)
        cost = fastest(jacobian, u) / fastest(heat, u)
        print(f"tridiagonal, {rows} rows: first call {first:.2f} s, then {cost:.0f} calls of it")
    x = np.linspace(0.3, 0.9, 8)
    for name, step in STEPS.items():
        chain = functools.partial(repeated, step)
        cost = fastest(func.jvp, chain, (x,), (x,)) / fastest(func.grad(chain), x)
        print(f"forward mode, {name}: {cost:.2f} gradients", flush=True)


if __name__ == "__main__":
    main()
