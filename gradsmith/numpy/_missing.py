"""NaN as missing data. What a nan- reduction leaves out of its value, it leaves out of the gradient.

The element that is skipped gets a gradient of zero. On its way further back that zero meets the NaN
which made the element missing, as in `nansum((model - data) ** 2)`, and must stay zero there.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from gradsmith.numpy._values import is_tracing
from runtime import strong_zero
from runtime.graph import Node
from runtime.recording import mode
from runtime.saved import buffers_of

_examined: weakref.WeakSet[Node] = weakref.WeakSet()  # So that a loop of reductions stays linear.


def missing_in(array: Any) -> Any:
    """Where a wrapped array is NaN, for a caller that will skip those elements."""
    missing = np.isnan(array)
    edge = array._tensor._edge
    if edge is not None and is_tracing():
        mode.interceptor.skip_missing()
    elif edge is not None and missing.any():
        _keep_zeros_behind(edge)
    return missing


def _keep_zeros_behind(edge: Node) -> None:
    stack = [edge]
    while stack:
        node = stack.pop()
        if node is not None and node not in _examined:
            _examined.add(node)
            stack += node.edges
            if any(np.isnan(values).any() for values in buffers_of(node.saved)):
                strong_zero.mark(node)
