"""Collecting a module's state, and loading it all or not at all."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from gradsmith import _core as gs
from gradsmith.nn._interface import ModuleLike
from runtime.tensor import Parameter, Tensor

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


def _own_tensors(module: ModuleLike) -> dict[str, Tensor]:
    return {
        name: tensor
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None and name not in module._non_persistent_buffers_set
    }


def collect(module: ModuleLike, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
    for hook in module._state_hooks.on("before save"):
        hook.function(module, prefix, keep_vars)
    for name, tensor in _own_tensors(module).items():
        destination[prefix + name] = tensor if keep_vars else tensor.detach()
    if hasattr(module, "get_extra_state"):
        destination[prefix + _EXTRA_STATE] = module.get_extra_state()
    for name, child in module._modules.items():
        if child is not None:
            child.state_dict(
                destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
            )
    for hook in module._state_hooks.on("after save"):
        hook.function(module, destination, prefix, {})


def load(
    root: ModuleLike, state: Mapping[str, Any], strict: bool, assign: bool
) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"expected state_dict to be dict-like, got {type(state).__name__}")
    state = dict(state)
    keys = IncompatibleKeys([], [])
    errors: list[str] = []
    writes: list[Callable[[], object]] = []
    known = set()
    modules = list(root.named_modules(remove_duplicate=False))
    for path, module in modules:
        prefix = f"{path}." if path else ""
        for hook in module._state_hooks.on("before load"):
            hook.function(module, state, prefix, {}, strict, *keys, errors)
        targets: dict[str, Tensor | None] = dict(_own_tensors(module))
        if hasattr(module, "set_extra_state"):
            targets[_EXTRA_STATE] = None
        for name, target in targets.items():
            key = prefix + name
            known.add(key)
            if key not in state:
                keys.missing_keys.append(key)
            elif target is None:
                writes.append(partial(module.set_extra_state, state[key]))
            elif problem := _mismatch(key, state[key], target):
                errors.append(problem)
            else:
                write = partial(_adopt, module, name) if assign else _copy
                writes.append(partial(write, target, state[key]))
    keys.unexpected_keys.extend(key for key in state if key not in known)

    # These hooks expect loaded values and may excuse keys, so with them keys are judged last.
    after = [(m, hook) for _, m in reversed(modules) for hook in m._state_hooks.on("after load")]
    if errors or not after:
        _raise_for(root, keys if strict else None, errors)
    with gs.no_grad():
        for pending in writes:
            pending()
    for module, hook in after:
        hook.function(module, keys)
    _raise_for(root, keys if strict else None, [])
    return keys


def _mismatch(key: str, value: Any, target: Tensor) -> str | None:
    if not isinstance(value, Tensor):
        return f'"{key}" must be a Tensor, but the checkpoint holds {type(value).__name__}'
    if value.is_complex() and not target.is_complex():
        return f'"{key}" is complex in the checkpoint, and real in the model'
    if value.shape != target.shape:
        return (
            f"size mismatch for {key}: the checkpoint has shape {tuple(value.shape)}, "
            f"the model {tuple(target.shape)}."
        )
    return None


def _copy(target: Tensor, value: Tensor) -> None:
    target.copy_(value)


def _adopt(module: ModuleLike, name: str, target: Tensor, value: Tensor) -> None:
    if isinstance(target, Parameter):
        value = value if isinstance(value, Parameter) else Parameter(value, requires_grad=False)
        value.requires_grad_(target.requires_grad)
    setattr(module, name, value)


def _raise_for(root: ModuleLike, keys: IncompatibleKeys | None, errors: list[str]) -> None:
    lines = [
        f"{adjective} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in names) + "."
        for adjective, names in zip(("Missing", "Unexpected"), keys or (), strict=False)
        if names
    ]
    if lines or errors:
        heading = f"Error(s) in loading state_dict for {type(root).__name__}:"
        raise RuntimeError("\n\t".join([heading, *lines, *errors]))
