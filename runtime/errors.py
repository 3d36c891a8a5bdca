"""Errors that name the operator and what it was given.

PyTorch raises RuntimeError where NumPy raises ValueError, so these are both, and programs written
for either catch them.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from runtime.tensor import Tensor


class OperatorError(RuntimeError):
    """An operator could not be applied to its arguments."""

    reason = ""


class BadValue(OperatorError, ValueError):
    pass


class BadIndex(OperatorError, IndexError, ValueError):
    pass


class BadType(OperatorError, TypeError):
    pass


class GradientCut(RuntimeError):
    """A value that is being differentiated was taken as a constant. No eager run can mend that."""


class OpaqueObject(RuntimeError):
    """A formula's foreign call gave an object, through which nothing can be followed."""


class LinAlgError(OperatorError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or a factorisation did not converge."""


_TRANSLATIONS: dict[type, type[OperatorError]] = {
    ValueError: BadValue,
    OverflowError: BadValue,
    IndexError: BadIndex,
    np.exceptions.AxisError: BadIndex,
    TypeError: BadType,
    np.linalg.LinAlgError: LinAlgError,
    RuntimeError: OperatorError,
}


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        value = value._payload
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, np.ndarray):
        return f"ndarray {value.dtype}{list(value.shape)}"
    if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        return f"[{', '.join([*map(describe, value[:6]), *['...'] * (len(value) > 6)])}]"
    return str(value) if isinstance(value, np.dtype) else reprlib.repr(value)


def explained(error: Exception, name: str, arguments: Iterable[tuple[str, Any]]) -> Exception:
    """`error` as one about a call of `name`. The outermost call that explains it has the say."""
    given = ", ".join(f"{key}={describe(value)}" for key, value in arguments if value is not None)
    if isinstance(error, OperatorError):
        kind, reason = type(error), error.reason or str(error)
    elif type(error) in _TRANSLATIONS:
        kind, reason = _TRANSLATIONS[type(error)], str(error).strip()
    elif isinstance(error, TypeError) and type(error).__module__.startswith("numpy"):
        kind, reason = BadType, str(error)
    else:  # Someone may be waiting to catch this very type.
        error.add_note(f"in {name}({given})")
        return error
    translated = kind(f"{name}: {reason} (got {given})" if given else f"{name}: {reason}")
    translated.reason = reason
    return translated.with_traceback(error.__traceback__)
