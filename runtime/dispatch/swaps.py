"""Keeps `np.random.shuffle` from losing rows.

NumPy takes anything but its own array for a list, and swaps by `x[i], x[j] = x[j], x[i]`. Rows are
views, so the second assignment would copy what the first had just written. In Python source that
statement must mean what it means for an ndarray. From compiled code, it is made a true swap.

The two make the same four calls with the same arguments, and `shuffle` offers no protocol, so only
the caller's instruction tells them apart. If a new Python renamed that instruction, the import
would fail.
"""

from __future__ import annotations

import dis
from types import FrameType

from runtime.dispatch.regions import Step
from runtime.dispatch.views import base_of
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_ASSIGNMENT = dis.opmap["STORE_SUBSCR"]


def _row_number(row: Tensor | None, tensor: Tensor) -> int | None:
    """The `i` of a row that was taken as `tensor[i]`."""
    view = None if row is None else row._view
    if view is None or view.parent is not tensor._view or view.base is not base_of(tensor):
        return None
    if view.step is None or not Step(*view.step).is_subscript:
        return None
    key = view.step[1][0]
    return key[0] if key and type(key[0]) is int and key[1:] in ((), (...,)) else None


def row_to_store(tensor: Tensor, at: int, value: Tensor, caller: FrameType) -> Tensor:
    """What `tensor[at] = value` is to write. `caller` is the Python frame that asks for it."""
    source = _row_number(value, tensor)
    if source in (None, at) or caller.f_code.co_code[caller.f_lasti] == _ASSIGNMENT:
        return value
    call = id(caller), caller.f_lasti  # Both halves of a swap are made within one call.
    place, made_by, displaced = getattr(value._view, "displaced", (None, None, value))
    if (place, made_by) == (at, call):
        del value._view.displaced
        return displaced
    for reference in list(base_of(tensor)._views or ()):
        if (row := reference()) is not None and _row_number(row, tensor) == at:
            row._view.displaced = source, call, ops.clone(row)
    return value
