"""The library that every compiled function shares: threads, matrix products and error reports."""

import ctypes
import functools
import importlib
import string
from importlib import resources
from typing import Any

from gradsmith._compiler.backends.c import cache
from gradsmith._compiler.backends.c.toolchain import Toolchain
from runtime.kernels import threads

# How builds of OpenBLAS decorate their names. The last is any BLAS's plain Fortran name.
_DECORATIONS = (("scipy_", "64_"), ("scipy_", ""), ("", "64_"), ("", ""))


def _blas_function(name: str) -> Any:
    """A function of the BLAS that NumPy is linked to, or None: the C can do without each."""
    library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    found = (getattr(library, prefix + name + suffix, None) for prefix, suffix in _DECORATIONS)
    return next(filter(None, found), None)


@functools.cache
def c_text(name: str) -> str:
    return (resources.files(__package__) / "c" / name).read_text(encoding="utf-8")


def filled(name: str, **parameters: Any) -> str:
    """A C template with its `$parameters` filled in. `$name` stays for the emitter."""
    texts = {key: int(v) if isinstance(v, bool) else v for key, v in parameters.items()}
    return string.Template(c_text(name)).substitute(texts, name="${name}")


@functools.cache
def library(toolchain: Toolchain) -> ctypes.CDLL:
    products = [filled("product.c", real=real) for real in ("float", "double")]
    source = "\n".join([c_text("support.h"), c_text("support.c"), *products])
    loaded = cache.load(source, toolchain, ctypes.RTLD_GLOBAL)
    loaded.gs_connect.argtypes = [ctypes.c_void_p] * 6 + [ctypes.c_int]
    loaded.gs_wrong_index.restype = loaded.gs_wrong_extent.restype = ctypes.c_int64
    names = ("sgemm_", "dgemm_", "sgemv_", "dgemv_", "gotoblas_pthread", "openblas_get_num_threads")
    loaded.gs_connect(*map(_blas_function, names), threads.cores())
    return loaded


def index_error(loaded: ctypes.CDLL) -> IndexError:
    """What the call that has just failed in this thread found."""
    index, extent = loaded.gs_wrong_index(), loaded.gs_wrong_extent()
    return IndexError(f"index {index} is out of bounds for an axis of size {extent}")
