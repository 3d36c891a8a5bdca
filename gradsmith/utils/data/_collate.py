"""Turning samples into tensors, through any nesting of dicts, tuples and lists."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from gradsmith import _core as gs
from runtime.tensor import Tensor


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"


def _like_mapping(model: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(model, MutableMapping):
        return items
    mapping = copy.copy(model)
    mapping.update(items)
    return mapping


def _like_sequence(model: Sequence[Any], items: list[Any]) -> Sequence[Any]:
    """A named tuple keeps its class. Any other sequence becomes a list, as in PyTorch."""
    return getattr(model, "_make", list)(items)


def default_convert(data: Any) -> Any:
    """One sample, with its NumPy arrays made tensors."""
    if _is_numeric_array(data):
        return gs.as_tensor(np.asarray(data))
    if isinstance(data, Mapping):
        return _like_mapping(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like_sequence(data, [default_convert(item) for item in data])
    return data


def default_collate(batch: Sequence[Any]) -> Any:
    """One sample's structure, with each tensor, array or number stacked over the batch."""
    first = batch[0]
    if isinstance(first, Tensor):
        return gs.stack(list(batch))
    if _is_numeric_array(first):
        return gs.stack([gs.as_tensor(np.asarray(sample)) for sample in batch])
    if isinstance(first, float):
        return gs.tensor(batch, dtype=gs.float64)
    if isinstance(first, int):
        return gs.tensor(batch)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return _like_mapping(
            first, {key: default_collate([s[key] for s in batch]) for key in first}
        )
    if isinstance(first, Sequence):
        if any(len(sample) != len(first) for sample in batch):
            raise RuntimeError("each element in list of batch should be of equal size")
        return _like_sequence(first, [default_collate(field) for field in zip(*batch, strict=True)])
    found = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    raise TypeError(
        f"default_collate takes tensors, numeric arrays, numbers, strings, dicts and lists, "
        f"not {found}: pass a collate_fn"
    )
