"""Learn a Gaussian process's hyperparameters from its marginal likelihood.

    python examples/gaussian_process.py

The data depend on two of three inputs, and the fitted length scales find out which.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from gradsmith import func

NOISE = 0.1


def kernel(theta: Any, first: Any, second: Any) -> Any:
    """Squared-exponential covariances. `theta` has the logs of amplitude, noise and lengths."""
    gaps = (first[:, None] - second) / np.exp(theta[2:])
    return np.exp(2 * theta[0] - 0.5 * (gaps**2).sum(axis=-1))


def factored(theta: Any, inputs: Any) -> Any:
    covariance = kernel(theta, inputs, inputs)
    covariance[np.diag_indices(len(inputs))] += np.exp(2 * theta[1])
    return cho_factor(covariance, lower=True)


def negative_log_evidence(theta: Any, inputs: Any, outputs: Any) -> Any:
    factor = factored(theta, inputs)
    return 0.5 * outputs @ cho_solve(factor, outputs) + np.log(np.diag(factor[0])).sum()


def predict(points: Any, theta: Any, inputs: Any, outputs: Any) -> Any:
    return kernel(theta, points, inputs) @ cho_solve(factored(theta, inputs), outputs)


def truth(points: Any) -> Any:
    return np.sin(2 * points[:, 0]) + 0.5 * points[:, 1] ** 2


def fit(inputs: Any, outputs: Any) -> Any:
    objective, start = func.value_and_grad(negative_log_evidence), np.zeros(2 + inputs.shape[1])
    bounds = [(-4, 5)] * len(start)
    return minimize(objective, start, args=(inputs, outputs), jac=True, bounds=bounds).x


def main() -> None:
    rng = np.random.default_rng(0)
    inputs, unseen = rng.uniform(-2, 2, (2, 80, 3))
    outputs = truth(inputs) + NOISE * rng.normal(size=len(inputs))
    theta = fit(inputs, outputs)
    misses = predict(unseen, theta, inputs, outputs) - truth(unseen)
    print(f"noise          {np.exp(theta[1]):.3f}   (true value {NOISE})")
    print(f"length scales  {np.exp(theta[2:]).round(2)}")
    print(f"error on unseen points  {np.sqrt(np.mean(misses**2)):.3f}")
    # The same code is differentiable in its other arguments too.
    slope = func.grad(lambda point: predict(point[None], theta, inputs, outputs)[0])(np.zeros(3))
    print(f"slope at the origin     {slope.round(2)}   (true value [2 0 0])")


if __name__ == "__main__":
    main()
