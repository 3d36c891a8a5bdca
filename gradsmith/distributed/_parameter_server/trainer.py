"""A parameter-server job as its ranks see it: how it is set up, and what a trainer does."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, Self

import numpy as np

from gradsmith.distributed import _checkpoints
from gradsmith.distributed._communication.groups import chosen, group_of, note
from gradsmith.distributed._communication.job import job
from gradsmith.distributed._communication.mail import Mail
from gradsmith.distributed._moves import Communication
from gradsmith.distributed._parameter_server.placement import HELD, PLACEMENTS, elements, placed
from gradsmith.distributed._parameter_server.placement import rows as rows_of
from gradsmith.distributed._parameter_server.remote_embedding import RemoteEmbedding
from gradsmith.distributed._parameter_server.server import (
    Push,
    Server,
    Snapshot,
    as_arrays,
    as_tensors,
)
from gradsmith.distributed._parameter_server.variables import VarDistributed, VarStruct
from gradsmith.distributed._sharding.shards import spec_of
from gradsmith.nn import Module
from runtime.dispatch.general import contents
from runtime.memory import write_log
from runtime.methods.values import values_of
from runtime.tensor import Parameter, Tensor, wrap

MODES = ("sync", "async", "geo")


class ParameterServer:
    """Trains `model` with its parameters cut into blocks, which the last `servers` ranks hold.

    Every rank builds one. Servers then call `serve()`. Trainers call `step()` after each backward
    pass, and `close()` at the end, or use a `with` block. `optimizer` makes an optimizer from a
    list of parameters, and must treat each element alone, since it is given blocks.

    `mode` is "sync" (one update from the mean of all trainers' gradients), "async" (one for each
    trainer's, as it arrives) or "geo" (local updates, whose mean is shared every `geo_steps`).
    Training starts from `checkpoint`, or else from the first trainer's model.
    """

    def __init__(
        self,
        model: Module,
        optimizer: Callable[[list[Parameter]], Any],
        *,
        servers: int = 1,
        mode: str = "sync",
        placement: str = "round_robin",
        min_block_size: int = 8192,
        geo_steps: int | None = None,
        checkpoint: _checkpoints.Path | None = None,
    ) -> None:
        _check_options(optimizer, servers, mode, placement, geo_steps)
        self.model, self.mode, self._make_optimizer = model, mode, optimizer
        self.rank, self.trainers = job().rank, job().size - servers
        self.is_server = self.rank >= self.trainers
        self.extra: Any = None
        self._servers = range(self.trainers, job().size)
        self._period = 1 if mode != "geo" else geo_steps or 10
        self._steps, self._open = 0, True
        self._find_variables()
        self._trial, buffers = _tried(optimizer)
        variables = self._variables()
        local = self._parameters if mode == "geo" else ()
        states = {var.name: () if var.name in local else buffers for var in variables}
        self.variables = placed(variables, states, self._servers, placement, min_block_size)
        self._blocks: dict[str, list[VarDistributed]] = (
            self.variables.get_distributed_vars_by_vtypes(HELD, groupby=True)
        )
        if len(set(chosen(None).exchange((mode, self._period, self.variables.overview())))) > 1:
            raise ValueError("ParameterServer: the ranks have different models or options")
        self._mail = Mail()
        if not self.is_server:
            self._start(checkpoint)

    def _find_variables(self) -> None:
        tables = {id(m.weight): m for m in self.model.modules() if isinstance(m, RemoteEmbedding)}
        named = dict(self.model.named_parameters())
        self._tables = {name: tables[id(p)] for name, p in named.items() if id(p) in tables}
        self._parameters = {
            name: p for name, p in named.items() if p.requires_grad and id(p) not in tables
        }
        # A tied weight has several names, and the servers know it by the first.
        firsts = {id(named[name]): name for name in (*self._tables, *self._parameters)}
        every = self.model.named_parameters(remove_duplicate=False)
        self._held_as = {name: firsts[id(p)] for name, p in every if id(p) in firsts}

    def _variables(self) -> dict[VarStruct, str]:
        variables = {}
        for name, parameter in self._parameters.items():
            if spec_of(parameter) is not None:
                raise ValueError(f"ParameterServer: {name} is sharded, and must be a plain tensor")
            variables[VarStruct(name, parameter.shape, parameter._payload.dtype)] = "Param"
        for name, table in self._tables.items():
            shape = table.num_embeddings, table.embedding_dim
            variables[VarStruct(name, shape, table._dtype)] = "RemotePrefetch"
        if not variables:
            raise ValueError("ParameterServer: the model has nothing to train")
        return variables

    def serve(self) -> None:
        """Answer the trainers until all of them have closed."""
        self._expect("serve", server=True)
        held = [v for v in self.variables.get_distributed_vars_by_ep(self.rank) if v.vtype in HELD]
        synchronous = self.mode == "sync"
        Server(
            held, self._tables, self._make_optimizer, self.trainers, synchronous, self._mail
        ).run()
        self._open = False

    def _expect(self, call: str, server: bool = False) -> None:
        if server != self.is_server:
            role = "server" if self.is_server else "trainer"
            raise RuntimeError(f"{call}() is not for rank {self.rank}, which is a {role}")
        if not self._open:
            raise RuntimeError(f"{call}() was called after the job had closed")

    def _start(self, checkpoint: _checkpoints.Path | None) -> None:
        self.group = group_of(tuple(range(self.trainers)))
        rest, self.extra, options = self.group.from_first(
            lambda: self._send_first_values(checkpoint)
        )
        self.model.load_state_dict(as_tensors(rest), strict=False)
        self._local: Any = None
        if self.mode == "geo" and self._parameters:
            self._local = self._make_optimizer(list(self._parameters.values()))
            self._local.param_groups[0].update(*options)
        self._adopt(self._ask(dict.fromkeys(self._servers, ("pull",))))
        self.group.barrier()  # No update comes before everyone has the first values.
        for name, table in self._tables.items():
            table._fetch = functools.partial(self._fetch, name)

    def _send_first_values(self, checkpoint: _checkpoints.Path | None) -> tuple[Any, Any, Any]:
        """Gives what the other trainers need: the state that no server holds, extra and options."""
        saved: dict[str, Any]
        saved = {"model": self.model.state_dict(), "optimizer": {}, "options": [], "extra": None}
        if checkpoint is not None:
            shapes = {name: _checkpoints.shape_of(v) for name, v in saved["model"].items()}
            shapes |= {n: self._blocks[first][0].origin.shape for n, first in self._held_as.items()}
            saved = _checkpoints.read(checkpoint, shapes)
            if saved["options"]:
                _checkpoints.check_options(checkpoint, saved["options"], self._trial)
        values = as_arrays(saved["model"])
        parts = {server: Snapshot({}, {}, saved["options"]) for server in self._servers}
        for name, blocks in self._blocks.items():
            state = as_arrays(saved["optimizer"].get(name, {}))
            for var in () if checkpoint is None and name in self._tables else blocks:
                part = parts[var.endpoint]
                part.values[var.slice.name] = _cut(values[name], var)
                if state and (self.mode != "geo" or name in self._tables):
                    part.states[var.slice.name] = {k: _cut(v, var) for k, v in state.items()}
        seeds = {name: table._seed for name, table in self._tables.items()}
        self._ask({server: ("start", part, seeds) for server, part in parts.items()})
        rest = {name: value for name, value in values.items() if name not in self._held_as}
        return rest, saved["extra"], saved["options"]

    def _ask(self, messages: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        answers = list(self._mail.ask(messages).values())
        if messages:
            kind = next(iter(messages.values()))[0]
            note(Communication(kind, None, max(_nbytes(messages), _nbytes(answers))))
        return answers

    def _adopt(self, answers: list[dict[str, Any]]) -> None:
        blocks = {name: values for answer in answers for name, values in answer.items()}
        for name, parameter in self._parameters.items():
            write_log.writable(parameter)[...] = _joined(blocks, self._blocks[name])
        if self.mode == "geo":
            self._shared = {name: np.array(p._array) for name, p in self._parameters.items()}

    def _by_block(self, name: str, rows: np.ndarray) -> list[tuple[VarDistributed, slice, Any]]:
        """For each block of a table: which of these sorted rows it has, and where it has them."""
        found = []
        for var in self._blocks[name]:
            held = rows_of(var)
            part = slice(*np.searchsorted(rows, [held.start, held.stop]))
            found.append((var, part, rows[part] - held.start))
        return found

    def _fetch(self, name: str, rows: Any) -> Any:
        parts = [item for item in self._by_block(name, rows) if len(item[2])]
        requests: dict[int, Any] = {}
        for var, _, own in parts:
            requests.setdefault(var.endpoint, ("lookup", {}))[1][var.slice.name] = own
        answers = {key: value for answer in self._ask(requests) for key, value in answer.items()}
        table = self._tables[name]
        result = np.empty((len(rows), table.embedding_dim), table._dtype)
        for var, part, _ in parts:
            result[part] = answers[var.slice.name]
        return result

    def step(self, lr: float | None = None) -> None:
        """Use the model's gradients, clear them, and bring its parameters up to date.

        `lr` replaces the optimizer's learning rate from this step on.
        """
        self._expect("step")
        if lr is not None and not lr >= 0:
            raise ValueError(f"lr must be at least 0, got {lr}")
        self._steps += 1
        lr = None if lr is None else float(lr)
        if self._local is not None:
            self._local.param_groups[0].update({} if lr is None else {"lr": lr})
            self._local.step()
            self._local.zero_grad()
        self._push(lr, share=self._steps % self._period == 0)

    def _push(self, lr: float | None, share: bool) -> None:
        pushes = {server: Push({}, {}, {}, lr, share) for server in self._servers}
        for name, parameter in self._parameters.items() if share else ():
            if self.mode == "geo":
                delta = (parameter._array - self._shared[name]) / self.trainers
                for var in self._blocks[name]:
                    pushes[var.endpoint].deltas[var.slice.name] = _cut(np.asarray(delta), var)
            elif parameter.grad is not None:
                grad, parameter.grad = (
                    np.asarray(values_of(parameter.grad, "a parameter server")),
                    None,
                )
                for var in self._blocks[name]:
                    pushes[var.endpoint].gradients[var.slice.name] = _cut(grad, var)
        for name, table in self._tables.items():
            if (used := table._take_gradient()) is not None:
                # A block with no rows in use gets a gradient too: its momentum must still act.
                for var, part, own in self._by_block(name, used[0]):
                    pushes[var.endpoint].row_gradients[var.slice.name] = own, used[1][part]
        if share or self._tables or lr is not None:
            answers = self._ask({server: ("push", push) for server, push in pushes.items()})
            if share:
                self._adopt(answers)

    def _snapshot(self, with_state: bool) -> tuple[dict[str, Any], list[Snapshot]]:
        parts = self._ask(dict.fromkeys(self._servers, ("snapshot", with_state)))
        blocks = {name: values for part in parts for name, values in part.values.items()}
        whole = {name: wrap(_joined(blocks, vars_)) for name, vars_ in self._blocks.items()}
        own = self.model.state_dict()
        own = {name: v.clone() if isinstance(v, Tensor) else v for name, v in own.items()}
        return own | {name: whole[first] for name, first in self._held_as.items()}, parts

    def state_dict(self) -> dict[str, Any]:
        """The whole variables as the servers have them, tables too, and this trainer's buffers."""
        self._expect("state_dict")
        return self._snapshot(with_state=False)[0]

    def save(self, path: _checkpoints.Path, extra: object = None) -> None:
        """Write `state_dict()`, the optimizers' state and `extra` atomically, from one trainer."""
        self._expect("save")
        values, parts = self._snapshot(with_state=True)
        states = {name: state for part in parts for name, state in part.states.items()}
        optimizer = {}
        for name, blocks in self._blocks.items():
            if (first := states.get(blocks[0].slice.name)) is not None:
                whole = {
                    key: (
                        _joined({v.slice.name: states[v.slice.name][key] for v in blocks}, blocks)
                        if getattr(value, "shape", None) == blocks[0].slice.shape
                        else value
                    )
                    for key, value in first.items()
                }
                optimizer[name] = as_tensors(whole)
        options = next(part.options for part in parts if part.options)
        _checkpoints.write(path, values, optimizer, options, extra)

    def close(self) -> None:
        """Leave the job. In "sync" mode, the other trainers go on without this one."""
        if self._open and not self.is_server:
            if self._steps % self._period:
                for table in self._tables.values():
                    table._take_gradient()  # No step was asked for with these.
                self._push(None, share=True)
            self._ask(dict.fromkeys(self._servers, ("leave",)))
            for table in self._tables.values():
                table._fetch = None
            self._open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:  # After an exception the job must end, and not go on without us.
            self.close()


def _check_options(
    optimizer: object, servers: int, mode: str, placement: str, steps: int | None
) -> None:
    if not callable(optimizer):
        raise TypeError(
            "ParameterServer: optimizer must be a function of a list of parameters, such as "
            "`lambda params: optim.SGD(params, lr=0.1)`, since each server makes its own"
        )
    for name, value, allowed in (("mode", mode, MODES), ("placement", placement, PLACEMENTS)):
        if value not in allowed:
            raise ValueError(f"ParameterServer: {name} must be one of {allowed}, got {value!r}")
    if steps is not None and (mode != "geo" or operator.index(steps) < 1):
        raise ValueError('ParameterServer: geo_steps must be at least 1, and needs mode="geo"')
    if not 0 < operator.index(servers) < job().size:
        raise ValueError(
            f"ParameterServer: a job of {job().size} rank(s) cannot have {servers} server(s) and a "
            "trainer. Launch it with mpiexec and more ranks."
        )


def _tried(make_optimizer: Callable[[list[Parameter]], Any]) -> tuple[Any, list[str]]:
    """An optimizer after one step on a small parameter, and the names of its buffers."""
    parameter = Parameter(wrap(np.ones((2, 3))))
    parameter.grad = wrap(np.ones((2, 3)))
    optimizer = make_optimizer([parameter])
    groups = [list(map(id, group["params"])) for group in getattr(optimizer, "param_groups", [])]
    if groups != [[id(parameter)]]:
        raise ValueError("ParameterServer: the optimizer must have one group: what it is given")
    try:
        optimizer.step()
    except TypeError as error:
        raise TypeError(
            f"ParameterServer: the optimizer must step with no closure: {error}"
        ) from error
    state = optimizer.state[parameter]
    shapes = {key: _checkpoints.shape_of(value) for key, value in state.items()}
    if odd := [key for key, shape in shapes.items() if shape not in (None, (), (2, 3))]:
        raise ValueError(f"ParameterServer: the optimizer's {odd[0]!r} cannot be cut into blocks")
    return optimizer, [key for key, shape in shapes.items() if shape]


def _cut(value: Any, var: VarDistributed) -> Any:
    """A block of a whole variable. A step count, or any other value, is the same for each."""
    if getattr(value, "shape", None) != var.origin.shape:
        return value
    return value.reshape(-1)[elements(var)].reshape(var.slice.shape)


def _joined(blocks: Mapping[str, Any], variables: list[VarDistributed]) -> np.ndarray:
    first = blocks[variables[0].slice.name]
    if len(variables) == 1:
        return np.asarray(first)
    whole = np.empty(variables[0].origin.shape, first.dtype)
    for var in variables:
        whole.reshape(-1)[elements(var)] = blocks[var.slice.name].reshape(-1)
    return whole


def _nbytes(message: object) -> int:
    return sum(item.nbytes for item in contents(message) if isinstance(item, np.ndarray))
