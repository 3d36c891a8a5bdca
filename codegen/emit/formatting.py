"""Formats pieces of generated code with black, and remembers the results.

black takes most of a run's time. Each operator is formatted by itself, and kept by a digest of
its text, so that after one entry changes only that entry is formatted again.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import importlib.metadata
import os
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from codegen.lower.filling import LINE_LENGTH

_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Piece:
    text: str
    names: frozenset[str]  # The names that it uses, from which a module's imports follow.


def format_code(text: str, is_stub: bool = False) -> str:
    import black  # Loading it takes a tenth of a second, which a cached run saves.

    mode = black.Mode(
        target_versions={black.TargetVersion.PY311}, line_length=LINE_LENGTH, is_pyi=is_stub
    )
    return black.format_str(text, mode=mode)


def _piece(text: str, is_stub: bool) -> Piece:
    names = frozenset(node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name))
    return Piece(format_code(text, is_stub), names)


class Formatter:
    def __init__(self, use_cache: bool, may_write: bool) -> None:
        self.cache = _open_cache(may_write) if use_cache else None
        self.may_write = may_write
        self.salt = f"{_black_version()} {LINE_LENGTH}" if self.cache else ""

    def format(self, texts: Sequence[str], is_stub: bool = False) -> list[Piece]:
        pieces, new = [], []
        for text in texts:
            key = _digest(self.salt, str(is_stub), text)
            piece = self._lookup(key)
            if piece is None:
                piece = _piece(text, is_stub)
                names = " ".join(sorted(piece.names))
                new.append((key, piece.text, names, _digest(key, piece.text, names), time.time()))
            pieces.append(piece)
        if new and self.cache and self.may_write:
            with contextlib.suppress(sqlite3.Error), self.cache:
                self.cache.executemany("REPLACE INTO pieces VALUES (?, ?, ?, ?, ?)", new)
        return pieces

    def _lookup(self, key: str) -> Piece | None:
        with contextlib.suppress(sqlite3.Error):
            query = "SELECT text, names, digest FROM pieces WHERE key = ?"
            row = self.cache and self.cache.execute(query, (key,)).fetchone()
            if row and row[2] == _digest(key, row[0], row[1]):
                return Piece(row[0], frozenset(row[1].split()))
        return None

    def close(self) -> None:
        if self.cache is None:
            return
        with contextlib.closing(self.cache), contextlib.suppress(sqlite3.Error), self.cache:
            if (
                self.may_write
                and self.cache.execute("SELECT count(*) FROM pieces").fetchone()[0] > _MOST_ROWS
            ):
                oldest = f"SELECT key FROM pieces ORDER BY made LIMIT {_MOST_ROWS // 2}"
                self.cache.execute(f"DELETE FROM pieces WHERE key IN ({oldest})")


@functools.cache
def _black_version() -> str:
    return importlib.metadata.version("black")


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def _open_cache(may_write: bool) -> sqlite3.Connection | None:
    """The cache only saves time, so whatever is wrong with it, the run goes on without."""
    try:
        folder = os.environ.get("GRADSMITH_CACHE") or platformdirs.user_cache_dir("gradsmith")
        path = Path(folder).absolute() / "formatted.sqlite"
        if not may_write:
            return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        cache = sqlite3.connect(path, timeout=5)
        cache.execute("PRAGMA synchronous = OFF")
        cache.execute(
            "CREATE TABLE IF NOT EXISTS pieces (key PRIMARY KEY, text, names, digest, made)"
        )
        return cache
    except (OSError, RuntimeError, sqlite3.Error):
        return None
