"""Finds out whether a callback that cannot be traced reads what its earlier calls have left."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence

import numpy as np

from gradsmith._transforms._implicit import Array
from runtime.kernels.implicit import NoDerivative

_MOST = 48  # Calls that are kept. They are evenly spread, and at least half as many.


class Memory:
    """Some of SciPy's calls of a function. A relay or a delay answers them otherwise later."""

    def __init__(self, function: object) -> None:
        self.function = function
        self._calls: list[tuple[Callable[[], Array], Array]] = []
        self._count, self._stride = 0, 1

    def note(self, again: Callable[..., Array], given: Sequence[object], result: object) -> None:
        self._count += 1
        if self._stride and not self._count % self._stride:
            first = [copy.copy(x) for x in given[:2]]  # The time and the state.
            self._calls.append((functools.partial(again, *first, *given[2:]), np.array(result)))
            if len(self._calls) == _MOST:
                self._calls, self._stride = self._calls[1::2], 2 * self._stride

    def refuse(self) -> None:
        """Makes the calls again, in another order."""
        self._stride = 0
        order = np.random.default_rng(0).permutation(len(self._calls))
        pairs = [
            (np.ravel(old), np.ravel(call())) for call, old in map(self._calls.__getitem__, order)
        ]
        sizes = np.array([np.abs(old).max(initial=0) for old, _ in pairs])
        usual = 1e-6 * np.median(sizes) if pairs else 0
        for old, new in pairs:  # An inner solver that starts from its last answer does no harm.
            if np.any(np.abs(new - old) > 1e-2 * np.abs(old) + 1e-4 * np.abs(old).max() + usual):
                raise NoDerivative(
                    "the right side gives different results for the same arguments. Make what it "
                    "remembers a part of the state, or end the integration where it switches"
                )
