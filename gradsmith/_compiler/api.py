"""`compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gradsmith._compiler.functions import CompiledFunction
from runtime.errors import BadType, BadValue, describe

BACKENDS = ("numpy", "c")


def compile(
    fn: Callable[..., Any] | None = None, *, backend: str = "numpy", fullgraph: bool = False
) -> Any:
    """`fn`, run as generated code that is one node of the autograd graph.

    It is traced on its first call, and again whenever shapes, dtypes, Python arguments or what it
    reads from its surroundings change. Its effects happen on every call. What cannot be traced runs
    eagerly with one warning, or with `fullgraph` is a RuntimeError. Without `fn`, this gives a
    decorator.
    """
    if backend not in BACKENDS:
        raise BadValue(f"compile: backend must be 'numpy' or 'c', got {backend!r}")
    if fn is None:
        return functools.partial(compile, backend=backend, fullgraph=fullgraph)
    if not callable(fn):
        raise BadType(f"compile: expected a function or a Module, got {describe(fn)}")
    if hasattr(type(fn), "named_parameters"):
        from gradsmith._compiler.modules import CompiledModule  # It loads `nn`.

        return CompiledModule(fn, backend, fullgraph)
    return CompiledFunction(fn, backend, fullgraph)
