"""Replaces a file in one step, and clears away what killed writers left beside it."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from runtime.scopes import ensured, scope

# All drafts share one folder, so that finding them never lists the user's own files.
_FOLDER = ".gradsmith-drafts"
_DAY = 86400


@scope
def replacing(path: Path) -> Iterator[Path]:
    """A new file that takes the place of `path` once it is whole and on the disk.

    Its writer holds a lock meanwhile, which the system releases however that process ends.
    """
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: the folder {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot save {path}: it exists and is not a regular file")
    own = path.parent / _FOLDER / f"{_host()}-{secrets.token_hex(8)}"
    lock = filelock.FileLock(own.with_suffix(".lock"))
    with ensured(_remove, own, lock):
        _claim(own, lock)
        _sweep(own)
        draft = own / "draft"
        draft.touch()
        # The library may replace the draft by a file that only its owner can read.
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)


@functools.cache
def _host() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"


def _claim(own: Path, lock: filelock.BaseFileLock) -> None:
    drafts, folder = own.parent, own.parent.parent
    while not lock.is_locked:
        try:
            with contextlib.suppress(FileExistsError):
                drafts.mkdir()
                with contextlib.suppress(OSError):  # Some file systems have no modes.
                    shutil.copymode(folder, drafts)
            lock.acquire()
        except FileNotFoundError:  # Another writer has just removed the empty folder.
            if drafts.is_symlink() or not folder.is_dir():
                raise
    own.mkdir()


def _sweep(own: Path) -> None:
    """Hosts may not see each other's locks, so the draft of another is given a day."""
    for other in own.parent.iterdir():
        with contextlib.suppress(OSError):  # It is locked, or gone, or someone else's.
            if other != own and other.is_dir():
                if other.name.startswith(_host()) or time.time() - other.stat().st_mtime > _DAY:
                    lock = filelock.FileLock(other.with_suffix(".lock"))
                    lock.acquire(blocking=False)
                    _remove(other, lock)


def _remove(place: Path, lock: filelock.BaseFileLock) -> None:
    shutil.rmtree(place, ignore_errors=True)
    lock.release()
    with contextlib.suppress(OSError):
        place.with_suffix(".lock").unlink(missing_ok=True)
        place.parent.rmdir()  # Unless another writer is at work in it.
