"""Checkpoints of whole variables, which any layout and any number of ranks can load.

One is a `gradsmith.save` file: `{"model": {name: tensor}, "optimizer": {name: {key: value}},
"options": [...], "extra": {...}}`. The optimizer's state goes by the name of its parameter.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gradsmith import _serialization
from gradsmith.distributed._communication.groups import Group, chosen
from gradsmith.distributed._data_parallel.wrapper import DistributedDataParallel
from gradsmith.distributed._sharding.shards import made_plain, relaid, settled, spec_of
from gradsmith.nn import Module
from gradsmith.optim import Optimizer
from runtime.methods.values import values_of
from runtime.tensor import Tensor, wrap

Path = str | os.PathLike[str]


def write(path: Path, model: object, optimizer: object, options: object, extra: object) -> None:
    _serialization.save(
        {"model": model, "optimizer": optimizer, "options": options, "extra": extra}, path
    )


def read(path: Path, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint that has exactly these variables. A shape of None is not a tensor's."""
    saved = _serialization.load(path)
    if not isinstance(saved, dict) or not {"model", "optimizer", "options", "extra"} <= set(saved):
        raise ValueError(f"{path} is not a checkpoint of gradsmith.distributed")
    found = {name: shape_of(value) for name, value in saved["model"].items()}
    problems = [f"it lacks {name}" for name in shapes if name not in found]
    problems += [f"the model has no {name}" for name in found if name not in shapes]
    problems += [
        f"{name} has shape {found[name]} there and {shape} here"
        for name, shape in shapes.items()
        if found.get(name, shape) != shape
    ]
    if problems:
        raise ValueError(f"{path} does not fit the model: {'; '.join(problems)}")
    return saved


def shape_of(value: object) -> tuple[int, ...] | None:
    return tuple(value.shape) if isinstance(value, Tensor) else None


def options_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    return [
        {key: value for key, value in group.items() if key not in ("params", "param_names")}
        for group in optimizer.param_groups
    ]


def check_options(path: Path, saved: list[dict[str, Any]], optimizer: Optimizer) -> None:
    groups = len(optimizer.param_groups)
    if len(saved) != groups or any(optimizer.defaults.keys() - group.keys() for group in saved):
        raise ValueError(
            f"{path} does not hold the state of a {type(optimizer).__name__} with {groups} "
            "parameter group(s)"
        )


def _each(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _each(item, kind, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_each(item, kind, change) for item in value)
    return value


def _bare(model: Module) -> Module:
    return model.module if isinstance(model, DistributedDataParallel) else model


def _optimized(model: Module, optimizer: Optimizer) -> dict[str, Tensor]:
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    if any(id(parameter) not in names for parameter in parameters):
        raise ValueError("the optimizer has a parameter that is not the model's")
    return {names[id(parameter)]: parameter for parameter in parameters}


def save_checkpoint(
    path: Path,
    model: Module,
    optimizer: Optimizer | None = None,
    *,
    extra: object = None,
    group: Group | None = None,
) -> None:
    """Write a model, an optimizer's state and `extra`. Every rank calls it, and the first writes.

    Sharded tensors are gathered one at a time. `path` holds the old file or the whole new one.
    """
    group, model = chosen(group), _bare(model)
    state, options = {}, []
    if optimizer is not None:
        named = _optimized(model, optimizer).items()
        state = {name: optimizer.state[p] for name, p in named if p in optimizer.state}
        options = options_of(optimizer)

    def gathered(tensor: Tensor) -> Tensor | None:
        values = made_plain(tensor.detach())
        return values if group.index == 0 else None

    parts = _each([model.state_dict(), state, options, extra], Tensor, gathered)
    group.from_first(lambda: write(path, *parts))


class _Announced(NamedTuple):
    """A tensor of the first rank's, whose values will follow."""

    number: int
    shape: tuple[int, ...]
    dtype: Any


def load_checkpoint(
    path: Path, model: Module, optimizer: Optimizer | None = None, *, group: Group | None = None
) -> Any:
    """Load a checkpoint into the layouts that the model has now, and return its `extra`.

    Every rank calls it. The first reads the file, so the others need not see it.
    """
    group, model = chosen(group), _bare(model)
    targets = model.state_dict()
    optimized = {} if optimizer is None else _optimized(model, optimizer)
    arrays: list[Any] = []

    def announce(tensor: Tensor) -> _Announced:
        arrays.append(np.asarray(values_of(tensor, "load_checkpoint")))
        return _Announced(len(arrays) - 1, arrays[-1].shape, arrays[-1].dtype)

    def outline() -> Any:
        saved = read(path, {name: shape_of(value) for name, value in targets.items()})
        if optimizer is not None:
            check_options(path, saved["options"], optimizer)
        return _each(saved, Tensor, announce)

    def received(value: object, like: Any = None) -> Any:
        def receive(item: _Announced) -> Tensor:
            array = arrays[item.number] if arrays else np.empty(item.shape, item.dtype)
            tensor = wrap(group.broadcast(array))
            spec = spec_of(like) if item.shape == shape_of(like) else None
            return tensor if spec is None else relaid(tensor, settled(spec))

        return _each(value, _Announced, receive)

    saved = group.from_first(outline)
    values = {name: received(saved["model"][name], like) for name, like in targets.items()}
    if optimizer is not None:
        restored = optimizer.state_dict()
        restored["state"] = {
            number: received(saved["optimizer"][name], parameter)
            for number, (name, parameter) in enumerate(optimized.items())
            if name in saved["optimizer"]
        }
        for options, given in zip(
            restored["param_groups"], received(saved["options"]), strict=True
        ):
            options.update(given)
        optimizer.load_state_dict(restored)
    model.load_state_dict(values)
    return received(saved["extra"])
