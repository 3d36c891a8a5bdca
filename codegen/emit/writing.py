"""Puts generated files on disk: atomically, only where they changed, and never over a user's."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from codegen.diagnostics import InputError
from codegen.parse.packages import MARK

_TEMPORARY = ".gradsmith-tmp"
_DIFF_LINES = 120


@dataclass(frozen=True)
class Change:
    path: Path
    old: str | None
    new: str | None


def changes(files: Mapping[str, str], folder: Path) -> list[Change]:
    """What must be written or removed to make `folder` hold `files`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and the output is a folder")
    existing = {path.name: path for path in folder.iterdir()} if folder.is_dir() else {}
    found = []
    for name in sorted({*files, *existing}):
        path = folder / name
        old = _ours(path) if os.path.lexists(path) else None
        if old is None and name in files and os.path.lexists(path):
            raise InputError(
                f"{path} was not written by gradsmith, and would be overwritten. Move it, or choose "
                "another --out."
            )
        if old != files.get(name):
            found.append(Change(path, old, files.get(name)))
    return found


def change_of(path: Path, text: str) -> list[Change]:
    """The same for one file of ours that stands among others."""
    old = path.read_text(encoding="utf-8") if path.exists() else None
    return [] if old == text else [Change(path, old, text)]


def _ours(path: Path) -> str | None:
    """The text of a file that we wrote, with a checkout's line ends undone."""
    if path.suffix not in (".py", ".pyi") or path.is_symlink() or not path.is_file():
        return None
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    # A merge may have put its markers first, and nothing is lost with an empty file.
    return (
        text if not text or any(line.startswith(MARK) for line in text.split("\n", 3)[:3]) else None
    )


def apply(found: list[Change], folder: Path) -> None:
    """Every new text is on disk before the first takes its name, and `__init__` goes last."""
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob(f".*{_TEMPORARY}"):
        leftover.unlink(missing_ok=True)
    staged = {}
    try:
        for change in found:
            if change.new is not None:
                staged[change.path] = temporary = (
                    change.path.parent / f".{change.path.name}.{os.getpid()}{_TEMPORARY}"
                )
                temporary.write_text(change.new, encoding="utf-8", newline="\n")
        for path in sorted(staged, key=lambda path: path.name == "__init__.py"):
            os.replace(staged[path], path)
    finally:
        for temporary in staged.values():
            temporary.unlink(missing_ok=True)
    for change in found:
        if change.new is None:
            change.path.unlink()
        # Python trusts bytecode whose source has the same size and second, as a quick edit may.
        for compiled in folder.glob(f"__pycache__/{change.path.stem}.*.pyc"):
            compiled.unlink(missing_ok=True)


def bounded_diff(found: list[Change]) -> str:
    lines: list[str] = []
    for change in found:
        old, new = ((text or "").splitlines() for text in (change.old, change.new))
        lines += difflib.unified_diff(
            old,
            new,
            f"{change.path} (on disk)",
            f"{change.path} (from the table)",
            n=2,
            lineterm="",
        )
        if len(lines) > _DIFF_LINES:
            return "\n".join([*lines[:_DIFF_LINES], "... and more"])
    return "\n".join(lines)
