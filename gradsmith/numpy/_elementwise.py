"""A ufunc's call as its operator's, on operands cast to the loop that NumPy would choose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.numpy._layouts import follow
from gradsmith.numpy._options import Casting
from gradsmith.numpy._promotion import kind_of, loop_of
from gradsmith.numpy._values import (
    HELD,
    Holder,
    cast,
    constant_values,
    holds,
    operand,
    plain,
    tensor_of,
    unaliased,
    values_of,
)
from runtime.dispatch.layouts import is_plainly_row_major
from runtime.dtypes import NUMBERS
from runtime.operators import registry
from runtime.operators.registry import ops
from runtime.tensor import Symbolic, Tensor

NUMPY_UFUNCS = frozenset(value for value in vars(np).values() if type(value) is np.ufunc)
# The table says which operator stands for a ufunc. These have a function that takes a number too,
_TAKE_NUMBERS: dict[np.ufunc, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "div",
    np.power: "pow",
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
}
# and these go to an operator that the table gives to another ufunc, or to none.
_NAMED: dict[np.ufunc, str] = {
    **_TAKE_NUMBERS,
    np.conjugate: "conj",
    np.degrees: "rad2deg",
    np.float_power: "pow",
    np.positive: "clone",
    np.radians: "deg2rad",
    np.sign: "sgn",
}

_READY = (Tensor, np.generic, np.ndarray, Symbolic)
# NumPy orders complex numbers, and PyTorch does not. Is the comparison swapped, and is it strict?
_ORDERS = {
    np.less: (False, True),
    np.less_equal: (False, False),
    np.greater: (True, True),
    np.greater_equal: (True, False),
}


def operator_for(ufunc: np.ufunc) -> Any:
    name = _NAMED.get(ufunc)
    return registry.ufunc_operator(ufunc) if name is None else getattr(ops, name)


def prepared(value: ArrayLike) -> Any:
    """A tensor, an array, a NumPy scalar or a Python number."""
    if isinstance(value, Holder):
        return value._tensor
    if type(value) in NUMBERS or isinstance(value, _READY):
        return value
    return tensor_of(value) if holds(value) else np.asarray(value)


def call(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    dtype: np.dtype | None = None,
    casting: Casting = "same_kind",
) -> Any:
    """The tensor that a ufunc gives, or a tuple of them."""
    if np.matrix in map(type, inputs) and ufunc in (np.multiply, np.power):
        raise TypeError("`*` and `**` mean something else to an np.matrix; use np.asarray(matrix)")
    values = list(map(prepared, inputs))
    loop = loop_of(ufunc, dtype, casting, *map(kind_of, values))
    if ufunc in _ORDERS and loop[0].kind == "c":
        swapped, strictly = _ORDERS[ufunc]
        pair = [operand(value, loop[0]) for value in values]
        return ops._in_order(*(pair[::-1] if swapped else pair), strictly)
    function = operator_for(ufunc)
    if function is None:
        return _without_operator(ufunc, values, loop)
    # An operator keeps a tensor's dtype against a number, so it needs one tensor to go by.
    numbers = ufunc in _TAKE_NUMBERS and any(isinstance(value, Tensor) for value in values)
    for at, value in enumerate(values):
        if numbers and (type(value) in NUMBERS or isinstance(value, np.generic)):
            if type(value) is not int or loop[at].kind not in "iu":
                values[at] = loop[at].type(value).item()
        elif type(value) is not Tensor or value._box or value._array.dtype is not loop[at]:
            values[at] = operand(value, loop[at])
    result = function(*values)
    if ufunc.nout > 1:
        results = tuple(map(cast, result, loop[ufunc.nin :]))
        follow(ufunc, tuple(inputs), {}, [*results])
        return results
    result = unaliased(cast(result, loop[-1]), *values)
    if len((result._box or result._array).shape) > 1 and not all(map(_is_rows, (result, *inputs))):
        follow(ufunc, tuple(inputs), {}, [result])
    return result


def _is_rows(value: object) -> bool:
    """If this holds of all its operands, a ufunc's result is row-major."""
    if isinstance(value, HELD):
        return is_plainly_row_major(value if isinstance(value, Tensor) else value._tensor)
    return not isinstance(value, np.ndarray) or value.flags.c_contiguous


def _without_operator(ufunc: np.ufunc, values: list[Any], loop: tuple[Any, ...]) -> Any:
    """NumPy's own answer will do where no derivative is lost by it."""
    steps = ufunc is np.spacing or all(dtype.kind in "biu" for dtype in loop[ufunc.nin :])
    purpose = f"the ufunc {ufunc.__name__}, for which no table has an entry,"
    given = [plain(value, purpose, values_of if steps else constant_values) for value in values]
    result = ufunc(*given, signature=loop, casting="unsafe")
    return tensor_of(result) if ufunc.nout == 1 else tuple(map(tensor_of, result))


def is_foreign(value: ArrayLike) -> bool:
    """Whether another library's array should have the say in an operation."""
    return hasattr(type(value), "__array_ufunc__") and not isinstance(value, (*HELD, np.ndarray))
