"""What each converted statement does: as Python would, unless its condition is a traced value."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterable
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler.control.closures import Closures
from gradsmith._compiler.control.merging import Absent, tensor_in
from gradsmith._compiler.control.stager import Cells, Stager
from gradsmith._compiler.guards.code import Watching
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.carried import Number
from gradsmith._compiler.trace.tracing import Traced
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

Thunk = Callable[[], object]
Body = Callable[[Any], object]


class _Steps(NamedTuple):
    """A range whose ends may depend on values."""

    start: int | Number
    stop: int | Number
    step: int


class Staging(Watching):
    passes = (Closures, *Watching.passes)

    def nothing(self) -> Absent:
        return Absent.NOTHING

    def call(self, function: Any, /, *arguments: object, **keywords: object) -> Any:
        if function is int and len(arguments) == 1 and not keywords:
            if (tensor := _varying(arguments[0])) is not None:
                return functools.partial(_truncated, tensor)
        return super().call(function, *arguments, **keywords)

    def truth(self, value: object) -> bool | Number:
        """A Number if it can change between calls."""
        value = value if isinstance(value, Tensor) else self.test(value)
        if (tensor := _varying(value)) is None:
            return bool(value)
        # A view would follow a later write to the array.
        return Number(ops.clone(tensor) if tensor.dtype == bool else ops.ne(tensor, 0))

    def negation(self, value: object) -> bool | Number:
        holds = self.truth(value)
        return Number(ops.logical_not(holds._tensor)) if isinstance(holds, Number) else not holds

    def required(self, value: object, case: bool, error: str, message: str) -> bool:
        """The truth of `value`, where anything but `case` leads to `raise`."""
        holds = self.truth(value)
        if not isinstance(holds, Number):
            return holds
        mode.interceptor.check(
            self._tensor(holds if case else self.negation(holds)), error, message
        )
        return case

    def branch(self, test: object, then: Thunk, otherwise: Thunk, reader: FunctionType) -> None:
        self._branch(test, then, otherwise, _cells(reader))

    def _branch(self, test: object, then: Thunk, otherwise: Thunk, cells: Cells) -> None:
        holds = self.truth(test)
        if isinstance(holds, Number):
            mode.interceptor.branch(holds._tensor, (then, otherwise), cells)
        else:
            (then if holds else otherwise)()

    def choice(self, test: object, then: Thunk, otherwise: Thunk) -> object:
        cell = CellType()
        arms = [lambda arm=arm: setattr(cell, "cell_contents", arm()) for arm in (then, otherwise)]
        self._branch(test, arms[0], arms[1], {"": cell})
        if cell == CellType():  # Only an empty cell equals an empty cell.
            raise Untraceable("the arms of a branch on a value give different kinds of result")
        return cell.cell_contents

    def unless(self, value: object, decides: bool, other: Thunk) -> object:
        """`value or other()` if `decides` is True, and otherwise `value and other()`."""
        value = self.read(value)
        return self.choice(value, *(lambda: value, other)[:: 1 if decides else -1])

    def repeat(self, test: Thunk, body: Thunk, reader: FunctionType) -> None:
        def step() -> Tensor:
            body()
            return self._tensor(test())

        while (holds := self.truth(test())) is True:
            body()
        if isinstance(holds, Number):
            mode.interceptor.loop(holds._tensor, step, _cells(reader))

    def steps(self, function: Callable[..., object], *bounds: Any) -> object:
        """`range(*bounds)`, where a `for` goes over it."""
        tensors = [_varying(bound) for bound in bounds[:2]]
        kinds = {tensor.dtype.kind for tensor in tensors if tensor is not None}
        if function is not range or kinds != {"i"} or len(bounds) > 3:
            return self.call(function, *bounds)()
        ends = [
            operator.index(bound) if tensor is None else _truncated(tensor)
            for bound, tensor in zip(bounds, tensors, strict=False)
        ]
        start, stop = [0, *ends][-2:]
        return _Steps(start, stop, range(0, 0, *bounds[2:]).step)

    def each(self, items: Iterable[object] | _Steps, body: Body, reader: FunctionType) -> None:
        """`body` says whether to go on, or gives None if it has no jump."""
        tracer, cells = mode.interceptor, _cells(reader)
        if isinstance(items, _Steps):
            return self._counted(items, True, body, cells)
        work = tracer.work if isinstance(tracer, Stager) else None
        for done, item in enumerate(self.iterate(items), 1):
            if (going := body(item)) is None:
                if done == 1 and work is not None and type(items) is range:
                    if tracer.keeps(items, work):
                        rest = _Steps(items[1], items.stop, items.step)
                        with tracer.or_else_unrolled():
                            return self._counted(rest, len(items) - 1, body, cells)
            elif isinstance(holds := self.truth(going), Number):
                if type(items) is not range:
                    raise Untraceable("it leaves a loop on a value, and that is not over a range")
                rest = _Steps(item + items.step, items.stop, items.step)
                return self._counted(rest, holds, body, cells) if items[done:] else None
            elif not holds:
                return

    def _counted(self, steps: _Steps, going: int | Number, body: Body, cells: Cells) -> None:
        """`going` says whether to begin, or is the number of steps if that is fixed."""
        counter = CellType(steps.start)

        def goes_on(going: object) -> Tensor:
            at = counter.cell_contents
            is_inside = self._tensor(at < steps.stop if steps.step > 0 else at > steps.stop)
            return is_inside if going is None else ops.logical_and(self._tensor(going), is_inside)

        def step() -> Tensor:
            item = counter.cell_contents
            going, counter.cell_contents = body(item), item + steps.step
            return goes_on(going)

        length = going if type(going) is int else None
        mode.interceptor.loop(goes_on(going), step, {**cells, "": counter}, length)

    def _tensor(self, value: object) -> Tensor:
        holds = self.truth(value)
        return holds._tensor if isinstance(holds, Number) else wrap(np.array(holds))

    def caught(self) -> None:
        super().caught()
        if isinstance(sys.exception(), NameError):
            raise Untraceable("it reads a variable that a branch on a value may leave unbound")


class Statements(Stager):
    """The tracer for code that `Staging` has rewritten."""

    dispatcher = Staging()


def _varying(value: object) -> Tensor | None:
    """The one real element of an array or a tensor, if that can change between calls."""
    tensor = tensor_in(value)
    if tensor is None or not isinstance(mode.interceptor, Stager):
        return None
    box = tensor._box
    if not (isinstance(box, Traced) and box.varies and box.value.is_static):
        return None
    if box.value.size != 1 or box.dtype.kind == "c":
        return None
    return ops.reshape(tensor, ()) if box.shape else tensor


def _truncated(tensor: Tensor) -> Number:
    if tensor.dtype.kind in "fu":
        fits = ops.lt(ops.abs(ops._cast(tensor, np.dtype(float))), 2.0**62)
        mode.interceptor.check(fits, "OverflowError", "an integer is not an int64")
    return Number(ops.clone(ops._cast(tensor, np.dtype(np.int64))))


def _cells(reader: FunctionType) -> Cells:
    return dict(zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True))
