"""Stops a backward pass at the first gradient that is not finite, and says where it came from."""

from __future__ import annotations

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runtime.dispatch.saved import buffers_of, by_input
from runtime.graph import recording
from runtime.graph.nodes import Node
from runtime.graph.recording import mode, switched, undoing
from runtime.kernels.patches import Patch
from runtime.scopes import Scope, scope
from runtime.tensor import Tensor

_OURS = ("generated", "gradsmith", "runtime")
_FRAMES = 4


@scope
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """Remember where each node in the block is made, and check each gradient that it computes.

    An error in backward then shows the line of the forward call. With `check_nan`, so does the
    first NaN or infinity, together with the formula that produced it.
    """
    with switched(**_settings(True, check_nan)):
        yield


class set_detect_anomaly(Scope):
    """Switch `detect_anomaly` on or off for this thread: from now on, or for a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._undo = undoing("observers", "monitors")
        recording.mode.swap(**_settings(mode, check_nan))

    def __enter__(self) -> None:
        self.at_end(self._undo)


def is_anomaly_enabled() -> bool:
    """Whether this thread is under `detect_anomaly`."""
    return _remember_origin in mode.observers


def _settings(enabled: bool, check_nan: bool) -> dict[str, Any]:
    observers = [item for item in mode.observers if item is not _remember_origin]
    monitors = [item for item in mode.monitors if item not in (_show_origin, _check_finite)]
    if enabled:
        observers.append(_remember_origin)
        monitors += [_show_origin, _check_finite] if check_nan else [_show_origin]
    return {"observers": tuple(observers), "monitors": tuple(monitors)}


def _remember_origin(node: Node) -> None:
    frames: list[tuple[str, int, str, None]] = []
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals
        if str(module.get("__name__")).partition(".")[0] not in _OURS and "OPERATORS" not in module:
            frames.append((frame.f_code.co_filename, line, frame.f_code.co_name, None))
            if len(frames) == _FRAMES:
                break
    node.extend().origin = frames[::-1]


def _origin(node: Node) -> str:
    frames = node.extras and node.extras.origin
    if not frames:
        return "Run the forward pass under detect_anomaly too, to see the line that made this node."
    lines = traceback.StackSummary.from_list(frames).format()
    return f"The forward call (most recent call last):\n{''.join(lines).rstrip()}"


def _show_origin(node: Node, run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    try:
        return run()
    except Exception as error:
        error.add_note(_origin(node))
        raise


def _check_finite(node: Node, run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    grads = run()
    live = [None if edge is None else grad for grad, edge in zip(grads, node.edges, strict=True)]
    for name, given in zip(node.inputs, by_input(node, live), strict=True):
        for grad in given if isinstance(given, list) else [given]:
            values = grad.values if isinstance(grad, Patch) else grad
            for array in buffers_of(values._payload if isinstance(values, Tensor) else values):
                if not np.isfinite(array).all():
                    raise RuntimeError(_report(node, name, np.asarray(array)))
    return grads


def _report(node: Node, name: str, array: np.ndarray) -> str:
    bad = ~np.isfinite(array)
    kind = "nan" if np.isnan(array).any() else "infinite"
    lines = [
        f"Function '{node.name()}' returned {kind} values in the gradient of `{name}`: "
        f"{bad.sum()} of {bad.size} are not finite, the first at {np.argwhere(bad)[0].tolist()}.",
        _origin(node),
    ]
    # Generated code quotes each formula above its lines. A Function has no such body.
    with contextlib.suppress(AttributeError, OSError):
        lines.append(f"The derivative:\n{inspect.getsource(node.on_arrays).rstrip()}")
    return "\n".join(lines)
