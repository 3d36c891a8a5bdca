"""The gradient of a 200-step ODE fit: an exported module beside an adjoint written by hand.

    python benchmarks/export_ode.py

It exits with 1 if the export takes more than 1.5 times as long, or if the two disagree.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import gradsmith as gs

STEPS, DT, LIMIT = 200, 0.02, 1.5
OBSERVED = np.random.default_rng(0).uniform(0.5, 3.0, STEPS)


def loss(rates: Any) -> Any:
    """Runge-Kutta steps of a predator-prey model, against counts of the prey."""
    a, b, c, d = rates

    def slope(u: Any, v: Any) -> tuple[Any, Any]:
        meetings = u * v
        return a * u - b * meetings, d * meetings - c * v

    def step(state: Any, _: None) -> tuple[Any, Any]:
        u, v = state
        u1, v1 = slope(u, v)
        u2, v2 = slope(u + DT / 2 * u1, v + DT / 2 * v1)
        u3, v3 = slope(u + DT / 2 * u2, v + DT / 2 * v2)
        u4, v4 = slope(u + DT * u3, v + DT * v3)
        u = u + DT / 6 * (u1 + 2 * u2 + 2 * u3 + u4)
        v = v + DT / 6 * (v1 + 2 * v2 + 2 * v3 + v4)
        return (u, v), u

    _, prey = gs.func.scan(step, (1.0, 1.0), length=STEPS)
    return np.sum((prey - OBSERVED) ** 2)


def by_hand(rates: Any) -> tuple[Any, tuple[Any]]:
    """The discrete adjoint on Python floats. It keeps every stage, so nothing is computed twice."""
    a, b, c, d = rates.tolist()
    half, sixth, third = DT / 2, DT / 6, DT / 3

    def slope(u: float, v: float) -> tuple[float, float]:
        meetings = u * v
        return a * u - b * meetings, d * meetings - c * v

    u = v = 1.0
    stages, prey = [], []
    for _ in range(STEPS):
        u1, v1 = slope(u, v)
        p2, q2 = u + half * u1, v + half * v1
        u2, v2 = slope(p2, q2)
        p3, q3 = u + half * u2, v + half * v2
        u3, v3 = slope(p3, q3)
        p4, q4 = u + DT * u3, v + DT * v3
        u4, v4 = slope(p4, q4)
        stages.append((u, v, p2, q2, p3, q3, p4, q4))
        u += sixth * (u1 + 2 * u2 + 2 * u3 + u4)
        v += sixth * (v1 + 2 * v2 + 2 * v3 + v4)
        prey.append(u)
    errors = np.array(prey) - OBSERVED
    ga = gb = gc = gd = gu = gv = 0.0

    def pull(u: float, v: float, du: float, dv: float) -> tuple[float, float]:
        nonlocal ga, gb, gc, gd
        meetings, by_meetings = u * v, d * dv - b * du
        ga += du * u
        gb -= du * meetings
        gc -= dv * v
        gd += dv * meetings
        return a * du + by_meetings * v, by_meetings * u - c * dv

    for (u, v, p2, q2, p3, q3, p4, q4), seed in zip(
        stages[::-1], (2 * errors).tolist()[::-1], strict=True
    ):
        gu += seed
        u4, v4 = pull(p4, q4, sixth * gu, sixth * gv)
        u3, v3 = pull(p3, q3, third * gu + DT * u4, third * gv + DT * v4)
        u2, v2 = pull(p2, q2, third * gu + half * u3, third * gv + half * v3)
        u1, v1 = pull(u, v, sixth * gu + half * u2, sixth * gv + half * v2)
        gu += u1 + u2 + u3 + u4
        gv += v1 + v2 + v3 + v4
    return errors @ errors, (np.array([ga, gb, gc, gd]),)


def seconds(function: Callable[[Any], Any], rates: Any) -> float:
    start = time.perf_counter()
    function(rates)
    return time.perf_counter() - start


def main() -> int:
    rates = np.array([1.5, 1.0, 3.0, 1.0])
    module: dict[str, Any] = {}
    exec(gs.export(loss, rates), module)
    exported = module["value_and_grad"]
    agree = all(map(np.allclose, exported(rates), by_hand(rates)))
    rounds = [(seconds(exported, rates), seconds(by_hand, rates)) for _ in range(300)]
    ours, theirs = np.min(rounds, axis=0)
    print(
        f"exported {ours * 1e6:.0f} us, by hand {theirs * 1e6:.0f} us: {ours / theirs:.2f} times "
        f"as long (at most {LIMIT}){'' if agree else ', and they DISAGREE'}"
    )
    return int(not agree or ours > LIMIT * theirs)


if __name__ == "__main__":
    sys.exit(main())
