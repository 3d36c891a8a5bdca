"""Plain NumPy loops compiled to C, beside rewrites of them for jax.jit.

    python benchmarks/loops.py

It gives the time of value plus gradient in float64, and of the first call with and without a build
in the cache. Run it on an idle machine.
"""

from __future__ import annotations

import functools
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from turns import compare

rng = np.random.default_rng(0)
Model = tuple[Callable[..., Any], Callable[..., Any], list[np.ndarray]]  # The second is for JAX.


def orbits() -> Model:
    """Leapfrog steps of eight bodies."""
    steps, dt, apart = 2000, 1e-3, np.eye(8)

    def pull(xp: Any, x: Any, masses: Any) -> Any:
        gaps = x[None] - x[:, None]
        return (gaps * (masses * (xp.sum(gaps**2, -1) + 0.1 + apart) ** -1.5)[..., None]).sum(1)

    def loss(x: Any, masses: Any) -> Any:
        x, v = x.copy(), np.zeros_like(x)
        for _ in range(steps):
            v += dt * pull(np, x, masses)
            x += dt * v
        return np.sum(x**2)

    def in_jax(jnp: Any, lax: Any, x: Any, masses: Any) -> Any:
        def step(state: Any, _: None) -> Any:
            v = state[1] + dt * pull(jnp, state[0], masses)
            return (state[0] + dt * v, v), None

        return jnp.sum(lax.scan(step, (x, jnp.zeros_like(x)), length=steps)[0][0] ** 2)

    return loss, in_jax, [rng.normal(size=(8, 3)), rng.uniform(0.1, 0.3, 8)]


def diffusion() -> Model:
    """Implicit time steps, each by the Thomas algorithm."""
    n, steps = 300, 100

    def loss(u: Any, k: Any) -> Any:
        for _ in range(steps):
            c, d = np.zeros(n), np.zeros(n)
            for i in range(n):
                pivot = 1 + 2 * k[i] + (k[i] * c[i - 1] if i > 0 else 0)
                c[i] = -k[i] / pivot
                d[i] = (u[i] + (k[i] * d[i - 1] if i > 0 else 0)) / pivot
            for i in reversed(range(n - 1)):
                d[i] -= c[i] * d[i + 1]
            u = d
        return u @ u

    def in_jax(jnp: Any, lax: Any, u: Any, k: Any) -> Any:
        def down(last: Any, row: Any) -> Any:
            pivot = 1 + 2 * row[1] + row[1] * last[0]
            return ((-row[1] / pivot, (row[0] + row[1] * last[1]) / pivot),) * 2

        def step(u: Any, _: None) -> Any:
            rows = lax.scan(down, (0.0, 0.0), (u, k))[1]
            return lax.scan(lambda x, r: (r[1] - r[0] * x,) * 2, 0.0, rows, reverse=True)[1], None

        return jnp.sum(lax.scan(step, u, length=steps)[0] ** 2)

    return loss, in_jax, [rng.normal(size=n), rng.uniform(0.1, 1, n)]


def alignment() -> Model:
    """Soft dynamic time warping of two series, one cell at a time."""
    n = 300

    def loss(a: Any, b: Any) -> Any:
        table = np.full((n + 1, n + 1), 1e3)
        table[0, 0] = 0
        for i, x in enumerate(a):
            for j, y in enumerate(b):
                ways = table[i, j], table[i, j + 1], table[i + 1, j]
                best = min(ways)
                spread = sum(math.exp(best - way) for way in ways)
                table[i + 1, j + 1] = (x - y) ** 2 + best - math.log(spread)
        return table[n, n]

    def in_jax(jnp: Any, lax: Any, a: Any, b: Any) -> Any:
        def cell(left: Any, given: Any) -> Any:
            ways = jnp.stack([given[0], given[1], left])
            best = lax.stop_gradient(ways.min())
            return (given[2] + best - jnp.log(jnp.exp(best - ways).sum()),) * 2

        def row(above: Any, x: Any) -> Any:
            cells = lax.scan(cell, 1e3, (above[:-1], above[1:], (x - b) ** 2))[1]
            return jnp.concatenate([jnp.array([1e3]), cells]), None

        return lax.scan(row, jnp.full(n + 1, 1e3).at[0].set(0), a)[0][n]

    return loss, in_jax, [np.sin(np.arange(n) / 9), np.sin(np.arange(n) / 10)]


def hidden_states() -> Model:
    """The forward algorithm of a hidden Markov model."""
    symbols = rng.integers(20, size=20_000)

    def loss(moves: Any, emissions: Any) -> Any:
        belief, scales = np.full(10, 0.1), []
        for symbol in symbols:
            belief = (belief @ moves) * emissions[:, symbol]
            scales.append(belief.sum())
            belief /= scales[-1]
        return np.log(scales).sum()

    def in_jax(jnp: Any, lax: Any, moves: Any, emissions: Any) -> Any:
        def step(belief: Any, likelihood: Any) -> Any:
            belief = (belief @ moves) * likelihood
            return belief / belief.sum(), belief.sum()

        return jnp.log(lax.scan(step, jnp.full(10, 0.1), emissions.T[symbols])[1]).sum()

    return loss, in_jax, [rng.dirichlet(np.ones(10), 10), rng.dirichlet(np.ones(20), 10)]


def reaction() -> Model:
    """Gray and Scott's patterns on a periodic grid."""
    steps = 200

    def step(xp: Any, u: Any, v: Any, feed: Any) -> Any:
        def spread(z: Any) -> Any:
            return sum(xp.roll(z, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * z

        rate = u * v * v
        return u + 0.16 * spread(u) - rate + feed * (1 - u), v + 0.08 * spread(v) + rate - 0.1 * v

    def loss(u: Any, v: Any, feed: Any) -> Any:
        for _ in range(steps):
            u, v = step(np, u, v, feed)
        return np.sum(u * v)

    def in_jax(jnp: Any, lax: Any, u: Any, v: Any, feed: Any) -> Any:
        u, v = lax.scan(lambda s, _: (step(jnp, *s, feed), None), (u, v), length=steps)[0]
        return jnp.sum(u * v)

    return loss, in_jax, [*rng.uniform(0.2, 0.6, (2, 96, 96)), np.array(0.04)]


def implied_volatility() -> Model:
    """Newton's method for each of many prices, until it converges."""

    def price(xp: Any, sigma: Any) -> Any:
        return xp.tanh(0.4 * sigma) + 0.01 * sigma

    def slope(xp: Any, sigma: Any) -> Any:
        return 0.4 / xp.cosh(0.4 * sigma) ** 2 + 0.01

    def loss(prices: Any) -> Any:
        total = 0.0
        for wanted in prices:
            sigma = 0.5
            while abs(error := price(math, sigma) - wanted) > 1e-12:
                sigma -= error / slope(math, sigma)
            total += sigma**2
        return total

    def in_jax(jnp: Any, lax: Any, prices: Any) -> Any:
        """JAX cannot differentiate a `while`, so all take the six steps that the slowest needs."""

        def step(sigma: Any, _: None) -> Any:
            return sigma - (price(jnp, sigma) - prices) / slope(jnp, sigma), None

        return jnp.sum(lax.scan(step, jnp.full_like(prices, 0.5), length=6)[0] ** 2)

    return loss, in_jax, [rng.uniform(0.02, 0.6, 20_000)]


MAKERS = orbits, diffusion, alignment, hidden_states, reaction, implied_volatility
MODELS = {make.__name__: make() for make in MAKERS}


def gradient(library: str, name: str) -> Callable[[], Any]:
    loss, in_jax, arrays = MODELS[name]
    everything = tuple(range(len(arrays)))
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        rewrite = functools.partial(in_jax, jax.numpy, jax.lax)
        fast, given = jax.jit(jax.value_and_grad(rewrite, everything)), jax.device_put(arrays)
        return lambda: jax.block_until_ready(fast(*given))[1]
    import gradsmith as gs

    both = gs.func.value_and_grad(gs.compile(loss, backend="c", fullgraph=True), everything)
    return lambda: both(*arrays)[1]


def steps(library: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    return ((name, gradient(library, name)) for name in MODELS)


def first_calls(name: str) -> list[float]:
    """In new processes: with an empty cache, and then with what that left there."""
    with tempfile.TemporaryDirectory() as cache:
        command, settings = [sys.executable, __file__, "first", name], {"GRADSMITH_CACHE": cache}
        return [float(subprocess.check_output(command, env=os.environ | settings)) for _ in "12"]


def main() -> None:
    if sys.argv[1:2] == ["first"]:
        call, start = gradient("gradsmith", sys.argv[2]), time.perf_counter()
        call()
        return print(time.perf_counter() - start)
    best = compare(["jax", "gradsmith"], steps)
    print("| Model | jax.jit, ms | gradsmith, ms | Ratio | First call, s | From the cache, s |")
    print("|---|---|---|---|---|---|")
    for name, times in best.items():
        theirs, ours, (cold, warm) = times["jax"], times["gradsmith"], first_calls(name)
        figures = (
            f"{theirs * 1e3:.1f} | {ours * 1e3:.2f} | {theirs / ours:.1f} | {cold:.1f} | {warm:.2f}"
        )
        print(f"| {name.replace('_', ' ')} | {figures} |")


if __name__ == "__main__":
    main()
