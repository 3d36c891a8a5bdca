"""Notices a differentiated value that is written out as text and then comes back as a constant.

To print one is harmless, so the call only keeps the numbers that it has spelled. It then refuses
to read one of them back, and to start another program, which may have been given them.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable

import numpy as np

from gradsmith.frontend import lifetime, nests
from gradsmith.numpy._values import is_differentiable, values_of

_NUMERAL = re.compile(r"\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+", re.IGNORECASE)
_DIGITS = 6  # A number that is cut shorter has been rounded on purpose, as by `round`.
_MOST = 1000  # Elements of one array. Any one of them gives the text away.


def note(value: object) -> None:
    """The differentiated numbers in this nest are about to become text."""
    if (call := lifetime.current.get()) is None:
        return
    for array in nests.arrays_in([value]):
        if is_differentiable(array._tensor):
            numbers = np.ravel(values_of(array._tensor, "printing"))[:_MOST]
            parts = np.r_[numbers.real, numbers.imag] if numbers.dtype.kind == "c" else numbers
            for number in np.abs(parts[np.isfinite(parts)]).tolist():
                bisect.insort(call.spelled, number)


def has_any() -> bool:
    return (call := lifetime.current.get()) is not None and bool(call.spelled)


def is_in_text(text: object) -> bool:
    """Whether a text, or one in a nest of lists, has one of those numbers."""
    if not has_any():
        return False
    if isinstance(text, list | tuple):
        return any(map(is_in_text, text))
    text = text.decode("latin-1") if isinstance(text, bytes) else text
    return isinstance(text, str) and _has_spelled(map(float, _NUMERAL.findall(text)))


def is_in_data(data: object) -> bool:
    """The same for what has been read from a file, where a number such as 1.0 proves nothing."""
    if isinstance(data, list | tuple | dict):
        return any(map(is_in_data, data.values() if isinstance(data, dict) else data))
    if hasattr(data, "__array__"):
        return is_in_data(np.ravel(data).tolist())
    return type(data) is float and _digits_of(data) > 3 and _has_spelled([abs(data)])


def _digits_of(number: float) -> int:
    return len(repr(abs(number)).partition("e")[0].replace(".", "").strip("0"))


def _has_spelled(numbers: Iterable[float]) -> bool:
    spelled = getattr(lifetime.current.get(), "spelled", ())
    for number in numbers:
        at, digits = bisect.bisect(spelled, number), max(_digits_of(number), _DIGITS)
        if any(float(f"{near:.{digits}g}") == number for near in spelled[max(at - 1, 0) : at + 1]):
            return True
    return False
