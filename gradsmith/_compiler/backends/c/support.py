"""The library that every compiled function shares: threads, linear algebra and error reports."""

import ctypes
import functools
import string
import sys
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import numpy as np

from gradsmith._compiler.backends.c import cache
from gradsmith._compiler.backends.c.toolchain import BuildError, Toolchain
from runtime.kernels import threads

_REALS = ("float", "double")
# In the order of `lent` in c/algebra.c.
_LENT = "sgemm_ dgemm_ sgemv_ dgemv_ ssyrk_ dsyrk_ dtrsm_ dgetrf_ dpotrf_".split()
# How builds of OpenBLAS decorate their names. The last is any BLAS's plain Fortran name.
_DECORATIONS = (("scipy_", "64_"), ("scipy_", ""), ("", "64_"), ("", ""))


def object_layout() -> dict[str, int]:
    """Where a tuple keeps its items, and an ndarray its data. c/entry.c reads both."""
    items, data = tuple.__basicsize__, object.__basicsize__
    probe = (np.empty(1),)
    places = {id(probe) + items: id(probe[0]), id(probe[0]) + data: probe[0].ctypes.data}
    if sys.implementation.name != "cpython" or any(
        ctypes.c_void_p.from_address(place).value != wanted for place, wanted in places.items()
    ):
        raise BuildError("this Python does not lay out its objects as the C expects")
    return {"items": items, "data": data}


@functools.cache
def c_text(name: str) -> str:
    return (resources.files(__package__) / "c" / name).read_text(encoding="utf-8")


def filled(name: str, **parameters: object) -> str:
    """A C template with its `$parameters` filled in. `$name` stays for the emitter."""
    texts = {key: int(v) if isinstance(v, bool) else v for key, v in parameters.items()}
    return string.Template(c_text(name)).substitute(texts, name="${name}")


@functools.cache
def header() -> str:
    parts = [c_text("support.h"), c_text("control.h")]
    parts += [filled("product.h", real=real) for real in _REALS]
    return "\n".join([*parts, c_text("algebra.h"), c_text("columns.h")])


def library_source() -> str:
    """What follows the header. Until it is connected, it needs neither Python nor BLAS."""
    parts = map(c_text, ["control.c", "support.c", "algebra.c"])
    return "\n".join([*parts, *[filled("product.c", real=real) for real in _REALS]])


@functools.cache
def library(toolchain: Toolchain) -> ctypes.CDLL:
    source = "\n".join([header(), c_text("interrupts.c"), library_source()])
    loaded = cache.load(source, toolchain, ctypes.RTLD_GLOBAL)
    loaded.gs_connect.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int]
    blas = _numpys_blas()
    run = _address(blas, "gotoblas_pthread") if lends_threads(blas) else None
    loaded.gs_connect(_address(blas, "openblas_get_num_threads"), run, threads.cores())
    addresses = [_address(blas, name) for name in _LENT]
    loaded.gs_connect_algebra((ctypes.c_void_p * len(_LENT))(*addresses))
    return loaded


def lends_threads(blas: Mapping[str, str]) -> bool:
    """Whether its undocumented way to run C on its threads is the one that `gs_connect` tries."""
    kind = blas.get("internal_api"), blas.get("threading_layer"), str(blas.get("version"))[:4]
    return kind == ("openblas", "pthreads", "0.3.")


def _numpys_blas() -> Mapping[str, str]:
    """A wheel keeps its own BLAS in a folder that is named for it."""
    found: list[Mapping[str, str]] = threads.blas().info()
    return min(found, key=lambda blas: "numpy" not in Path(blas["filepath"]).parts[-2], default={})


def _address(blas: Mapping[str, str], name: str) -> int | None:
    """Where the function is, or None if this BLAS lacks it."""
    exports = ctypes.CDLL(blas.get("filepath"))
    found = (getattr(exports, prefix + name + suffix, None) for prefix, suffix in _DECORATIONS)
    return ctypes.cast(next(filter(None, found), 0), ctypes.c_void_p).value
