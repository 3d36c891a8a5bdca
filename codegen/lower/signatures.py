"""The signature of the function that users call."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from codegen import trees
from codegen.parse.entry import Entry
from codegen.parse.schema import REQUIRED, Argument, Schema

_ANNOTATIONS = {
    "Tensor": "Tensor",
    "Scalar": "rt.Scalar",
    "int": "int",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "ScalarType": "rt.DType",
    "Generator": "rt.Generator",
    "Index": "Any",
    "Object": "Any",
}
TYPE_NAMES = ("Any", "NamedTuple", "Sequence", "Tensor")


@dataclass(frozen=True)
class Signature:
    parameters: tuple[str, ...]
    returns: str
    renamed: tuple[tuple[str, str], ...]  # Each new name, and the one that callers use.
    values: str  # Every argument by position.
    passed: str  # Every argument as the function itself takes it.
    spread: str | None
    has_out: bool
    has_spellings: bool
    renames: dict[str, str]

    @property
    def dispatched(self) -> str:
        """The arguments of `Operator.dispatch`."""
        extras = ["out=out"] * self.has_out + ["spelling=spelling"] * self.has_spellings
        return ", ".join(filter(None, [self.values, *extras]))


def signature(
    entry: Entry, results: str | None, renames: dict[str, str], has_out: bool, is_ours: bool = True
) -> Signature:
    """`results` names its named tuple. Only our own packs take NumPy's spellings and bare sizes."""
    schema = entry.schema
    local = {a.name: renames.get(a.name, a.name) for a in schema.arguments}
    options = [argument.name for argument in schema.arguments if not argument.is_tensor]
    has_spellings = is_ours and "dim" in options and "axis" not in local
    spread = schema.spread if is_ours else None
    returns = _returned(schema, results)
    positional: list[str] = []
    keywords: list[str] = []
    passed = []
    for argument in schema.arguments:
        name, default = local[argument.name], _default(argument, schema, has_spellings)
        parameter = f"{name}: {_annotation(argument, entry)}{default}"
        (keywords if argument.keyword_only else positional).append(parameter)
        passed.append(f"{name}={name}" if argument.keyword_only else name)
    if has_out:
        target = "Tensor" if schema.returns_one else "Sequence[Tensor]"
        keywords.append(f"out: {target} | None = None")
    if spread:
        positional.append("*more: int")
    elif keywords:
        positional.append("*")
    if has_spellings:
        keywords.append("**spelling: Any")
    return Signature(
        parameters=(*positional, *keywords),
        returns=returns,
        renamed=tuple((new, old) for old, new in local.items() if old not in (new, "self")),
        values=", ".join(local.values()),
        passed=", ".join(passed),
        spread=local[spread.name] if spread else None,
        has_out=has_out,
        has_spellings=has_spellings,
        renames=renames,
    )


def _default(argument: Argument, schema: Schema, has_spellings: bool) -> str:
    if argument.default is not REQUIRED:
        return f" = {ast.unparse(trees.literal(argument.default))}"
    required = [a.name for a in schema.arguments if a.default is REQUIRED and not a.keyword_only]
    if has_spellings and argument.name == "dim" and required[-1:] == ["dim"]:
        return " = rt.MISSING"  # It may come as `axis`.
    return ""


def _annotation(argument: Argument, entry: Entry) -> str:
    base = _ANNOTATIONS[argument.base]
    is_operand = "pointwise" in entry.kind and argument is not entry.schema.arguments[0]
    if argument.type.rstrip("?") == "Tensor" and (
        is_operand or argument.default not in (REQUIRED, None)
    ):
        return "rt.Operand"
    if argument.is_list:
        item = f"{base} | None" if "?[" in argument.type else base
        base = "rt.Ints" if argument.base == "int" else f"Sequence[{item}]"
    return f"{base} | None" if argument.is_optional else base


def _returned(schema: Schema, results: str | None) -> str:
    if schema.returns_list:
        return "tuple[Tensor, ...]"
    types = [_ANNOTATIONS[result.base] for result in schema.results]
    if results is not None and schema.has_named_returns:
        return results
    return types[0] if len(types) == 1 else f"tuple[{', '.join(types)}]"
