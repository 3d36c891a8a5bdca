"""The parts of SciPy that NumPy's dispatch cannot reach, to import in its place.

Given only plain values, each function is SciPy's own. Each module loads on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradsmith.scipy import linalg, special, stats

__all__ = ["linalg", "special", "stats"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
