"""Trades time for memory: what a function would save is dropped, and computed again in backward."""

from __future__ import annotations

import contextlib
import functools
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gradsmith._tensors import is_wrapped
from gradsmith.autograd._context import contents
from gradsmith.random import fork_rng
from runtime.dispatch import general
from runtime.dispatch.saved import allow_mutation_on_saved_tensors, buffers_of, saved_tensors_hooks
from runtime.errors import BadValue
from runtime.generator import default_generator
from runtime.graph.journal import Journal
from runtime.graph.recording import mode, switched
from runtime.memory import write_log
from runtime.scopes import ensured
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

    The second call finds the buffers and the default generator as the first did, and leaves no
    trace in them. If it differs from the first in any value that a gradient reads, that is an
    error. `use_reentrant` chooses between two implementations in PyTorch; here one serves for both.
    """
    if not mode.enabled:
        return function(*args, **kwargs)
    segment = _Segment(functools.partial(function, *args, **kwargs), preserve_rng_state)
    with saved_tensors_hooks(segment.pack, segment.unpack), segment.journal.kept():
        result = segment.call()
    outputs = [v.__gradsmith_tensor__() if is_wrapped(v) else v for v in contents(result)]
    segment.journal.forget(a for t in general.tensors_in(outputs) for a in buffers_of(t._payload))
    return result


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
    """One checkpointed call. Its nodes hold a number in place of each saved value."""

    def __init__(self, call: functools.partial[Any], preserve_rng_state: bool) -> None:
        self.call = call
        self.random_state = default_generator().get_state() if preserve_rng_state else None
        self.may_mutate = mode.savers is not None
        self.start = write_log.tick()
        self.journal = Journal()
        self.fingerprints: list[object] = []
        self.recomputed: dict[int, Tensor] = {}
        self.lock = threading.RLock()

    def pack(self, tensor: Tensor) -> int:
        self.fingerprints.append(_fingerprint(tensor))
        return len(self.fingerprints) - 1

    def unpack(self, number: int) -> Tensor:
        with self.lock:
            if number not in self.recomputed:
                self._recompute()
            tensor = self.recomputed.pop(number, None)
        if tensor is None:
            raise CheckpointError(
                f"checkpoint: saved value {number} came out differently when the function was run "
                "again. A tensor that it reads has changed, it overwrites a value that it saved, or "
                "it has a state or a random generator of its own."
            )
        return tensor

    def _recompute(self) -> None:
        # This comes first, since a function that writes to its argument would do so a second time.
        for tensor in general.tensors_in([*self.call.args, *self.call.keywords.values()]):
            for array in buffers_of(tensor._payload):
                if versions := write_log.overwritten_since(array, self.start):
                    raise CheckpointError(
                        f"checkpoint: an argument was modified by an in-place operation, so the "
                        f"function cannot be run again: it {versions}"
                    )
        self.recomputed = self._replay(self.journal)
        if self.journal and len(self.recomputed) < len(self.fingerprints):
            # What the first call wrote may be a table that the function fills only once.
            self.recomputed = self._replay(Journal()) | self.recomputed

    def _replay(self, past: Journal) -> dict[int, Tensor]:
        """The saved values that come out as before, when the function starts from this past."""
        values: list[Tensor] = []

        def keep(tensor: Tensor) -> Tensor:
            values.append(tensor)
            return tensor

        present = Journal()
        with (
            ensured(present.rewind),
            present.kept(),
            contextlib.nullcontext() if self.random_state is None else fork_rng(),
            allow_mutation_on_saved_tensors() if self.may_mutate else contextlib.nullcontext(),
        ):
            past.rewind()
            if self.random_state is not None:
                default_generator().set_state(self.random_state)
            with switched(enabled=True), saved_tensors_hooks(keep, lambda tensor: tensor):
                self.call()
            found = {
                number: _lasting(tensor, present)
                for number, (tensor, old) in enumerate(zip(values, self.fingerprints, strict=False))
                if _fingerprint(tensor) == old
            }
            values.clear()
        return found


def _lasting(tensor: Tensor, journal: Journal) -> Tensor:
    """A tensor that keeps these values when the journal is rewound."""
    if any(map(journal.covers, buffers_of(tensor._payload))):
        with switched(enabled=False):
            return tensor.clone()
    return tensor


def _fingerprint(tensor: Tensor) -> tuple[Any, ...]:
    payload = tensor._payload
    sums = [
        zlib.crc32(np.ravel(array, order="K").view(np.uint8).data) for array in buffers_of(payload)
    ]
    return payload.shape, payload.dtype, sums
