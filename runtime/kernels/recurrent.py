"""The loops over time of LSTMs and GRUs. Arrays are (time, batch, features)."""

from __future__ import annotations

from typing import Any

import numpy as np


def _to_sigmoid(x: np.ndarray) -> None:
    x *= 0.5
    np.tanh(x, out=x)
    x *= 0.5
    x += 0.5


def lstm(
    gates: np.ndarray, hidden: np.ndarray, cell: np.ndarray, weight: np.ndarray
) -> tuple[Any, Any]:
    width = cell.shape[-1]
    hiddens, cells = (np.empty((len(gates), *cell.shape), cell.dtype) for _ in range(2))
    # sigmoid(x) = (1 + tanh(x / 2)) / 2, so that one tanh serves all four gates.
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], cell.dtype), width)
    shift, work = 1 - scale, np.empty(gates.shape[1:], cell.dtype)
    admit, forget, candidate, emit = (work[:, i * width : (i + 1) * width] for i in range(4))
    for t in range(len(gates)):
        np.matmul(hidden, weight.T, out=work)
        work += gates[t]
        work *= scale
        np.tanh(work, out=work)
        work *= scale
        work += shift
        cell = np.multiply(forget, cell, out=cells[t])
        cell += admit * candidate
        hidden = np.tanh(cell, out=hiddens[t])
        hidden *= emit
    return hiddens, cells


def lstm_sweep(
    grad_hiddens: np.ndarray,
    grad_cells: np.ndarray,
    slopes: np.ndarray,
    through: np.ndarray,
    forget: np.ndarray,
    weight: np.ndarray,
) -> tuple[Any, Any, Any]:
    steps, batch, width = through.shape
    slopes = slopes.reshape(steps, batch, 4, width)
    gates = np.empty(slopes.shape, slopes.dtype)
    hidden, cell = (np.zeros((batch, width), slopes.dtype) for _ in range(2))
    for t in reversed(range(steps)):
        hidden += grad_hiddens[t]
        cell += grad_cells[t]
        cell += hidden * through[t]
        np.multiply(slopes[t, :, :3], cell[:, None], out=gates[t, :, :3])
        np.multiply(slopes[t, :, 3], hidden, out=gates[t, :, 3])
        cell *= forget[t]
        np.matmul(gates[t].reshape(batch, 4 * width), weight, out=hidden)
    return gates.reshape(steps, batch, 4 * width), hidden, cell


def gru(gates: np.ndarray, hidden: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> Any:
    width = hidden.shape[-1]
    hiddens = np.empty((len(gates), *hidden.shape), hidden.dtype)
    for t in range(len(gates)):
        own = hidden @ weight.T
        if bias is not None:
            own += bias
        both = own[:, : 2 * width] + gates[t, :, : 2 * width]
        _to_sigmoid(both)
        new = both[:, :width] * own[:, 2 * width :]
        new += gates[t, :, 2 * width :]
        np.tanh(new, out=new)
        hidden = np.subtract(hidden, new, out=hiddens[t])
        hidden *= both[:, width:]
        hidden += new
    return hiddens


def gru_sweep(
    grad: np.ndarray, slopes: np.ndarray, keep: np.ndarray, weight: np.ndarray
) -> tuple[Any, Any]:
    steps, batch, width = keep.shape
    slopes = slopes.reshape(steps, batch, 3, width)
    totals, hidden = np.empty(keep.shape, keep.dtype), np.zeros((batch, width), keep.dtype)
    for t in reversed(range(steps)):
        total = np.add(hidden, grad[t], out=totals[t])
        hidden = (slopes[t] * total[:, None]).reshape(batch, 3 * width) @ weight
        hidden += total * keep[t]
    return totals, hidden
