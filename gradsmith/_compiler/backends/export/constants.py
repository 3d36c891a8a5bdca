"""How an export gets its constant arrays: by name, by a pattern, or written out."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.spelling import dtype_name, number
from gradsmith._compiler.guards.capture import Capture

LARGEST = 4096  # Elements. A captured array that is larger becomes an argument.
_LARGEST_COMPUTED = 1 << 16  # One that the function made is written for longer: nobody has it.


class Part(NamedTuple):
    """A constant that is a slice or a transpose of a captured array."""

    whole: ir.Value
    suffix: str


def identified(graph: ir.Graph, found: Capture) -> dict[ir.Value, Part]:
    """Name the constants that are captured arrays, and give the large ones that are their parts."""
    wholes: dict[Hashable, ir.Value] = {}
    names = {ir.contents_of(array): name for name, array in found.arrays}
    values = list(dict.fromkeys(_constants(graph)))
    for value in values:
        if (key := ir.contents_of(value.constant)) in names:
            value.suggest_name(names[key])
            wholes[key] = value
    parts = {}
    for value in values:
        view = found.originals.get(key := ir.contents_of(value.constant))
        if key in names or view is None or value.size <= LARGEST:
            continue
        for name, array in found.arrays:
            if suffix := _way_to(view, array):
                whole = wholes.setdefault(ir.contents_of(array), ir.constant(array))
                whole.suggest_name(name)
                parts[value] = Part(whole, suffix)
            elif np.may_share_memory(view, array):
                value.suggest_name(f"{name}_part")
    return parts


def _constants(graph: ir.Graph) -> Iterator[ir.Value]:
    for node in ir.walk(graph.nodes):
        yield from (value for value in node.operands if value.constant is not None and value.shape)


def _way_to(view: ir.Array, whole: ir.Array) -> str | None:
    """The subscript and the transpose that make `view` of `whole`, if there are such."""
    if view.dtype != whole.dtype or not whole.flags.forc or not np.may_share_memory(view, whole):
        return None
    first = (view.ctypes.data - whole.ctypes.data) // whole.itemsize
    starts = np.unravel_index(first, whole.shape, "C" if whole.flags.c_contiguous else "F")
    spans = [axis for axis, length in enumerate(view.shape) if length > 1]
    for homes in itertools.permutations(range(whole.ndim), len(spans)):
        key: list[Any] = [int(start) for start in starts]
        for axis, home in zip(spans, homes, strict=True):
            step = view.strides[axis] // whole.strides[home] or 1
            stop = key[home] + step * view.shape[axis]
            key[home] = slice(key[home], stop if stop >= 0 else None, step)
        order = tuple(np.argsort(np.argsort(homes)).tolist())
        part = whole[tuple(key)].transpose(order)
        if (part.shape, part.strides) == (view.squeeze().shape, view.squeeze().strides):
            items = ", ".join(map(_item, key, whole.shape))
            suffix = f"[{items}]" if part.size < whole.size or "-" in items else ""
            if order != tuple(sorted(order)):
                suffix += ".T" if len(order) == 2 else f".transpose{order}"
            return suffix + f".reshape{view.shape}" * (part.shape != view.shape)
    return f".reshape{view.shape}" if view.tobytes() == whole.tobytes() else None


def _item(item: int | slice, length: int) -> str:
    if not isinstance(item, slice):
        return str(item)
    start = "" if item.start == (0 if item.step > 0 else length - 1) else item.start
    stop = "" if item.stop is None or item.stop >= length else item.stop
    return f"{start}:{stop}" + f":{item.step}" * (item.step != 1)


def is_argument(value: ir.Value) -> bool:
    if value.name is not None:
        return value.size > LARGEST
    return value.size > _LARGEST_COMPUTED and not pattern(value.constant)


def element(value: Any) -> str:
    """The shortest text that gives these bits back."""
    is_narrow = value.dtype.char in "ef" and np.isfinite(value)
    if is_narrow and value.dtype.type(float(str(value))) == value:
        return str(value)
    return number(value.item()).code


def pattern(array: ir.Array) -> str | None:
    """A short expression for an array that is uniform, an identity, a triangle or a range."""
    dtype, shape = dtype_name(array.dtype), array.shape
    if not array.size:
        return f"np.zeros({shape}, {dtype})"
    if array.size <= 4:
        return None
    first = array.flat[0]
    made = {f"np.full({shape}, {element(first)}, {dtype})": np.full_like(array, first)}
    if array.ndim == 1 and array.dtype.kind in "iuf":
        made[f"np.arange({array.size}, dtype={dtype})"] = np.arange(array.size).astype(array.dtype)
    if array.ndim == 2 and array.dtype.kind != "c":
        sizes = f"{shape[0]}" if shape[0] == shape[1] else f"{shape[0]}, {shape[1]}"
        eye = np.eye(*shape, dtype=array.dtype)
        made[f"np.eye({sizes}, dtype={dtype})"] = eye
        if array.dtype.kind == "f" and np.isfinite(first):
            made[f"{element(first)} * np.eye({sizes}, dtype={dtype})"] = first * eye
        for offset, options in ((0, ""), (-1, "k=-1, ")):
            lower = np.tri(shape[0], shape[1], k=offset, dtype=array.dtype)
            made[f"np.tri({sizes}, {options}dtype={dtype})"] = lower
            if shape[0] == shape[1]:
                made[f"np.tri({sizes}, {options}dtype={dtype}).T"] = lower.T
    contents = array.tobytes()
    return next((text for text, other in made.items() if other.tobytes() == contents), None)


def definition(name: str, array: ir.Array) -> str:
    if text := pattern(array):
        return f"{name} = {text}"
    items = ", ".join(map(element, array.flat))
    tail = f"], {dtype_name(array.dtype)})" + (f".reshape{array.shape}" if array.ndim > 1 else "")
    if len(name) + len(items) + len(tail) < 86:
        return f"{name} = np.array([{items}{tail}"
    rows = textwrap.fill(
        f"{items},", 100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return f"# fmt: off\n{name} = np.array([\n{rows}\n{tail}\n# fmt: on"
