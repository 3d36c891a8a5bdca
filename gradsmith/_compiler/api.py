"""`compile`: the cache of a function's traces, and the choice between those and an eager run."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler import ir, numpy_backend, passes
from gradsmith._compiler.calls import Failed, Trace
from gradsmith._compiler.capture import capture, is_traced, start_of
from gradsmith._compiler.derivation import derived
from gradsmith._compiler.origins import Untraceable
from gradsmith._compiler.primitives import SizeChanged
from gradsmith._compiler.surroundings import ATOMS
from gradsmith._compiler.tracing import is_wrapped
from gradsmith.func import _trees
from gradsmith.func._boundary import is_scalar
from runtime.arguments import plain_array
from runtime.dtypes import default_dtype
from runtime.errors import BadType, BadValue, describe
from runtime.recording import mode
from runtime.tensor import Parameter, Tensor, wrap

MOST_TRACES = 32  # For one function. The least recently used goes first.
MOST_MISSES = 16  # New traces in a row, none used twice, after which tracing does not pay.
BACKENDS = ("numpy", "c")
_TENSORS = (Tensor, Parameter)


def compile(
    fn: Callable[..., Any] | None = None, *, backend: str = "numpy", fullgraph: bool = False
) -> Any:
    """`fn`, run as generated code that is one node of the autograd graph.

    It is traced on its first call, and again whenever shapes, dtypes, Python arguments or what it
    reads from its surroundings change. What cannot be traced runs eagerly with one warning, or with
    `fullgraph` is a RuntimeError. Without `fn`, this gives a decorator.
    """
    if backend not in BACKENDS:
        raise BadValue(f"compile: backend must be 'numpy' or 'c', got {backend!r}")
    if fn is None:
        return functools.partial(compile, backend=backend, fullgraph=fullgraph)
    if not callable(fn):
        raise BadType(f"compile: expected a function or a Module, got {describe(fn)}")
    cache = Cache(fn, backend, fullgraph)
    if hasattr(type(fn), "named_parameters"):
        from gradsmith._compiler.modules import CompiledModule

        return CompiledModule(fn, cache)

    @functools.wraps(fn, updated=())
    def compiled(*arguments: Any, **keywords: Any) -> Any:
        return cache.call(arguments, keywords)

    vars(compiled)["source"] = cache.source
    return compiled


class Cache:
    """The traces of one function, by the signature of a call."""

    def __init__(self, function: Callable[..., Any], backend: str, fullgraph: bool) -> None:
        self.function, self.backend, self.fullgraph = function, backend, fullgraph
        self.traces: dict[Any, tuple[Trace, ...]] = {}
        self.refused: dict[Any, None] = {}
        self.used: dict[Trace, Any] = {}  # Oldest first, with their keys.
        self.latest: Trace | None = None
        self.misses = 0
        self.warned: set[Any] = set()
        self.lock = threading.RLock()

    def __reduce__(self) -> Any:
        return Cache, (self.function, self.backend, self.fullgraph)

    def source(self) -> str:
        """The code that the last compiled call ran."""
        if self.latest is None:
            raise RuntimeError("compile: there is no source until a call has been traced")
        return self.latest.variant.executable.source

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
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
                array = argument._array
                key += array.shape, array.dtype, argument._edge is None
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
                if trace.written and trace.overlaps(given):
                    return self._eagerly(self._overlap(), arguments, keywords)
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
            trace, given = self._trace(key, call, inputs)
        except Untraceable as refusal:
            failure = refusal
        else:
            if trace.written and trace.overlaps(given):
                return self._eagerly(self._overlap(), arguments, keywords)
            return trace.packed(trace.run(given, borrowed), wrapped)
        result = self._eagerly(failure, arguments, keywords)
        with self.lock:
            self.refused[key] = None
            if len(self.refused) > MOST_TRACES:
                del self.refused[next(iter(self.refused))]
        return result

    def _overlap(self) -> Untraceable:
        reason = "it writes to an input that shares memory with another"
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
            message = f"compile: {name} runs eagerly: {refusal}"
            warnings.warn_explicit(message, UserWarning, *(refusal.origin or ("<unknown>", 0)))
        return result if ran else self.function(*arguments, **keywords)

    def _note_use(self, trace: Trace) -> None:
        with self.lock:
            self.latest, self.misses = trace, 0
            if trace in self.used:
                self.used[trace] = self.used.pop(trace)

    def _trace(self, key: Any, given: Any, inputs: list[Tensor]) -> tuple[Trace, list[Tensor]]:
        with self.lock:
            if self.misses >= MOST_MISSES:
                raise Untraceable(
                    f"it needed a new trace on {MOST_MISSES} calls in a row. Pass what changes "
                    "between calls as an array or a tensor of one shape",
                    start_of(self.function),
                )
            found = capture(self.function, given, inputs)
            inputs = inputs + found.captured
            trace = Trace(found, inputs, self._backend())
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
        array = tensor._array
        key.append(
            (array.shape, array.dtype, tensor._edge is None, tensor is leaf, is_scalar(leaf))
        )
    return inputs, borrowed, any(map(is_wrapped, leaves)), tuple(key)


def _structure(tree: Any) -> Any:
    if isinstance(tree, dict):
        return type(tree), ir.key_of(list(tree)), _structure(tuple(tree.values()))
    if isinstance(tree, list | tuple):
        return type(tree), *map(_structure, tree)
    return tree is None


def program_of(function: Callable[..., Any], *arguments: Any) -> ir.Program:
    """What a back end would be given for this call."""
    inputs = _signature((arguments, {}))[0]
    found = capture(function, (arguments, {}), inputs)
    inputs += found.captured
    examples, wanted = [t._array for t in inputs], [t._edge is not None for t in inputs]
    return passes.simplified_program(
        derived(found.graph, examples, wanted, found.differentiable, found.skips_missing)[0]
    )
