"""One parameter server: its blocks, their optimizer, and the loop that answers trainers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith.distributed._checkpoints import options_of
from gradsmith.distributed._communication.mail import Mail
from gradsmith.distributed._parameter_server import placement
from gradsmith.distributed._parameter_server.remote_embedding import RemoteEmbedding
from gradsmith.distributed._parameter_server.variables import VarDistributed
from gradsmith.optim import SGD
from runtime.memory import write_log
from runtime.methods.values import values_of
from runtime.tensor import Parameter, Shape, Tensor, wrap


class Push(NamedTuple):
    """What a trainer sends at a step, by the name of each block."""

    gradients: dict[str, Any]
    row_gradients: dict[str, tuple[Any, Any]]  # Rows of the block, and the gradient of each.
    deltas: dict[str, Any]  # Added as they are.
    lr: float | None
    pull: bool  # Whether to answer with the new parameters.


class Snapshot(NamedTuple):
    """Blocks and their optimizer's state, with arrays in place of tensors."""

    values: dict[str, Any]
    states: dict[str, dict[str, Any]]
    options: list[dict[str, Any]]


def as_arrays(state: Mapping[str, Any]) -> dict[str, Any]:
    return {
        k: np.asarray(values_of(v, "a parameter server")) if isinstance(v, Tensor) else v
        for k, v in state.items()
    }


def as_tensors(state: Mapping[str, Any]) -> dict[str, Any]:
    return {k: wrap(np.array(v)) if isinstance(v, np.ndarray) else v for k, v in state.items()}


class Server:
    def __init__(
        self,
        held: Sequence[VarDistributed],
        tables: Mapping[str, RemoteEmbedding],
        make_optimizer: Callable[[list[Parameter]], Any],
        trainers: int,
        synchronous: bool,
        mail: Mail,
    ) -> None:
        self.held = {var.slice.name: var for var in held}
        self.tables, self.make_optimizer, self.mail = tables, make_optimizer, mail
        self.active, self.synchronous = set(range(trainers)), synchronous
        self.blocks: dict[str, Parameter] = {}
        self.optimizer: Any = None
        self.round: dict[int, Push] = {}

    def run(self) -> None:
        answer: dict[str, Callable[..., Any]] = {
            "start": self.start,
            "pull": self.parameters,
            "lookup": self.lookup,
            "snapshot": self.snapshot,
        }
        while self.active:
            trainer, (kind, *contents) = self.mail.receive(
                "a trainer's next request", self.active - self.round.keys()
            )
            if kind == "push":
                self.round[trainer] = contents[0]
            elif kind == "leave":
                self.active.remove(trainer)
                self.mail.send(trainer, None)
            else:
                self.mail.send(trainer, answer[kind](*contents))
            if self.round and (not self.synchronous or self.round.keys() == self.active):
                self.finish_round()

    def start(self, given: Snapshot, seeds: Mapping[str, int]) -> None:
        for name, var in self.held.items():
            if name in given.values:
                values = np.array(given.values[name], var.slice.dtype)
            else:
                rows, table = placement.rows(var), var.origin.name
                values = self.tables[table]._first_rows(rows.start, rows.stop, seeds[table])
            self.blocks[name] = Parameter(wrap(values))
        if self.blocks:
            self.optimizer = self.make_optimizer(list(self.blocks.values()))
            restored = self.optimizer.state_dict()
            restored["state"] = {
                number: as_tensors(given.states[name])
                for number, name in enumerate(self.blocks)
                if name in given.states
            }
            for group, options in zip(restored["param_groups"], given.options, strict=False):
                group.update(options)
            self.optimizer.load_state_dict(restored)

    def parameters(self) -> dict[str, Any]:
        dense = [name for name, var in self.held.items() if var.vtype == "Param"]
        return {name: self.blocks[name]._array for name in dense}

    def lookup(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.blocks[name]._array[rows] for name, rows in wanted.items()}

    def snapshot(self, with_state: bool) -> Snapshot:
        values = {name: block._array for name, block in self.blocks.items()}
        if not (with_state and self.blocks):
            return Snapshot(values, {}, [])
        state = self.optimizer.state
        states = {name: as_arrays(state[b]) for name, b in self.blocks.items() if b in state}
        return Snapshot(values, states, options_of(self.optimizer))

    def finish_round(self) -> None:
        """One update from the pushes in hand, added in the order of their trainers' ranks."""
        pushes = [self.round[trainer] for trainer in sorted(self.round)]
        rates = {push.lr for push in pushes} - {None}
        if len(rates) > 1:
            raise ValueError(f"the trainers passed different learning rates to one step: {rates}")
        for rate in rates if self.blocks else ():
            for group in self.optimizer.param_groups:
                group["lr"] = rate
        for name, block in self.blocks.items():
            for delta in (push.deltas[name] for push in pushes if name in push.deltas):
                write_log.writable(block)[...] += delta
            block.grad = self.mean_gradient(name, pushes)
        if any(block.grad is not None for block in self.blocks.values()):
            self.optimizer.step()
            self.optimizer.zero_grad()
        for trainer, push in self.round.items():
            self.mail.send(trainer, self.parameters() if push.pull else {})
        self.round = {}

    def mean_gradient(self, name: str, pushes: list[Push]) -> Tensor | None:
        """None if no trainer used the block, or if its update is done here already."""
        block = self.blocks[name]
        parts = [(..., push.gradients[name]) for push in pushes if name in push.gradients]
        sparse = [push.row_gradients[name] for push in pushes if name in push.row_gradients]
        if sparse and self.leaves_unused_rows_alone():
            rows = np.unique(np.concatenate([rows for rows, _ in sparse]))
            parts = [(np.searchsorted(rows, own), grad) for own, grad in sparse]
            mean = _mean(parts, (len(rows), block.shape[1]), block._array.dtype, len(pushes))
            write_log.writable(block)[rows] -= float(self.optimizer.param_groups[0]["lr"]) * mean
            return None
        if not parts and not sparse:
            return None
        return wrap(_mean([*parts, *sparse], block.shape, block._array.dtype, len(pushes)))

    def leaves_unused_rows_alone(self) -> bool:
        """Momentum and decay move every row at every step, as they would in one process."""
        group = self.optimizer.param_groups[0]
        return type(self.optimizer) is SGD and not (
            group["momentum"] or group["weight_decay"] or group["maximize"]
        )


def _mean(
    parts: Sequence[tuple[Any, Any]], shape: Shape, dtype: np.dtype, count: int
) -> np.ndarray:
    total = np.zeros(shape, dtype)
    for where, grad in parts:
        total[where] += grad
    total /= count
    return total
