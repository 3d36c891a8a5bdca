"""Traces a loop's body once where that is the same as running it on every step, or else unrolls."""

from __future__ import annotations

import io
import pickle
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

import runtime
from gradsmith import frontend
from gradsmith._compiler import ir
from gradsmith._compiler.guards.code import Watching
from gradsmith._compiler.guards.world import World
from gradsmith._compiler.ir import origins
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import scans
from gradsmith._compiler.trace.pullbacks import Differentiating
from gradsmith._compiler.trace.tracing import Runner
from gradsmith._tensors import is_wrapped
from gradsmith.frontend.members import is_bound
from runtime.dtypes import NUMBERS
from runtime.tensor import Tensor, make

_Result = TypeVar("_Result")
# The objects of these packages carry out the trace, and are no part of what it computes.
_MACHINERY = f"{runtime.__name__}.", f"{frontend.__name__}.", ir.__name__.removesuffix("ir")
# Why, by the line of the loop. A `for` is unrolled without a word.
Unrolled = dict[ir.Origin | None, Untraceable | None]


class WorldTracer(Differentiating):
    """The tracer of a user's function. `unrolled` is shared by all attempts at one trace."""

    dispatcher = Watching()
    is_generic = False  # Whether the trace is to serve inputs of any length.

    def __init__(self, run: Runner, unrolled: Unrolled) -> None:
        super().__init__(run)
        self.world = World(self._stand_in, self.dispatcher)
        self.guarded = self.world.buffers
        self.unrolled = unrolled
        self.firsts: list[Tensor] = []  # What each stand-in was at first.
        self.is_spoilt = False  # Whether a body has had its effects once too often.

    def _stand_in(self, tensor: Tensor) -> Tensor:
        is_leaf = tensor._edge is not None and tensor.is_leaf
        variable = self.variable(tensor._array, tensor._edge is not None and not is_leaf)
        variable._box.scope, variable._box.live = self.root, tensor._edge is not None
        variable._box.is_real = True
        if is_leaf:
            variable.requires_grad_()
        self.firsts.append(make(variable._box, variable._edge))
        return variable

    def returned(self, leaves: Sequence[object]) -> None:
        """A chance to put right the nest that has these leaves."""

    def check_graph(self, graph: ir.Graph, wanted: Sequence[bool]) -> None:
        """A last chance to refuse. `wanted` says which inputs require grad."""

    def scan(
        self, body: scans.Body, init: object, xs: object, length: int, reverse: bool
    ) -> tuple[object, object] | None:
        """`func.scan` as one node, or None if it must be unrolled."""
        return self.staged(body, lambda: scans.scan(self, body, init, xs, length, reverse))

    def staged(self, body: Callable[..., object], attempt: Callable[[], _Result]) -> _Result | None:
        """What `attempt` gives, which traces `body` for all steps. None means that it cannot."""
        origin = origins.origin_of(origins.user_frame())
        if origin in self.unrolled:
            return None
        before, refusal = self.footprint(body), self.refusal
        try:
            if before is None:
                raise Untraceable("its body can reach something whose state cannot be compared")
            result = attempt()
            if self.refusal is not refusal and self.refusal is not None:
                raise Untraceable(*self.refusal)
            if self.footprint(body) != before:
                raise Untraceable("its body has a side effect")
            return result
        except Untraceable as error:
            if self.is_spoilt:
                raise
            failure = Untraceable(error.reason, error.origin)
        except Exception as error:  # If it is the user's own, the first step repeats it.
            where = origins.raised_at(error.__traceback__)
            failure = Untraceable(f"{type(error).__name__}: {error}", where)
        self.unrolled[origin] = failure
        if self.footprint(body) != before:
            self.is_spoilt = True
            raise failure
        self.refusal = refusal
        return None

    def footprint(self, body: object, met: dict[int, Any] | None = None) -> object:
        """All that the body could change: the world, and what this call has made.

        `met` gets those objects by their ids. The contents of arrays are then left to the caller.
        """
        file = io.BytesIO()
        try:
            _Footprint(file, self.world, met).dump(body)
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
            return None
        changes = [(change.name, change.mark()) for change in self.world.changes()]
        return file.getvalue(), changes, len(self.world.pending)


class _Footprint(pickle.Pickler):
    """Writes down the state of the objects that a trace has made, and never reads it back."""

    def __init__(self, file: io.BytesIO, world: World, met: dict[int, Any] | None) -> None:
        super().__init__(file)
        self.world, self.met = world, met

    def persistent_id(self, value: Any) -> int | str | None:
        kind = type(value)
        if kind in NUMBERS or kind is str:
            return None
        if is_wrapped(value) or issubclass(kind, Tensor):
            # The tracer sees a write, but not a change of shape or of history in place.
            tensor = value if issubclass(kind, Tensor) else value._tensor
            state = id(tensor._view) if tensor._view else (tensor._edge is None, tensor.ndim)
            return f"{id(value)} {id(tensor)} {state}"
        if issubclass(kind, type) and "<locals>" in value.__qualname__:
            return str([id(value), *map(id, vars(value).values())])
        is_fixed = issubclass(kind, type | types.ModuleType)
        if is_fixed or kind.__module__.startswith(_MACHINERY) or self.world.is_twin(value):
            return id(value)
        if self.met is None or (kind is types.CellType and self.world.code.is_twin_cell(value)):
            return None
        self.met[id(value)] = value
        is_array = kind is np.ndarray and not value.dtype.hasobject
        return f"{value.shape} {value.dtype}" if is_array else None

    def reducer_override(self, value: object) -> Any:
        if type(value) is types.FunctionType:
            held = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
            return list, (), None, iter([*held, vars(value)])
        if type(value) is types.CellType:
            is_own = is_bound(value) and not self.world.code.is_twin_cell(value)
            return list, (), None, iter([value.cell_contents] if is_own else [])
        return NotImplemented
