"""The text of an entry's `axes`, as records. The generator has checked it."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from runtime.operators.operator import Operator

BATCH, ALIGNED = "...", "...?"

_BY_KIND = {
    "pointwise": "...",
    "reduction": "... *r@dim -> ... 1@dim if keepdim; ... *r@dim -> ...",
}
# What the named rules of `sharding` say about axes. They leave some sizes open.
_BY_SHARDING = {
    "along": "...? (*_@dims) -> ...? (?@dims) if dims; ...? (*_@dim) -> ...? (?@dim)",
    "equation": "equation",
    "linear": "... k, n k, n -> ... n",
    "matmul": "k, k -> ; k, ... k n -> ... n; ... m k, k -> ... m; ... m k, ... k n -> ... m n",
    "matrices": "... (_ _) -> ... (*?)",
    "rows": "n (*_) -> n (*?)",
    "stack": "... -> ... (?@dim)",
    "unbind": "... (_@dim) -> ...",
}


class Item(NamedTuple):
    """One axis, or a run of them."""

    name: str
    is_run: bool
    is_whole: bool
    place: str  # The option that says where it stands, if one does.


class Term(NamedTuple):
    """The axes of one tensor."""

    items: tuple[Item, ...]
    sized_by: str = ""  # The argument that gives an output's shape.
    key: str = ""  # The argument by which the batch axes are subscripted.
    is_cache: bool = False

    @property
    def is_batched(self) -> bool:
        """Whether it has a place for one more axis in front."""
        loose = [item for item in self.items if not item.place]
        return bool(loose) and loose[0].name in (BATCH, ALIGNED)


class Form(NamedTuple):
    inputs: tuple[Term, ...]
    outputs: tuple[Term, ...]
    condition: str
    is_negated: bool


def notation_of(operator: Operator) -> str | None:
    """What the entry states, or else what its other keys imply."""
    if operator.axes is not None:
        return operator.axes
    if operator.sharding is not None:
        rule = operator.sharding
        return from_einsum(rule) if "->" in rule else _BY_SHARDING.get(rule)
    return next((_BY_KIND[kind] for kind in _BY_KIND if kind in operator.kind), None)


@functools.lru_cache(maxsize=1024)
def has_labels(operator: Operator) -> bool:
    """Whether any call can have an input axis that is not needed whole."""
    terms = (term for form in parsed(notation_of(operator) or "") for term in form.inputs)
    return any(not item.is_whole for term in terms for item in term.items)


@functools.lru_cache(maxsize=1024)
def may_count(operator: Operator) -> bool:
    """Whether the entry says that a size can depend on the values of a tensor."""
    terms = [term for form in parsed(operator.axes or "") for term in form.outputs]
    types = dict(zip(operator.names, operator.types, strict=True))
    is_indexed = any(types.get(term.key) == "Tensor?[]" for term in terms)
    return is_indexed or any(item.name == "?" for term in terms for item in term.items)


def from_einsum(equation: str) -> str:
    """The mark keeps a letter from being taken for the name of an option."""
    return re.sub(r"[a-zA-Z]", r" $\g<0> ", equation)


@functools.lru_cache(maxsize=1024)
def parsed(notation: str) -> tuple[Form, ...]:
    forms = []
    for text in notation.split(";"):
        text, _, condition = text.partition(" if ")
        sides = [tuple(map(_term, side.split(","))) for side in text.split("->")]
        words = condition.split() or [""]
        forms.append(Form(sides[0], sides[-1], words[-1], len(words) > 1))
    return tuple(forms)


def _term(text: str) -> Term:
    sized_by, _, text = text.rpartition("=")
    text, _, key = text.partition("[")
    items, is_whole = [], False
    for token in re.findall(r"[()]|[^\s()~]+", text):
        if token in "()":
            is_whole = token == "("
        else:
            name, _, place = token.lstrip("*").partition("@")
            items.append(Item(name, token[0] in "*.", is_whole, place))
    return Term(tuple(items), sized_by.strip(), key.strip("] "), "~" in text)
