"""A compiled function: the cache of its traces, and the choice between those and an eager run."""

from __future__ import annotations

import functools
import os
import sys
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith import frontend
from gradsmith._compiler import control, ir
from gradsmith._compiler.backends.python import building as numpy_backend
from gradsmith._compiler.calls import Failed, MetNaN, Trace, repeats_in
from gradsmith._compiler.guards import nests
from gradsmith._compiler.guards.capture import is_traced
from gradsmith._compiler.ir.origins import Unsettled, Untraceable, start_of, warn
from gradsmith._compiler.ir.primitives import SizeChanged
from gradsmith._tensors import is_wrapped
from gradsmith._transforms import _trees
from gradsmith._transforms._boundary import is_scalar
from gradsmith._transforms._shipping import Shipped
from gradsmith._transforms._staging import Lineage
from gradsmith.frontend import lifetime
from gradsmith.numpy._array import ndarray
from runtime.dispatch import boxes
from runtime.dispatch.gradients import has_nan
from runtime.dtypes import default_dtype
from runtime.graph.recording import mode
from runtime.operators.arguments import plain_array
from runtime.tensor import Parameter, Tensor, wrap

MOST_TRACES = 32  # For one function. The least recently used goes first.
MOST_MISSES = 16  # New traces in a row, none used twice, after which tracing does not pay.
_TENSORS = (Tensor, Parameter)
_LEAVES = frozenset((*_TENSORS, ndarray, np.ndarray, np.float64, float, int, bool, str))
_PLAIN = _LEAVES.difference(_TENSORS, [ndarray])
_BUSY = ("transforms", "levels", "observers", "monitors", "savers")


class _Call(NamedTuple):
    key: Hashable
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    inputs: list[Tensor]
    borrowed: Sequence[int]  # The inputs that are plain ndarrays.
    wrapped: bool  # Whether any is a `gradsmith.numpy.ndarray`.


class CompiledFunction:
    """It binds, copies and pickles as the function itself would. Traces are kept by signature."""

    def __init__(self, function: Callable[..., Any], backend: str, fullgraph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.backend, self.fullgraph = function, backend, fullgraph
        self.traces: dict[Hashable, tuple[Trace, ...]] = {}
        self.refused: dict[Hashable, None] = {}
        self.unsettled: dict[Hashable, None] = {}  # These get a second try.
        self.used: dict[Trace, Hashable] = {}  # Oldest first, with their keys.
        self.latest: Trace | None = None
        self.misses = 0
        self.transforms: dict[Hashable, CompiledFunction] = {}
        self.warned: set[Hashable] = set()
        # By process: the child of a fork must not wait for a thread that it does not have.
        self.locks: dict[int, threading.RLock] = {}

    def __reduce__(self) -> str | tuple[object, ...]:
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        options = self.backend, self.fullgraph
        if found is not self:
            return _received, (Shipped(self.function), *options)
        if self.__module__ != "__main__" or type(self.function) is not types.FunctionType:
            return name
        return _received, (Shipped(self._portable), *options), {"__qualname__": name}

    @functools.cached_property
    def _portable(self) -> types.FunctionType:
        """A script's function, which pickle can find by this name and cloudpickle sends whole."""
        own: Any = self.function
        twin = types.FunctionType(
            own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__
        )
        vars(twin).update(vars(own))
        twin.__kwdefaults__, twin.__doc__ = own.__kwdefaults__, own.__doc__
        twin.__qualname__ = f"{own.__qualname__}._portable"
        return twin

    def _uncompiled(self) -> Callable[..., Any]:
        return self.function

    @property
    def _lineage(self) -> Lineage:
        return Lineage(self)

    def transformed(self, path: Hashable, function: Callable[..., Any]) -> CompiledFunction:
        """`function` compiled. It is what the transforms in `path` make of this one."""
        if path not in self.transforms:
            with self._lock():
                self.transforms[path] = _Transformed(function, self)
                if len(self.transforms) > MOST_TRACES:
                    del self.transforms[next(iter(self.transforms))]
        return self.transforms[path]

    def _lock(self) -> threading.RLock:
        return self.locks.setdefault(os.getpid(), threading.RLock())

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        function = self.function
        while isinstance(function, CompiledFunction):
            function = function.function
        is_method = instance is not None and isinstance(function, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __repr__(self) -> str:
        return f"<compiled {self.function!r}>"

    def source(self) -> str:
        """The code that the last compiled call ran."""
        traces = (own.latest for own in (self, *reversed(self.transforms.values())))
        if (latest := next(filter(None, traces), None)) is None:
            raise RuntimeError("compile: there is no source until a call has been traced")
        return latest.variant.executable.source

    def __call__(self, /, *arguments: Any, **keywords: object) -> Any:
        state = mode.__dict__
        if state["interceptor"] or boxes.batch.get():  # An outer trace or batch takes it in.
            return self._plainly(arguments, keywords)
        if state["levels"] or state["observers"]:  # These need to see every operator.
            how = (
                "in forward mode"
                if state["levels"]
                else "under detect_anomaly or saved-tensor hooks"
            )
            return self._eagerly(self._refusal(f"it is called {how}"), arguments, keywords)
        key: Any = [state["enabled"], state["strong_zero"], default_dtype()]
        borrowed: Sequence[int] = ()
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
                inputs, borrowed, wrapped, rest = _signature(arguments, keywords)
                key = *key[:3], rest
        except AttributeError:  # A sharded tensor has no array.
            key = None
        if key is None:
            return self._eagerly(self._refusal("it is given sharded tensors"), arguments, keywords)
        traces, spoilt = self.traces.get(key, ()), None
        for trace in traces:
            captured = trace.guard()
            if captured is not None:
                given = inputs + captured if captured else inputs
                if repeats_in(given) != trace.repeats:
                    continue
                if trace.layouts is not None and not trace.layouts.fits(given):
                    continue
                if trace.is_delicate and (conflict := trace.conflict(given)):
                    return self._eagerly(self._refusal(conflict), arguments, keywords)
                try:
                    outputs = trace.run(given, borrowed)
                except SizeChanged:
                    continue
                except MetNaN:
                    spoilt = trace
                    continue
                except Failed as error:
                    failure = self._failure(error)
                    break
                if trace is not self.latest or self.misses or spoilt:
                    self._note_use(trace, spoilt, outputs)
                return outputs[0] if trace.is_simple else trace.packed(outputs, wrapped)
        else:
            if key in self.refused:
                return self._plainly(arguments, keywords)
            call = _Call(key, arguments, keywords, inputs, borrowed, wrapped)
            return self._first_call(call, traces, spoilt)
        return self._eagerly(failure, arguments, keywords)

    def value_and_gradients(
        self, arguments: tuple[Any, ...], chosen: Sequence[int]
    ) -> tuple[object, list[object]] | None:
        """What `func.grad` would find for these plain ndarrays, if a trace that it made still serves.

        No code of the user's runs between the forward and the backward, so nothing need be copied.
        """
        state = mode.__dict__
        is_busy = any(map(state.get, _BUSY)) or boxes.batch.get()
        if is_busy or not _PLAIN.issuperset(map(type, arguments)):
            return None
        inputs, _, _, (_, *described) = _signature(arguments, {})
        places = [at for at, argument in enumerate(arguments) if is_traced(argument, True)]
        for at in chosen:
            if type(array := arguments[at]) is not np.ndarray:
                return None
            described[at] = array.shape, array.dtype, True, ndarray, False
        key = True, state["strong_zero"], default_dtype(), (None, *described)
        for trace in self.traces.get(key, ()):
            if (captured := trace.guard()) is not None and trace.repeats is None:
                given, moving = inputs + captured, [places.index(at) for at in chosen]
                if any([tensor._edge for tensor in captured]) or not {*trace.written} <= {*moving}:
                    return None
                if repeats_in(given) or not (trace.layouts is None or trace.layouts.fits(given)):
                    continue
                if (found := trace.at_once([tensor._array for tensor in given])) is None:
                    return None
                if trace is not self.latest or self.misses:
                    self._note_use(trace, None, [])
                (value, grads), arrays = found, [arguments[at] for at in chosen]
                pairs = zip(map(grads.get, moving), arrays, strict=True)
                return value, [np.zeros(a.shape, a.dtype) if g is None else g for g, a in pairs]
        return None

    def _first_call(self, call: _Call, tried: tuple[Trace, ...], spoilt: Trace | None) -> object:
        """No trace among `tried` serves. `spoilt` would have, but for a NaN."""
        key, arguments, keywords = call[:3]
        try:
            with self._lock():
                is_news = self.traces.get(key, ()) is not tried  # Another thread has traced it.
                made = None if is_news else self._trace(call, spoilt is not None)
        except Untraceable as refusal:
            failure = refusal
        else:
            return (
                self(*arguments, **keywords)
                if made is None
                else self._first_run(call, *made, spoilt)
            )
        if isinstance(failure, Unsettled) and key not in self.unsettled and not self.fullgraph:
            self._remember(self.unsettled, key)
            return self._plainly(arguments, keywords)
        result = self._eagerly(failure, arguments, keywords)
        self._remember(self.refused, key)
        return result

    def _first_run(
        self, call: _Call, trace: Trace, given: list[Tensor], spoilt: Trace | None
    ) -> object:
        if conflict := trace.conflict(given):
            return self._eagerly(self._refusal(conflict), call.arguments, call.keywords)
        failure = None
        try:
            outputs = trace.run(given, call.borrowed)
        except MetNaN:
            pass
        except (Failed, SizeChanged) as error:
            failure = self._failure(error)
        else:
            if spoilt:
                self._note_use(trace, spoilt, outputs)
            return trace.packed(outputs, call.wrapped)
        if failure is None:
            return self._first_call(call, self.traces.get(call.key, ()), trace)
        return self._eagerly(failure, call.arguments, call.keywords)

    def _remember(self, keys: dict[Hashable, None], key: Hashable) -> None:
        with self._lock():
            keys[key] = None
            if len(keys) > MOST_TRACES:
                del keys[next(iter(keys))]

    def _refusal(self, reason: str) -> Untraceable:
        return Untraceable(reason, start_of(self.function))

    def _failure(self, error: Exception) -> Untraceable:
        """The function may handle the error, or else will raise it at its own line."""
        failure = self._refusal(f"its compiled code raised an error ({error})")
        failure.__cause__ = error
        return failure

    def _plainly(self, arguments: Sequence[object], keywords: dict[str, object]) -> object:
        """The call as it would have been made without `compile`."""
        if lifetime.current.get() is not None:  # The caller is rewritten code.
            return frontend.rewritten(self.function)(*arguments, **keywords)
        return self.function(*arguments, **keywords)

    def _eagerly(
        self, refusal: Untraceable, arguments: Sequence[object], keywords: dict[str, object]
    ) -> object:
        """An error that tracing met may be the function's own, and then needs no comment."""
        ran = refusal.__cause__ is not None
        result = self._plainly(arguments, keywords) if ran else None
        self._report(refusal, "runs eagerly", "cannot be traced")
        return result if ran else self._plainly(arguments, keywords)

    def _report(self, refusal: Untraceable, warning: str, error: str) -> None:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        if self.fullgraph:
            raise RuntimeError(f"compile: {name} {error}: {refusal}") from refusal.__cause__
        occasion = warning, refusal.origin, refusal.reason[:30]  # The rest may tell of values.
        if occasion not in self.warned:
            warn(f"compile: {name} {warning}: {refusal}", refusal.origin)
            self.warned.add(occasion)

    def _note_use(self, trace: Trace, spoilt: Trace | None, outputs: list[Tensor]) -> None:
        with self._lock():
            self.latest, self.misses = trace, 0
            if trace in self.used:
                self.used[trace] = self.used.pop(trace)
            # Where care does not help, the NaN is the data's, and later calls should stay fast.
            if spoilt in self.used and not has_nan(outputs):
                self._drop(spoilt)

    def _drop(self, trace: Trace) -> None:
        key = self.used.pop(trace)
        if others := tuple(other for other in self.traces.get(key, ()) if other is not trace):
            self.traces[key] = others
        else:
            self.traces.pop(key, None)

    def _trace(self, call: _Call, after_nan: bool) -> tuple[Trace, list[Tensor]]:
        if self.misses >= MOST_MISSES and not after_nan:
            raise self._refusal(
                f"it needed a new trace on {MOST_MISSES} calls in a row. Pass what changes "
                "between calls as an array or a tensor of one shape"
            )
        given, careful = (call.arguments, call.keywords), after_nan or mode.strong_zero
        found = control.captured(
            self.function, given, call.inputs, numpy_backend.evaluated, careful=careful
        )
        for loop in found.unrolled:
            self._report(loop, "unrolls a scan", "cannot keep a scan as a loop")
        inputs = call.inputs + found.captured
        trace = Trace(found, inputs, call.borrowed, self._backend())
        others = self.traces.get(call.key, ())
        self.used[trace] = call.key
        self.traces[call.key] = (*others, trace) if after_nan else (trace, *others)
        self.latest, self.misses = trace, self.misses + (not after_nan)
        if len(self.used) > MOST_TRACES:
            self._drop(next(iter(self.used)))
        return trace, inputs

    def _backend(self) -> ir.Backend:
        if self.backend == "numpy":
            return numpy_backend.build
        from gradsmith._compiler.backends import c as native
        from gradsmith._compiler.solvers.stepping import stepped

        return lambda program, steady=(): native.build(stepped(program, native.build), steady)


class _Transformed(CompiledFunction):
    """If this cannot be traced, the function inside it runs as best it can, and says what it must."""

    def __init__(self, function: Callable[..., Any], inner: CompiledFunction) -> None:
        super().__init__(function, inner.backend, False)

    def _report(self, refusal: Untraceable, warning: str, error: str) -> None:
        pass


def _received(shipped: Shipped, backend: str, fullgraph: bool) -> CompiledFunction:
    return CompiledFunction(shipped.function, backend, fullgraph)


def _signature(
    arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[list[Tensor], list[int], bool, tuple[Hashable, ...]]:
    """The inputs, those that are plain ndarrays, whether any is wrapped, and a key for the call."""
    is_flat = not keywords and _LEAVES.issuperset(map(type, arguments))
    leaves = arguments if is_flat else _trees.leaves((arguments, keywords))
    numpy = not any([isinstance(leaf, Tensor) for leaf in leaves])
    inputs: list[Tensor] = []
    borrowed = []
    key: list[Any] = [None if is_flat else nests.structure((arguments, keywords))]
    for leaf in leaves:
        if not is_traced(leaf, numpy):
            key.append(nests.key_of(leaf))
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
