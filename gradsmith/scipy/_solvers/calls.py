"""One call of a solver that takes functions."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.frontend import foreign, lifetime, nests, rewritten
from gradsmith.frontend.origins import name_of
from gradsmith.frontend.registry import Arguments, Keywords, implements
from gradsmith.func._implicit import depth, limited, moves, undefined
from gradsmith.numpy._array import lift, ndarray, unwrap, wrap
from gradsmith.numpy._values import NotDifferentiable, is_tracing
from runtime.dispatch.boxes import detach
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_REACH = 3  # How many objects deep a callback is searched for what it closes over.
_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)
Derive = Callable[["Call"], Any]


def solver(*originals: Callable[..., Any]) -> Callable[[Derive], Derive]:
    """Registers a function of a `Call`. It gets every call, since a closure may hide a derivative."""

    def register(derive: Derive) -> Derive:
        for original in originals:
            start = functools.partial(_start, derive, original, inspect.signature(original))
            implements(original, always=True)(start)
        return derive

    return register


def _start(
    derive: Derive, original: Any, signature: inspect.Signature, /, *given: Any, **named: Any
) -> Any:
    if is_tracing():  # Asking for the values ends a trace, and the call is then made eagerly.
        nests.current_values(list(nests.arrays_in((*given, named), _REACH)), name_of(original))
        if not nests.carries((*given, named), _REACH):
            return NotImplemented
    return derive(Call(original, signature.bind(*given, **named)))


def unprepared(order: int) -> str:
    return (
        f"derivatives were prepared up to order {order}, the depth of the transforms around the "
        "call. Take higher ones by nesting those of gradsmith.func"
    )


def pinned(value: Any, moving: Any) -> Any:
    """SciPy's value, with the derivatives of our own."""
    tensor = unwrap(moving)
    if not moves(tensor):
        return value
    return lift(value) + wrap(tensor - detach(tensor), True).reshape(np.shape(value))


def flat(value: Any, dtype: Any = np.float64) -> Tensor:
    """What a callback has returned, as a real vector. Imaginary parts follow the real ones."""
    array = lift(nests.all_seen(value))
    if np.dtype(dtype).kind == "c":
        return ops.cat([flat(array.real), flat(array.imag)])
    return ops.reshape(unwrap(lift(array, np.float64)), (-1,))


def shaped(vector: Tensor, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """The inverse of `flat`, along the first axis, as an array that a callback may write to."""
    array = wrap(ops.clone(vector))
    if np.dtype(dtype).kind == "c":
        array = array[: len(array) // 2] + 1j * array[len(array) // 2 :]
    return wrap(unwrap(array.reshape(shape)), True)


class Call:
    """The arguments by name, SciPy's run on their values, and the ways to refuse a derivative."""

    def __init__(self, original: Callable[..., Any], bound: inspect.BoundArguments) -> None:
        self.original, self.bound, self.name = original, bound, name_of(original)
        self.order = depth()
        self.given: dict[str, Any] = {
            name: parameter.default for name, parameter in bound.signature.parameters.items()
        } | bound.arguments
        for name, parameter in bound.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.given |= bound.arguments.get(name, {})
        # The differentiated values that the answer may depend on. Callbacks may show more.
        self.sources = self._moving(list(bound.arguments.values()), _REACH)

    @staticmethod
    def _moving(values: list[Any], objects: int) -> list[ndarray]:
        return [array for array in nests.arrays_in(values, objects) if moves(array._tensor)]

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name)

    def run(self, **changes: Any) -> Any:
        """SciPy's own result."""
        bound = self.bound.signature.bind(*self.bound.args, **self.bound.kwargs)
        bound.arguments.update(changes)
        given, named = self.plain((bound.args, bound.kwargs))
        return self.original(*given, **named)

    def plain(self, value: Any) -> Any:
        """A nest of values and callbacks, in the form that SciPy takes."""
        return nests.current_values(nests.mapped(value, self._on_values), self.name)

    def _on_values(self, leaf: Any) -> Any:
        if not callable(leaf) or isinstance(leaf, type):
            return leaf
        if not isinstance(leaf, _FUNCTIONS) and not nests.holds([leaf], _REACH):
            return leaf
        inner = rewritten(leaf)

        @functools.wraps(leaf, (*functools.WRAPPER_ASSIGNMENTS, "terminal", "direction"))
        def on_values(*given: Any, **named: Any) -> Any:
            # SciPy's own memory must not take a differentiated value.
            first = [x.copy() if type(x) is np.ndarray else x for x in given[:2]]
            result = inner(*first, *given[2:], **named)
            self.sources = self.sources or self._moving([result], 0)
            return nests.current_values(result, self.name)

        return on_values

    def callback(self, function: Any, keywords: Keywords | None = None) -> Callable[..., Any]:
        """A function of the call, with `args` bound, for differentiable values."""
        args: Arguments = () if self["args"] is None else self["args"]
        args = args if isinstance(args, tuple) or self._spreads_args() else (args,)
        inner = rewritten(function)
        return lambda *first: inner(*first, *args, **(keywords or {}))

    def _spreads_args(self) -> bool:
        """Most solvers take anything but a tuple for one argument. These take any sequence."""
        name = self.original.__name__
        return name in ("solve_ivp", "least_squares", "newton", "fixed_point", "dblquad", "tplquad")

    def refuse(self, what: str) -> NotDifferentiable:
        return foreign.refusal(self.original, (), f"{what} is not supported.")

    def cause(self, *others: Tensor) -> Tensor:
        """A tensor that depends on all that the answer does."""
        parts = [ops.real(part) for part in (*map(unwrap, self.sources), *others)]
        return ops.cat([ops.reshape(part, (-1,))[:1] for part in parts])

    def failed(self, value: Any, why: object, *others: Tensor) -> Any:
        """`value`, whose derivative is an error."""
        return self.limited(value, 0, f"there is no derivative, since {why}", *others)

    def limited(self, value: Any, order: int, why: str | None, *others: Tensor) -> Any:
        why = why or unprepared(order)
        tensor = limited(unwrap(value), self.cause(*others), order, f"{self.name}: {why}.")
        return wrap(tensor, True)

    def deliver(self, result: dict[str, Any], x: Any, /, *by_products: str, **fields: Any) -> Any:
        """Stores differentiable fields in a result, and marks those that have no derivative."""
        for name in by_products:
            if isinstance(result.get(name), np.ndarray | float):
                fields[name] = self.by_product(result[name], name, x)
        result.update(fields)
        lifetime.note_item(result, lifetime.ALL)
        return result

    def by_product(self, value: Any, name: str, x: Any) -> Any:
        reason = f"{self.name}: `{name}` has no derivative. Compute it from the answer."
        return wrap(undefined(unwrap(value), unwrap(x), reason), True)
