"""Small pieces of the calls that compiled and exported code makes with functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def event(function: Callable[..., Any], **attributes: object) -> Callable[..., Any]:
    """SciPy reads an event's options from attributes of its function."""

    def marked(*arguments: object) -> Any:
        return function(*arguments)

    vars(marked).update(attributes)
    return marked


def each(
    function: Callable[..., Sequence[np.ndarray]],
    shapes: Sequence[tuple[int, ...]],
    stacked: int,
    *rows: np.ndarray,
) -> list[np.ndarray]:
    """A function of one row of each array. Its first outputs are stacked, and the rest summed."""
    found = [np.zeros((len(rows[0]),) * (at < stacked) + shape) for at, shape in enumerate(shapes)]
    for row, given in enumerate(zip(*rows, strict=True)):
        for at, part in enumerate(function(*given)):
            found[at][row if at < stacked else ...] += part
    return found
