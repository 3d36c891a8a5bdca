"""Built libraries, kept in the user's cache folder beside their C.

An entry is `KEY.c` and `KEY.so`. Files appear by renaming and are never changed, so processes need
no lock. A library ends with a digest of itself, since loading a damaged one may crash.
"""

import contextlib
import ctypes
import hashlib
import os
import re
import shutil
import tempfile
import time
from pathlib import Path

import platformdirs

from gradsmith._compiler.backends.c.toolchain import BuildError, Toolchain

LIMIT_BYTES = 1 << 28
_ABANDONED_SECONDS = 86400
_ENTRY = re.compile(r"[0-9a-f]{32}\.(c|so)")
_STAGING = "gradsmith-building-"
_DIGEST_BYTES = 32


def folder() -> Path:
    root = os.environ.get("GRADSMITH_CACHE") or platformdirs.user_cache_dir("gradsmith")
    return Path(root).absolute() / "native"


def load(source: str, toolchain: Toolchain, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    """The library of this source. It is built in a temporary folder if the cache is unusable."""
    key = hashlib.sha256(f"{toolchain.identity}\0{source}".encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        return _load_from(_private(folder()), key, source, toolchain, mode)
    try:
        with tempfile.TemporaryDirectory() as temporary:
            return _load_from(Path(temporary), key, source, toolchain, mode)
    except OSError as error:
        raise BuildError(f"the library could not be built and loaded: {error}") from None


def _private(place: Path) -> Path:
    """Code is never loaded from a folder that someone else can write to."""
    place.mkdir(0o700, parents=True, exist_ok=True)
    status = place.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"{place} is not private")
    return place


def _load_from(place: Path, key: str, source: str, toolchain: Toolchain, mode: int) -> ctypes.CDLL:
    library = place / f"{key}.so"
    with contextlib.suppress(OSError):  # It is missing, or another process has just evicted it.
        contents = library.read_bytes()
        if contents[-_DIGEST_BYTES:] == _digest(key, contents[:-_DIGEST_BYTES]):
            loaded = ctypes.CDLL(str(library), mode)
            for path in (library, library.with_suffix(".c")):
                os.utime(path)
            return loaded
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=place) as staging:
        text, built = Path(staging, f"{key}.c"), Path(staging, library.name)
        text.write_text(source, encoding="utf-8")
        toolchain.compile(text, built)
        contents = built.read_bytes()
        built.write_bytes(contents + _digest(key, contents))
        loaded = ctypes.CDLL(str(built), mode)
        text.replace(place / text.name)
        built.replace(library)
    _evict(place)
    return loaded


def _digest(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _evict(place: Path) -> None:
    """Remove the files that were used longest ago, and what a killed build left behind."""
    files = []
    for path in place.iterdir():
        with contextlib.suppress(OSError):
            status = path.stat()
            if _ENTRY.fullmatch(path.name):
                files.append((status.st_mtime_ns, status.st_size, path))
            elif path.name.startswith(_STAGING):
                if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(path)
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > LIMIT_BYTES:
            path.unlink(missing_ok=True)
