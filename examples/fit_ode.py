"""Fit an epidemic model to case counts, with standard errors from the Hessian.

    python examples/fit_ode.py [--plot fit.png]

The model is plain NumPy and SciPy, `solve_ivp` included. Only `func` knows of derivatives.
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

from gradsmith import func

POPULATION, DAYS = 10_000, 40
TRUTH = {"infection rate": 0.6, "recovery rate": 0.2, "first cases": 8.0}


def simulate(log_parameters: Any) -> Any:
    """The number of people who are ill on each day of an SIR epidemic."""
    infection, recovery, first = np.exp(log_parameters)

    def slope(day: Any, state: Any) -> Any:
        susceptible, ill = state
        new_cases = infection * susceptible * ill / POPULATION
        return [-new_cases, new_cases - recovery * ill]

    start, days = [POPULATION - first, first], np.arange(DAYS + 1)
    return solve_ivp(slope, (0, DAYS), start, t_eval=days, rtol=1e-8, atol=1e-8).y[1]


def negative_log_likelihood(log_parameters: Any, counts: Any) -> Any:
    """Counts are Poisson about the model."""
    return -stats.poisson.logpmf(counts, simulate(log_parameters)).sum()


def fit(counts: Any) -> tuple[Any, Any]:
    """The logarithms of the best parameters, and their covariance."""
    objective = func.value_and_grad(negative_log_likelihood)
    start, bounds = np.log([0.5, 0.25, 5.0]), np.log([(0.05, 2), (0.05, 1), (1, 100)])
    result = minimize(objective, start, args=(counts,), jac=True, bounds=bounds, tol=1e-12)
    return result.x, np.linalg.inv(func.hessian(negative_log_likelihood)(result.x, counts))


def plot(path: str, counts: Any, best: Any, covariance: Any) -> None:
    from matplotlib.figure import Figure

    curve, jacobian = simulate(best), func.jacfwd(simulate)(best)
    band = 2 * np.sqrt(np.einsum("di,ij,dj->d", jacobian, covariance, jacobian))
    days = np.arange(DAYS + 1)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(days, counts, "k.", label="counts")
    axes.plot(days, curve, label="fitted model")
    axes.fill_between(days, curve - band, curve + band, alpha=0.3, label="two standard errors")
    axes.set(xlabel="day", ylabel="people ill")
    axes.legend()
    figure.savefig(path, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Fit an SIR epidemic to simulated counts.")
    parser.add_argument("--plot", metavar="FILE", help="draw the fit (needs matplotlib)")
    options = parser.parse_args(arguments)
    counts = np.random.default_rng(0).poisson(simulate(np.log(list(TRUTH.values()))))
    best, covariance = fit(counts)
    errors = np.exp(best) * np.sqrt(np.diag(covariance))
    for (name, truth), estimate, error in zip(TRUTH.items(), np.exp(best), errors, strict=True):
        print(f"{name:<15}{estimate:8.4f} +- {error:.4f}   (true value {truth})")
    if options.plot:
        plot(options.plot, counts, best, covariance)


if __name__ == "__main__":
    main()
