"""Parameters and buffers that are computed from others whenever they are read."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from gradsmith import _core as gs
from gradsmith.nn._containers import ModuleDict, ModuleList
from gradsmith.nn._module import Module
from runtime.scopes import ensured, scope
from runtime.tensor import Parameter, Tensor

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

M = TypeVar("M", bound=Module)

# Each result is kept beside the objects whose ids are its key, so that those are not reused.
_cache: ContextVar[dict[object, tuple[Tensor, object]] | None] = ContextVar("cache", default=None)


@scope
def cached() -> Iterator[None]:
    """In this block each parametrised tensor is computed once, however often it is read."""
    outer = _cache.get()
    with ensured(_cache.set, outer):
        _cache.set({} if outer is None else outer)
        yield


def _inverted(step: Module, value: Any) -> Any:
    """A step that has no right inverse is taken to start from the value as it is."""
    try:
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value
    except NotImplementedError:
        return value


def _check_alike(step: Module, new: object, old: Tensor, what: str) -> None:
    if not isinstance(new, Tensor) or (new.shape, new.dtype) != (old.shape, old.dtype):
        got = f"{new.dtype} {tuple(new.shape)}" if isinstance(new, Tensor) else type(new).__name__
        raise ValueError(
            f"{type(step).__name__}.{what} must give {old.dtype} {tuple(old.shape)}, and gave {got}"
        )


class ParametrizationList(ModuleList):
    """The steps that give one tensor, and what they start from.

    That is `original`, or `original0`, `original1` and so on where the first step takes several.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe, start = unsafe, original
        with gs.no_grad():
            for step in reversed(modules):
                start = _inverted(step, start)
            parts = [start] if isinstance(start, Tensor) else start
            if not isinstance(parts, list | tuple) or not all(map(gs.is_tensor, parts)):
                raise ValueError("right_inverse must give a Tensor, or a sequence of them")
            self.is_tensor, self.ntensors = isinstance(start, Tensor), len(parts)
            if not unsafe:
                _check_alike(self[-1], self._computed(parts), original, "forward")
            if self.is_tensor:  # An optimizer may hold it already.
                _replace_values(original, start)
                parts = [original]
            elif isinstance(original, Parameter):
                parts = [Parameter(part.detach().clone(), original.requires_grad) for part in parts]
        for name, part in zip(self._names(), parts, strict=True):
            _register(self, name, part)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names()]

    def _computed(self, originals: Sequence[Tensor]) -> Tensor:
        first, *rest = self
        return functools.reduce(lambda value, step: step(value), rest, first(*originals))

    def forward(self) -> Tensor:
        originals, cache = self._originals(), _cache.get()
        if cache is None:
            return self._computed(originals)
        key = id(self), gs.is_grad_enabled(), *map(id, originals)
        if key not in cache:
            cache[key] = self._computed(originals), (self, originals)
        return cache[key][0]

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the steps give this value, or the nearest that they can."""
        with gs.no_grad():
            for step in reversed(list(self)):
                if not hasattr(step, "right_inverse"):
                    raise RuntimeError(f"cannot assign: {type(step).__name__} has no right_inverse")
                value = step.right_inverse(value)
            parts = [value] if self.is_tensor else list(value)
            pairs = list(zip(self._originals(), parts, strict=True))
            for original, part in pairs:
                _check_alike(self[0], part, original, "right_inverse")
            for original, part in [(original, part.clone()) for original, part in pairs]:
                original.copy_(part)
        if cache := _cache.get():
            cache.clear()


def _replace_values(tensor: Tensor, values: Tensor) -> None:
    if (values.shape, values.dtype) != (tensor.shape, tensor.dtype):
        tensor.grad, tensor.data = None, values.detach().clone()
    elif values is not tensor:
        tensor.copy_(values.clone())


def _register(module: Module, name: str, tensor: Tensor, persistent: bool = True) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor, persistent)


class _Parametrized(Module):
    """Goes in front of a module's own class while it has any parametrisation."""

    def __getattr__(self, name: str) -> Any:
        if is_parametrized(self, name):
            return self._modules["parametrizations"][name]()
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if is_parametrized(self, name):
            self._modules["parametrizations"][name].right_inverse(value)
        else:
            super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _blank, (type_before_parametrizations(self),), self.__getstate__()


@functools.cache
def _parametrized(kind: type) -> Any:
    # The module tells the compiler whose code the class holds.
    body = {"__module__": kind.__module__}
    return type(f"Parametrized{kind.__name__}", (_Parametrized, kind), body)


def _blank(kind: type) -> Module:
    return object.__new__(_parametrized(kind))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the module has a parametrisation for this tensor, or with no name for any."""
    found = vars(module).get("_modules", {}).get("parametrizations")
    if not isinstance(module, _Parametrized) or found is None:
        return False
    return tensor_name is None or tensor_name in found


def type_before_parametrizations(module: Module) -> type:
    return type(module).__bases__[1] if isinstance(module, _Parametrized) else type(module)


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """From now on, the attribute is `parametrization` of what it was.

    If the parametrisation has a `right_inverse`, that gives its starting point, and lets the
    attribute be assigned to. Unless `unsafe`, it must keep the tensor's shape and dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            with gs.no_grad():
                value = getattr(module, tensor_name)
                _check_alike(parametrization, parametrization(value), value, "forward")
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = (module._parameters | module._buffers).get(tensor_name)
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer '{tensor_name}'")
    if not is_parametrized(module) and hasattr(module, "parametrizations"):
        raise ValueError(f"{type(module).__name__} has an attribute 'parametrizations' already")
    steps = ParametrizationList([parametrization], original, unsafe)
    if tensor_name in module._non_persistent_buffers_set:
        steps._non_persistent_buffers_set.update(steps._names())
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
        module.__class__ = _parametrized(type_before_parametrizations(module))
    delattr(module, tensor_name)
    module.parametrizations[tensor_name] = steps
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the attribute a plain one again, with its present value or else its original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"'{tensor_name}' of {type(module).__name__} is not parametrised")
    steps = module.parametrizations[tensor_name]
    originals = steps._originals()
    if not leave_parametrized and not steps.is_tensor:
        raise ValueError(f"'{tensor_name}' has several originals, so it must be left parametrised")
    tensor = originals[0]
    if leave_parametrized:
        with gs.no_grad():
            value = steps()
            if steps.is_tensor:
                _replace_values(tensor, value)
            elif isinstance(tensor, Parameter):
                tensor = Parameter(value, any(part.requires_grad for part in originals))
            else:
                tensor = value
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
        module.__class__ = type_before_parametrizations(module)
    _register(module, tensor_name, tensor, not steps._non_persistent_buffers_set)
    return module
