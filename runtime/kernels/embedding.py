"""Looking up rows of a table, and adding rows back into one."""

import math

import numpy as np

from runtime.kernels import buffers, indexing, layouts

_WIDE = 128  # Elements of a row. From here on, sorting the indices beats `np.add.at` on elements.


def embedding(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    if table.ndim != 2:
        raise ValueError(f"the weight must be a matrix, got shape {table.shape}")
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, got {indices.dtype}")
    if indices.size and not 0 <= indices.min() <= indices.max() < len(table):
        wrong = indices[(indices < 0) | (indices >= len(table))][0]
        raise IndexError(f"index {wrong} is out of range for {len(table)} rows")
    return indexing.take(table, np.asarray(indices), 0)


def embedding_backward(grad: np.ndarray, indices: np.ndarray, rows: int) -> np.ndarray:
    """The transpose of `embedding`."""
    result = buffers.zeros((rows, grad.shape[-1]), grad.dtype)
    add_rows(result, grad, indices)
    return result


def add_rows(total: np.ndarray, grad: np.ndarray, indices: np.ndarray) -> None:
    """Add into `total`, as a patch does."""
    if grad.shape[-1] < _WIDE:
        return indexing.add_indexed(total, grad, [indices])
    grad = layouts.as_matrix(grad, indices.size, grad.shape[-1])
    indices = indices.reshape(-1)
    order = np.argsort(indices, kind="stable")
    targets, starts, counts = np.unique(indices[order], return_index=True, return_counts=True)
    # Few indices can be frequent, and each is summed alone. The rest are added in rounds, the k-th
    # occurrences of all together. Either loop is at most as long as the square root of the count.
    frequent = counts > math.isqrt(len(indices))
    for target, start, count in zip(
        targets[frequent], starts[frequent], counts[frequent], strict=True
    ):
        total[target] += grad[order[start : start + count]].sum(0)
    by_count = np.flatnonzero(~frequent)[np.argsort(-counts[~frequent], kind="stable")]
    targets, starts, counts = targets[by_count], starts[by_count], counts[by_count]
    sums = indexing.take(grad, order[starts], 0)
    for k in range(1, counts.max(initial=0)):
        active = np.count_nonzero(counts > k)
        sums[:active] += indexing.take(grad, order[starts[:active] + k], 0)
    total[targets] += sums


def bag_numbers(offsets: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` indices, the bag that it falls in. Bags start at `offsets`."""
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu":
        raise TypeError("embedding_bag: offsets must be a 1D tensor of integers")
    if len(offsets) and (offsets[0] != 0 or offsets[-1] > count or np.any(np.diff(offsets) < 0)):
        raise ValueError(f"embedding_bag: offsets must rise from 0 to at most {count}")
    return np.maximum(np.searchsorted(offsets, np.arange(count), "right") - 1, 0)


def bag_argmax(rows: np.ndarray, bags: np.ndarray, count: int) -> np.ndarray:
    """For each bag and column, the first row with the maximum. An empty bag gets `len(rows)`."""
    winners = np.full((count, rows.shape[1]), len(rows))
    for bag in np.unique(bags[bags < count]):
        members = np.flatnonzero(bags == bag)
        winners[bag] = members[rows[members].argmax(0)]
    return winners
