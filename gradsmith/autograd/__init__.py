"""Reverse and forward differentiation of tensors. docs/autograd.md is the manual."""

import importlib
from typing import TYPE_CHECKING, Any

from gradsmith.autograd._modes import sorted_accumulation, strong_zero
from gradsmith.autograd._variable import Variable
from runtime.autograd.backward import backward, grad, queue_callback

if TYPE_CHECKING:
    from gradsmith._grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
    from gradsmith.autograd import forward_ad, function, functional, graph, profiler
    from gradsmith.autograd._anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
    from gradsmith.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck
    from gradsmith.autograd.function import Function, once_differentiable

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "is_anomaly_enabled",
    "no_grad",
    "once_differentiable",
    "profiler",
    "queue_callback",
    "set_detect_anomaly",
    "set_grad_enabled",
    "sorted_accumulation",
    "strong_zero",
]

_HOMES = {
    ".._grad_mode": ("enable_grad", "inference_mode", "no_grad", "set_grad_enabled"),
    "._anomaly": ("detect_anomaly", "is_anomaly_enabled", "set_detect_anomaly"),
    "._gradcheck": ("GradcheckError", "gradcheck", "gradgradcheck"),
    ".function": ("Function", "once_differentiable"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(home, __name__), name)
            return value
    return importlib.import_module(f".{name}", __name__)


def __dir__() -> list[str]:
    return __all__
