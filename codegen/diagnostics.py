"""Mistakes in a table, each with its place, shown as a compiler shows them."""

from __future__ import annotations

import bisect
import difflib
import itertools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field

_SHOWN = 200  # Characters of a long line.
_LONGEST = 1000  # Characters of a message or a hint.
_MOST_COMPARED = 3000  # Names, for one hint.
MOST_MISTAKES = 100


@dataclass(frozen=True)
class Source:
    path: str
    lines: tuple[str, ...] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Span:
    """A stretch of one line. Lines and columns count from 0."""

    source: Source
    line: int
    column: int
    length: int = 1

    def __str__(self) -> str:
        return f"{self.source.path}:{self.line + 1}:{self.column + 1}"


@dataclass(frozen=True)
class Diagnostic:
    span: Span
    message: str
    hint: str
    is_runnable: bool = False  # The formula is wrong, but `verify` can run it and show how.

    def __str__(self) -> str:
        lines, column = self.span.source.lines, self.span.column
        text = lines[self.span.line] if self.span.line < len(lines) else ""
        start = max(0, column - _SHOWN // 2) if len(text) > _SHOWN else 0
        text, column = printable(text[start : start + _SHOWN].replace("\t", " ")), column - start
        width = max(1, min(self.span.length, len(text) - column))
        return (
            f"{self.span}: error: {printable(self.message[:_LONGEST])}\n"
            f"  {text}\n"
            f"  {' ' * column}{'^' * width}\n"
            f"  hint: {printable(self.hint[:_LONGEST])}"
        )


class Mistake(Exception):
    """One mistake, which ends the reading of one value."""

    def __init__(self, span: Span, message: str, hint: str) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic(span, message, hint)


class InputError(Exception):
    """The command was given something that it cannot use."""


class TableError(InputError):
    """The mistakes that were found in a table: all, or the first hundred."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        unique = sorted(dict.fromkeys(diagnostics), key=lambda d: (d.span.line, d.span.column))
        self.diagnostics = tuple(unique[:MOST_MISTAKES])
        lines = list(map(str, self.diagnostics))
        if len(unique) > MOST_MISTAKES:
            path = unique[0].span.source.path
            lines.append(f"{path}: stopped after {MOST_MISTAKES} errors; there are more")
        super().__init__("\n".join(lines))


class Report:
    """Collects mistakes, so that one run shows them all. `with report:` catches one."""

    def __init__(self) -> None:
        self.diagnostics: list[Diagnostic] = []
        self._distinct: set[Diagnostic] = set()

    def add(self, span: Span, message: str, hint: str, is_runnable: bool = False) -> None:
        self._keep(Diagnostic(span, message, hint, is_runnable))

    def _keep(self, diagnostic: Diagnostic) -> None:
        self.diagnostics.append(diagnostic)
        self._distinct.add(diagnostic)
        if len(self._distinct) > MOST_MISTAKES:  # Nobody reads on, and each hint takes time.
            raise TableError(self.diagnostics) from None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Mistake):
            self._keep(error.diagnostic)
        return isinstance(error, Mistake)

    def raise_if_any(self, allow_runnable: bool = False) -> None:
        if not all(allow_runnable and diagnostic.is_runnable for diagnostic in self.diagnostics):
            raise TableError(self.diagnostics)


def printable(text: str) -> str:
    """`text` without anything that a terminal would act on."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def nearest(name: str, known: Iterable[str], otherwise: str) -> str:
    """A hint that offers the closest of the known names, if any is close."""
    word, known = name[:80].lower(), list(known)
    if len(known) > _MOST_COMPARED:  # Then only the neighbours in the alphabet are looked at.
        known.sort()
        start = max(0, bisect.bisect(known, name) - _MOST_COMPARED // 20)
        known = known[start : start + _MOST_COMPARED // 10]
    by_lower = {candidate.lower(): candidate for candidate in sorted(known, reverse=True)}

    def likeness(candidate: str) -> float:
        # People get the start right.
        shared = sum(itertools.takewhile(bool, map(operator.eq, word, candidate)))
        return difflib.SequenceMatcher(None, word, candidate).ratio() + 0.06 * shared

    close = difflib.get_close_matches(word, by_lower, n=20, cutoff=0.6)
    return f"did you mean `{by_lower[max(close, key=likeness)]}`?" if close else otherwise


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def listing(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
