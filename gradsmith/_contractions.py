"""The contractions whose arguments have more spellings than a schema can express."""

import operator
import string
from typing import Any

from runtime.errors import BadType, BadValue
from runtime.operators.arguments import ints
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def einsum(*arguments: Any) -> Tensor:
    """Sums of products in Einstein's notation, such as `einsum("ij,jk->ik", a, b)`.

    The operands may come as one list. Or each may be followed by a list of integer labels, with
    the output's labels last: `einsum(a, [0, 1], b, [1, 2], [0, 2])`.
    """
    if len(arguments) < 2:
        raise BadValue("einsum: expected an equation and at least one operand")
    if isinstance(arguments[0], str):
        equation, *operands = arguments
        if len(operands) == 1 and isinstance(operands[0], list | tuple):
            return ops._einsum(equation, list(operands[0]))
        return ops._einsum(equation, operands)
    equation = ",".join(map(_term, arguments[1::2]))
    if len(arguments) % 2:
        equation += f"->{_term(arguments[-1])}"
    return ops._einsum(equation, list(arguments[:-1:2]))


def _term(labels: Any) -> str:
    if not isinstance(labels, list | tuple):
        raise BadType("einsum: expected an equation first, or a list of labels after each operand")
    if not all(label is ... or label in range(len(_LETTERS)) for label in labels):
        raise BadValue(f"einsum: labels must be ... or integers from 0 to {len(_LETTERS) - 1}")
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


def tensordot(a: Any, b: Any, dims: Any = 2, out: Tensor | None = None) -> Tensor:
    """Sums of products over the last `dims` dimensions of `a` and the first `dims` of `b`.

    `dims` may also be two lists, which pair dimensions of `a` with dimensions of `b`.
    """
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, list | tuple):
        if len(dims) != 2:
            raise BadValue("tensordot: dims must be a number, or two lists of dimensions")
        return ops._tensordot(a, b, ints(dims[0]), ints(dims[1]), out=out)
    count = operator.index(dims)
    if count < 0:
        raise BadValue(f"tensordot: dims cannot be negative, got {count}")
    return ops._tensordot(a, b, tuple(range(-count, 0)), tuple(range(count)), out=out)
