"""The way from what NumPy code passes around to tensors, and from tensors back to plain values."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gradsmith.numpy._options import Casting
from runtime.autograd.planning import count_dependencies
from runtime.dispatch import boxes
from runtime.dispatch.views import base_of
from runtime.dtypes import NUMBERS, PUBLIC
from runtime.graph.recording import mode
from runtime.memory.snapshots import snapshot
from runtime.methods.values import values_of as values_of
from runtime.operators.arguments import plain_array
from runtime.operators.registry import ops
from runtime.tensor import Symbolic, Tensor, wrap

_SMALL = 4096  # Elements. Up to here a snapshot costs less than an operator's general path.
seeks_pattern = ContextVar("seeks_pattern", default=False)  # Of a sparse Jacobian.

WHAT_TO_WRITE = """
  It was asked for by code that gradsmith cannot follow, such as a compiled routine.
  For a function that has no derivative here, write an entry in a table: see `gradsmith init`.
  To use the value alone, as a constant, write gradsmith.numpy.stop_gradient(x)."""


class NotDifferentiable(TypeError):
    """Going on would lose a derivative. No `except` in a rewritten function can catch it."""

    located = False  # Whether the message has the user's line yet.


def refusal_in(error: BaseException | None) -> NotDifferentiable | None:
    """The error if it is a refusal, or the refusal that NumPy has made its cause."""
    found = error if isinstance(error, NotDifferentiable) else error and error.__cause__
    return found if isinstance(found, NotDifferentiable) else None


class Holder:
    """The state of a `gradsmith.numpy.ndarray`."""

    __slots__ = ("_scalar", "_tensor")
    _tensor: Tensor
    _scalar: int  # Whether it is an immutable scalar, and not an array, if it has no axes.

    @property
    def dtype(self) -> Any:
        tensor = self._tensor
        return (tensor._box or tensor._array).dtype

    @property
    def ndim(self) -> int:
        tensor = self._tensor
        return len((tensor._box or tensor._array).shape)

    @property
    def size(self) -> int:
        return math.prod(self._tensor._payload.shape)

    def __gradsmith_tensor__(self) -> Tensor:
        return self._tensor


HELD = (Holder, Tensor)
_NESTS = (list, tuple)
_PLAIN = (np.ndarray, np.generic)


def holds(value: object) -> bool:
    """Whether `value` is a wrapped array or a tensor, or a nest of lists with one inside."""
    if isinstance(value, _NESTS):
        return any(type(item) not in NUMBERS and holds(item) for item in value)
    return isinstance(value, HELD)


def has_wrapped(values: Iterable[object]) -> bool:
    """`holds`, for wrapped arrays alone. A call with none but Tensors gives Tensors back."""
    for value in values:
        if isinstance(value, Holder) or (isinstance(value, _NESTS) and has_wrapped(value)):
            return True
    return False


def mapped(value: Any, kinds: type | tuple[type, ...], change: Callable[[Any], object]) -> Any:
    """Arguments or results, with each leaf of these kinds changed."""
    if isinstance(value, kinds):
        return change(value)
    if type(value) is dict:
        return {key: mapped(item, kinds, change) for key, item in value.items()}
    if type(value) in _NESTS or (isinstance(value, tuple) and hasattr(value, "_fields")):
        items = [mapped(item, kinds, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def is_differentiable(tensor: Tensor) -> bool:
    return tensor._edge is not None or boxes.has_tangent(tensor)


def is_tracing() -> bool:
    return mode.interceptor is not None


def hides_values() -> bool:
    """Whether values may be out of Python's reach, as those of a trace or a batch are."""
    return mode.interceptor is not None or boxes.batch.get() is not None


def wants_operators() -> bool:
    """Whether work should be done by operators, where foreign code would be faster but opaque."""
    return hides_values() or seeks_pattern.get()


def _is_spent(tensor: Tensor) -> bool:
    """Whether its history leads only to transforms that have returned, as a logged loss's does."""
    if tensor._box is not None:
        return False
    starts = [node for node in count_dependencies([tensor._edge]) if not node.edges]
    return not any(getattr(node, "open", True) for node in starts)


def constant_values(tensor: Tensor, purpose: str) -> Any:
    """The values, for a use that would lose a derivative if there were one."""
    if is_differentiable(tensor) and (mode.transforms or not _is_spent(tensor)):
        raise NotDifferentiable(
            f"{purpose} would cut a differentiable value from its graph.{WHAT_TO_WRITE}"
        )
    return values_of(tensor, purpose)


def plain(value: object, purpose: str, read: Callable[..., Any] = constant_values) -> Any:
    """`value` with a copy of the values in place of each wrapped array or tensor."""
    if not holds(value):
        return value
    if isinstance(value, list | tuple):
        items = [plain(item, purpose, read) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return np.array(read(tensor_of(value), purpose))[()]


def holdable(dtype: DTypeLike) -> Any:
    dtype = np.dtype(dtype)
    if dtype not in PUBLIC:
        raise TypeError(f"a differentiable array cannot hold {dtype} values")
    return dtype


def cast(tensor: Tensor, dtype: np.dtype) -> Tensor:
    old = (tensor._box or tensor._array).dtype
    if old is dtype or dtype is None or old == dtype:
        return tensor
    if old.kind == "c" and dtype.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=4)
    return ops._cast(tensor, dtype)


def check_cast(name: str, source: np.dtype, target: np.dtype, casting: Casting) -> None:
    if source != target and not np.can_cast(source, target, casting):
        raise TypeError(f"{name}: cannot cast {source} to {target} with casting rule {casting!r}")


def dtype_of(value: Any) -> Any:
    """The dtype that `np.array(value)` would have."""
    if isinstance(value, HELD):
        tensor = value if isinstance(value, Tensor) else value._tensor
        return (tensor._box or tensor._array).dtype
    if isinstance(value, _PLAIN):
        return value.dtype
    if holds(value):
        return np.result_type(*{dtype_of(item) for item in value})
    return np.dtype(value.kind) if isinstance(value, Symbolic) else np.asarray(value).dtype


def tensor_of(value: Any, dtype: np.dtype | None = None) -> Tensor:
    """The tensor for anything that NumPy takes as an array. It may be shared, so only read it."""
    if isinstance(value, Holder):
        tensor = value._tensor
    elif isinstance(value, Tensor):
        tensor = value
    elif isinstance(value, np.ndarray):
        # A trace reads its captured arrays afresh, so it needs the original.
        array = plain_array(value)
        tensor = wrap(snapshot(array) if mode.interceptor is None else array)
    elif isinstance(value, Symbolic):
        return ops.full((), value, dtype=np.dtype(value.kind) if dtype is None else dtype)
    elif holds(value):
        return _stacked(value, dtype_of(value) if dtype is None else dtype)
    else:
        array = plain_array(np.array(value, dtype))
        if not array.ndim and is_tracing():
            return ops.full((), array.item(), dtype=array.dtype)
        return wrap(array if array.ndim else array[()])
    return tensor if dtype is None else cast(tensor, dtype)


def _stacked(items: Sequence[Any], dtype: np.dtype) -> Tensor:
    parts = [tensor_of(item, dtype) for item in items]
    first = parts[0]._payload.shape
    for part in parts:
        if (shape := part._payload.shape) != first:
            raise ValueError(f"an array cannot be made of parts of shapes {first} and {shape}")
    return ops.stack(parts, 0)


def operand(value: object, dtype: np.dtype) -> Any:
    """What to hand an operator. It copies a large plain array only if it has to save it."""
    if type(value) is np.ndarray and value.size > _SMALL and value.dtype == dtype:
        return value
    return tensor_of(value, dtype)


def unaliased(result: Tensor, *sources: object) -> Tensor:
    """`result`, or a copy where an operator has handed back the memory that it was given."""
    base = base_of(result)
    for source in sources:
        if isinstance(source, Tensor) and base is base_of(source):
            return ops.clone(result)
    return result
