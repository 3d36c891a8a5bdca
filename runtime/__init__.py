"""Tensor, graph, engine and kernels: what generated code runs on.

Generated packs use only `runtime.pack`. Users import `gradsmith`.
"""

from runtime import methods as _methods  # noqa: F401  (It gives Tensor its methods.)
from runtime.tensor import Tensor

__all__ = ["Tensor"]

_GRADSMITH = True
