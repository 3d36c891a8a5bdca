"""Data parallelism: every rank has the whole model, and gradients are averaged during backward."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradsmith.distributed._communication.groups import Group, PendingSum, chosen, note, summable
from gradsmith.distributed._moves import Communication
from gradsmith.distributed._sharding.shards import spec_of
from gradsmith.nn import Module
from runtime.autograd.backward import queue_callback
from runtime.dispatch.general import contents
from runtime.graph.recording import mode
from runtime.memory import write_log
from runtime.scopes import ensured, scope
from runtime.tensor import Tensor, wrap


class _Bucket:
    """The gradients of some parameters in one buffer, which travels as one message."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        ends = np.cumsum([parameter.numel() for parameter in parameters])
        self.buffer = np.empty(ends[-1], summable(parameters[0]._payload.dtype))
        pieces = zip(np.split(self.buffer, ends[:-1]), parameters, strict=True)
        self.slots = [piece.reshape(parameter.shape) for piece, parameter in pieces]
        self.missing = {id(parameter) for parameter in parameters}
        self.pending: PendingSum | None = None
        self.stale = False  # A gradient changed after it was sent.

    def send(self, group: Group) -> None:
        for slot, parameter in zip(self.slots, self.parameters, strict=True):
            if parameter.grad is None:
                slot[...] = 0
            else:
                np.multiply(parameter.grad._array, 1 / group.size, slot, dtype=slot.dtype)
        note(Communication("all_reduce", None, self.buffer.nbytes))
        self.pending = group.start_sum(self.buffer)

    def wait(self) -> None:
        if self.pending is not None:
            self.pending.wait()
        self.pending = None


class _Reducer:
    """Sends the buckets in one fixed order, so that ranks agree whatever their graphs are."""

    def __init__(self, parameters: list[Tensor], group: Group, capacity: float) -> None:
        self.group, self.signature = group, _signature(parameters)
        self.armed = False
        self.finishing: Any = None  # The backward pass whose end we wait for.
        self._sent = 0
        # Backward reaches the last parameters first.
        runs: list[list[Tensor]] = []
        size = 0
        for parameter in reversed(parameters):
            nbytes = parameter.numel() * parameter.element_size()
            if not runs or runs[-1][0].dtype != parameter.dtype or size >= capacity:
                runs.append([])
                size = 0
            runs[-1].append(parameter)
            size += nbytes
        self.buckets = list(map(_Bucket, runs))
        # The hooks must not keep the reducer alive, or a discarded wrapper would go on reducing.
        ready = functools.partial(_if_alive, weakref.WeakMethod(self._ready))
        handles = [
            parameter.register_post_accumulate_grad_hook(functools.partial(ready, at))
            for at, bucket in enumerate(self.buckets)
            for parameter in bucket.parameters
        ]
        self.unhook = weakref.finalize(self, _remove_all, handles)

    def reset(self) -> None:
        """Forget the last pass, which may have ended in an exception."""
        for bucket in self.buckets:
            bucket.wait()
            bucket.missing, bucket.stale = set(map(id, bucket.parameters)), False
        self.finishing, self._sent = None, 0

    def began(self, grad: Tensor | None = None) -> None:
        """A pass has reached the model. It may nest others, as checkpointing does."""
        if self.armed and self.finishing is None and mode.current_pass.accumulate:
            if mode.current_pass.create_graph:
                raise RuntimeError(
                    "DistributedDataParallel cannot average the gradients of backward(create_graph="
                    "True). Use autograd.grad for the inner gradient."
                )
            self.finishing = queue_callback(self._finish)

    def _ready(self, at: int, parameter: Tensor) -> None:
        if not self.armed:
            return
        self.began()
        self.buckets[at].stale |= at < self._sent
        self.buckets[at].missing.discard(id(parameter))
        while self._sent < len(self.buckets) and not self.buckets[self._sent].missing:
            self._send_next()
        for bucket in self.buckets[: self._sent]:
            assert bucket.pending is not None
            bucket.pending.advance()

    def _send_next(self) -> None:
        self.buckets[self._sent].send(self.group)
        self._sent += 1

    def _finish(self) -> None:
        while self._sent < len(self.buckets):
            self._send_next()
        for bucket in self.buckets:
            bucket.wait()
        own = [b.stale for b in self.buckets]
        own += [p.grad is not None for b in self.buckets for p in b.parameters]
        flags = iter(self.group.all_reduce(np.array(own), "max"))
        for bucket in [bucket for bucket in self.buckets if next(flags)]:
            bucket.send(self.group)
            bucket.wait()
        for bucket in self.buckets:
            for slot, parameter in zip(bucket.slots, bucket.parameters, strict=True):
                if not next(flags):
                    continue  # No rank used it, so optimizers skip it, as in one process.
                if parameter.grad is None:
                    parameter.grad = wrap(slot.astype(parameter._payload.dtype))
                else:
                    write_log.writable(parameter.grad)[...] = slot
        self.reset()


def _remove_all(handles: list[Any]) -> None:
    for handle in handles:
        handle.remove()


def _if_alive(method: weakref.WeakMethod, *arguments: object) -> None:
    if (bound := method()) is not None:
        bound(*arguments)


def _signature(parameters: list[Tensor]) -> list[Any]:
    return [(id(p), id(p._edge), p._payload.shape, p._payload.dtype) for p in parameters]


def _tensors_in(value: object) -> list[Tensor]:
    found = []
    for item in contents(value):
        if isinstance(item, Tensor):
            found.append(item)
        elif dataclasses.is_dataclass(item):
            found += _tensors_in([getattr(item, field.name) for field in dataclasses.fields(item)])
    return found


class DistributedDataParallel(Module):
    """Wraps a module so that `backward()` leaves the mean of the ranks' gradients on each.

    The first rank's parameters and buffers are copied to the others. Gradients travel in buckets of
    about `bucket_cap_mb`, each as soon as it is complete. A parameter that some ranks do not use
    counts as zero there, so both values of `find_unused_parameters` are met.
    """

    def __init__(
        self,
        module: Module,
        *,
        process_group: Group | None = None,
        bucket_cap_mb: float = 4,
        broadcast_buffers: bool = True,
        find_unused_parameters: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"DistributedDataParallel wraps a Module, got {type(module).__name__}")
        if not bucket_cap_mb > 0:
            raise ValueError(f"bucket_cap_mb must be positive, got {bucket_cap_mb}")
        self.module, self.process_group = module, chosen(process_group)
        self.bucket_cap_mb, self.broadcast_buffers = bucket_cap_mb, broadcast_buffers
        self.require_backward_grad_sync = True
        state = [*module.named_parameters(), *module.named_buffers()]
        for name, tensor in state:
            if spec_of(tensor) is not None:
                raise ValueError(
                    f"DistributedDataParallel: {name} is sharded. To add data parallelism to a "
                    "sharded model, split the batch over another dimension of its mesh."
                )
        self._check_alike(state)
        self._copy_from_first([tensor for _, tensor in state])
        self._reducer: _Reducer | None = None

    def _check_alike(self, state: list[tuple[str, Tensor]]) -> None:
        mine = [f"{n}: {t.dtype}{list(t.shape)}, requires_grad={t.requires_grad}" for n, t in state]
        group = self.process_group
        models = group.exchange([*mine, "nothing more"])
        for rank, model in zip(group.ranks, models, strict=True):
            for first, theirs in zip(models[0], model, strict=False):
                if first != theirs:
                    raise ValueError(
                        f"DistributedDataParallel: the models differ. Rank {group.ranks[0]} has "
                        f"{first}, where rank {rank} has {theirs}."
                    )

    def _copy_from_first(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            values = self.process_group.broadcast(tensor._array)
            note(Communication("broadcast", None, values.nbytes))
            # A needless write would spoil the value for a graph that has saved it.
            if not np.array_equal(values, tensor._array):
                write_log.writable(tensor)[...] = values

    def _current_reducer(self) -> _Reducer:
        """Parameters may have been frozen, thawed or cast since the last call."""
        parameters: list[Tensor] = [p for p in self.module.parameters() if p.requires_grad]
        if self._reducer is None or self._reducer.signature != _signature(parameters):
            if self._reducer is not None:
                self._reducer.unhook()
            self._check_alike(list(self.module.named_parameters()))
            self._reducer = _Reducer(parameters, self.process_group, self.bucket_cap_mb * 2**20)
        return self._reducer

    def forward(self, *args: object, **kwargs: object) -> Any:
        # Checkpointing calls again from inside the pass that is being reduced.
        again = mode.current_pass is not None and self._reducer and self._reducer.finishing
        if again or not mode.enabled or self.process_group.size == 1:
            return self.module(*args, **kwargs)
        reducer = self._current_reducer()
        reducer.reset()
        reducer.armed = self.require_backward_grad_sync
        if reducer.armed and self.broadcast_buffers:
            self._copy_from_first(list(self.module.buffers()))
        result = self.module(*args, **kwargs)
        for output in _tensors_in(result):
            if output.grad_fn is not None:
                output.register_hook(reducer.began)
        return result

    @scope
    def no_sync(self) -> Iterator[None]:
        """Let the gradients of calls in this block pile up locally, until a call outside it."""
        with ensured(setattr, self, "require_backward_grad_sync", self.require_backward_grad_sync):
            self.require_backward_grad_sync = False
            yield

    def __getstate__(self) -> dict[str, Any]:
        """A copy has parameters of its own, so it needs hooks of its own."""
        return vars(self) | {"_reducer": None}
