"""`Optimizer`: groups of parameters, their options and their state."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gradsmith._hook_list import HookList, RemovableHandle
from runtime.tensor import Tensor

__all__ = ["Optimizer", "required"]

Params = Iterable[Any]
Closure = Callable[[], Any]
Group = dict[str, Any]

# The default of an option that every group must give for itself.
required: Any = ...


def _ordered(params: Any) -> list[Any]:
    if isinstance(params, set | frozenset):
        raise TypeError("an optimizer's parameters need a fixed order, which a set does not have")
    return list(params)


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        # Only the outermost `step` runs hooks, where a subclass calls its base's.
        hooks = self.__dict__.get("_hooks")
        if not hooks or type(self).step is not hooked:
            return step(self, *args, **kwargs)
        args = (self, *args)
        for hook in hooks.on("before"):
            args, kwargs = hook.function(self, args, kwargs) or (args, kwargs)
        loss = step(*args, **kwargs)
        for hook in hooks.on("after"):
            hook.function(self, args, kwargs)
        return loss

    return hooked


class Optimizer:
    """The base of all optimizers. Subclasses define `step`.

    `params` holds tensors, (name, tensor) pairs, or dicts that each give `"params"` and the options
    in which that group differs from `defaults`.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls):
            type.__setattr__(cls, "step", _with_hooks(vars(cls)["step"]))

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params must be an iterable of Tensors or dicts, not one Tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        self._hooks = HookList()
        groups = _ordered(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Custom optimizers commonly extend this, and call it through `super()`.
        vars(self).update(state)

    def _check_group(self, group: Group) -> None:
        """Raise if a group's options make no sense."""

    def add_param_group(self, param_group: Group) -> None:
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError("a parameter group must be a dict with the key 'params'")
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else _ordered(given)
        names = {}
        if params and all(isinstance(p, tuple) for p in params):
            names = {"param_names": [name for name, _ in params]}
            params = [p for _, p in params]
        for p in params:
            if not isinstance(p, Tensor):
                raise TypeError(f"optimizer can only optimize Tensors, not {type(p).__name__}")
            if not (p.is_leaf or p.retains_grad):
                raise ValueError("can't optimize a non-leaf Tensor")
        if self._holds_any(params):
            raise ValueError("some parameters appear in more than one parameter group")
        if len(set(map(id, params))) < len(params):
            warnings.warn("a parameter is listed twice, and will be stepped twice", stacklevel=2)
        options = self.defaults | param_group
        for name, value in options.items():
            if value is required:
                raise ValueError(f"a parameter group lacks the required option {name}")
        self._check_group(options)
        param_group.update(names, params=params)
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def _holds_any(self, params: list[Tensor]) -> bool:
        """Each group is read once, and all of them again only to confirm a match.

        Users may edit `param_groups`, which a change in its length or its last item gives away.
        """
        groups = self.param_groups
        held: set[int]
        count, last, held = self.__dict__.get("_index") or (0, None, set())
        if count > len(groups) or (count and groups[count - 1] is not last):
            count, held = 0, set()
        held.update(id(p) for group in groups[count:] for p in group["params"])
        if not held.isdisjoint(map(id, params)):
            held = {id(p) for group in groups for p in group["params"]}
        self._index = len(groups), groups[-1] if groups else None, held
        return not held.isdisjoint(map(id, params))

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for p in group["params"]:
                if set_to_none:
                    p.grad = None
                elif p.grad is not None:
                    p.grad = p.grad.detach().zero_()

    def step(self, closure: Closure | None = None) -> Any:
        """Update the parameters. `closure` recomputes the gradients and returns the loss."""
        raise NotImplementedError(f"{type(self).__name__} does not define a `step` method")

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step."""
        return self._hooks.add("before", hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return self._hooks.add("after", hook)

    def state_dict(self) -> dict[str, Any]:
        """The groups and the state, with each parameter replaced by its number."""
        numbers: dict[int, int] = {}
        groups = []
        for group in self.param_groups:
            options = {name: value for name, value in group.items() if name != "params"}
            params = [numbers.setdefault(id(p), len(numbers)) for p in group["params"]]
            groups.append(options | {"params": params})
        state = {
            numbers[id(key)] if isinstance(key, Tensor) else key: value
            for key, value in self.state.items()
        }
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take a copy of saved options and state. After an error nothing has changed."""
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= set(state_dict):
            raise ValueError("an optimizer's state dict has the keys 'state' and 'param_groups'")
        saved_groups = copy.deepcopy(state_dict["param_groups"])
        theirs, ours = (
            [len(g["params"]) for g in side] for side in (saved_groups, self.param_groups)
        )
        if theirs != ours:
            raise ValueError(
                f"the loaded state dict has parameter groups of sizes {theirs}, "
                f"which doesn't match the optimizer's {ours}"
            )
        params: dict[int, Tensor] = {}
        groups = []
        for saved, group in zip(saved_groups, self.param_groups, strict=True):
            params.update(zip(saved["params"], group["params"], strict=True))
            if lacking := sorted(self.defaults.keys() - saved.keys()):
                raise ValueError(
                    f"the loaded state dict lacks the options {lacking} of {type(self).__name__}: "
                    "it comes from another kind of optimizer"
                )
            groups.append(group | saved | {"params": group["params"]})
            # A schedule may have taken the rate anywhere, even below zero.
            self._check_group(groups[-1] | {"lr": 0})
        state: defaultdict[Tensor, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            if key in params:
                state[params[key]] = self._restore(params[key], None, value)
            else:
                state[key] = copy.deepcopy(value)
        self.state, self.param_groups = state, groups

    def _restore(self, param: Tensor, name: Any, value: Any) -> Any:
        """A copy of part of `param`'s saved state, with floats in `param`'s dtype."""
        if isinstance(value, Tensor):
            follows = name != "step" and value.is_floating_point() and param.is_floating_point()
            return (value.detach().to(param.dtype) if follows else value.detach()).clone()
        if isinstance(value, dict):
            return {key: self._restore(param, key, item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._restore(param, None, item) for item in value)
        return copy.deepcopy(value)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])
