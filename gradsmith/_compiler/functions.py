"""A compiled function: the cache of its traces, and the choice between those and an eager run."""

from __future__ import annotations

import functools
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler import ir, numpy_backend
from gradsmith._compiler.calls import Failed, Trace, repeats_in
from gradsmith._compiler.capture import capture, is_traced, uncollected
from gradsmith._compiler.origins import Unsettled, Untraceable, start_of, warn
from gradsmith._compiler.primitives import SizeChanged
from gradsmith._compiler.surroundings import ATOMS
from gradsmith._tensors import is_wrapped
from gradsmith.func import _trees
from gradsmith.func._boundary import is_scalar
from runtime.arguments import plain_array
from runtime.dtypes import default_dtype
from runtime.recording import mode
from runtime.tensor import Parameter, Tensor, wrap

MOST_TRACES = 32  # For one function. The least recently used goes first.
MOST_MISSES = 16  # New traces in a row, none used twice, after which tracing does not pay.
_TENSORS = (Tensor, Parameter)


class CompiledFunction:
    """It binds, copies and pickles as the function itself would. Traces are kept by signature."""

    def __init__(self, function: Callable[..., Any], backend: str, fullgraph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.backend, self.fullgraph = function, backend, fullgraph
        self.traces: dict[Any, tuple[Trace, ...]] = {}
        self.refused: dict[Any, None] = {}
        self.unsettled: dict[Any, None] = {}  # These get a second try.
        self.used: dict[Trace, Any] = {}  # Oldest first, with their keys.
        self.latest: Trace | None = None
        self.misses = 0
        self.warned: set[Any] = set()
        self.lock = threading.RLock()

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return (
            name if found is self else (type(self), (self.function, self.backend, self.fullgraph))
        )

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        function = self.function
        while isinstance(function, CompiledFunction):
            function = function.function
        is_method = instance is not None and isinstance(function, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __repr__(self) -> str:
        return f"<compiled {self.function!r}>"

    def source(self) -> str:
        """The code that the last compiled call ran."""
        if self.latest is None:
            raise RuntimeError("compile: there is no source until a call has been traced")
        return self.latest.variant.executable.source

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        state = mode.__dict__
        # An outer trace takes this function in, and the rest need to see every operator.
        if state["interceptor"] or state["levels"] or state["observers"] or state["strong_zero"]:
            return self.function(*arguments, **keywords)
        key: Any = [state["enabled"], default_dtype()]
        borrowed: Any = ()
        try:
            for argument in arguments:
                if type(argument) not in _TENSORS:
                    break
                array, edge = argument._array, argument._edge
                key += array.shape, array.dtype, edge and not edge.edges, type(argument)
            else:
                if not keywords:
                    key, inputs, wrapped = tuple(key), list(arguments), False
            if type(key) is list:
                inputs, borrowed, wrapped, rest = _signature((arguments, keywords))
                key = *key[:2], rest
        except AttributeError:  # A sharded tensor has no array.
            key = None
        if key is None:
            return self.function(*arguments, **keywords)
        for trace in self.traces.get(key, ()):
            captured = trace.guard()
            if captured is not None:
                given = inputs + captured if captured else inputs
                if repeats_in(given) != trace.repeats:
                    continue
                if trace.is_delicate and (conflict := trace.conflict(given)):
                    return self._eagerly(self._refusal(conflict), arguments, keywords)
                try:
                    outputs = trace.run(given, borrowed)
                except SizeChanged:
                    continue
                except Failed:  # The function may handle the error, or else will name its line.
                    break
                if trace is not self.latest or self.misses:
                    self._note_use(trace)
                return outputs[0] if trace.is_simple else trace.packed(outputs, wrapped)
        else:
            if key not in self.refused:
                return self._first_call(key, (arguments, keywords), inputs, borrowed, wrapped)
        return self.function(*arguments, **keywords)

    def _first_call(
        self, key: Any, call: Any, inputs: list[Tensor], borrowed: Any, wrapped: bool
    ) -> Any:
        arguments, keywords = call
        try:
            trace, given = self._trace(key, call, inputs, borrowed)
        except Untraceable as refusal:
            failure = refusal
        else:
            if conflict := trace.conflict(given):
                return self._eagerly(self._refusal(conflict), arguments, keywords)
            return trace.packed(trace.run(given, borrowed), wrapped)
        if isinstance(failure, Unsettled) and key not in self.unsettled and not self.fullgraph:
            self._remember(self.unsettled, key)
            return self.function(*arguments, **keywords)
        result = self._eagerly(failure, arguments, keywords)
        self._remember(self.refused, key)
        return result

    def _remember(self, keys: dict[Any, None], key: Any) -> None:
        with self.lock:
            keys[key] = None
            if len(keys) > MOST_TRACES:
                del keys[next(iter(keys))]

    def _refusal(self, reason: str) -> Untraceable:
        return Untraceable(reason, start_of(self.function))

    def _eagerly(self, refusal: Untraceable, arguments: Any, keywords: Any) -> Any:
        """An error that tracing met may be the function's own, and then needs no comment."""
        name = getattr(self.function, "__name__", type(self.function).__name__)
        ran = refusal.__cause__ is not None
        result = self.function(*arguments, **keywords) if ran else None
        if self.fullgraph:
            raise RuntimeError(
                f"compile: {name} cannot be traced: {refusal}"
            ) from refusal.__cause__
        if refusal.origin not in self.warned:
            self.warned.add(refusal.origin)
            warn(f"compile: {name} runs eagerly: {refusal}", refusal.origin)
        return result if ran else self.function(*arguments, **keywords)

    def _note_use(self, trace: Trace) -> None:
        with self.lock:
            self.latest, self.misses = trace, 0
            if trace in self.used:
                self.used[trace] = self.used.pop(trace)

    def _trace(
        self, key: Any, given: Any, inputs: list[Tensor], borrowed: Any
    ) -> tuple[Trace, list[Tensor]]:
        with self.lock, uncollected():
            if self.misses >= MOST_MISSES:
                raise self._refusal(
                    f"it needed a new trace on {MOST_MISSES} calls in a row. Pass what changes "
                    "between calls as an array or a tensor of one shape"
                )
            found = capture(self.function, given, inputs)
            inputs = inputs + found.captured
            trace = Trace(found, inputs, borrowed, self._backend())
            self.traces[key] = (trace, *self.traces.get(key, ()))
            self.used[trace] = key
            self.latest, self.misses = trace, self.misses + 1
            if len(self.used) > MOST_TRACES:
                oldest = next(iter(self.used))
                key = self.used.pop(oldest)
                self.traces[key] = tuple(t for t in self.traces[key] if t is not oldest)
                if not self.traces[key]:
                    del self.traces[key]
            return trace, inputs

    def _backend(self) -> ir.Backend:
        if self.backend == "numpy":
            return numpy_backend.build
        from gradsmith._compiler import native

        return native.build


def _signature(given: Any) -> tuple[list[Tensor], list[int], bool, Any]:
    """The inputs, those that are plain ndarrays, whether any is wrapped, and a key for the call."""
    leaves = _trees.leaves(given)
    numpy = not any([isinstance(leaf, Tensor) for leaf in leaves])
    inputs: list[Tensor] = []
    borrowed, key = [], [_structure(given)]
    for leaf in leaves:
        if not is_traced(leaf, numpy):
            key.append(
                ir.key_of(leaf) if isinstance(leaf, ATOMS) else id(leaf)
            )  # The guard keeps it alive.
            continue
        if isinstance(leaf, np.ndarray | np.generic):
            borrowed.append(len(inputs))
            tensor = wrap(plain_array(leaf) if isinstance(leaf, np.ndarray) else leaf)
        else:
            tensor = leaf if isinstance(leaf, Tensor) else leaf.__gradsmith_tensor__()
        inputs.append(tensor)
        array, edge = tensor._array, tensor._edge
        key.append((array.shape, array.dtype, edge and not edge.edges, type(leaf), is_scalar(leaf)))
    return inputs, borrowed, any(map(is_wrapped, leaves)), tuple(key)


def _structure(tree: Any) -> Any:
    if isinstance(tree, dict):
        return type(tree), ir.key_of(list(tree)), _structure(tuple(tree.values()))
    if isinstance(tree, list | tuple):
        return type(tree), *map(_structure, tree)
    return tree is None
