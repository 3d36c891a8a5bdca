"""Evaluates an entry's `samples` to argument lists."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.parse.entry import Entry
from codegen.parse.imports import Imports
from codegen.parse.keys import SAMPLE_FUNCTIONS
from codegen.parse.schema import REQUIRED
from runtime.dispatch import general
from runtime.operators import registry
from runtime.operators.arguments import MISSING
from runtime.operators.operator import Operator
from runtime.tensor import Tensor, wrap


class NoSample(Exception):
    """The entry needs `samples`, since there is no default for one of its arguments."""


class Draws:
    """The functions that samples call. The numbers depend only on the entry and the sample."""

    def __init__(self, seed: str, is_complex: bool) -> None:
        self.rng = np.random.default_rng(zlib.crc32(seed.encode()))
        self.is_complex = is_complex

    def _leaf(self, draw: Callable[..., Any], shape: Any, real: bool, complex: bool) -> Tensor:
        shape = tuple(shape[0]) if shape and isinstance(shape[0], tuple | list) else shape
        values = draw(size=shape)
        if complex or (self.is_complex and not real):
            values = values + 1j * draw(size=shape)
        return wrap(np.asarray(values)).requires_grad_()

    def rand(
        self,
        *shape: Any,
        low: float = 0.1,
        high: float = 0.9,
        real: bool = False,
        complex: bool = False,
    ) -> Tensor:
        return self._leaf(lambda size: self.rng.uniform(low, high, size), shape, real, complex)

    def randn(self, *shape: Any, real: bool = False, complex: bool = False) -> Tensor:
        return self._leaf(self.rng.normal, shape, real, complex)

    def randint(self, high: int, *shape: int) -> Tensor:
        return wrap(np.asarray(self.rng.integers(high, size=shape)))

    def mask(self, *shape: int) -> Tensor:
        size = int(np.prod(shape))
        return wrap(self.rng.permutation(np.arange(size) % 2 == 0).reshape(shape))

    def spd(self, *shape: int, real: bool = False) -> Tensor:
        root = self.randn(*shape, shape[-1], real=real).detach().numpy()
        return wrap(root @ root.conj().swapaxes(-1, -2) + np.eye(shape[-1])).requires_grad_()

    def tensor(self, values: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
        return wrap(np.array(values, dtype)).requires_grad_(requires_grad)


def texts_of(entry: Entry) -> list[str]:
    return [text.value for text in entry.samples] or [default_sample(entry)]


def default_sample(entry: Entry) -> str:
    parts: list[str] = []
    for argument in entry.schema.arguments:
        if argument.is_tensor:
            value = "[rand(2, 3), rand(2, 3)]" if argument.is_list else "rand(2, 3)"
            is_next = (
                len(parts) == entry.schema.arguments.index(argument) and not argument.keyword_only
            )
            parts.append(value if is_next else f"**{{{argument.name!r}: {value}}}")
        elif argument.default is REQUIRED:
            raise NoSample(f"`{argument.name}` has no default, so the entry needs `samples`")
    return ", ".join(parts)


class Scope(dict[str, Any]):
    """The names that a sample or `verify_through` can use: its own, the imports, the operators."""

    def __init__(self, imports: Imports, ops: object, **names: Any) -> None:
        super().__init__(names)
        self.imports, self.ops = imports, ops

    def __missing__(self, name: str) -> Any:
        if name in self.imports:
            return self.imports.value(name)
        try:
            return getattr(self.ops, name)
        except AttributeError:
            raise KeyError(name) from None


def evaluate(
    text: str, entry: Entry, imports: Imports, ops: object, is_complex: bool
) -> tuple[Any, Any]:
    """The positional and keyword arguments that a sample spells."""
    draws = Draws(f"{entry.schema.full_name} {text}", is_complex)
    names = {name: getattr(draws, name) for name in SAMPLE_FUNCTIONS}
    names |= {"slice": slice, "range": range, "float": float}
    return eval(f"(lambda *a, **k: (a, k))({text}\n)", Scope(imports, ops, **names))


def as_arrays(text: str, entry: Entry, imports: Imports, is_complex: bool) -> dict[str, Any]:
    """Each argument of a sample by name, as `forward` is given it. It needs no pack."""
    schema = entry.schema
    positional, keywords = evaluate(text, entry, imports, registry.ops, is_complex)
    given = {a.name: a.default for a in schema.arguments} | keywords
    given |= zip(list(given), positional, strict=False)
    record = Operator(str(schema), None)
    values = general.prepared(record, [MISSING if x is REQUIRED else x for x in given.values()])
    arrays = general.each_tensor(values, lambda tensor: np.array(tensor.detach().numpy()))
    return dict(zip(given, arrays, strict=True))
