"""The loops over time of LSTMs and GRUs. Arrays are (time, batch, features).

A step works gate by gate, on arrays (gate, batch, features) that stay in the cache. Each gate is then
dense, and its product is small enough that BLAS does not pack the weight again.
"""

import numpy as np

from runtime.kernels import buffers, dense

_JOINED_FROM = 8  # Steps and samples. With fewer, the input's share is better as one product.
_UNPACKED = 10**6  # Multiplications up to which OpenBLAS reads a weight where it lies.
_TILE = 8  # Samples.


def _by_gate(x: np.ndarray, count: int) -> np.ndarray:
    """A view with the gates' axis before the batch."""
    return x.reshape(*x.shape[:-1], count, x.shape[-1] // count).swapaxes(-2, -3)


def _empty(like: np.ndarray, *leading: int) -> np.ndarray:
    return buffers.empty((*leading, *like.shape), like.dtype)


def lstm(
    x: np.ndarray,
    hidden: np.ndarray,
    cell: np.ndarray,
    entering: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """sigmoid(z) is (1 + tanh(z / 2)) / 2, so that one tanh serves all four gates."""
    steps, (batch, width) = len(x), cell.shape
    hiddens, cells, kept = _empty(cell, steps), _empty(cell, steps), _empty(cell, steps, 4)
    scale, shift, spare = _empty(cell, 3, 4)
    scale[...], shift[...] = 0.5, 0.5
    scale[2], shift[2] = 1, 0
    if is_joined := min(steps, batch) >= _JOINED_FROM:
        # One product takes the state, the input and a 1 for the bias.
        joined = buffers.empty((steps, batch, width + x.shape[2] + 1), x.dtype)
        blocks = buffers.empty((4, joined.shape[2], width), x.dtype)
        joined[..., width:-1], joined[..., -1] = x, 1
        blocks[:, :width], blocks[:, width:-1] = _by_gate(weight.T, 4), _by_gate(entering.T, 4)
        blocks[:, -1] = 0 if bias is None else bias.reshape(4, width)
        blocks *= scale[:, :1, :1]
    else:
        given, blocks = _by_gate(dense.linear(x, entering, bias), 4), _by_gate(weight.T, 4)
    for t, opened in enumerate(kept):
        if is_joined:
            joined[t, :, :width] = hidden
            np.matmul(joined[t], blocks, spare)
        else:
            np.add(np.matmul(hidden, blocks, spare), given[t], spare)
            spare *= scale
        np.tanh(spare, opened)
        opened *= scale
        opened += shift
        cell = np.multiply(opened[1], cell, cells[t])
        cell += np.multiply(opened[0], opened[2], spare[0])
        hidden = np.tanh(cell, hiddens[t])
        hidden *= opened[3]
    return hiddens, cells, kept


def lstm_backward(
    grad_hiddens: np.ndarray,
    grad_cells: np.ndarray,
    cell: np.ndarray,
    weight: np.ndarray,
    hiddens: np.ndarray,
    cells: np.ndarray,
    kept: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    batch, width = cell.shape
    to_gates = buffers.empty((len(kept), batch, 4 * width), cell.dtype)
    placed = _by_gate(to_gates, 4)
    weight = buffers.copy(weight) if len(kept) >= _JOINED_FROM else weight  # Now it is aligned.
    slopes, parts, (to_hidden, to_cell, _, _) = _empty(cell, 3, 4)
    is_tiled = batch % _TILE == 0 and _TILE * weight.size <= _UNPACKED < batch * weight.size
    tiles = (batch // _TILE, _TILE) if is_tiled else (batch,)
    rows, product = to_gates.reshape(len(kept), *tiles, 4 * width), to_hidden.reshape(*tiles, width)
    to_hidden[...] = to_cell[...] = 0
    of_admit, of_forget, of_candidate, of_emit = parts
    of_tanh, one = slopes[2], np.ones((), cell.dtype)
    for t in reversed(range(len(kept))):
        opened = kept[t]
        to_hidden += grad_hiddens[t]
        to_cell += grad_cells[t]
        np.tanh(cells[t], of_emit)
        of_emit *= to_hidden
        to_hidden *= opened[3]
        to_hidden -= np.multiply(of_emit, hiddens[t], of_admit)
        to_cell += to_hidden
        np.multiply(to_cell, opened[2], of_admit)
        np.multiply(to_cell, cells[t - 1] if t else cell, of_forget)
        np.multiply(to_cell, opened[0], of_candidate)
        to_cell *= opened[1]
        np.subtract(one, opened, slopes)
        of_candidate *= of_tanh  # Its slope is (1 - x)(1 + x), and a sigmoid's is (1 - x) x.
        slopes *= opened
        np.add(one, opened[2], of_tanh)
        slopes *= parts
        placed[t] = slopes
        np.matmul(rows[t], weight, product)
    return to_gates, to_hidden, to_cell


def gru(
    gates: np.ndarray, hidden: np.ndarray, weight: np.ndarray, bias: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    steps, blocks, given = len(gates), _by_gate(weight.T, 3), _by_gate(gates, 3)
    blocks = buffers.copy(blocks) if steps > 1 else blocks
    hiddens, kept = _empty(hidden, steps), _empty(hidden, steps, 4)
    shifts, half = _empty(hidden, 3), np.full((), 0.5, hidden.dtype)
    shifts[...] = 0 if bias is None else _by_gate(bias[None], 3)
    for t, (reset, keep, own, new) in enumerate(kept):
        np.add(np.matmul(hidden, blocks, kept[t, :3]), shifts, kept[t, :3])
        both = np.add(kept[t, :2], given[t, :2], kept[t, :2])
        both *= half
        np.tanh(both, both)
        both *= half
        both += half
        np.multiply(reset, own, new)
        new += given[t, 2]
        np.tanh(new, new)
        hidden = np.subtract(hidden, new, hiddens[t])
        hidden *= keep
        hidden += new
    return hiddens, kept


def gru_backward(
    grad: np.ndarray, weight: np.ndarray, hiddens: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the input's share of the gates, of the state's, and of the first state."""
    steps, batch, width = hiddens.shape
    to_gates, to_own = (buffers.empty((steps, batch, 3 * width), kept.dtype) for _ in range(2))
    given, placed = _by_gate(to_gates, 3), _by_gate(to_own, 3)
    blocks, one = weight.reshape(3, width, width), np.ones((), kept.dtype)
    to_hidden = np.zeros((batch, width), kept.dtype)
    slopes, parts = _empty(to_hidden, 2, 4)
    of_reset, of_keep, of_own, of_new = slopes
    for t in reversed(range(steps)):
        reset, keep, own, new = kept[t]
        to_hidden += grad[t]
        np.subtract(one, kept[t, :2], slopes[:2])
        of_keep *= to_hidden
        np.subtract(one, np.multiply(new, new, of_new), of_new)
        of_new *= of_keep
        of_keep *= np.subtract(hiddens[t], new, of_own)
        of_reset *= np.multiply(of_new, reset, of_own)
        of_reset *= own
        placed[t], given[t, :2], given[t, 2] = slopes[:3], slopes[:2], of_new
        np.matmul(slopes[:3], blocks, parts[:3])
        np.multiply(to_hidden, keep, parts[3])
        np.add.reduce(parts, 0, out=to_hidden)
    return to_gates, to_own, to_hidden
