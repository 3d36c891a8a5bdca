"""Tensors from Python data and foreign arrays, and the options that every factory takes."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from runtime import dtypes
from runtime.devices import CONTIGUOUS_FORMAT, DeviceLike, check_device, check_memory_format
from runtime.dispatch import layouts, writes
from runtime.dtypes import NUMBERS, scalar_type
from runtime.errors import BadType, BadValue, describe, explained
from runtime.memory import sharing
from runtime.memory.ownership import PARAMETERS_COUNT, unshared
from runtime.methods.values import is_differentiated
from runtime.operators.arguments import is_wrapped, plain_array
from runtime.operators.registry import ops
from runtime.tensor import Size, Tensor, wrap

_SEQUENCES = (list, tuple, range)


def tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with a copy of `data`. Tensors inside a list keep their graph."""
    check_device(device)
    if is_wrapped(data):
        data = data.__gradsmith_tensor__()
    if isinstance(data, Tensor):
        if is_differentiated(data):
            warnings.warn(
                "tensor(t) leaves t's graph. Write t.clone() to keep it, or t.detach().clone().",
                UserWarning,
                stacklevel=2,
            )
        result = data.detach().to(dtype=dtype, copy=True)
    else:
        try:
            result = _from_data(data, scalar_type(dtype))
        except (TypeError, ValueError, OverflowError) as error:
            raise explained(error, "tensor", [("data", data)]) from None
    if requires_grad is not False:
        result.requires_grad_(requires_grad).retain_grad()
    return result


def _from_data(data: Any, dtype: np.dtype | None) -> Tensor:
    if type(data) in NUMBERS:
        return wrap((dtypes.number_dtype(data) if dtype is None else dtype).type(data))
    if not isinstance(data, _SEQUENCES):
        array = _foreign(data)
        array = np.array(array, dtype, order="K")
        return wrap(array if array.ndim else array[()])
    found: set[Any] = set()
    has_tensors = _survey(data, found)
    if dtype is None:
        dtype = functools.reduce(dtypes.promote_types, found or [dtypes.default_dtype()])
    return _stacked(data, dtype) if has_tensors else wrap(np.array(data, dtype))


def _foreign(data: object) -> np.ndarray:
    if isinstance(data, str | bytes):
        raise TypeError(f"a tensor holds numbers, not {type(data).__name__}")
    return plain_array(data if isinstance(data, np.ndarray) else np.asarray(data))


def _survey(items: Sequence[Any], found: set[Any]) -> bool:
    """Add the dtypes in nested sequences to `found`, and tell whether there are tensors."""
    kinds = set(map(type, items))
    found.update(dtypes.number_dtype(kind()) for kind in kinds & NUMBERS)
    if kinds <= NUMBERS:
        return False
    has_tensors = False
    for item in items:
        if isinstance(item, _SEQUENCES):
            has_tensors |= _survey(item, found)
        elif isinstance(item, Tensor) or is_wrapped(item):
            found.add(scalar_type(item.dtype))
            has_tensors = True
        elif type(item) not in NUMBERS:
            found.add(_foreign(item).dtype)
    return has_tensors


def _stacked(data: Any, dtype: np.dtype) -> Tensor:
    if isinstance(data, _SEQUENCES) and data:
        return ops.stack([_stacked(item, dtype) for item in data])
    if is_wrapped(data):
        return data.__gradsmith_tensor__().to(dtype)
    if isinstance(data, Tensor):  # As in PyTorch, one of a single element counts as a number.
        return (ops.reshape(data, ()) if data.ndim and data.numel() == 1 else data).to(dtype)
    return _from_data(data, dtype)


def as_tensor(data: Any, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Tensor:
    """`data` as a tensor, sharing its memory and keeping its graph where it can."""
    if is_wrapped(data):
        data = data.__gradsmith_tensor__()
    elif isinstance(data, np.ndarray):
        is_private = PARAMETERS_COUNT and unshared(data)
        data = _on_memory_of(data, is_private)
    if isinstance(data, Tensor):
        return data.to(dtype=dtype, device=device)
    return tensor(data, dtype, device)


def from_numpy(array: np.ndarray[Any, Any]) -> Tensor:
    """A tensor that shares an ndarray's memory."""
    if is_wrapped(array):  # It stands for an ndarray in a transform.
        return cast(Any, array).__gradsmith_tensor__()
    if not isinstance(array, np.ndarray):
        raise BadType(f"from_numpy: expected an ndarray, got {type(array).__name__}")
    if not array.dtype.isnative:
        raise BadValue("from_numpy: this byte order cannot be shared. Copy with tensor(array).")
    is_private = PARAMETERS_COUNT and unshared(array)
    return _on_memory_of(array, is_private)


def _on_memory_of(array: np.ndarray, is_private: bool) -> Tensor:
    """`is_private` says that the caller keeps no way to the array, and so cannot write to it."""
    array = plain_array(array)
    return wrap(array.view() if is_private else sharing.share(array, may_be_saved=False))


def from_dlpack(array: object) -> Tensor:
    """A tensor that shares the memory of any array on the CPU that has `__dlpack__`."""
    if not hasattr(array, "__dlpack__"):
        raise BadType(f"from_dlpack: {type(array).__name__} has no __dlpack__")
    if isinstance(array, Tensor):
        return from_numpy(array.numpy())
    return from_numpy(array if isinstance(array, np.ndarray) else np.from_dlpack(array))


def from_sizes_or_data(arguments: tuple[Any, ...], dtype: DTypeLike) -> Tensor:
    """What `Tensor(...)` and its typed kin make: ints are sizes, and anything else is data."""
    if len(arguments) != 1 or isinstance(arguments[0], int | np.integer):
        return ops.zeros(arguments or (0,), dtype=dtype)
    (data,) = arguments
    if isinstance(data, Size):
        return ops.zeros(tuple(data), dtype=dtype)
    if isinstance(data, Tensor):
        return ops._slice(data.to(dtype), (...,))
    if not isinstance(data, (*_SEQUENCES, np.ndarray)):
        raise BadType(f"Tensor() takes sizes or a sequence. For {describe(data)}, use tensor().")
    return as_tensor(data, dtype)


def factory(name: str, like: bool = False) -> Callable[..., Tensor]:
    """The operator `name`, with the options that say nothing about its values.

    With `like`, the result is laid out as the first argument is.
    """

    def create(
        *arguments: object,
        device: DeviceLike = None,
        requires_grad: bool = False,
        memory_format: str | None = None,
        out: Tensor | None = None,
        **keywords: object,
    ) -> Tensor:
        if device is not None or memory_format is not None:
            check_device(device)
            check_memory_format(memory_format)
        if out is None:
            result = getattr(ops, name)(*arguments, **keywords)
            model = (arguments[0] if arguments else keywords["input"]) if like else None
            if isinstance(model, Tensor) and memory_format != CONTIGUOUS_FORMAT:
                layouts.lay_out("first", result, model)
        else:
            keywords.setdefault("dtype", getattr(out, "dtype", None))
            result = writes.into(getattr(ops, name), out, *arguments, **keywords)
        return result if requires_grad is False else result.requires_grad_(requires_grad)

    create.__name__ = create.__qualname__ = name
    create.__doc__ = f"The operator `{name}`, which here also takes `device` and `requires_grad`."
    return create
