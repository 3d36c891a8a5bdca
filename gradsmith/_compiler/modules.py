"""What `compile` gives for a Module: a stand-in whose call is compiled."""

from __future__ import annotations

import copy
import functools
import operator
import types
from collections.abc import Callable
from typing import Any, SupportsIndex

from gradsmith._compiler.functions import CompiledFunction
from gradsmith.nn import Module

_OWN = frozenset(("__call__", "__deepcopy__", "__reduce_ex__", "_compiled_call", "_again"))


def _delegated(function: Callable[..., object]) -> Any:
    return lambda self, *arguments: function(self._compiled_call.function, *arguments)


class CompiledModule(Module):
    """Every attribute is the module's own, so names, checkpoints, modes and hooks all agree."""

    _compiled_call: CompiledFunction

    def __init__(self, module: Callable[..., object], backend: str, fullgraph: bool) -> None:
        module = module._compiled_call.function if type(module) is CompiledModule else module
        object.__setattr__(self, "_compiled_call", CompiledFunction(module, backend, fullgraph))

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        return self._compiled_call(*arguments, **keywords)

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN:
            return object.__getattribute__(self, name)
        module = self._compiled_call.function
        if name in ("source", "_lineage") and not hasattr(module, name):
            return getattr(self._compiled_call, name)
        found = getattr(module, name)
        if type(found) is not types.MethodType or found.__self__ is not module:
            return found

        @functools.wraps(found)
        def method(*arguments: object, **keywords: object) -> Any:
            result = found(*arguments, **keywords)
            return self if result is module else result  # `compile(m).eval()` stays compiled.

        return method

    __setattr__, __delattr__ = _delegated(setattr), _delegated(delattr)
    __getitem__, __setitem__ = _delegated(operator.getitem), _delegated(operator.setitem)
    __delitem__, __contains__ = _delegated(operator.delitem), _delegated(operator.contains)
    __len__, __iter__, __bool__ = _delegated(len), _delegated(iter), _delegated(bool)
    __repr__, __dir__ = _delegated(repr), _delegated(dir)

    def _uncompiled(self) -> Callable[..., object]:
        return self._compiled_call.function

    def _again(self, change: Callable[[object], object]) -> tuple[Any, ...]:
        own = self._compiled_call
        return change(own.function), own.backend, own.fullgraph

    def __copy__(self) -> CompiledModule:
        return CompiledModule(*self._again(copy.copy))

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledModule:
        return CompiledModule(*self._again(lambda module: copy.deepcopy(module, memo)))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        return CompiledModule, self._again(lambda module: module)
