"""The `Object` type: meshes, callbacks and factorisations, which pass through a call untouched.

Dispatch knows only tensors and options. So an entry with Objects runs as an inner operator, to which
each Object is an option that nothing can look into. An Object output is one too: an empty cell,
which `forward` fills. Under `vmap` or `compile` there is no one object to put there. The call then
gives a `Pending`, which whoever takes it makes anew, from the tensors that it came from.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from runtime.dispatch import general
from runtime.dispatch.boxes import Box, detach, innermost
from runtime.graph.nodes import Edges, Node, Values
from runtime.graph.recording import mode
from runtime.operators import meaning
from runtime.operators.arguments import MISSING, Held
from runtime.operators.operator import Operator
from runtime.tensor import Array, Tensor, wrap

Make = Callable[[Sequence[Any]], Any]
_SOURCES = "sources of objects"  # No argument can have this name.


class Pending:
    """An Object that `make` gives, from the arrays of `sources`. So is any part of it."""

    __slots__ = ("_make", "_sources")

    def __init__(self, make: Make, sources: Sequence[Any]) -> None:
        self._make, self._sources = make, list(sources)

    def _then(self, step: Callable[[Any], Any]) -> Pending:
        make = self._make
        return Pending(lambda arrays: step(make(arrays)), self._sources)

    def _made(self) -> Any:
        return self._make([_values_of(x) if isinstance(x, Tensor) else x for x in self._sources])

    def __getattr__(self, name: str) -> Pending:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._then(lambda value: getattr(value, name))

    def __getitem__(self, key: object) -> Pending:
        return self._then(lambda value: value[key])

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError(
            "this Object comes from batched or traced tensors, so it can only be handed to an "
            "operator. Make what you need of it a Tensor output."
        )

    __bool__ = __iter__ = __call__ = __array__ = __float__ = __eq__ = _refuse


class _Recipe(Held):
    """A Pending without its tensors, which are this part of the inner call's sources."""

    def __init__(self, make: Make, part: slice) -> None:
        self.value, self.part = make, part


def _opened(value: object, sources: Sequence[Any]) -> Any:
    """An inner call's argument, as a formula sees it."""
    if isinstance(value, _Recipe):
        return Pending(value.value, sources[value.part])
    return value.value if isinstance(value, Held) else value


class ObjectOperator(Operator):
    """An entry with a `forward` and Objects. `objects` has the position of each such output."""

    def __init__(
        self, schema: str, function: Callable[..., Any], objects: Mapping[str, int], **facts: Any
    ) -> None:
        super().__init__(schema, function, **facts)
        self.objects, self.facts = objects, facts
        self.inner = functools.cache(self._inner)

    def inner_call(self, arguments: Sequence[Any]) -> tuple[Operator, list[Any]]:
        """The inner operator and its arguments: ours, a cell for each output, and the sources."""
        values = general.prepared(self, arguments)
        sources: list[Tensor] = []
        for at, value in enumerate(values):
            if isinstance(value, Pending):
                part = slice(len(sources), len(sources) + len(value._sources))
                values[at] = _Recipe(value._make, part)
                sources += value._sources
            elif self.types[at].startswith("Object"):
                values[at] = Held(value)
        tensors = [*general.tensors_in(values), *sources]
        is_boxed = any(isinstance(innermost(tensor), Box) for tensor in tensors)
        is_concrete = mode.interceptor is None and not is_boxed
        cells = [Held(MISSING) if is_concrete else None for _ in self.objects]
        return self.inner(not sources), [*values, *cells, sources]

    def dispatch(
        self, *arguments: Any, out: Any = None, spelling: dict[str, Any] | None = None
    ) -> Any:
        if spelling:
            return self.respelled(spelling, *arguments)
        if (given := meaning.for_tensors(arguments, self.tensor_positions)) is not None:
            return meaning.call_for_numpy(self.dispatch, *given)
        try:
            inner, values = self.inner_call(arguments)
        except Exception as error:
            raise self.failure(error, *arguments) from None
        cells = values[len(self.names) : -1]
        results = inner.unpacked(inner.dispatch(*values)) if self.outputs else []
        if not self.outputs and cells[0] is not None:
            inner.forward(*general.each_tensor(values, _values_of))
        for at, cell, pending in zip(self.objects.values(), cells, self._made(values), strict=True):
            # A formula must not take what it reads of the Object for a constant.
            is_plain = cell is not None and mode.current_pass is None
            results.insert(at, cell.value if is_plain else pending)
        return self.packed(results)

    def _results(self, values: Sequence[Any]) -> list[Any]:
        """Every output of `forward`, from the inner call's arguments with arrays for tensors."""
        opened = [_opened(value, values[-1]) for value in values[: len(self.names)]]
        found = self.forward(*[v._made() if isinstance(v, Pending) else v for v in opened])
        count = len(self.outputs) + len(self.objects)
        if self.objects and count > 1 and len(found) != count:
            raise TypeError(f"expected {count} results, got {len(found)}")
        return self.unpacked(found)

    def _made(self, values: Sequence[Any]) -> Iterator[Pending]:
        """Each Object output of an inner call."""
        outline = general.each_tensor(values, lambda _: Tensor)

        def make(at: int, cell: Held | None, arrays: Sequence[Any]) -> Any:
            return self._results(_filled(outline, iter(arrays)))[at] if cell is None else cell.value

        for at, cell in zip(self.objects.values(), values[len(self.names) : -1], strict=True):
            yield Pending(functools.partial(make, at, cell), general.tensors_in(values))

    def _inner(self, has_facts: bool) -> Operator:
        """The facts say nothing of the sources, so a call that has any goes without."""

        def forward(*values: Any) -> Any:
            results = self._results(values)
            cells = zip(self.objects.values(), values[len(self.names) : -1], strict=True)
            for at, cell in reversed(list(cells)):
                made = results.pop(at)
                if cell is not None and cell.value is MISSING:  # A later run is on tangents.
                    cell.value = made
            return results

        def function(*values: object) -> Any:
            return inner.dispatch(*values)

        function.__module__ = self.function.__module__
        types = dict(zip(self.names, self.types, strict=True))
        types |= {name: "Held" for name, kind in types.items() if kind.startswith("Object")}
        types |= dict.fromkeys(self.objects, "Held") | {_SOURCES: "Tensor[]"}
        kept = ("outputs", "promote", "complex", "layout", "locally_constant", "dtype")
        facts = {key: value for key, value in self.facts.items() if has_facts or key in kept}
        if "where" in facts:
            where, count = facts["where"], len(self.names)
            facts["where"] = lambda *values: where(*[_opened(v, ()) for v in values[:count]])
        facts |= {"forward": forward, "term": None, "backward": self.backward and self._backward()}
        facts["returns"] = list if self.returns is list else tuple
        if len(self.outputs) == 1 and self.returns is not list:
            facts |= {"returns": None, "forward": lambda *values: forward(*values).pop()}
        inner = Operator(self.schema, function, types, **facts)
        return inner

    def _backward(self) -> type[Node]:
        """The generated class, with its Objects opened. It also saves what they are made from."""
        stated: Any = self.backward
        names = [*self.names, *self.objects, _SOURCES]
        tensors = [self.names[at] for at in self.tensor_positions]
        reads_made = not self.objects.keys().isdisjoint(stated.notes)
        needed = [*tensors * reads_made, _SOURCES]
        saves = stated.saves | dict.fromkeys(needed, stated.inputs)
        more = [name for name in names if reads_made and name not in needed]
        notes = (*stated.notes, *(name for name in more if name not in stated.notes))

        def body(method: Callable[..., Any]) -> Any:
            def run(grad: object, wanted: Edges, saved: Values, options: Values) -> Any:
                known = dict(zip(notes, options, strict=True))
                known |= zip(saves, saved, strict=True)
                sources = known[_SOURCES]
                if reads_made:
                    values = [_as_tensors(known[n]) if n in needed else known[n] for n in names]
                    known |= zip(self.objects, self._made(values), strict=True)
                options = tuple([_opened(known[name], sources) for name in stated.notes])
                return method(grad, wanted, saved[: len(stated.saves)], options)

            return staticmethod(run)

        def tangent(tangents: Values, values: Values, outputs: Sequence[Tensor]) -> Any:
            opened = [_opened(value, values[-1]) for value in values[: len(self.names)]]
            return stated.tangent(tangents, [*opened, *self._made(values)], outputs)

        members = {
            "__slots__": (),
            "saves": saves,
            "notes": notes,
            "blockwise": False,
            "on_arrays": body(stated.on_arrays),
            "on_tensors": body(stated.on_tensors),
            "tangent": staticmethod(tangent),
        }
        return type(stated.__name__, (stated,), members)


def _values_of(tensor: Tensor) -> Array:
    return detach(tensor)._array


def _as_tensors(saved: Any) -> Any:
    if isinstance(saved, list):
        return list(map(_as_tensors, saved))
    return saved if saved is None or isinstance(saved, Tensor) else wrap(saved)


def _filled(outline: object, arrays: Iterator[Any]) -> Any:
    if type(outline) is list:
        return [_filled(item, arrays) for item in outline]
    return next(arrays) if outline is Tensor else outline
