"""Batches of sequences of different lengths: padded, or packed for the recurrent layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith import _core as gs
from runtime.tensor import Tensor

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence(NamedTuple):
    """Time steps one after another. Step t has `batch_sizes[t]` rows, longest sequence first."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        return self._replace(data=self.data.to(*args, **kwargs))

    def cpu(self) -> PackedSequence:
        return self


def _integers(lengths: Any) -> list[int]:
    return [int(length) for length in lengths]


def _places(running: np.ndarray, order: np.ndarray) -> tuple[Tensor, Tensor]:
    """The (step, sequence) of each packed row, given which sorted sequences run at each step."""
    steps, ranks = np.nonzero(running)
    return gs.tensor(steps), gs.tensor(order[ranks])


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Drop the padding of a (time, batch, ...) tensor."""
    if batch_first:
        input = input.transpose(0, 1)
    sizes = np.array(_integers(lengths), dtype=np.int64)
    if not sizes.size or sizes.size != input.shape[1]:
        raise RuntimeError(f"got {sizes.size} lengths for a batch of {input.shape[1]} sequences")
    if sizes.min() < 1 or sizes.max() > input.shape[0]:
        raise RuntimeError(f"lengths must be from 1 to {input.shape[0]}, got {sizes.tolist()}")
    if enforce_sorted and (np.diff(sizes) > 0).any():
        raise RuntimeError(
            "`lengths` must be sorted in decreasing order, or pass enforce_sorted=False"
        )
    order = np.argsort(-sizes, kind="stable")
    running = np.arange(sizes.max())[:, None] < sizes[order]
    indices = () if enforce_sorted else (gs.tensor(order), gs.tensor(np.argsort(order)))
    return PackedSequence(input[_places(running, order)], gs.tensor(running.sum(1)), *indices)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the padded tensor and the lengths."""
    data, sizes = sequence.data, sequence.batch_sizes.numpy()
    steps, batch = len(sizes) if total_length is None else total_length, int(sizes[0])
    if steps < len(sizes):
        raise ValueError(f"{total_length=} is less than the longest sequence, {len(sizes)}")
    order = np.arange(batch) if sequence.sorted_indices is None else sequence.sorted_indices.numpy()
    running = np.arange(batch) < sizes[:, None]
    padded = gs.full((steps, batch, *data.shape[1:]), padding_value, dtype=data.dtype)
    padded = padded.index_put(_places(running, order), data)
    lengths = gs.tensor(running.sum(0)[np.argsort(order)])
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences, each padded to the length of the longest."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', not {padding_side!r}")
    sequences = list(sequences)
    if not sequences:
        raise RuntimeError("pad_sequence received an empty list of sequences")
    longest, padded = max(map(len, sequences)), []
    for sequence in sequences:
        shape = (longest - len(sequence), *sequence.shape[1:])
        padding = gs.full(shape, padding_value, dtype=sequence.dtype)
        padded.append(
            gs.cat([sequence, padding] if padding_side == "right" else [padding, sequence])
        )
    return gs.stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [s[:length] for s, length in zip(sequences, _integers(lengths), strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
