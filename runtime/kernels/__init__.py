"""Numerical routines on plain ndarrays, which the table calls as `kernels.module.function`.

Kernels import only NumPy, SciPy and each other, so that their source can be copied into a
standalone module. They never write to an argument, and a NumPy scalar may stand for a 0-d array,
among their arguments and their results. Each module loads on first use.
"""

import importlib
import importlib.util
import pkgutil
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_") or importlib.util.find_spec(f"{__name__}.{name}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]
