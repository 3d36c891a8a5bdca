"""Trades time for memory: what a function would save is dropped, and computed again in backward."""

from __future__ import annotations

import contextlib
import functools
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from runtime import dispatch, memory
from runtime.errors import BadValue
from runtime.generator import default_generator
from runtime.recording import mode, switched
from runtime.saved import allow_mutation_on_saved_tensors, buffers_of, saved_tensors_hooks
from runtime.tensor import Tensor

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]


class CheckpointError(RuntimeError):
    """Running a checkpointed function again did not give what it gave the first time."""


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only the arguments until backward calls it again.

    The second call draws the same random numbers from the default generator. If it differs from
    the first in any value that a gradient reads, that is an error. `use_reentrant` chooses between
    two implementations in PyTorch; here one serves for both.
    """
    if not mode.enabled:
        return function(*args, **kwargs)
    segment = _Segment(functools.partial(function, *args, **kwargs), preserve_rng_state)
    with saved_tensors_hooks(segment.pack, segment.unpack):
        return segment.call()


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run `functions` in turn as `segments` runs, with a checkpoint around each but the last."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise BadValue(
            f"checkpoint_sequential: cannot make {segments} segments of {len(layers)} layers"
        )
    size = len(layers) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        run = functools.partial(_in_turn, layers[start : start + size])
        input = checkpoint(run, input, preserve_rng_state=preserve_rng_state)
    return _in_turn(layers[last:], input)


def _in_turn(layers: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for layer in layers:
        value = layer(value)
    return value


class _Segment:
    """One checkpointed call. Its nodes hold, for each saved value, its number and a fingerprint."""

    def __init__(self, call: functools.partial[Any], preserve_rng_state: bool) -> None:
        self.call = call
        self.random_state = default_generator().get_state() if preserve_rng_state else None
        self.may_mutate = mode.savers is not None
        self.start = memory.tick()
        self.count = 0
        self.recomputed: dict[int, Tensor] = {}
        self.lock = threading.RLock()

    def pack(self, tensor: Tensor) -> tuple[int, Any]:
        self.count += 1
        return self.count - 1, _fingerprint(tensor)

    def unpack(self, token: tuple[int, Any]) -> Tensor:
        number, fingerprint = token
        with self.lock:
            if number not in self.recomputed:
                self._recompute()
            tensor = self.recomputed.pop(number, None)
        if tensor is None or _fingerprint(tensor) != fingerprint:
            raise CheckpointError(
                f"checkpoint: saved value {number} came out differently when the function was run "
                "again. A tensor that it reads has changed, it overwrites a value that it saved, or "
                "it has a state or a random generator of its own."
            )
        return tensor

    def _recompute(self) -> None:
        # This comes first, since a function that writes to its argument would do so a second time.
        for tensor in dispatch.tensors_in([*self.call.args, *self.call.keywords.values()]):
            for array in buffers_of(tensor._payload):
                if versions := memory.overwritten_since(array, self.start):
                    raise CheckpointError(
                        f"checkpoint: an argument was modified by an in-place operation, so the "
                        f"function cannot be run again: it {versions}"
                    )
        values: list[Tensor] = []

        def keep(tensor: Tensor) -> Tensor:
            values.append(tensor)
            return tensor

        mutation = (
            allow_mutation_on_saved_tensors() if self.may_mutate else contextlib.nullcontext()
        )
        with _replaying(self.random_state), switched(enabled=True), mutation:
            with saved_tensors_hooks(keep, lambda tensor: tensor):
                self.call()
        self.recomputed = dict(enumerate(values))
        values.clear()


@contextlib.contextmanager
def _replaying(state: Tensor | None) -> Iterator[None]:
    if state is None:
        yield
        return
    generator = default_generator()
    later = generator.get_state()
    generator.set_state(state)
    try:
        yield
    finally:
        generator.set_state(later)


def _fingerprint(tensor: Tensor) -> tuple[Any, ...]:
    payload = tensor._payload
    sums = [
        zlib.crc32(np.ravel(array, order="K").view(np.uint8).data) for array in buffers_of(payload)
    ]
    return payload.shape, payload.dtype, sums
