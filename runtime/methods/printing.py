"""The text of a tensor, laid out as PyTorch's."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from runtime import dtypes
from runtime.methods.values import values_of
from runtime.tensor import Tensor

_OPENING = "tensor("


@dataclasses.dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES: dict[str, dict[str, Any]] = {
    "default": {},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"threshold": float("inf")},
}
_options = _Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print. One with over `threshold` elements shows only its edges."""
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"profile must be one of {', '.join(_PROFILES)}, got {profile!r}")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    _options = dataclasses.replace(
        _options if profile is None else _Options(**_PROFILES[profile]),
        sci_mode=sci_mode,
        **{name: value for name, value in given.items() if value is not None},
    )


def tensor_text(tensor: Tensor) -> str:
    array = np.asarray(values_of(tensor, "repr()"))
    text = _OPENING + (_elements(array) if array.size else "[]")
    for note in _notes(tensor, array):
        # With room for the closing bracket and a comma.
        used = len(text) - text.rfind("\n") + 1
        fits = used + len(note) + 2 <= _options.linewidth
        text += ", " + note if fits else ",\n" + " " * len(_OPENING) + note
    return text + ")"


def _notes(tensor: Tensor, array: np.ndarray) -> list[str]:
    notes = []
    if not array.size and array.ndim != 1:
        notes.append(f"size={array.shape}")
    evident = (0.0, 0j, 0, False) if array.size else (0.0,)
    if array.dtype not in map(dtypes.number_dtype, evident):
        notes.append(f"dtype={tensor.dtype}")
    if tensor.grad_fn is not None:
        notes.append(f"grad_fn=<{tensor.grad_fn.name()}>")
    elif tensor.requires_grad:
        notes.append("requires_grad=True")
    return notes


def _elements(array: np.ndarray) -> str:
    edge = _options.edgeitems
    cut = [array.size > _options.threshold and size > 2 * edge for size in array.shape]
    for axis in np.flatnonzero(cut):
        array = array.take([*range(edge), *range(-edge, 0)], axis)
    spell, width = _speller(array)
    return _nested(array.tolist(), cut, len(_OPENING), spell, width)


def _nested(items: Any, cut: list[bool], indent: int, spell: Callable[..., Any], width: int) -> str:
    if not cut:
        return spell(items)
    parts = [_nested(item, cut[1:], indent + 1, spell, width) for item in items]
    if cut[0]:
        parts.insert(_options.edgeitems, "..." if cut[1:] else " ...")
    if not cut[1:]:
        count = max(1, (_options.linewidth - indent) // (width + 2))
        parts = [", ".join(parts[at : at + count]) for at in range(0, len(parts), count)]
    return "[" + ("," + "\n" * max(1, len(cut) - 1) + " " * (indent + 1)).join(parts) + "]"


def _speller(array: np.ndarray) -> tuple[Callable[[Any], str], int]:
    """One notation and one width for all the elements."""
    if array.dtype.kind == "c":
        (real, first), (imag, second) = _speller(array.real), _speller(array.imag)

        def spell(value: complex) -> str:
            tail = imag(value.imag).lstrip()
            return f"{real(value.real)}{'' if tail[0] == '-' else '+'}{tail}j"

        return spell, first + second + 1
    notation: Callable[[Any], str] = str
    if array.dtype.kind == "f":
        array = array[np.isfinite(array) & (array != 0)].astype(float)
        notation = _notation(np.abs(array))
    width = max((len(notation(value)) for value in array.ravel().tolist()), default=1)
    return lambda value: notation(value).rjust(width), width


def _notation(sizes: np.ndarray) -> Callable[[float], str]:
    scientific = _options.sci_mode
    if scientific is None and sizes.size:
        low, high = float(sizes.min()), float(sizes.max())
        scientific = high / low > 1000 or high > 1e8 or low < 1e-4
    if not scientific and np.all(sizes == np.ceil(sizes)):
        return "{:#.0f}".format
    return f"{{:.{_options.precision}{'e' if scientific else 'f'}}}".format
