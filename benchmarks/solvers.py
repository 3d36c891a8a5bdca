"""What a gradient through one of SciPy's solvers costs, as a multiple of the plain call.

python benchmarks/solvers.py [ode] [poisson]
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from scipy import integrate, sparse
from scipy.sparse.linalg import splu, spsolve

import gradsmith as gs
from gradsmith import func

FREQUENCIES = np.linspace(0, 3, 1000)
HOURS = np.linspace(0, 10, 21)


def predators(rates):
    def slope(t, y, a, b, c, d):
        return [a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]]

    return integrate.solve_ivp(slope, (0, 10), [1.0, 1.0], args=tuple(rates), rtol=1e-6).y[0, -1]


def observed_predators(rates):
    def slope(t, y, a, b, c, d):
        return [a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]]

    found = integrate.solve_ivp(slope, (0, 10), [1, 1], t_eval=HOURS, args=tuple(rates), rtol=1e-6)
    return np.sum((found.y - 2) ** 2)


def driven_pendulum(amplitudes):
    def slope(t, y):
        return [y[1], amplitudes @ np.cos(FREQUENCIES * t) - np.sin(y[0])]

    return integrate.solve_ivp(slope, (0, 10), [1.0, 0.0], rtol=1e-6).y[0, -1]


def ring(rates):
    def slope(t, y):
        return rates * (np.roll(y, 1) - y) + y * (1 - y)

    return np.sum(integrate.solve_ivp(slope, (0, 10), FREQUENCIES / 30, rtol=1e-6).y[:, -1] ** 2)


def seconds(function, x, rounds):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        function(x)
        times.append(time.perf_counter() - start)
    return min(times)


def odes():
    print(f"{'solve_ivp':<44}{'plain':>9}{'eager':>8}{'NumPy':>8}{'C':>8}")
    for name, function, x in [
        ("4 parameters", predators, np.array([1.5, 1, 3, 1])),
        ("4 parameters, 21 observations", observed_predators, np.array([1.5, 1, 3, 1])),
        ("1,000 parameters, 2 states", driven_pendulum, np.full(1000, 1e-3)),
        ("1,000 parameters, 1,000 states", ring, 1 + FREQUENCIES),
    ]:
        forms = function, gs.compile(function), gs.compile(function, backend="c")
        calls = function, *map(func.grad, forms)
        plain, *others = np.min([[seconds(call, x, 2) for call in calls] for _ in range(8)], 0)
        ratios = "".join(f"{taken / plain:8.2f}" for taken in others)
        print(f"{name:<44}{1000 * plain:6.1f} ms{ratios}")


def laplacian(side):
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side, side))
    return sparse.kronsum(line, line, "csc")


def poisson_run(side, what):
    """In a process of its own, since SuperLU's memory shows only in the resident size."""
    matrix, x = laplacian(side), np.full(side**2, 1e-3)

    def total(absorption, matrix):
        return spsolve(matrix + sparse.diags(absorption), np.ones(len(absorption))).sum()

    if what == "factors":
        return splu(matrix + sparse.diags(x)).nnz
    function = func.grad(total) if what == "gradient" else total
    function(x[:9], laplacian(3))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    taken = seconds(lambda x: function(x, matrix), x, 1)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return taken, grown * (1 if sys.platform == "darwin" else 1024)


def poisson():
    for side in (250, 500):
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            plain, ours, entries = pool.map(
                poisson_run, [side] * 3, ["plain", "gradient", "factors"]
            )
        print(
            f"spsolve, {side**2:>7,} unknowns: {plain[0]:.2f} s and {plain[1] / 1e6:.0f} MB plain. "
            f"The gradient takes {ours[0] / plain[0]:.2f} times that time and {ours[1] / 1e6:.0f} "
            f"MB, or {ours[1] / entries:.0f} bytes for each entry of the factors"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["ode", "poisson"]:
        {"ode": odes, "poisson": poisson}[part]()
