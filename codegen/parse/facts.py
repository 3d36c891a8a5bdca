"""The keys that state facts about a result: `axes`, `where`, `dtype`, `combine` and `sharding`."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from codegen import trees
from codegen.diagnostics import Mistake, counted, listing, nearest
from codegen.parse.reading import Text
from codegen.parse.schema import Schema
from codegen.parse.syntax import Formula

COMBINATIONS = ("sum", "mean", "prod", "max", "min")
DTYPE_RULES = ("same", "real", "complex", "float", "wide")
DTYPES = ("bool", "int32", "int64", "float32", "float64", "complex64", "complex128")
SHARDING_RULES = tuple(
    "along attention cross_entropy embedding embedding_backward equation expand layer_norm like "
    "linear matmul matrices permute reshape rows slice slice_backward slice_put stack unbind "
    "whole".split()
)

_ITEM = r"(?:\.\.\.\??|\*?(?:\w+|\?)(?:@\w+)?)"
_ITEMS = rf"{_ITEM}(?: {_ITEM})*"
_PART = rf"(?:{_ITEM}|\({_ITEMS}\))"
_TERM = re.compile(rf"~|\.\.\.\[\w+\]|(?:\w+=)?(?:{_PART}(?: {_PART})*)?")
_EINSUM_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


@dataclass(frozen=True)
class Combination:
    """How the results on parts of the consumed axes give the whole."""

    how: str
    term: ast.expr | None = None  # What is combined, as an elementwise function of the arguments.
    added: tuple[str, ...] = ()  # The inputs that are then added, as a bias is.


@dataclass(frozen=True)
class Stated:
    """The facts that an entry spells out."""

    axes: str | None = None
    where: Formula | None = None
    dtype: tuple[str, ...] = ()
    combine: Formula | None = None
    combination: Combination | None = None
    fresh: bool = False


def defined_by(where: Formula | None) -> tuple[str, ...]:
    if where is None:
        return ()
    for statement in where.body:
        if not isinstance(statement, ast.Assign):
            hint = "write assignments, as in `k = min(self.shape)`"
            raise Mistake(where.span(statement), "`where` only gives names to values", hint)
    targets = [target for s in where.body if isinstance(s, ast.Assign) for target in s.targets]
    return tuple(dict.fromkeys(trees.assigned_in(targets)))


def where_function(where: Formula) -> tuple[str, ...]:
    """The lines of a function that gives what `where` defines, by name."""
    values = ", ".join(f"{name!r}: {name}" for name in defined_by(where))
    return (*trees.lines(where.body), f"return {{{values}}}")


def parse_axes(texts: Sequence[Text], schema: Schema, defined: Collection[str]) -> str | None:
    """The forms, joined by semicolons."""
    known = {argument.name: argument.type for argument in schema.arguments}
    known |= {name: "" for name in defined if name not in known}
    return "; ".join(_form(text, schema, known) for text in texts) or None


def _form(text: Text, schema: Schema, known: dict[str, str]) -> str:
    value = " ".join(text.value.split())

    def need(name: str, what: str, *types: str) -> None:
        if name not in known or (types and known[name].rstrip("?") not in ("", *types)):
            hint = nearest(name, known, "name an argument, or define it under `where`")
            raise Mistake(text.whole, f"`{name}` is not {what}", hint)

    if value == "reshape":
        need("shape", "a shape", "int[]")
        return value
    if value == "equation" and "str" in known.values():
        return value
    notation, _, condition = value.partition(" if ")
    if condition:
        need(condition.removeprefix("not "), "an argument")
    sides = [[term.strip() for term in side.split(",")] for side in notation.split("->", 1)]
    for term in (term for side in sides for term in side if not _TERM.fullmatch(term)):
        hint = "write a word for each axis, as in `... m k, ... k n -> ... m n`"
        raise Mistake(text.whole, f"`{term}` does not describe a tensor's axes", hint)
    _check_counts(text, value, sides[0], sides[-1], schema, least=1)
    ints = {kind.rstrip("?") for kind in known.values() if kind.startswith("int")}
    for name in re.findall(r"@(\w+)", notation):
        need(name, "an option that names axes", "int", *ints)
    for name in re.findall(r"\[(\w+)", notation):
        need(name, "a subscript", "Index", "Tensor?[]")
    for name in re.findall(r"(\w+)=", notation):
        need(name, "a shape or a tensor", "Tensor", *ints - {"int"})
    bound = " ".join([*sides[0], *(term for term in sides[-1] if "=" in term)])
    for term in sides[-1]:
        for name in set(_names(term)) - set(_names(bound)):
            if not name.isdigit():
                need(name, "the size of an input's axis, or of an option", "int", *ints)
    for term in (term for term in (*sides[0], *sides[-1]) if "=" in term or term in sides[0]):
        runs = re.findall(r"(\.\.\.|\*\w+)(?![\w@])", term)
        if sum(run.lstrip("*") not in known for run in runs) > 1:
            hint = "give all but one of them a value under `where`"
            raise Mistake(text.whole, f"`{term}` has several runs of unknown length", hint)
    return value


def _names(terms: str) -> list[str]:
    return re.findall(r"(?<![@\[\w])\w+(?![\w=])|\.\.\.\??", terms)


def _check_counts(
    text: Text, value: str, inputs: list[str], outputs: list[str], schema: Schema, least: int = -1
) -> None:
    for what, given, needed in (
        ("input", inputs, schema.tensors),
        ("output", outputs, schema.returns),
    ):
        if len(given) not in (len(needed), least):
            message = (
                f"`{value}` has {counted(len(given), what)}, and `{schema.name}` has {len(needed)}"
            )
            raise Mistake(text.whole, message, f"give labels for each Tensor {what}")


def parse_dtypes(
    texts: Sequence[Text], schema: Schema, defined: Collection[str]
) -> tuple[str, ...]:
    names = (argument.name for argument in schema.tensors if argument.type == "Tensor")
    known = (*DTYPE_RULES, *DTYPES, *names, *defined)
    for text in texts:
        if text.value not in known:
            hint = nearest(text.value, known, f"`dtype` takes {listing(known)}")
            raise Mistake(text.whole, f"unknown dtype `{text.value}`", hint)
        if len(texts) not in (1, len(schema.returns)):
            raise Mistake(text.whole, "`dtype` does not fit", "give one, or one for each output")
    return tuple(text.value for text in texts)


def parse_combination(formula: Formula, schema: Schema) -> Combination:
    node = formula.expression
    added: tuple[str, ...] = ()
    tensors = [argument.name for argument in schema.tensors]
    match node:
        case ast.BinOp(ast.Name("sum") as node, ast.Add(), ast.Name(name)) if name in tensors:
            added = (name,)
    match node:
        case ast.Name(how) if how in COMBINATIONS:
            return Combination(how, None, added)
        case ast.Call(ast.Name(how), [term], []) if how in COMBINATIONS:
            return Combination(how, term)
    hint = f"write one of {listing(COMBINATIONS)}, or as in `sum(self * self)` or `sum + bias`"
    raise Mistake(formula.text.whole, "`combine` does not say how parts are combined", hint)


def parse_sharding(text: Text, schema: Schema) -> str:
    value = "".join(text.value.split())
    if "->" not in value:
        if value not in SHARDING_RULES:
            otherwise = "write einsum notation such as `mk,kn->mn`, or use `axes`"
            message = f"unknown sharding rule `{value}`"
            raise Mistake(text.whole, message, nearest(value, SHARDING_RULES, otherwise))
        return value
    inputs, outputs = (side.split(",") for side in value.split("->", 1))
    if not all(map(_EINSUM_TERM.fullmatch, (*inputs, *outputs))):
        hint = "label each axis with a letter, as in `mk,kn->mn`"
        raise Mistake(text.whole, f"`{value}` is not einsum notation", hint)
    _check_counts(text, value, inputs, outputs, schema)
    return value
