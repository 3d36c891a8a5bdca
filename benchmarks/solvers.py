"""What a gradient through one of SciPy's solvers costs, as a multiple of the plain call."""

import time

import numpy as np
from scipy import integrate, sparse
from scipy.sparse.linalg import spsolve

from gradsmith import func

SIDE = 500
LINE = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (SIDE, SIDE))
LAPLACIAN = sparse.kronsum(LINE, LINE, "csc")
FREQUENCIES = np.linspace(0, 3, 1000)


def poisson(absorption):
    return spsolve(LAPLACIAN + sparse.diags(absorption), np.ones(SIDE**2)).sum()


def predators(rates):
    def slope(t, y, a, b, c, d):
        return [a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]]

    return integrate.solve_ivp(slope, (0, 10), [1.0, 1.0], args=tuple(rates), rtol=1e-6).y[0, -1]


def driven_pendulum(amplitudes):
    def slope(t, y):
        return [y[1], amplitudes @ np.cos(FREQUENCIES * t) - np.sin(y[0])]

    return integrate.solve_ivp(slope, (0, 10), [1.0, 0.0], rtol=1e-6).y[0, -1]


def seconds(function, x, rounds):
    times = []
    for _ in range(rounds):
        start = time.process_time()
        function(x)
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    for name, function, x, rounds in [
        ("solve_ivp, 4 parameters", predators, np.array([1.5, 1, 3, 1]), 3),
        ("solve_ivp, 1,000 parameters", driven_pendulum, np.full(1000, 1e-3), 3),
        ("spsolve, 250,000 unknowns", poisson, np.full(SIDE**2, 1e-3), 2),
    ]:
        plain, gradient = (seconds(f, x, rounds) for f in (function, func.grad(function)))
        print(f"{name:<30}{plain:8.3f} s plain, and {gradient / plain:5.2f} times that")
