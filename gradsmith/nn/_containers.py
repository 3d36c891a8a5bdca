"""Modules that hold other modules, or parameters, in a list or a dict."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, KeysView, Mapping
from typing import Any, Self

from gradsmith.nn._module import Module
from runtime.tensor import Parameter, Tensor


def _position(index: Any, length: int) -> int:
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of range for {length} items")
    return index % length


def _as_parameter(value: Any) -> Any:
    is_plain_tensor = isinstance(value, Tensor) and not isinstance(value, Parameter)
    return Parameter(value) if is_plain_tensor else value


def _describe(name: object, value: Any) -> str:
    if not isinstance(value, Tensor):
        return f"({name}): Object of type: {type(value).__name__}"
    size = "x".join(map(str, value.shape))
    return f"({name}): Parameter containing: [{value.dtype} of size {size}]"


class _ModuleSequence(Module):
    """Children in order. Inserting or deleting renames them "0", "1" and so on."""

    # How many children, from the first, are known to be named for their positions.
    _numbered = 0

    def _store(self, registry: str, name: str, value: Any, replace: bool = False) -> None:
        before = len(self.__dict__.get("_modules", ()))
        super()._store(registry, name, value, replace)
        if len(self._modules) < before:
            self._numbered = 0
        elif len(self._modules) > before == self._numbered and name == str(before):
            self._numbered += 1

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._numbered = 0

    @property
    def _modules_are_numbered(self) -> bool:
        return self._numbered == len(self._modules)

    def _name_at(self, index: int) -> str:
        position = _position(index, len(self))
        return str(position) if self._modules_are_numbered else list(self._modules)[position]

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._slice(index)
        return self._modules[self._name_at(index)]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        if not isinstance(index, slice) and _position(index, len(self)) == len(self) - 1:
            if self._modules_are_numbered:
                self._modules.popitem()
                self._numbered -= 1
                return
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def _slice(self, index: slice) -> Self:
        raise NotImplementedError

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(i): module for i, module in enumerate(modules)}
        self._numbered = len(modules)

    def append(self, module: Module) -> Self:
        # A slice of a Sequential keeps its names, so the next number may be taken.
        names = map(str, itertools.count(len(self)))
        self.add_module(next(name for name in names if name not in self._modules), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        if not isinstance(module, Module):
            raise TypeError(f"{type(module).__name__} is not a Module")
        if index >= len(self) and self._modules_are_numbered:
            return self.append(module)
        modules = list(self)
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        item = self[key]
        del self[key]
        return item


class Sequential(_ModuleSequence):
    """Calls its modules in turn. They come as arguments, or named in one `OrderedDict`."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            self.extend(args)

    def _slice(self, index: slice) -> Self:
        return type(self)(OrderedDict(list(self._modules.items())[index]))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"only a Sequential can be added, not {type(other).__name__}")
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) <= 0:
            raise ValueError(f"a Sequential is repeated a positive number of times, not {count}")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_ModuleSequence):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def _slice(self, index: slice) -> Self:
        return type(self)([self[at] for at in range(len(self))[index]])

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            label = f"({start}):" if count == 1 else f"({start}-{start + count - 1}): {count} x"
            lines.append(f"{label} {text}")
            start += count
        return lines


class _Dictionary(Module):
    """The methods of a dict, given `keys` and access to one item."""

    def keys(self) -> KeysView[str]:
        raise NotImplementedError

    def __setitem__(self, key: str, value: Any) -> None:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        delattr(self, key)

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, key: object) -> bool:
        return key in self.keys()

    def values(self) -> list[Any]:
        return [self[key] for key in self]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self]

    def pop(self, key: str) -> Any:
        value = self[key]
        del self[key]
        return value

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def update(self, items: Any) -> None:
        for key, value in dict(items).items():
            self[key] = value


class ModuleDict(_Dictionary):
    """A dict whose modules are registered."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def keys(self) -> KeysView[str]:
        return self._modules.keys()

    def __setitem__(self, key: str, value: Module) -> None:
        self.add_module(key, value)


class ParameterDict(_Dictionary):
    """A dict whose tensors become registered parameters."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def keys(self) -> KeysView[str]:
        return self._keys.keys()

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self and hasattr(self, key):
            raise KeyError(f"attribute '{key}' already exists")
        setattr(self, key, _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        del self._keys[key]

    def update(self, items: Any) -> None:
        # PyTorch sorts a plain dict's keys, and optimizers' checkpoints depend on the order.
        is_plain = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update({key: items[key] for key in sorted(items)} if is_plain else items)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def copy(self) -> ParameterDict:
        return ParameterDict(self.items())

    def extra_repr(self) -> str:
        return "\n".join(_describe(key, value) for key, value in self.items())


class ParameterList(Module):
    """A list whose tensors become registered parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(self._size))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)([self[at] for at in range(self._size)[index]])
        return getattr(self, str(_position(index, self._size)))

    def __setitem__(self, index: int, value: Any) -> None:
        setattr(self, str(_position(index, self._size)), _as_parameter(value))

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def append(self, value: Any) -> Self:
        setattr(self, str(self._size), _as_parameter(value))
        self._size += 1
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        if isinstance(values, Tensor):
            raise TypeError("ParameterList takes an iterable of tensors, not one Tensor")
        for value in list(values):
            self.append(value)
        return self

    def extra_repr(self) -> str:
        return "\n".join(_describe(i, value) for i, value in enumerate(self))
