"""A Module as a function of its parameters."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from gradsmith._tensors import is_wrapped
from gradsmith._transforms import _trees
from gradsmith._transforms._boundary import Boundary
from runtime.dispatch import boxes
from runtime.errors import BadValue
from runtime.operators.registry import ops
from runtime.scopes import ensured
from runtime.tensor import Tensor


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with other values for the parameters and buffers named.

    With `tie_weights`, a value also stands under every other name of the tensor that it replaces.
    With `strict`, every parameter and buffer must be given. A name that the module lacks is always
    an error, since its gradient would be a silent zero.
    """
    given = _merged(parameter_and_buffer_dicts)
    places = _places(module)
    if unknown := sorted(given.keys() - places.keys()):
        raise BadValue(f"functional_call: the module has no parameter or buffer named {unknown}")
    originals = {name: holder[key] for name, (holder, key) in places.items()}
    if tie_weights:
        given = _tied(given, originals)
    missing = [name for name, old in originals.items() if name not in given and old is not None]
    if strict and missing:
        raise BadValue(f"functional_call: strict=True, but there is no value for {missing}")
    boundary = Boundary("functional_call", given)
    tensors = {
        name: v if v is None else boundary.tensor(v, repr(name)) for name, v in given.items()
    }
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    args, kwargs = _unwrapped((args, dict(kwargs or {})))

    def put_back() -> None:
        for name, tensor in tensors.items():
            holder, key = places[name]
            if holder[key] is not tensor and holder[key] is not originals[name]:
                # The module assigned to it, and the caller should see that.
                _report(parameter_and_buffer_dicts, name, holder[key])
        for name in tensors:
            holder, key = places[name]
            holder[key] = originals[name]

    with ensured(put_back):
        for name, tensor in tensors.items():
            holder, key = places[name]
            holder[key] = tensor
        if boxes.is_mapped():  # It must see what the module draws.
            return boundary.call(module, args, kwargs)
        return module(*args, **kwargs)


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, by name, stacked along a new first axis.

    They are new leaves, for `vmap` of `functional_call` to run the modules side by side.
    """
    if len({(type(model), model.training) for model in models}) != 1:
        raise BadValue(
            "stack_module_state: `models` must be one or more modules of one class, which are all "
            "in training mode or all in evaluation mode"
        )
    parameters = _stacked([dict(model.named_parameters()) for model in models])
    return parameters, _stacked([dict(model.named_buffers()) for model in models])


def _stacked(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    for state in states:
        if odd := sorted(state.keys() ^ states[0].keys()):
            raise BadValue(f"stack_module_state: only some of the models have {odd}")
    stacks = {}
    for name, first in states[0].items():
        tensors = [state[name] for state in states]
        if any((t.shape, t.requires_grad) != (first.shape, first.requires_grad) for t in tensors):
            raise BadValue(
                f"stack_module_state: the models differ in the shape or requires_grad of {name!r}"
            )
        stacks[name] = ops.stack([t.detach() for t in tensors]).requires_grad_(first.requires_grad)
    return stacks


def _listed(dicts: Any) -> Sequence[Any]:
    return [dicts] if isinstance(dicts, Mapping) else dicts


def _merged(dicts: object) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for values in _listed(dicts):
        if not isinstance(values, Mapping):
            raise BadValue("functional_call: expected a dict of tensors by name, or several")
        if twice := sorted(merged.keys() & values.keys()):
            raise BadValue(f"functional_call: {twice} appear in more than one dict")
        merged.update(values)
    return merged


def _report(dicts: object, name: str, value: object) -> None:
    for values in _listed(dicts):
        if name in values and isinstance(values, MutableMapping):
            values[name] = value


def _places(module: Any) -> dict[str, tuple[dict[str, Any], str]]:
    """The registry and the key under which each dotted name is stored."""
    return {
        f"{prefix}.{key}" if prefix else key: (registry, key)
        for prefix, part in module.named_modules(remove_duplicate=False)
        for registry in (part._parameters, part._buffers)
        for key in registry
    }


def _tied(given: dict[str, Any], originals: dict[str, Any]) -> dict[str, Any]:
    chosen: dict[int, str] = {}
    for name, value in given.items():
        if originals[name] is not None:
            first = chosen.setdefault(id(originals[name]), name)
            if given[first] is not value:
                raise BadValue(
                    f"functional_call: {first!r} and {name!r} are tied, but were given different "
                    "values. Give one of them, or pass tie_weights=False."
                )
    return given | {n: given[chosen[id(old)]] for n, old in originals.items() if id(old) in chosen}


def _unwrapped(tree: object) -> Any:
    """Modules are written for tensors, so arrays with NumPy's meaning stop here."""
    leaves = _trees.leaves(tree)
    if not any(map(is_wrapped, leaves)):
        return tree
    return _trees.rebuilt(tree, [v.__gradsmith_tensor__() if is_wrapped(v) else v for v in leaves])
