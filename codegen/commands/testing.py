"""The command's checks as assertions, for a user's own tests.

They run in a process of their own, so that the copy of a pack which `verify` makes cannot claim
the methods and ufuncs of the real one.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from os import PathLike


def assert_verified(
    table: str | PathLike[str], only: Sequence[str] = (), target: str | None = None
) -> None:
    """Fail unless `verify` passes on this table, or on the named operators and families of it."""
    __tracebackhide__ = True
    names = [only] if isinstance(only, str) else only
    _run("verify", *(f"--only={name}" for name in names), *_option(target), "--", str(table))


def assert_current(
    table: str | PathLike[str], out: str | PathLike[str], target: str | None = None
) -> None:
    """Fail unless the pack in `out` is what this table generates."""
    __tracebackhide__ = True
    _run("--check", f"--out={out}", *_option(target), "--", str(table))


def _option(target: str | None) -> list[str]:
    return [f"--target={target}"] if target else []


def _run(*arguments: str) -> None:
    __tracebackhide__ = True
    # The table may import whatever the tests can, so the child gets their import path.
    start = f"import sys; sys.path[:] = {sys.path!r}; import codegen.__main__"
    command = [sys.executable, "-X", "utf8", "-c", start, *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise AssertionError(done.stdout + done.stderr)
