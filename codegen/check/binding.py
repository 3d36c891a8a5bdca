"""Matches the arguments of a call in a formula to an operator's schema."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from codegen import trees
from codegen.check import kinds
from codegen.check.kinds import kind_of, typed
from codegen.diagnostics import counted, nearest
from codegen.parse.entry import Entry
from codegen.parse.schema import REQUIRED, Schema

_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}


class Misfit(Exception):
    """Why a call does not fit a schema."""


def is_starred(call: ast.Call) -> bool:
    starred = any(isinstance(argument, ast.Starred) for argument in call.args)
    return starred or any(keyword.arg is None for keyword in call.keywords)


def bind(schema: Schema, call: ast.Call) -> dict[str, ast.expr]:
    """The expression for each argument, defaults included."""
    positional = [argument for argument in schema.arguments if not argument.keyword_only]
    given = list(call.args)
    if schema.spread is not None and len(given) > len(positional):
        rest = given[len(positional) - 1 :]
        kind = kinds.tuple_of(*map(kind_of, rest))
        given[len(positional) - 1 :] = [typed(ast.Tuple(rest, ast.Load()), kind)]
    if len(given) > len(positional):
        raise Misfit(
            f"it takes {counted(len(positional), 'positional argument')}, and is given {len(given)}"
        )
    bound = {argument.name: value for argument, value in zip(positional, given, strict=False)}
    names = [argument.name for argument in schema.arguments]
    for keyword in call.keywords:
        key = keyword.arg if keyword.arg in names else _SPELLINGS.get(str(keyword.arg))
        if key not in names:
            raise Misfit(
                f"it has no argument `{keyword.arg}`; {nearest(str(keyword.arg), names, '')}".strip(
                    "; "
                )
            )
        if key in bound:
            raise Misfit(f"`{key}` is given twice")
        bound[str(key)] = keyword.value
    for argument in schema.arguments:
        if argument.name not in bound:
            if argument.default is REQUIRED:
                raise Misfit(f"`{argument.name}` is missing")
            kind = (
                kinds.of_constant(argument.default)
                if argument.default is None or argument.is_tensor
                else kinds.of_argument(argument)
            )
            bound[argument.name] = typed(trees.literal(argument.default), kind)
    return {name: bound[name] for name in names}


def choose(entries: Sequence[Entry], call: ast.Call) -> list[Entry]:
    """The overloads that a call may mean. Where there are several, it is decided as it runs."""
    if is_starred(call):
        return list(entries)
    costs, misfits = {}, []
    for entry in entries:
        try:
            costs[entry] = _cost(entry.schema, bind(entry.schema, call))
        except Misfit as misfit:
            misfits.append(misfit)
    if not costs:
        raise misfits[0] if len(entries) == 1 else Misfit("no overload takes these arguments")
    values = (*call.args, *(keyword.value for keyword in call.keywords))
    if any(kind_of(value) is kinds.MIXED for value in values):
        return list(costs)
    return [entry for entry, cost in costs.items() if cost == min(costs.values())]


def _cost(schema: Schema, bound: dict[str, ast.expr]) -> int:
    total = 0
    for argument in schema.arguments:
        kind = kind_of(bound[argument.name])
        cost = kinds.fit(kind, argument)
        if cost is None:
            given = (
                "Tensor"
                if kind.holds_tensor
                else "list" if kind.items or kind is kinds.INTS else kind.name
            )
            raise Misfit(f"`{argument.name}` takes `{argument.type}`, and is given `{given}`")
        total += cost
    return total
