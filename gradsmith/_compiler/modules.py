"""What `compile` gives for a Module: the same module under a subclass whose `forward` is compiled.

The two share one `__dict__`, so names, checkpoints, modes, hooks and later assignments agree.
"""

from __future__ import annotations

import functools
import types
from typing import Any

from gradsmith._compiler.functions import CompiledFunction


def compiled_module(module: Any, backend: str, fullgraph: bool) -> Any:
    module = module._compiled.function.__self__ if hasattr(type(module), "_compiled") else module
    kind: Any = type(module)
    forward = types.MethodType(_forward, module)
    twin: Any = object.__new__(_subclass(kind))
    object.__setattr__(twin, "__dict__", vars(module))
    object.__setattr__(twin, "_compiled", CompiledFunction(forward, backend, fullgraph))
    return twin


def _forward(module: Any, *arguments: Any, **keywords: Any) -> Any:
    return module.forward(*arguments, **keywords)


@functools.lru_cache(maxsize=256)
def _subclass(kind: Any) -> type:
    class Compiled(kind):
        __slots__ = ("_compiled",)

        def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
            return kind(*arguments, **keywords)  # As when a Sequential makes a slice of itself.

        def forward(self, *arguments: Any, **keywords: Any) -> Any:
            return self._compiled(*arguments, **keywords)

        def __getattr__(self, name: str) -> Any:
            try:
                return super().__getattr__(name)
            except AttributeError:
                if name == "source":  # A member of that name comes first.
                    return self._compiled.source
                raise

        def __reduce_ex__(self, protocol: Any) -> Any:
            own = self._compiled
            return compiled_module, (own.function.__self__, own.backend, own.fullgraph)

    Compiled.__name__ = Compiled.__qualname__ = kind.__name__
    return Compiled
