"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import string
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy._array import Array, deliver, lift, ndarray, wrap
from gradsmith.numpy._options import Casting
from gradsmith.numpy._promotion import joint_dtype
from gradsmith.numpy._registry import implements, only
from gradsmith.numpy._shapes import moveaxis
from gradsmith.numpy._values import check_cast, dtype_of, operand, tensor_of, unaliased
from runtime.operators.registry import ops


def _alike(*values: ArrayLike) -> list[Any]:
    dtype = joint_dtype(*values)
    return [lift(value, dtype) for value in values]


def _matmul(a: ArrayLike, b: ArrayLike) -> ndarray:
    dtype = joint_dtype(a, b)
    return wrap(ops.matmul(operand(a, dtype), operand(b, dtype)), True)


implements(np.linalg.matmul)(_matmul)


def _packed(*operands: ArrayLike) -> list[Any]:
    return [lift(value) if isinstance(value, list | tuple) else value for value in operands]


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    a, b = _packed(a, b)
    if not (np.ndim(a) and (ndim := np.ndim(b))):
        return deliver(np.multiply(*_alike(a, b)), out)
    return deliver(_matmul(a, b) if ndim <= 2 else tensordot(a, b, (-1, -2)), out)


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike, /) -> ndarray:
    return _matmul(lift(a).reshape(-1).conj(), lift(b).reshape(-1))


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = _packed(a, b)
    if np.ndim(a) and np.ndim(b) > 1:
        return tensordot(a, b, (-1, -1))
    return dot(a, b)


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    column, row = ops.reshape(tensor_of(a), (-1, 1)), tensor_of(b)
    return deliver(wrap(column) * wrap(row if row.ndim == 1 else ops.reshape(row, (-1,))), out)


@implements(np.linalg.outer)
def outer_of_vectors(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("linalg.outer: both arrays must be one-dimensional")
    return outer(x1, x2)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> ndarray:
    a, b = _alike(a, b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[at] for at in left] != [b.shape[at] for at in right]:
        raise ValueError("shape-mismatch for sum")
    return wrap(ops._tensordot(a._tensor, b._tensor, left, right))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1, keepdims: bool = False) -> Array:
    x1, x2 = (x if axis == -1 else np.moveaxis(x, axis, -1) for x in _alike(x1, x2))
    if not (x1.ndim and x2.ndim) or x1.shape[-1] != x2.shape[-1]:
        raise ValueError("vecdot: the vectors must be equally long")
    result = lift(ops.linalg_vecdot(x1._tensor, x2._tensor), x1.dtype)
    return np.expand_dims(result, axis) if keepdims else result


def matvec(x1: ndarray, x2: ndarray) -> Array:
    return (x1 @ x2[..., None])[..., 0]


def vecmat(x1: ndarray, x2: ndarray) -> Array:
    return (x1.conj()[..., None, :] @ x2)[..., 0, :]


for _product in (matvec, vecmat):
    if hasattr(np, _product.__name__):  # They came with NumPy 2.2.
        implements(getattr(np, _product.__name__))(_product)


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> ndarray:
    a, b = _alike(a, b)
    return wrap(ops.kron(a._tensor, b._tensor), True)


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _alike(a, b)
    a, b = (v if at == -1 else np.moveaxis(v, at, -1) for v, at in ((a, axisa), (b, axisb)))
    sizes = {a.shape[-1], b.shape[-1]}
    if not sizes <= {2, 3}:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if sizes == {2}:
        return (a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])[...]
    a, b = (v if v.shape[-1] == 3 else np.pad(v, {-1: (0, 1)}) for v in (a, b))
    a, b = np.broadcast_arrays(a, b)
    result = wrap(ops.linalg_cross(a._tensor, b._tensor))
    return result if axisc == -1 else moveaxis(result, -1, axisc)


@implements(np.linalg.cross)
def cross_in_space(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("linalg.cross: both arrays must hold 3-dimensional vectors")
    return cross(x1, x2, axis=axis)


@implements(np.trace)
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    return lift(a).diagonal(offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[ArrayLike], *, out: Array | None = None) -> Array:
    if len(arrays) == 2:
        return dot(arrays[0], arrays[1], out)
    return deliver(wrap(ops.linalg_multi_dot([a._tensor for a in _alike(*arrays)]), True), out)


def _spelled(labels: Sequence[int | EllipsisType]) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    return "".join("..." if at is ... else letters[normalize_axis_index(at, 52)] for at in labels)


def _rearranged(equation: str, a: ndarray) -> Any:
    """The view that one operand gives where nothing is summed, as in `einsum("ii->i", a)`."""
    source, arrow, target = equation.partition("->")
    labels = list(source.replace("...", "." * (a.ndim - len(source) + 3)))
    dots = "." * labels.count(".")
    wanted = target.replace("...", dots) if arrow else "".join(sorted(labels))
    named = wanted.replace(".", "")
    if len(labels) != a.ndim or set(wanted) != set(labels) or len(set(named)) != len(named):
        return None
    for label in named:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if a.shape[first] != a.shape[second]:
                raise ValueError(f"einsum: the axes labelled {label!r} differ in size")
            a = a.diagonal(0, first, second)
            labels = [*(x for at, x in enumerate(labels) if at not in (first, second)), label]
    unnamed = (at for at, label in enumerate(labels) if label == ".")
    return a.transpose([next(unnamed) if x == "." else labels.index(x) for x in wanted])


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Array | None = None,
    optimize: bool = False,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: Casting = "safe",
) -> Array:
    """The order of contraction, which is all that `optimize` chooses, is always optimised."""
    only("einsum", "order", order, "K")
    if isinstance(operands[0], str):
        equation, arrays = operands[0].replace(" ", ""), operands[1:]
    else:
        arrays = operands[: len(operands) // 2 * 2 : 2]
        equation = ",".join(map(_spelled, operands[1::2]))
        equation += f"->{_spelled(operands[-1])}" if len(operands) % 2 else ""
    dtype = joint_dtype(*arrays) if dtype is None else np.dtype(dtype)
    for array in arrays:
        check_cast("einsum", dtype_of(array), dtype, casting)
    result = _rearranged(equation, lift(arrays[0], dtype)) if len(arrays) == 1 else None
    if result is None:
        given = [operand(array, dtype) for array in arrays]
        result = lift(unaliased(ops._einsum(equation, given), *given), dtype)
    return deliver(result, out, casting)
