"""The formula of a pointwise call, from its entry's `forward`.

A kernel that is written for whole arrays, with buffers and blocks, has a twin here that says the
same of one element. Twins restate forwards only: every derivative comes from the table.
"""

import functools
import math
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler.backends.c.elements import Formula, Term, Untranslatable, formula, where
from gradsmith._compiler.ir import Call, Value
from runtime import kernels
from runtime.kernels import activations
from runtime.operators.operator import Operator

# Any other module might read state that changes between calls.
_PURE_IMPORTS = {"np", "numpy", "math", "sp", "special", "kernels", "dtypes"}


def formula_of(call: Call) -> Formula | None:
    """Its arguments are the call's operands, in order."""
    if "pointwise" not in call.operator.kind or call.has_effect or not call.is_static:
        return None
    if list in map(type, call.arguments):
        return None
    # The text tells apart options that compare equal, such as 0.0 and -0.0.
    signature = tuple(
        [(a.dtype, None) if isinstance(a, Value) else (a, repr(a)) for a in call.arguments]
    )
    return _translated(call.operator, signature, tuple([value.dtype for value in call.outputs]))


@functools.lru_cache(maxsize=4096)
def _translated(operator: Operator, signature: Any, dtypes: Any) -> Formula | None:
    forward = _on_elements(operator)
    if forward is None:
        return None
    try:
        arguments = [Term(item) if text is None else item for item, text in signature]
        with np.errstate(all="ignore"):
            results = operator.unpacked(forward(*arguments))
    except Exception:  # A pack's code may object to an element in any way that it likes.
        return None
    if not all(isinstance(result, Term) for result in results):
        return None
    if tuple(result.dtype for result in results) != dtypes:
        return None
    return formula([a for a in arguments if isinstance(a, Term)], results)


@functools.lru_cache(maxsize=1024)
def _on_elements(operator: Operator) -> Callable[..., Any] | None:
    if operator.source is None:
        return None
    parameters, body, imports = operator.source
    if not all(statement.split()[-1] in _PURE_IMPORTS for statement in imports):
        return None
    scope: dict[str, Any] = {}
    header = f"def forward({', '.join(parameters)}):"
    exec("\n".join([*imports, header, textwrap.indent(body, "    ")]), scope)
    if "kernels" in scope:
        if scope["kernels"] is not kernels:
            return None
        scope["kernels"] = _Twins()
    return scope["forward"]


class _Twins:
    """Stands for `kernels`, or for one of its modules."""

    def __init__(self, module: str = "") -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if not self._module:
            return _Twins(name)
        twin = _TWINS.get(f"{self._module}.{name}")
        return twin or getattr(getattr(kernels, self._module), name)


def _sigmoid_backward(grad: Any, x: Any) -> Any:
    growth = np.exp(x)
    return grad / (growth + 1 / growth + 2)


def _tanh_backward(grad: Any, x: Any) -> Any:
    growth = np.exp(x)
    sech = 2 / (growth + 1 / growth)
    return grad * sech * sech


def _gelu(x: Any) -> tuple[Any, Any]:
    density = np.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    if x.dtype == np.float64:
        cdf = 0.5 * Term(x.dtype, "erfc({0})", x * -math.sqrt(0.5), exact=False)
    else:
        ratio = abs(x) + activations._INNERMOST_SHIFT
        for numerator, shift in activations._FRACTION:
            ratio = numerator / ratio + shift + abs(x)
        tail = density / ratio
        cdf = where(x > 0, 1 - tail, tail)
    return x * cdf, cdf + x * density


def _inverse_gate(x: Any) -> Any:
    return 1 + np.exp((x * x * -activations.TANH_CUBIC - activations.TANH_LINEAR) * x)


def _gelu_tanh_backward(grad: Any, x: Any) -> Any:
    x = x.clip(-activations.TANH_SATURATED, activations.TANH_SATURATED)
    opening = 1 / _inverse_gate(x)
    inner = (x * x * (3 * activations.TANH_CUBIC) + activations.TANH_LINEAR) * x
    return (inner * (1 - opening) + 1) * opening * grad


def _silu_backward(grad: Any, x: Any) -> Any:
    opening = 1 / (np.exp(-x) + 1)
    return ((1 - opening) * x + 1) * opening * grad


def _lerp(start: Any, end: Any, weight: Any) -> Any:
    gap = end - start
    return where(abs(weight) < 0.5, start + weight * gap, end - (1 - weight) * gap)


def _erf(x: Any) -> Any:
    if x.dtype.kind != "f":
        raise Untranslatable(x.dtype)
    return Term(x.dtype, "erff({0})" if x.dtype == np.float32 else "erf({0})", x, exact=False)


def _times_log(x: Any, y: Any, log: Any) -> Any:
    return where((x == 0) & (y == y), 0, x * log(y))


def _in_unit_square(x: Any, y: Any) -> tuple[Any, Any, Any]:
    scale = np.maximum(abs(x), abs(y))
    origin = scale == 0
    scale = where(origin, 1, scale)
    x, y = (where(abs(v) == scale, np.copysign(1, v), v / scale) for v in (x, y))
    return x, x * x + y * y + origin, scale


def _over_radius(x: Any, y: Any) -> Any:
    x, squared_radius, _ = _in_unit_square(x, y)
    return x / np.sqrt(squared_radius)


def _over_squared_radius(x: Any, y: Any) -> Any:
    x, squared_radius, scale = _in_unit_square(x, y)
    return x / squared_radius / scale


_TWINS: dict[str, Callable[..., Any]] = {
    "activations.dropout": lambda x, kept, factor: x * kept * factor,
    "activations.gelu": _gelu,
    "activations.gelu_tanh": lambda x: x / _inverse_gate(x),
    "activations.gelu_tanh_backward": _gelu_tanh_backward,
    "activations.leaky_scale": lambda values, x, slope: where(x > 0, values, values * slope),
    "activations.relu": lambda x: where(x <= 0, 0, x),
    "activations.relu_backward": lambda grad, result: where(result != 0, grad, 0),
    "activations.scale": np.multiply,
    "activations.silu": lambda x: x / (np.exp(-x) + 1),
    "activations.silu_backward": _silu_backward,
    "arithmetic.lerp": _lerp,
    "arithmetic.sign": lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
    "buffers.copy": lambda x: x,
    "elementary.sigmoid": lambda x: 1 / (np.exp(-x) + 1),
    "elementary.sigmoid_backward": _sigmoid_backward,
    "elementary.tanh_backward": _tanh_backward,
    "exponential.gap": lambda x, y: where(x == y, 0, x - y),
    "exponential.times_log": _times_log,
    "planar.over_radius": _over_radius,
    "planar.over_squared_radius": _over_squared_radius,
    "selection.masked_fill": lambda x, mask, value: where(mask, x.dtype.type(value), x),
    "selection.where": where,
    "special.erf": _erf,
}
