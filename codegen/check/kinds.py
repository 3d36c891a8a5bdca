"""What a value in a formula is, as far as it can be told without running it."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any, TypeVar

from codegen.parse.schema import Argument, Schema

Expression = TypeVar("Expression", bound=ast.expr)


@dataclass(frozen=True)
class Kind:
    name: str
    items: tuple[Kind, ...] = ()  # A list's one element, or each of a tuple's.
    fields: tuple[str, ...] = ()

    @property
    def is_tensor(self) -> bool:
        return self.name in ("Tensor", "mixed", "foreign")

    @property
    def holds_tensor(self) -> bool:
        return self.is_tensor or any(item.holds_tensor for item in self.items)

    @property
    def is_sequence(self) -> bool:
        return self.name in ("list", "tuple", "ints")

    @property
    def element(self) -> Kind:
        """What indexing or iterating gives."""
        if self.is_tensor or self is UNKNOWN:
            return self
        return INT if self.name == "ints" else join(*self.items) if self.items else STATIC


TENSOR = Kind("Tensor")
MIXED = Kind("mixed")  # A tensor on some paths, and a number on others.
FOREIGN = Kind("foreign")  # What an opaque call gives: a tensor, or several.
INT, FLOAT, NUMBER, BOOL = Kind("int"), Kind("float"), Kind("Scalar"), Kind("bool")
STR, DTYPE, NONE = Kind("str"), Kind("ScalarType"), Kind("None")
INTS = Kind("ints")  # A tuple of ints.
STATIC = Kind("static")  # Anything that holds no tensor.
OBJECT = Kind("Object")  # An `Object` argument, or a part of one.
MADE = Kind("made")  # An `Object` output. It moves with the inputs, and nothing says how.
EMPTY = Kind("empty")  # The elements of `[]`.
UNKNOWN = Kind("unknown")  # After a mistake. It fits everything, so that one mistake is one error.
_OF_BASE = {kind.name: kind for kind in (TENSOR, INT, FLOAT, NUMBER, BOOL, STR, DTYPE, OBJECT)}
NUMBERS = (INT, FLOAT, NUMBER, BOOL)


def list_of(kind: Kind) -> Kind:
    return Kind("list", (kind,))


def tuple_of(*kinds: Kind) -> Kind:
    return INTS if all(kind is INT for kind in kinds) else Kind("tuple", kinds)


def join(*kinds: Kind) -> Kind:
    """The kind of a value that may be any of these."""
    distinct = [kind for kind in dict.fromkeys(kinds) if kind is not EMPTY]
    if len(distinct) <= 1:
        return distinct[0] if distinct else EMPTY
    if UNKNOWN in distinct:
        return UNKNOWN
    present = [kind for kind in distinct if kind is not NONE]
    if MADE in present:
        return MADE
    if not any(kind.holds_tensor for kind in present):
        return NUMBER if all(kind in NUMBERS for kind in distinct) else STATIC
    if len(present) == 1:
        return present[0]
    if all(kind.name == "tuple" and len(kind.items) == len(present[0].items) for kind in present):
        return Kind("tuple", tuple(map(join, *(kind.items for kind in present))))
    if any(kind.is_tensor for kind in present):
        return FOREIGN if FOREIGN in present else MIXED
    return list_of(join(*(kind.element for kind in present if kind is not INTS)))


def of_constant(value: Any) -> Kind:
    by_type = {bool: BOOL, int: INT, float: FLOAT, complex: NUMBER, str: STR, type(None): NONE}
    return by_type.get(type(value), STATIC)


def of_argument(argument: Argument) -> Kind:
    base = _OF_BASE.get(argument.base, STATIC)
    if argument.is_list:
        return INTS if base is INT else list_of(base)
    return base


def of_result(schema: Schema) -> Kind:
    if schema.returns_list:
        return list_of(TENSOR)
    items = tuple(TENSOR if result.is_tensor else MADE for result in schema.results)
    if len(items) == 1:
        return items[0]
    return Kind("tuple", items, tuple(result.name for result in schema.results))


def fit(kind: Kind, argument: Argument) -> int | None:
    """0 if a value of this kind is what the argument takes, more if it may do, None if it cannot."""
    if kind in (UNKNOWN, EMPTY) or argument.base in ("Index", "Generator", "Object"):
        return None if kind.holds_tensor else 0
    kind = STATIC if kind is OBJECT else kind
    if kind is NONE:
        return 0 if argument.is_optional else None
    if argument.is_tensor and argument.is_list:
        return 0 if kind.items or kind in (FOREIGN, STATIC, INTS) else None
    if argument.is_tensor:
        if kind in (TENSOR, FOREIGN):
            return 0
        return 1 if kind in (MIXED, STATIC, *NUMBERS) else None
    if kind is MIXED:
        return 1 if argument.base == "Scalar" else None
    if kind.holds_tensor:
        return None
    if kind is STATIC or (argument.is_list and (kind is INTS or kind.items)):
        return 0
    accepted = {
        "int": (INT, NUMBER),
        "float": NUMBERS,
        "Scalar": NUMBERS,
        "bool": (BOOL, INT),
        "str": (STR,),
        "ScalarType": (DTYPE,),
    }[argument.base]
    if kind not in accepted:
        return None
    return 2 if kind is INT and argument.base == "bool" else int(argument.is_list)


def typed(node: Expression, kind: Kind, **notes: Any) -> Expression:
    """Annotate a node of a resolved tree."""
    node.__dict__.update(notes, value_kind=kind)
    return node


def kind_of(node: ast.AST) -> Kind:
    return node.__dict__.get("value_kind", STATIC)


def variable(name: str, kind: Kind) -> ast.Name:
    return typed(ast.Name(name, ast.Load()), kind)
