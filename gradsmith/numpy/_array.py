"""A Tensor under NumPy's spelling and meaning."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy import _elementwise, _indexing
from gradsmith.numpy._conversions import NUMBER
from gradsmith.numpy._layouts import follow, follow_ufunc
from gradsmith.numpy._methods import Methods
from gradsmith.numpy._options import Casting, ShapeLike
from gradsmith.numpy._promotion import kind_of, loop_of
from gradsmith.numpy._registry import COMPOSED_UFUNCS, UFUNC_METHODS, implementation_of, only
from gradsmith.numpy._values import (
    Holder,
    cast,
    check_cast,
    holdable,
    holds,
    operand,
    plain,
    tensor_of,
)
from runtime.dispatch import layouts
from runtime.dispatch.swaps import row_to_store
from runtime.graph.recording import mode
from runtime.methods.indexing import is_basic
from runtime.operators import meaning
from runtime.operators.registry import ops
from runtime.tensor import Symbolic, Tensor, make
from runtime.tensor import wrap as plain_tensor

_DOUBLE = np.dtype(np.float64)
# With a Tensor the result is a Tensor, as it would be for a plain ndarray, so the Tensor answers.
_OPERANDS = (Holder, np.ndarray, np.generic, int, float, complex, list, tuple, range, Symbolic)


class _UnaryOperators(dict[Any, Any]):
    """The operator of each of NumPy's ufuncs from doubles to doubles, and None for any other."""

    def __missing__(self, ufunc: np.ufunc) -> Any:
        simple = ufunc in _elementwise.NUMPY_UFUNCS and "d->d" in ufunc.types
        # The conjugate of a real tensor is that same tensor, and a ufunc's result must be new.
        self[ufunc] = _elementwise.operator_for(ufunc) if simple and ufunc is not np.conj else None
        return self[ufunc]


_UNARY = _UnaryOperators()


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Any:
    def method(self: ndarray, other: object) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return wrap(_elementwise.call(ufunc, (other, self) if reflected else (self, other)), True)

    return method


def _primal(tensor: Tensor) -> Any:
    """The values of a dual tensor, for the short cuts. Any other box gets what fails their test."""
    primal = getattr(tensor._box, "primal", None)
    return primal if type(primal) is np.ndarray and mode.interceptor is None else np.False_


def _arithmetic(ufunc: np.ufunc, tensors: str | None, number: str, reflected: bool = False) -> Any:
    """`_binary` with a short cut for doubles, where there is nothing to promote.

    `tensors` and `number` name the overloads. Scalar code spends most of its time here.
    """
    general = _binary(ufunc, reflected)
    on_tensors: Any = None
    on_number: Any = None

    def method(self: ndarray, other: Any) -> Any:
        nonlocal on_tensors, on_number
        tensor = self._tensor
        kind = type(other)
        first = tensor._array if tensor._box is None else _primal(tensor)
        if first.dtype is not _DOUBLE:
            return general(self, other)
        if kind is ndarray and tensors and not reflected:
            second = other._tensor
            array = second._array if second._box is None else _primal(second)
            if array.dtype is not _DOUBLE:
                return general(self, other)
            if on_tensors is None:
                on_tensors = getattr(ops, tensors)
            value = on_tensors(tensor, second)
            if first.ndim > 1 or array.ndim > 1:
                follow_ufunc(value, tensor, second)
        elif kind is float or kind is int or kind is np.float64:
            if on_number is None:
                on_number = getattr(ops, number)
            value = on_number(tensor, other if kind is float else float(other))
            if first.ndim > 1:
                follow_ufunc(value, tensor, tensor)
        elif kind is np.ndarray and tensors and other.dtype is _DOUBLE and other.ndim:
            if on_tensors is None:
                on_tensors = getattr(ops, tensors)
            second = operand(other, _DOUBLE)
            value = on_tensors(second, tensor) if reflected else on_tensors(tensor, second)
            if first.ndim > 1 or other.ndim > 1:
                pair = (plain_tensor(other), tensor) if reflected else (tensor, plain_tensor(other))
                follow_ufunc(value, *pair)
        else:
            return general(self, other)
        result = ndarray()
        result._tensor = value
        result._scalar = True
        return result

    return method


def _unary(ufunc: np.ufunc) -> Any:
    return lambda self: self.__array_ufunc__(ufunc, "__call__", self)


def _in_place(compute: Callable[[Any, Any], Any]) -> Any:
    def method(self: ndarray, other: Any) -> Any:
        is_stored = isinstance(other, Tensor) and not is_scalar(self)
        result = compute(self, wrap(other) if is_stored else other)
        if result is NotImplemented or is_scalar(self):
            return result
        return deliver(result, self, broadcast=False)

    return method


class ndarray(Methods):
    """What a function that is being differentiated receives in place of a NumPy array or scalar.

    Make one with `gradsmith.numpy.array`, `zeros` and the like, and not by calling the class.
    """

    __slots__ = ("__weakref__",)
    __array_priority__ = 1000.0
    __pandas_priority__ = 5000
    __hash__ = Methods.__hash__
    device = "cpu"

    @property
    def shape(self) -> tuple[int, ...]:
        tensor = self._tensor
        return tensor._array.shape if tensor._box is None else tuple(tensor._box.shape)

    @shape.setter
    def shape(self, shape: ShapeLike) -> None:
        self._tensor = self.reshape(shape, copy=False)._tensor

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("len() of unsized object")
        return operator.index(shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: object) -> Any:
        tensor = self._tensor
        items = key if type(key) is tuple else (key,)
        is_plain = tensor._box is None and tensor._array.ndim and mode.interceptor is None
        if is_plain and (type(key) is int or is_basic(items)):
            view, result = ops._slice(tensor, items), ndarray()
            result._scalar = is_element = not (view._array.ndim or ... in items)
            # Loops do little else. An element is a copy, but needs no node to say so.
            result._tensor = make(view._array[()], view._edge) if is_element else view
            return result
        return wrap(*_indexing.read(viewable(self), key))

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        if is_scalar(self):
            raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")
        if type(key) is int and type(value) is ndarray and value._tensor._view is not None:
            value = row_to_store(self._tensor, key, value._tensor, sys._getframe(1))
        _indexing.write(self._tensor, key, value)

    def astype(
        self,
        dtype: DTypeLike,
        order: str = "K",
        casting: Casting = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        dtype = holdable(dtype)
        check_cast("astype", self.dtype, dtype, casting)
        if dtype == self.dtype:
            return self.copy(order) if copy else in_order(self, order)
        result = wrap(cast(self._tensor, dtype), self._scalar)
        if result.ndim > 1:
            follow(np.ndarray.astype, (self, dtype, order), {}, [result._tensor])
        return result

    def __array_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        for kind in types:
            if kind is not ndarray and not issubclass(kind, ndarray | np.ndarray):
                return NotImplemented
        return implementation_of(func)(*args, **kwargs)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: ArrayLike, **keywords: Any
    ) -> Any:
        if not keywords and method == "__call__":
            tensor = self._tensor
            function = _UNARY[ufunc]
            array = tensor._array if tensor._box is None else _primal(tensor)
            if function and array.dtype is _DOUBLE:
                result = ndarray()
                result._tensor = function(tensor)
                if array.ndim > 1:
                    follow_ufunc(result._tensor, tensor, tensor)
                result._scalar = True
                return result
            if ufunc in _REFLECTED and type(inputs[0]) in (np.float64, np.ndarray):
                return _REFLECTED[ufunc](self, inputs[0])
            is_single = ufunc.nout == 1 and ufunc not in COMPOSED_UFUNCS
            if is_single and _FAMILIAR.issuperset(map(type, inputs)):
                return wrap(_elementwise.call(ufunc, inputs), True)
        elif _FAMILIAR.issuperset(map(type, inputs)):
            return apply_ufunc(ufunc, method, inputs, keywords)
        if any([isinstance(value, Tensor) or _elementwise.is_foreign(value) for value in inputs]):
            return NotImplemented
        return apply_ufunc(ufunc, method, inputs, keywords)

    __add__ = _arithmetic(np.add, "add_tensor", "add_scalar")
    __radd__ = _arithmetic(np.add, "add_tensor", "add_scalar", reflected=True)
    __sub__ = _arithmetic(np.subtract, "sub_tensor", "sub_scalar")
    __rsub__ = _arithmetic(np.subtract, "sub_tensor", "rsub_scalar", reflected=True)
    __mul__ = _arithmetic(np.multiply, "mul_tensor", "mul_scalar")
    __rmul__ = _arithmetic(np.multiply, "mul_tensor", "mul_scalar", reflected=True)
    __truediv__ = _arithmetic(np.divide, "div_tensor", "div_scalar")
    __rtruediv__ = _arithmetic(np.divide, "div_tensor", "_rdiv_scalar", reflected=True)
    __pow__ = _arithmetic(np.power, None, "pow_scalar")
    __rpow__ = _binary(np.power, reflected=True)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide), _binary(np.floor_divide, True)
    __mod__, __rmod__ = _binary(np.remainder), _binary(np.remainder, True)
    __matmul__, __rmatmul__ = _binary(np.matmul), _binary(np.matmul, True)
    __and__, __rand__ = _binary(np.bitwise_and), _binary(np.bitwise_and, True)
    __or__, __ror__ = _binary(np.bitwise_or), _binary(np.bitwise_or, True)
    __xor__, __rxor__ = _binary(np.bitwise_xor), _binary(np.bitwise_xor, True)
    __lshift__, __rlshift__ = _binary(np.left_shift), _binary(np.left_shift, True)
    __rshift__, __rrshift__ = _binary(np.right_shift), _binary(np.right_shift, True)

    __iadd__, __isub__, __imul__ = _in_place(__add__), _in_place(__sub__), _in_place(__mul__)
    __itruediv__, __ifloordiv__ = _in_place(__truediv__), _in_place(__floordiv__)
    __imod__, __ipow__, __imatmul__ = _in_place(__mod__), _in_place(__pow__), _in_place(__matmul__)
    __iand__, __ior__, __ixor__ = _in_place(__and__), _in_place(__or__), _in_place(__xor__)
    __ilshift__, __irshift__ = _in_place(__lshift__), _in_place(__rshift__)

    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)

    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __divmod__(self, other: ArrayLike) -> Any:
        return np.divmod(self, other)

    def __rdivmod__(self, other: ArrayLike) -> Any:
        return np.divmod(other, self)


ndarray.__module__ = "gradsmith.numpy"
Array = ndarray | np.ndarray  # Differentiable or plain.
Real = Array | float  # What a formula takes: one of those, or a number.
_FAMILIAR = frozenset({ndarray, np.ndarray, np.float64, float, int})
# `plain * x` arrives as a ufunc call.
_REFLECTED = {
    np.add: ndarray.__radd__,
    np.subtract: ndarray.__rsub__,
    np.multiply: ndarray.__rmul__,
    np.divide: ndarray.__rtruediv__,
}


def wrap(tensor: Tensor, scalar: int = False) -> ndarray:
    """`tensor` with NumPy's meaning. With no axes it acts as a NumPy scalar if `scalar`."""
    array = ndarray()
    array._tensor = tensor
    array._scalar = scalar
    return array


meaning.for_numpy = wrap


def as_number(array: ndarray, kind: type) -> ndarray:
    """What `float(array)` or `complex(array)` is, with the derivative kept."""
    tensor = array._tensor
    if tensor._payload.shape:
        kind(np.zeros(array.shape))  # NumPy says whether it takes an array of this shape.
        tensor = ops.reshape(tensor, ())
    tensor = cast(tensor, _DOUBLE if kind is float else np.dtype(complex))
    return wrap(tensor if is_scalar(array) else ops.clone(tensor), NUMBER)


def unwrap(value: ArrayLike) -> Tensor:
    """The tensor inside a wrapped array, or a new one for anything else that NumPy takes."""
    return ops.clone(tensor_of(value)) if isinstance(value, np.ndarray) else tensor_of(value)


def is_scalar(array: Holder) -> bool:
    tensor = array._tensor
    return not (tensor._box or tensor._array).shape and bool(array._scalar)


def viewable(value: ArrayLike) -> Tensor:
    """A tensor whose views may be handed out, which a scalar's and a plain array's may not."""
    if isinstance(value, Holder):
        return ops.clone(value._tensor) if is_scalar(value) else value._tensor
    return unwrap(value)


def in_order(array: ndarray, order: str) -> Any:
    """The array itself if it lies as `order` asks, and otherwise a copy that does."""
    only("asarray", "order", order, None, *"CFAKcfak")
    if order is None or order in "AKak":
        return array
    tensor = layouts.packed(array._tensor, range(array.ndim)[:: 1 if order in "Cc" else -1])
    return array if tensor is array._tensor else wrap(tensor)


def lift(value: ArrayLike | Sequence[ArrayLike], dtype: DTypeLike | None = None) -> ndarray:
    """Any operand as a wrapped array, to be read and not written."""
    if isinstance(value, ndarray) and (dtype is None or value.dtype == dtype):
        return value
    return wrap(tensor_of(value, None if dtype is None else holdable(dtype)), True)


def coerce(value: ArrayLike) -> Array:
    """Any operand as an array. A constant stays plain, so that work on it is not recorded."""
    if type(value) is ndarray:
        return value
    return lift(value) if holds(value) or isinstance(value, Symbolic) else np.asarray(value)


def inexact(value: ArrayLike) -> ndarray:
    """`lift`, with doubles in place of integers."""
    array = lift(value)
    return array if array.dtype.kind in "fc" else lift(array, _DOUBLE)


def destination(target: object, *values: ArrayLike) -> tuple[Any, ...]:
    """An array that is to be written to, and the values in a form that it can take."""
    if isinstance(target, np.ndarray):
        return target, *(plain(value, "storing in a plain ndarray") for value in values)
    if isinstance(target, Tensor):
        return wrap(target), *values
    if not isinstance(target, ndarray) or is_scalar(target):
        raise TypeError("the destination must be an array, and not a scalar or a sequence")
    return target, *values


def deliver(
    result: Array,
    out: Array | None,
    casting: Casting = "same_kind",
    where: ArrayLike = True,
    broadcast: bool = False,
) -> Any:
    """`result`, or `out` once that holds it."""
    if out is None:
        return result
    target, result, where = destination(out, result, where)
    check_cast("out", result.dtype, target.dtype, casting)
    if result.shape != target.shape and not (
        broadcast and np.broadcast_shapes(result.shape, target.shape) == target.shape
    ):
        raise ValueError(f"a result of shape {result.shape} does not fit in shape {target.shape}")
    target[...] = result if where is True else np.where(where, result.astype(target.dtype), target)
    return out


def apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    if method == "__call__":
        return call_ufunc(ufunc, *inputs, **keywords)
    return UFUNC_METHODS[method](ufunc, *inputs, **keywords)


def call_ufunc(
    ufunc: np.ufunc,
    *inputs: ArrayLike,
    out: Sequence[Array | None] | None = None,
    where: ArrayLike = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
    order: str = "K",
    subok: bool = True,
    **axes: object,
) -> Any:
    name = ufunc.__name__
    only(name, "order", order, "K", "C")
    if axes and not (ufunc.signature and ufunc in COMPOSED_UFUNCS):
        raise NotImplementedError(f"{name}: {', '.join(axes)}= is not supported by gradsmith")
    dtype = None if dtype is None else np.dtype(dtype)
    if where is not True:
        where = coerce(where)
        check_cast(name, where.dtype, np.dtype(bool), "safe")
        # An element that is left out may have no finite derivative, so none must reach it.
        inputs = tuple(
            np.where(where, lift(x), 1).astype(lift(x).dtype) if holds(x) else x for x in inputs
        )
    if ufunc in COMPOSED_UFUNCS:
        loop = loop_of(ufunc, dtype, casting, *map(kind_of, inputs))
        found = COMPOSED_UFUNCS[ufunc](*map(lift, inputs, loop), **axes)
        results = list(found) if ufunc.nout > 1 else [found]
    else:
        found = _elementwise.call(ufunc, inputs, dtype, casting)
        results = [wrap(tensor, True) for tensor in (found if ufunc.nout > 1 else [found])]
    for at, target in enumerate(out or [None] * ufunc.nout):
        if target is not None:
            results[at] = deliver(results[at], target, casting, where, not ufunc.signature)
        elif where is not True:
            results[at] = np.where(where, results[at], results[at].dtype.type(0))[()]
        elif order == "C":
            results[at] = results[at].copy()
    return results[0] if ufunc.nout == 1 else tuple(results)
