"""A formula's text as a Python syntax tree whose nodes can be traced back to the table."""

from __future__ import annotations

import ast
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from codegen.diagnostics import Mistake, Span
from codegen.parse.reading import Text

MAX_DEPTH = 100
MAX_LENGTH = 50_000

# Tried only on text that is not Python, to say what to write.
_OTHER_LANGUAGES = (
    (r"\w+::\w+", "C++", "drop the namespace: operators are plain functions, such as `cos(self)`"),
    (r"&&", "C++", "write `and`, or `&` between tensors"),
    (r"\|\|", "C++", "write `or`, or `|` between tensors"),
    (r"\?", "C++", "write `a if condition else b`"),
    (r"!(?!=)", "C++", "write `not`, or `~` on a tensor"),
    (r"->", "C++", "write `.`"),
    (r"//(?= [a-zA-Z]+ [a-zA-Z])|/\*", "C++", "start a comment with `#`"),
    (r"\b\d+\.\d*f\b", "C++", "drop the `f`"),
    (r"[\u2212\u2013\u2014]", "typographic", "write a plain `-`"),
    (r"[\u201c\u201d\u2018\u2019]", "typographic", "write a plain quote"),
    (r"[\u00d7\u00b7]", "typographic", "write `*`"),
)
_STRING_OR_COMMENT = re.compile(r"""('''|\"\"\"|'|")(?:\\.|[^\\])*?\1|#[^\n]*""", re.DOTALL)


class _Reading(NamedTuple):
    source: str
    shift: int  # The number of characters that it has in front of the formula's text.
    outcome: list[ast.stmt] | SyntaxError


@dataclass(frozen=True)
class Formula:
    """An expression or a block. An expression is kept as a block that returns it."""

    text: Text

    @cached_property
    def _reading(self) -> _Reading:
        """The text as it stands, or else in brackets, which let an expression span lines."""
        value = self.text.value
        plain = _read(value.lstrip(), len(value.lstrip()) - len(value))
        if isinstance(plain.outcome, SyntaxError) and "\n" in value.strip() and _balanced(value):
            bracketed = _read(f"({value}\n)", 1)
            return plain if isinstance(bracketed.outcome, SyntaxError) else bracketed
        return plain

    @cached_property
    def body(self) -> tuple[ast.stmt, ...]:
        value = self.text.value
        if len(value) > MAX_LENGTH:
            message = f"this formula's length is over the limit of {MAX_LENGTH} characters"
            raise Mistake(self.text.span, message, "move parts of it to private composites")
        check_comments(self.text)
        body = self._reading.outcome
        if isinstance(body, SyntaxError):
            raise self._explained(body)
        if not body:
            raise Mistake(
                self.text.span, "this formula is empty", "write an expression after the `:`"
            )
        if _depth(body) > MAX_DEPTH:
            message = f"this formula's nesting is over the limit of {MAX_DEPTH} levels"
            raise Mistake(self.text.whole, message, "name its parts in a block")
        if len(body) == 1 and isinstance(body[0], ast.Expr):
            return (ast.copy_location(ast.Return(body[0].value), body[0]),)
        return tuple(body)

    @property
    def expression(self) -> ast.expr | None:
        first = self.body[0]
        return first.value if isinstance(first, ast.Return) and len(self.body) == 1 else None

    @cached_property
    def normalised(self) -> str:
        """The text, the same however it was quoted, folded or spaced."""
        if self.expression is not None:
            return ast.unparse(self.expression)
        return "\n".join(map(ast.unparse, self.body))

    def span(self, node: ast.AST) -> Span:
        start = self._offset(getattr(node, "lineno", 1), getattr(node, "col_offset", 0))
        end = self._offset(getattr(node, "end_lineno", 1), getattr(node, "end_col_offset", 0))
        if isinstance(node, ast.Attribute):
            start = end - len(node.attr)
        return self.text.at(start, end)

    def _offset(self, line: int, byte: int) -> int:
        source, shift, _ = self._reading
        lines = source.split("\n")
        line = min(line, len(lines))
        column = len(lines[line - 1].encode()[:byte].decode(errors="ignore"))
        return max(0, sum(len(text) + 1 for text in lines[: line - 1]) + column - shift)

    def _explained(self, error: SyntaxError) -> Mistake:
        for pattern, language, hint in _OTHER_LANGUAGES:
            if found := re.search(pattern, self.text.value):
                message = f"`{found[0]}` is a {language} spelling, and formulas are Python"
                return Mistake(self.text.at(*found.span()), message, hint)
        at = self._offset(error.lineno or 1, 0) + max((error.offset or 1) - 1, 0)
        folded = self.text.style != "|" and re.search(r"\breturn\b", self.text.value)
        hint = "start a block with `|`, which keeps its lines" if folded else "formulas are Python"
        reason = error.msg.removeprefix("invalid syntax").lstrip(". ")
        return Mistake(self.text.at(at), f"invalid syntax{': ' * bool(reason)}{reason}", hint)


def check_comments(text: Text) -> None:
    """YAML joins the lines of folded and quoted text, so a comment would take in the next ones."""
    for found in _STRING_OR_COMMENT.finditer(text.value) if "#" in text.value else ():
        if found[0][0] == "#" and text.style != "|" and not text.is_on_one_line(*found.span()):
            raise Mistake(
                text.at(*found.span()),
                "YAML joins these lines, so this comment swallows what follows it",
                "start the text with `|`, which keeps its lines, or move the comment out of it",
            )


def _read(source: str, shift: int = 0) -> _Reading:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Reading(source, shift, ast.parse(source).body)
    except SyntaxError as error:
        return _Reading(source, shift, error)
    except (ValueError, RecursionError, MemoryError) as error:
        reason = str(error) if isinstance(error, ValueError) else "the nesting is too deep"
        return _Reading(source, shift, SyntaxError(reason))


def _balanced(text: str) -> bool:
    """Whether brackets around the text would match each other, unlike in `a) + (b`."""
    return not isinstance(_read(f"[{text}\n]").outcome, SyntaxError)


def _depth(body: list[ast.stmt]) -> int:
    level: list[ast.AST] = list(body)
    depth = 0
    while level and depth <= MAX_DEPTH:
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        depth += 1
    return depth


def always_returns(body: tuple[ast.stmt, ...] | list[ast.stmt]) -> bool:
    """Whether no path runs off the end of a block."""
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return always_returns(last.body) and always_returns(last.orelse)
    if isinstance(last, ast.With):
        return always_returns(last.body)
    if isinstance(last, ast.Try):
        blocks = [last.orelse or last.body, *(handler.body for handler in last.handlers)]
        return all(map(always_returns, blocks))
    return isinstance(last, ast.Return | ast.Raise | ast.While | ast.Match)
