"""Which modules register SciPy's calls. This one imports no SciPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

LIBRARIES: dict[str, str] = {}


def compared(test: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """`==` or `!=` in the source of NumPy or SciPy."""
    return test(left, right)
