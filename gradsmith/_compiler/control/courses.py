"""What a `for` goes over, where its length is known and any of its items can be had directly."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler.control import lists, numbers
from gradsmith._compiler.control.loops import Span
from gradsmith._compiler.trace import shapes, sizes
from gradsmith._compiler.trace.carried import number
from gradsmith._compiler.trace.sizes import Symbol
from gradsmith._tensors import is_wrapped
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.shadows import seen
from runtime.graph.recording import mode
from runtime.methods.indexing import as_size
from runtime.tensor import Tensor

_LONGEST, _ENDLESS = 2**62, 2**48


class Course(NamedTuple):
    span: Span
    item: Callable[[Any], object]  # From a number of the span.
    plain: Callable[[], Iterable[object]] | None  # Python's own way, unless that needs a value.
    reads: object = None  # The arrays and lists that the items come from.

    def at(self, position: Any) -> object:
        start, step = number(self.span.start), self.span.step
        offset = position if step == 1 else position * step
        return self.item(offset if type(start) is int and not start else offset + start)


def _counted(
    length: Any, item: Callable[[Any], object], plain: Any, reads: object = None
) -> Course:
    length = sizes.resolved(length)
    return Course(Span(0, length, 1, length), item, plain, reads)


def of(dispatcher: Dispatcher, items: Any) -> Course | None:
    if type(items) is Course:
        return items
    if type(items) is range:
        is_countable = max(abs(items.start), abs(items.stop), abs(items.step)) < _LONGEST
        span = Span(items.start, items.stop, items.step, is_countable and len(items))
        return Course(span, lambda at: at, lambda: items) if is_countable else None
    if lists.has_run(items):
        return _counted(lists.length(items), lambda at: lists.item(items, at), lambda: items)
    array = seen(items)
    if is_wrapped(array) or isinstance(array, Tensor) or numbers.is_numeric(array):
        if not array.shape:
            return None
        length = array.shape[0]
    elif numbers.is_table(items):
        length = len(items)
    else:
        return None
    return _counted(length, lambda at: dispatcher.item(items, at), lambda: items, items)


def plain(items: Any) -> Any:
    """What a `for` would have been given."""
    if type(items) is not Course:
        return items
    return map(items.at, range(items.span.length)) if items.plain is None else items.plain()


def made(
    dispatcher: Dispatcher, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> object:
    """`function(*arguments, **keywords)`, where a `for` goes over it."""

    def call() -> Any:
        return dispatcher.call(function, *map(plain, arguments), **keywords)()

    if function is range and not keywords:
        return _range(arguments, call) or call()
    if function is itertools.count and not keywords and {*map(type, arguments)} <= {int}:
        start, step = [*arguments] + [0, 1][len(arguments) :]
        endless = range(start, start + step * _ENDLESS, step) if step else None
        return of(dispatcher, endless) or call()
    if function is np.ndindex and not keywords:
        shape = arguments[0] if len(arguments) == 1 and type(arguments[0]) is tuple else arguments
        parts = [of(dispatcher, made(dispatcher, range, [length], {})) for length in shape]
    else:
        parts = [
            of(dispatcher, items) for items in arguments[: 1 if function is enumerate else None]
        ]
    courses = [part for part in parts if part is not None]
    if not courses or len(courses) < len(parts):
        return call()
    first, lengths = courses[0], [course.span.length for course in courses]
    way = call if all(course.plain for course in courses) else None
    reads = [course.reads for course in courses]
    if function is enumerate:
        start = keywords.get("start", arguments[1] if arguments[1:] else 0)
        return _counted(lengths[0], lambda at: (at + start, first.at(at)), way, reads)
    if function is reversed and type(arguments[0]) is not Tensor:  # That would be a copy.
        last = number(lengths[0] - 1)
        return _counted(lengths[0], lambda at: first.at(last - at), way, reads)
    if function is zip:
        least = lengths[0]
        for length in lengths[1:]:
            if keywords.get("strict") and length != least:
                return call()
            least = mode.interceptor.sizes.computed(least, "min", length)
        return _counted(least, lambda at: tuple(course.at(at) for course in courses), way, reads)
    are_ranges = all(type(items) in (range, Course) for items in arguments)  # No copy is taken.
    if function is np.ndindex or (function is itertools.product and are_ranges and not keywords):
        strides = [number(math.prod(lengths[at + 1 :])) for at in range(len(lengths))]
        places = [*zip(courses, strides, map(number, lengths), strict=True)]
        return _counted(
            math.prod(lengths), lambda at: tuple(c.at(at // s % n) for c, s, n in places), way
        )
    return call()


def _range(arguments: Sequence[Any], call: Callable[[], Any]) -> Course | None:
    given = [sizes.resolved(as_size(argument)) for argument in arguments]
    symbols = [bound for bound in given if isinstance(bound, Symbol)]
    if not symbols or len(given) > 3 or any(symbol.kind is not int for symbol in symbols):
        return None
    given = [bound if isinstance(bound, Symbol) else operator.index(bound) for bound in given]
    start, stop, step = [0, *given, 1] if len(given) == 1 else [*given, 1][:3]
    known = mode.interceptor.sizes
    way = call if all(not is_wrapped(a) and not isinstance(a, Tensor) for a in arguments) else None
    if isinstance(step, Symbol):
        known.require(step, "!=", 0)
        sign = known.computed(known.computed(step, "max", -1), "min", 1)
        length = shapes.steps_between(
            known, start * sign, stop * sign, known.computed(step * sign, "max", 1)
        )
        first, stride = number(start), number(step)
        return _counted(length, lambda at: first + at * stride, way)
    ends = (start, stop) if range(0, 0, step).step > 0 else (stop, start)
    span = Span(start, stop, step, shapes.steps_between(known, *ends, abs(step)))
    return Course(span, number, way)
