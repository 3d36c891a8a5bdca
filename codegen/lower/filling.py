"""Fills lines with items, where black would give each item a line of its own."""

from __future__ import annotations

from collections.abc import Iterable

LINE_LENGTH = 100


def filled(items: Iterable[str], separator: str, room: int) -> list[str]:
    """The items joined into as few lines of at most `room` characters as their order allows."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(separator) + len(item) <= room:
            lines[-1] += separator + item
        else:
            lines.append(item)
    return lines
