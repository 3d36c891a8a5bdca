"""Reads the marks that resolving leaves on a formula's nodes, for the stages after it."""

from __future__ import annotations

import ast

from codegen.parse.entry import Entry


def entries_of(node: ast.AST) -> tuple[Entry, ...]:
    """The overloads that a resolved node may call, if it calls an operator."""
    return node.__dict__.get("entries", ())


def is_marked(node: ast.AST, mark: str) -> bool:
    return mark in node.__dict__


def is_conjugate(node: ast.AST) -> bool:
    """Whether a node conjugates a tensor or a number, which does nothing to real values."""
    return is_marked(node, "conjugate") or any(e.schema.name == "conj" for e in entries_of(node))
