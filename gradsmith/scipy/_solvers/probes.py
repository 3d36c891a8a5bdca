"""How a function moves with what it closes over, in a few random directions.

A rule that resolves a function need not resolve its derivative: `a * sin(50 * t)` is flat at a = 0.
So rules are refined until they resolve these probes too.
"""

from __future__ import annotations

import numpy as np

from gradsmith._transforms._implicit import Array
from gradsmith._transforms._linearisation import Linearisation
from runtime.dispatch.saved import buffers_of
from runtime.graph.nodes import Node
from runtime.graph.recording import mode

WIDTH = 8  # Values share this many probes, so that a large one seldom hides a small one.


class Probes:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._directions: dict[tuple[Node | int, int], tuple[int, Array]] = {}

    def _direction(self, source: Node | int, size: int) -> tuple[int, Array]:
        if (source, size) not in self._directions:
            column = len(self._directions) % WIDTH
            self._directions[source, size] = column, self._random.uniform(0.5, 1.5, size)
        return self._directions[source, size]

    def rows(self, call: Linearisation, seeds: Array) -> tuple[Array, Array]:
        """For each seed, its product with the Jacobian, and with the slope along each probe."""
        jacobian, slopes = [], np.zeros((len(seeds), WIDTH))
        for at, seed in enumerate(seeds):
            row, others = call.gradients(seed)
            jacobian.append(row)
            for edge, gradient in others.items():
                column, direction = self._direction(edge, gradient.size)
                total = direction @ gradient.ravel()
                slopes[at, column] += total.real + total.imag
        image = call.image
        for at, level in enumerate(reversed(mode.levels)):
            tangent, image = level.tangent(image), level.primal(image)
            for array in () if tangent is None else buffers_of(tangent._payload):
                batch = np.reshape(array, (-1, image.numel()))
                column, direction = self._direction(at, len(batch))
                slopes[:, column] += seeds @ (direction @ batch)
        return np.array(jacobian), slopes
