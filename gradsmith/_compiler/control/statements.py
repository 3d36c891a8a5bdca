"""What each converted statement does: as Python would, unless it depends on values or is long."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Iterator
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler.control import advice, courses, loops, numbers
from gradsmith._compiler.control.advice import PEELED, UNROLLED, WHOLE, Advice
from gradsmith._compiler.control.closures import Closures
from gradsmith._compiler.control.courses import Course
from gradsmith._compiler.control.expressions import Expressions
from gradsmith._compiler.control.merging import Absent
from gradsmith._compiler.control.stager import Cells, Stager
from gradsmith._compiler.guards.staging import Unrolled
from gradsmith._compiler.ir import origins
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import sizes
from gradsmith._compiler.trace.carried import Number
from gradsmith._compiler.trace.tracing import Runner
from runtime.dispatch.boxes import is_batched, is_mapped
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.scopes import scope
from runtime.tensor import Tensor, wrap

Thunk = Callable[[], object]
Body = Callable[[Any], object]

_MANY = 10_000  # What a `while` is taken to have for its number of steps.
_SLOW = 30_000  # Nodes.
_STATEMENT = 50  # What a branch or a loop counts for, in nodes.


class _PerMember(NamedTuple):
    """A range of a batch. Its ends are numbers only inside a branch, which is there for that."""

    holds: Number
    make: Thunk


class Staging(Expressions):
    passes = (Closures, *Expressions.passes)

    def python(self, function: FunctionType, arguments: Any, keywords: Any) -> Thunk:
        """If need be, a function under `vmap` is one region, which can run member by member."""
        call, tracer = super().python(function, arguments, keywords), mode.interceptor
        if not (isinstance(tracer, Statements) and is_mapped()):
            return call
        tracer.advice.has_batch = True
        if not tracer.advice.encloses:
            return call
        always = Number(wrap(np.array(True)))
        return lambda: self._chosen(always, call, self.nothing)

    def nothing(self) -> Absent:
        return Absent.NOTHING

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
        holds = self.truth(test)
        if isinstance(holds, Number):
            return self._chosen(holds, then, otherwise)
        return then() if holds else otherwise()

    def _chosen(self, holds: Number, then: Thunk, otherwise: Thunk) -> object:
        cell = CellType()
        arms = [lambda arm=arm: setattr(cell, "cell_contents", arm()) for arm in (then, otherwise)]
        mode.interceptor.branch(holds._tensor, arms, {"": cell})
        if cell == CellType():  # Only an empty cell equals an empty cell.
            raise Untraceable("the arms of a branch on a value give different kinds of result")
        return cell.cell_contents

    def unless(self, value: object, decides: bool, other: Thunk) -> object:
        """`value or other()` if `decides` is True, and otherwise `value and other()`."""
        value = self.read(value)
        return self.choice(value, *(lambda: value, other)[:: 1 if decides else -1])

    def repeat(self, test: Thunk, body: FunctionType, reader: FunctionType) -> None:
        def step(_: None) -> Tensor:
            body()
            return self._tensor(test())

        def keep(holds: Tensor) -> None:
            loops.loop(tracer, step, (test, body), _cells(reader), None, holds)

        tracer, code = mode.interceptor, body.__code__
        is_staged = isinstance(tracer, Statements)
        way, before = (tracer.advice.way(code, _MANY), tracer.work) if is_staged else (UNROLLED, 0)
        for done in itertools.count():
            holds = self.truth(test())
            if way is None and done and holds is not False:
                work = tracer.work - before
                if holds is not True or (done > advice.FEW and advice.is_long(done, work)):
                    tracer.again(code, max(work / done, 1))
            if holds is False:
                return None
            if isinstance(holds, Number):
                if done or not is_staged or tracer.advice.failures[code] >= UNROLLED:
                    return keep(holds._tensor)
                with tracer.trying(code, None):
                    if tracer.advice.failures[code] == WHOLE:
                        return keep(holds._tensor)
                    tracer.check(holds._tensor, "RuntimeError", "the loop must take a step")
                    return keep(step(None))
            if done == way != UNROLLED:
                with tracer.trying(code, _MANY):
                    return keep(self._tensor(True))
            if is_staged and way == UNROLLED:
                tracer.unrolling(code)
            body()

    def steps(self, function: Any, /, *arguments: Any, **keywords: Any) -> object:
        """A call such as `range(n)` or `zip(a, b)`, where a `for` goes over its result."""
        if not isinstance(mode.interceptor, Statements):
            return self.call(function, *arguments, **keywords)()
        make = functools.partial(courses.made, self, function, arguments, keywords)
        ends = map(numbers.varying, arguments if function is range else ())
        for end in (end for end in ends if end is not None):
            if is_batched(mode.interceptor.entered(end)):
                return _PerMember(Number(ops.eq(end, end)), make)
        return make()

    def each(self, items: Any, jumps: bool, body: FunctionType, reader: FunctionType) -> None:
        """If it has `jumps`, then `body` says whether to go on."""
        tracer, cells, code = mode.interceptor, _cells(reader), body.__code__
        if type(items) is _PerMember:
            inside = functools.partial(self._each_made, items.make, jumps, body, reader)
            return tracer.branch(items.holds._tensor, (inside, lambda: None), cells)
        course = courses.of(self, items) if isinstance(tracer, Statements) else None
        way: int | None = UNROLLED
        if course is not None:
            length = course.span.length
            if isinstance(length, sizes.Symbol):
                if self._kept_anyway(course, jumps, body, cells):
                    return None
            else:
                way = tracer.advice.way(code, length)
        supply = iter(self.iterate(courses.plain(items)))
        for done in itertools.count():
            if course is not None and done == way != UNROLLED:
                with tracer.trying(code, length):
                    return self._kept(course, done, jumps or None, body, cells)
            if (item := next(supply, Absent.NOTHING)) is Absent.NOTHING:
                return None
            before = tracer.work if way is None else 0
            if course is not None and way == UNROLLED:
                tracer.unrolling(code)
            going = body(item)
            holds = self.truth(going) if jumps else True
            if way is None and holds is not False:
                work = tracer.work - before if holds is True else _MANY / length
                if advice.is_long(length, length * work):
                    tracer.again(code, work)
            if isinstance(holds, Number):
                if course is not None and length - done > advice.FEW:
                    return self._kept(course, done + 1, holds, body, cells)
                if course is None and type(items) not in (list, tuple):  # It may be read on.
                    raise Untraceable("it leaves a loop on a value, and that is over an iterator")
                return self._guarded(supply, holds, body, cells)
            if not holds:
                return None

    def _each_made(
        self, make: Thunk, jumps: bool, body: FunctionType, reader: FunctionType
    ) -> None:
        self.each(make(), jumps, body, reader)

    def _kept_anyway(self, course: Course, jumps: bool, body: FunctionType, cells: Cells) -> bool:
        """A loop whose length depends on values is unrolled only if all else fails."""
        tracer, code, length = mode.interceptor, body.__code__, course.span.length
        way = tracer.advice.failures[code]
        if way >= UNROLLED:
            if course.plain is None or not sizes.is_real(length) or tracer.is_generic:
                raise Untraceable(*tracer.advice.reasons[code])
            return False
        with tracer.trying(code, None):
            going: object = True
            if way == PEELED:
                if not length > 0:  # The graph checks whichever it is.
                    return True
                going = body(course.at(0))
                going = self.truth(going) if jumps else True
            if going is not False:
                self._kept(course, way, going if jumps else None, body, cells)
        return True

    def _kept(
        self, course: Course, done: int, going: object, body: FunctionType, cells: Cells
    ) -> None:
        """`going` says whether to begin, or is None if the loop has no jump."""

        def step(number: Number) -> Tensor | None:
            goes_on = body(course.item(number))
            return None if going is None else self._tensor(goes_on)

        holds = None if going is None else self._tensor(going)
        span = course.span.after(done)
        loops.loop(mode.interceptor, step, (body, course.reads), cells, span, holds)

    def _guarded(self, supply: Iterator[object], holds: Number, body: Body, cells: Cells) -> None:
        """The remaining steps, each as a branch."""
        going = CellType(holds)
        for item in supply:

            def step(item: object = item) -> None:
                going.cell_contents = self.truth(body(item))

            self._branch(going.cell_contents, step, lambda: None, {**cells, "": going})

    def gathered(self, fill: Callable[[list[object]], object]) -> list[object]:
        """A comprehension, as a loop that appends."""
        items: list[object] = []
        fill(items)
        return items

    def consumed(
        self, function: Any, items: list[object], /, *rest: object, **named: object
    ) -> Any:
        """A function of a generator, which has been gathered."""
        is_known = any(function is known for known in (sum, min, max, list, tuple))
        return self.call(
            function, items if is_known else iter(self.iterate(items)), *rest, **named
        )()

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

    def __init__(self, run: Runner, unrolled: Unrolled, advice: Advice) -> None:
        super().__init__(run, unrolled)
        self.advice, advice.kept, advice.open_ended = advice, [], []
        self.tried: list[Hashable] = []

    @property
    def work(self) -> int:
        return len(self.scope.nodes) + self.count * _STATEMENT

    @scope
    def handling(self) -> Iterator[None]:
        if self.before:
            raise Untraceable(
                "a branch or a loop handles errors, which may come on only some steps"
            )
        with super().handling():
            yield

    def again(self, code: Hashable, work: float) -> None:
        """Begin the trace again, now that a loop is known to be long."""
        self.advice.keep(code, work)
        self.is_spoilt = True
        raise Untraceable("it has a long loop")

    def unrolling(self, code: Hashable) -> None:
        """Say why, once a loop that cannot be kept has made the first call slow."""
        advice = self.advice
        if self.work > _SLOW and code in advice.reasons and not advice.has_warned:
            advice.has_warned, refusal = True, self.refusal
            reason = Untraceable(*advice.reasons[code])
            self.refusal = refusal
            origins.warn(
                f"compile: a long loop is unrolled, which is slow: {reason}", reason.origin
            )

    @scope
    def trying(self, code: Hashable, steps: int | None) -> Iterator[None]:
        """If the loop cannot be kept like this, the trace begins again."""
        start = len(self.tried)
        self.tried.append(code)
        try:
            yield
        except Untraceable as refusal:
            if not (self.is_spoilt or self.advice.is_exhausted):
                self.is_spoilt = True
                self.advice.blame(code, refusal, self.tried[start:])
            raise
        if steps is None and not self.in_region:
            self.advice.open_ended.append(code)
        elif steps is not None:
            self.advice.kept.append(code)
            self.advice.steps[code] = max(steps, self.advice.steps.get(code, 0))


def _cells(reader: FunctionType) -> Cells:
    return dict(zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True))
