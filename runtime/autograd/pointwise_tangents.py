"""Forward mode's short path: a pointwise operator on plain, real values that nothing records.

Its Jacobian is diagonal, so the NumPy body of its backward class gives its tangent too.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from runtime.operators.operator import Operator

OPTIONS = frozenset({float, int, bool, str, type(None)})  # These need no conversion.

_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


def quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    """The call without NumPy's warnings, at a tenth of the cost of `np.errstate`."""
    return _QUIET.copy().run(function, *arguments)


class Diagonal(NamedTuple):
    """Positions count among the arguments, with the result after the last of them."""

    body: Callable[..., Sequence[Any]]
    inputs: tuple[int, ...]
    saved: tuple[int, ...]
    options: tuple[int, ...]

    def applied(self, values: list[Any], place: int, tangent: Any) -> Any:
        """The term that this tangent of one input adds to the result's, or None."""
        body, inputs, saved, options = self
        result = values[-1]
        if tangent.shape != result.shape:
            tangent = np.broadcast_to(tangent, result.shape)
        wanted = _ONLY[place] if len(inputs) > 1 else _ONLY[0]
        term = body(
            tangent, wanted, [values[at] for at in saved], options and [values[k] for k in options]
        )[place]
        is_whole = getattr(term, "shape", None) == result.shape and term.dtype is result.dtype
        return term if is_whole else None


_MOST_INPUTS = 4
_ONLY = [tuple(at == place or None for at in range(_MOST_INPUTS)) for place in range(_MOST_INPUTS)]


class _Diagonals(dict[Operator, Diagonal | None]):
    def __missing__(self, operator: Operator) -> Diagonal | None:
        backward, names = operator.backward, (*operator.names, *operator.outputs)
        if operator.is_users or operator.function is None:  # These come and go.
            return None
        self[operator] = None
        if backward is not None and "pointwise" in operator.kind and operator.returns is None:
            is_plain = backward.forward_mode in ("pointwise", "linear") and backward.cone is None
            is_plain = is_plain and not operator.is_random and len(backward.inputs) <= _MOST_INPUTS
            if is_plain and {*backward.notes} <= {*names}:
                saved, notes = (
                    tuple(map(names.index, x)) for x in (backward.saves, backward.notes)
                )
                self[operator] = Diagonal(
                    backward.on_arrays, operator.input_positions, saved, notes
                )
        return self[operator]


DIAGONALS = _Diagonals()
