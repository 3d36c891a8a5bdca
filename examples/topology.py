"""Find the stiffest cantilever that a given amount of material can make.

    python examples/topology.py [--plot beam.png]

The finite elements are plain NumPy and SciPy. The gradient reuses the factors of the sparse solve.
"""

from __future__ import annotations

import argparse
import itertools
from typing import Any

import numpy as np
from scipy import ndimage, optimize, sparse
from scipy.sparse.linalg import spsolve

from gradsmith import func

POISSON, SHARE = 0.3, 0.4  # The material's ratio, and how much of the rectangle it may fill.
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def element_stiffness() -> Any:
    """Of a unit square in plane stress, by Gauss's rule."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    signs, total = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in itertools.product([-(3**-0.5), 3**-0.5], repeat=2):
        by_x, by_y = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = by_x
        strain[1, 1::2] = strain[2, ::2] = by_y
        total += strain.T @ law @ strain / 4
    return total


STIFFNESS = element_stiffness()


def smoothed(design: Any) -> Any:
    """The density of each element. Smoothing keeps the optimiser from making a chequerboard."""
    return ndimage.gaussian_filter(design, 0.8)


def compliance(design: Any) -> Any:
    """How far a unit load bends the free end of a beam that is clamped on its left."""
    width, height = design.shape
    nodes = np.arange((width + 1) * (height + 1)).reshape(width + 1, height + 1)
    corners = np.stack([nodes[x : x + width, y : y + height] for x, y in CORNERS], -1)
    freedoms = (2 * corners[..., None] + np.arange(2)).reshape(-1, 8)
    rows, columns = np.repeat(freedoms, 8, 1).ravel(), np.tile(freedoms, 8).ravel()
    entries = np.outer(1e-6 + smoothed(design) ** 3, STIFFNESS).ravel()
    matrix = sparse.coo_array((entries, (rows, columns))).tocsc()
    load = np.zeros(2 * nodes.size)
    load[2 * nodes[-1, height // 2] + 1] = -1
    free = slice(2 * (height + 1), None)
    return load[free] @ spsolve(matrix[free, free], load[free])


def updated(design: Any, gradient: Any) -> Any:
    """Moves material to where it stiffens most, at the price that keeps its amount."""

    def at(log_price: float) -> Any:
        wanted = design * np.sqrt(np.maximum(-gradient, 0) / np.exp(log_price))
        return np.clip(np.clip(wanted, design - 0.2, design + 0.2), 1e-3, 1)

    return at(optimize.brentq(lambda log_price: at(log_price).mean() - SHARE, -40, 40))


def optimise(shape: tuple[int, int], steps: int) -> tuple[Any, list[float]]:
    """The last design, and the compliance before each step."""
    design, history = np.full(shape, SHARE), []
    for _ in range(steps):
        value, gradient = func.value_and_grad(compliance)(design)
        design = updated(design, gradient)
        history.append(value)
    return design, history


def plot(path: str, design: Any) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.imshow(smoothed(design).T, cmap="gray_r", origin="lower", vmin=0, vmax=1)
    axes.set(title="clamped on the left, loaded on the right", xticks=[], yticks=[])
    figure.savefig(path, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Optimise the shape of a cantilever.")
    parser.add_argument("--plot", metavar="FILE", help="draw the beam (needs matplotlib)")
    options = parser.parse_args(arguments)
    design, history = optimise((60, 30), 40)
    print(f"compliance {history[0]:.1f} when uniform, and {history[-1]:.1f} when optimised")
    if options.plot:
        plot(options.plot, design)


if __name__ == "__main__":
    main()
