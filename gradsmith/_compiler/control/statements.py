"""What each converted statement does: as Python would, unless its condition is a traced value."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import CellType, FunctionType
from typing import Any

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


class Staging(Watching):
    passes = (Closures, *Watching.passes)

    def nothing(self) -> Absent:
        return Absent.NOTHING

    def truth(self, value: object) -> bool | Number:
        """A Number if it can change between calls."""
        value = value if isinstance(value, Tensor) else self.test(value)
        tensor = tensor_in(value)
        box = None if tensor is None else tensor._box
        if not (isinstance(box, Traced) and box.varies and box.value.is_static):
            return bool(value)
        if box.value.size != 1 or not isinstance(mode.interceptor, Stager):
            return bool(value)
        holds = tensor if box.dtype.kind == "b" else ops.ne(tensor, 0)
        # A view would follow a later write to the array.
        return Number(ops.clone(ops.reshape(holds, ()) if box.shape else holds))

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

    def each(
        self, items: Iterable[Any], body: Callable[[Any], object], reader: FunctionType
    ) -> None:
        """A `for` that may be left early. `body` says whether to go on."""
        for item in self.iterate(items):
            holds = self.truth(body(item))
            if holds is False:
                return
            if isinstance(holds, Number):
                if type(items) is not range:
                    raise Untraceable("it leaves a loop on a value, and that is not over a range")
                rest = range(item + items.step, items.stop, items.step)
                return self._counted(holds, rest, body, _cells(reader)) if rest else None

    def _counted(
        self, holds: Number, items: range, body: Callable[[Any], object], cells: Cells
    ) -> None:
        counter = CellType(items.start)

        def step() -> Tensor:
            item = counter.cell_contents
            goes_on, counter.cell_contents = body(item), item + items.step
            return ops.logical_and(self._tensor(goes_on), self._tensor(item != items[-1]))

        mode.interceptor.loop(holds._tensor, step, {**cells, "": counter})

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


def _cells(reader: FunctionType) -> Cells:
    return dict(zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True))
