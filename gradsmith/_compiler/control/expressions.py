"""The expressions that meet what only a staged trace has: Numbers, symbols and lists with Runs."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from gradsmith._compiler.control import lists, numbers, readers
from gradsmith._compiler.control.lists import has_run
from gradsmith._compiler.control.stager import Stager
from gradsmith._compiler.guards.code import Watching
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.carried import Number, weakly
from gradsmith._compiler.trace.sizes import Symbol
from gradsmith._tensors import is_wrapped
from gradsmith.frontend import lifetime
from gradsmith.frontend.shadows import seen
from gradsmith.numpy._array import lift
from runtime.graph.recording import mode
from runtime.methods.indexing import as_size
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_WHOLE = frozenset("add sub mul floordiv mod iadd isub imul ifloordiv imod".split())


class Expressions(Watching):
    def call(self, function: Any, /, *arguments: object, **keywords: object) -> Any:
        if isinstance(tracer := mode.interceptor, Stager):
            tracer.promotions.begin()
            if tracer.lists and (thunk := readers.call(self, function, arguments, keywords)):
                return thunk
            if function is bool and len(arguments) == 1 and not keywords:
                return lambda: self.truth(arguments[0])
            if thunk := numbers.call(self, function, arguments, keywords):
                return thunk
        return super().call(function, *arguments, **keywords)

    def truth(self, value: Any) -> bool | Number:
        """A Number if it can change between calls."""
        value = numbers.opened(lists.length(value) if has_run(value) else value)
        value = value if isinstance(value, Tensor) else self.test(value)
        if (tensor := numbers.varying(value)) is None:
            return bool(value)
        # A view would follow a later write to the array.
        return Number(ops.clone(tensor) if tensor.dtype == bool else ops.ne(tensor, 0))

    def identical(self, left: Any, right: Any, case: bool) -> object:
        """`left is right`, or with False for `case` the opposite."""
        if left is not right and isinstance(mode.interceptor, Stager) and mode.interceptor.count:
            kinds = {type(left), type(right)}
            if Number in kinds and kinds <= {Number, bool}:
                if all(lift(value).dtype == bool for value in (left, right)):
                    return left == right if case else left != right
            if all(map(_may_be_merged, (left, right))):
                raise Untraceable("it asks whether two results of a branch or a loop are one")
        return (left is right) == case

    def read(self, value: Any) -> Any:
        return lists.refuse() if has_run(value) else super().read(value)

    def binary(self, name: str, left: Any, right: Any) -> Any:
        if not isinstance(tracer := mode.interceptor, Stager):
            return super().binary(name, left, right)
        tracer.promotions.begin()
        if has_run(left) or has_run(right):
            if type(left) is type(right) is list and name in ("add", "iadd"):
                return lists.note(getattr(operator, name)(left, right))
            if not any(is_wrapped(v) or isinstance(v, np.ndarray) for v in (left, right)):
                lists.refuse()
            left, right = (lists.as_array(v) if has_run(v) else v for v in (left, right))
        if type(left) is Symbol or type(right) is Symbol:
            if name not in _WHOLE or not {type(left), type(right)} <= {Symbol, int}:
                left, right = numbers.opened(left), numbers.opened(right)
        if type(right) is Number and type(left) is not Number:
            right = weakly(right, seen(left), name)
        return super().binary(name, left, right)

    def item(self, value: Any, key: Any) -> Any:
        if has_run(value):
            return lists.item(value, key)
        kind = type(value := seen(value))
        is_plain = kind is np.ndarray or kind in (list, tuple, range)
        if is_plain and isinstance(mode.interceptor, Stager) and numbers.is_hidden(key):
            if numbers.is_numeric(value):
                part = super().item(lift(value), key)
                if part._tensor._view is None or not value.flags.writeable:
                    return part
                value = lifetime.writable(value)  # A view must see a write to its array.
            elif kind is not np.ndarray and type(key) not in (slice, tuple):
                if numbers.is_table(value):
                    return numbers.looked_up(value, key)
                if value and mode.numpy:
                    return lists.joined(mode.interceptor.keep(value)).item(as_size(key))
        return super().item(value, key)

    def set_item(self, new: Any, value: Any, key: Any) -> None:
        if has_run(value):
            lists.refuse()
        if isinstance(mode.interceptor, Stager) and (
            type(value) is np.ndarray or is_wrapped(value)
        ):
            new = lists.as_array(new) if has_run(new) else numbers.opened(new)
            if type(value) is np.ndarray and numbers.is_hidden(key):
                value = lifetime.writable(value)
        super().set_item(new, value, key)

    def delete_item(self, value: Any, key: Any) -> None:
        return lists.refuse() if has_run(value) else super().delete_item(value, key)

    def iterate(self, value: Any) -> Any:
        return lists.spelt_out(value) if has_run(value) else super().iterate(value)


def _may_be_merged(value: object) -> bool:
    kinds = Tensor, np.ndarray, np.generic, list, tuple, int, float, complex
    return is_wrapped(value) or (isinstance(value, kinds) and type(value) is not bool)
