"""`numpy.fft`, whose functions also take lists of differentiable values."""

from typing import Any as _Any

import numpy as _np

from gradsmith.numpy import _namespace

__all__ = list(_np.fft.__all__)


def __getattr__(name: str) -> _Any:
    return _namespace.attribute(_np.fft, globals(), name)


def __dir__() -> list[str]:
    return sorted(__all__)
