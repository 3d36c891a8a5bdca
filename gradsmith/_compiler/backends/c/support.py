"""The library that every compiled function shares: threads, matrix products and error reports."""

import ctypes
import functools
import string
import sys
from importlib import resources

import numpy as np

from gradsmith._compiler.backends.c import cache
from gradsmith._compiler.backends.c.toolchain import BuildError, Toolchain
from runtime.kernels import threads


def _blas_functions() -> list[object]:
    """What `gs_connect` takes of NumPy's BLAS. The C can do without each, and gets None for it."""
    names = ["sgemm_", "dgemm_", "sgemv_", "dgemv_", "openblas_get_num_threads"]
    return [*map(threads.blas_function, names), threads.lender()]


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
def library(toolchain: Toolchain) -> ctypes.CDLL:
    products = [filled("product.c", real=real) for real in ("float", "double")]
    parts = ["support.h", "control.h", "control.c", "interrupts.c", "support.c"]
    source = "\n".join([*map(c_text, parts), *products])
    loaded = cache.load(source, toolchain, ctypes.RTLD_GLOBAL)
    loaded.gs_connect.argtypes = [ctypes.c_void_p] * 6 + [ctypes.c_int]
    loaded.gs_connect(*_blas_functions(), threads.cores())
    return loaded
