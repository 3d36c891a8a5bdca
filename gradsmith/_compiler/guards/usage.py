"""What a function's text does with names. It decides which twins are made, and where to point."""

from __future__ import annotations

import ast
import dis
import functools
import types
from typing import NamedTuple

from gradsmith._compiler.ir import Origin
from gradsmith.frontend.members import global_names
from gradsmith.frontend.source import nested_codes, source_of


class Usage(NamedTuple):
    """Variables and attributes are not told apart, except in `variables`."""

    variables: frozenset[str]  # Those that need a value.
    read: frozenset[str]
    tallied: frozenset[str]  # Those in `count += 1` and `log.append(item)`, which read nothing.
    changed: dict[str, Origin]  # The first line that assigns to each, or else calls its methods.
    has_source: bool
    may_identify: bool  # Whether it may ask if two things are one,
    identifies_unseen: bool  # and in a way that the dispatcher is not shown.


@functools.lru_cache(maxsize=4096)
def usage_of(code: types.CodeType, file: str) -> Usage:
    """`file` is part of the key, since code objects from different files can be equal."""
    source = source_of(code)
    if source is None:
        is_generated = code.co_name.startswith("__")  # As a dataclass's methods are.
        asks = not is_generated and (_has_is(code) or not _IS_SHOWS)
        return Usage(_names_in(code), _names_in(code), frozenset(), {}, False, True, asks)
    nodes = list(ast.walk(source.node))
    tallies = {tally for node in nodes if (tally := _tally_in(node))}
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    variables = {"__class__"}
    read: set[str] = set()
    tallied: set[str] = set()
    assigned: dict[str, Origin] = {}
    called: dict[str, Origin] = {}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            name = _name_of(node)
            names = {name, f"_{(source.owner or '').lstrip('_')}{name}"}  # It may be mangled.
            if isinstance(node.ctx, ast.Load) or node in updated:
                (tallied if node in tallies else read).update(names)
                variables.update(names if isinstance(node, ast.Name) else ())
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            if not isinstance(node.ctx, ast.Load):
                changed = node.value if isinstance(node, ast.Subscript) else node
                assigned.setdefault(_name_of(changed), Origin(file, node.lineno))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            called.setdefault(_name_of(node.func.value), Origin(file, node.lineno))
    variables &= _names_in(code)
    names_used = frozenset(variables), frozenset(read), frozenset(tallied)
    tests = [node for node in nodes if isinstance(node, ast.Compare) and _identifies(node)]
    is_chained = any(len(test.ops) > 1 for test in tests)
    return Usage(*names_used, called | assigned, True, bool(tests), is_chained)


def _identifies(node: ast.Compare) -> bool:
    return any(
        isinstance(relation, ast.Is | ast.IsNot) and not isinstance(other, ast.Constant)
        for relation, other in zip(node.ops, node.comparators, strict=True)
    )


def _has_is(code: types.CodeType) -> bool:
    """Code without source has only its instructions to show that it asks no such thing."""
    steps = (step for inner in (code, *nested_codes(code)) for step in dis.get_instructions(inner))
    return any(step.opname == "IS_OP" for step in steps)


# Where Python spells `is` otherwise, all code without source is taken to have one.
_IS_SHOWS = _has_is((lambda one, other: one is other).__code__)


def _names_in(code: types.CodeType) -> frozenset[str]:
    return frozenset(global_names(code).union(code.co_freevars))


def _name_of(node: ast.expr) -> str:
    """A container goes by the last name or text on the way to it."""
    while isinstance(node, ast.Subscript):
        if isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
            return node.slice.value
        node = node.value
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _tally_in(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.AugAssign(target=target, op=ast.Add()):
            return target
        case ast.Call(func=ast.Attribute(value=holder, attr="append")):
            return holder
    return None
