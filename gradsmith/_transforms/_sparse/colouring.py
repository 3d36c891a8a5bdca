"""Rows that have no column in common can share a backward pass, and likewise columns a forward one.

A full column would give every row a colour of its own. So the fullest columns are taken by forward
passes, and the rows are coloured without them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

Indices = np.ndarray[Any, np.dtype[np.integer[Any]]]


class Colouring(NamedTuple):
    """How to find the entries of a pattern. A row or column that no pass needs has the colour -1."""

    pattern: sparse.csr_array
    rows: Indices
    columns: Indices
    # Where each entry stands among the results of the backward passes, and then the forward ones.
    places: Indices
    counts: tuple[int, int]  # The colours of the rows, and of the columns.


def coloured(pattern: sparse.csr_array, may_push: bool) -> Colouring:
    height, width = pattern.shape
    row, column = np.repeat(np.arange(height), np.diff(pattern.indptr)), pattern.indices
    counts = np.bincount(column, minlength=width)[column]
    limit = _best_limit(row, counts) if may_push else height
    is_pushed = counts > limit
    rows = _greedy(row[~is_pushed], column[~is_pushed], height, width)
    order = np.argsort(column[is_pushed], kind="stable")
    columns = _greedy(column[is_pushed][order], row[is_pushed][order], width, height)
    colours = int(rows.max(initial=-1)) + 1, int(columns.max(initial=-1)) + 1
    places = np.where(
        is_pushed,
        colours[0] * width + columns[column] * np.intp(height) + row,
        rows[row] * np.intp(width) + column,
    )
    return Colouring(pattern, rows, columns, places, colours)


def _best_limit(row: Indices, counts: Indices) -> int:
    """The most entries that a column may have and still be left to the rows."""
    most = int(counts.max(initial=0))

    def passes(limit: int) -> int:
        pushed = np.bincount(row[counts > limit]).max(initial=0)
        # Preparing forward passes costs about as much as two of them.
        return int(counts[counts <= limit].max(initial=0) + pushed + 2 * bool(pushed))

    return min([most, 0, *(1 << power for power in range(most.bit_length()))], key=passes)


def _greedy(lines: Indices, crossings: Indices, count: int, width: int) -> Indices:
    """The first colour for each line that none of its crossings has yet. `lines` is sorted."""
    ends = np.cumsum(np.bincount(lines, minlength=count)).tolist()
    met, taken, colours, start = crossings.tolist(), [0] * width, [-1] * count, 0
    for line, end in enumerate(ends):
        if end > start:
            own, start, used = met[start:end], end, 0
            for crossing in own:
                used |= taken[crossing]
            bit = ~used & (used + 1)
            colours[line] = bit.bit_length() - 1
            for crossing in own:
                taken[crossing] |= bit
    return np.array(colours, np.int32)
