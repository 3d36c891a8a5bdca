"""Kernels said again in pointwise operators, slices and sums, which fuse with what is around them.

These restate values only, and keep the kernels' care for range. Derivatives were taken before.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler.backends.c import translation
from gradsmith._compiler.backends.c.elements import C_TYPES
from gradsmith._compiler.ir import Call, primitives
from gradsmith._compiler.passes import expansion
from gradsmith._compiler.passes.expansion import Form
from gradsmith._compiler.trace import regions
from runtime.facts import Facts
from runtime.graph.recording import mode
from runtime.kernels import axes, contractions, padding
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

_SHORT_ROW = 16  # Many shorter rows vectorise better across than along.
_SAFE, _RESCUE = 2.0**480, 2.0**600  # Bounds on a double that may be squared, and a way to there.


def form_of(call: Call) -> Form | None:
    name = primitives.label(call.operator)
    if not name and call.operator.term is not None and call.is_static and _is_real(call):
        return functools.partial(_combined, call.operator)
    if not name:  # A pack's pointwise kernel may be opaque, but its composite can fuse.
        is_opaque = "pointwise" in call.operator.kind and not translation.formula_of(call)
        return expansion.lender(call) or (call.operator.composite if is_opaque else None)
    if name not in _FORMS or not call.is_static:
        return None
    if not all(value.size and value.dtype in C_TYPES for value in call.operands):
        return None
    form, applies = _FORMS[name]
    return (form or call.operator.composite) if call.operands[0].shape and applies(call) else None


def _combined(operator: Operator, *arguments: Any) -> Tensor:
    """A pack's reduction as its terms, on tensors, and the built-in reduction that combines them."""
    assert operator.term is not None and operator.combine is not None
    try:
        facts, terms = Facts(operator, arguments), operator.term(*arguments)
    except (TypeError, ValueError):  # It calls a ufunc that no operator has, say.
        return operator.dispatch(*arguments)
    shapes = [tensor.shape for _, tensor in facts.tensors]
    if not facts.combined or terms.shape != np.broadcast_shapes(*shapes) or not terms.numel():
        return operator.dispatch(*arguments)
    combine = getattr(ops, {"max": "amax", "min": "amin"}.get(operator.combine, operator.combine))
    return ops.reshape(combine(terms, facts.consumed_axes), facts.shapes[0])


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] | None) -> Tensor:
    if not dims:
        return ops.reshape(_roll(x.reshape(-1), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if cut := -shift % x.shape[dim]:
            x = ops.cat(ops.split_with_sizes(x, [cut, x.shape[dim] - cut], dim)[::-1], dim)
    return x


def _crop(x: Tensor, widths: tuple[int, ...], _: Any) -> Tensor:
    return x[padding.regions(x.shape, widths)[1]]


def _rows_above(x: Tensor, diagonal: int) -> Tensor:
    """How far each element lies above a diagonal."""
    rows, columns = x.shape[-2:]
    diagonal = max(-rows, min(diagonal, columns))
    return ops.sub(wrap(np.arange(columns)), wrap(np.arange(rows)[:, None] + diagonal))


def _tril(x: Tensor, diagonal: int) -> Tensor:
    return ops.masked_fill(x, _rows_above(x, diagonal) > 0, 0)


def _triu(x: Tensor, diagonal: int) -> Tensor:
    return ops.masked_fill(x, _rows_above(x, diagonal) < 0, 0)


def _centered(x: Tensor, dim: Any) -> Tensor:
    deviations = x - x.mean(dim, True)
    return deviations - deviations.mean(dim, True)


def _variance(x: Tensor, dim: Any, keepdim: bool, weight: float) -> Tensor:
    """The weight goes in first, so that only a result that is out of range overflows."""
    deviations = _centered(x, dim)
    return ops.sum(deviations * weight * deviations, dim, keepdim)


def _in_safe_units(x: Tensor, dim: Any) -> tuple[Tensor, Tensor, Any]:
    """Doubles whose squares stay in range, their length, and the power of two that scaled them."""
    factor: Any = 1
    if x.dtype == np.float64:
        peak = x.abs().amax(dim, True)
        factor = ops.ones_like(peak).masked_fill(peak > _SAFE, 1 / _RESCUE)
        factor = factor.masked_fill(peak < 1 / _SAFE, _RESCUE)
    scaled = x.double() * factor
    return scaled, (scaled * scaled).sum(dim, True).sqrt(), factor


def _length(x: Tensor, dim: Any, keepdim: bool) -> Tensor:
    _, length, factor = _in_safe_units(x, dim)
    return axes.result((length / factor).to(x.dtype), x.shape, dim, keepdim)


def _length_backward(grad: Tensor, x: Tensor, _: Tensor, dim: Any) -> Tensor:
    scaled, length, _ = _in_safe_units(x, dim)
    inverse = (1 / length).masked_fill(length == 0, 1).masked_fill(length == math.inf, math.nan)
    return grad * (scaled * inverse).to(x.dtype)


def _softmax(x: Tensor, dim: int, dtype: Any) -> Tensor:
    x = x.to(dtype or x.dtype)
    terms = ops.exp(x - x.amax(dim, True))
    return terms / terms.sum(dim, True)


def _log_softmax(x: Tensor, dim: int, dtype: Any) -> Tensor:
    x = x.to(dtype or x.dtype)
    gaps = x - x.amax(dim, True)
    return gaps - gaps.exp().sum(dim, True).log()


def _relative(x: Tensor, dim: Any) -> tuple[Tensor, Tensor, Tensor]:
    peak = x.amax(dim, True)
    terms = ops.exp(ops._gap(x, peak))
    return terms, terms.sum(dim, True), peak


def _logsumexp(x: Tensor, dim: Any, keepdim: bool) -> Tensor:
    _, total, peak = _relative(x, dim)
    return axes.result(total.log() + peak, x.shape, dim, keepdim)


def _shares(x: Tensor, dim: Any) -> Tensor:
    terms, total, _ = _relative(x, dim)
    return terms / total


def _standardize(
    x: Tensor, weight: Any, bias: Any, dims: Any, eps: float, center: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """It is written as the backward's composite is, so that the two share their statistics."""
    mean = x.mean(dims, True)
    deviation = x - mean if center else x
    variance = deviation.square().mean(dims, True)
    result = deviation * (variance + eps).rsqrt()
    result = result if weight is None else result * weight
    mean = mean if center else ops.zeros_like(variance)
    return result if bias is None else result + bias, mean, variance


def _contract(a: Tensor, b: Tensor, equation: str) -> Tensor:
    arrangement = contractions.arranged(equation, a.shape, b.shape)
    if arrangement is not None:
        a_axes, a_shape, b_axes, b_shape, shape, order = arrangement
        product = a.permute(a_axes).reshape(a_shape) @ b.permute(b_axes).reshape(b_shape)
        return product.reshape(shape).permute(order)
    *terms, output = contractions.terms_of(equation)
    summed = [label for label in terms[0] if label not in output]
    labels = [*output, *summed]
    a, b = (
        x.permute([term.index(c) for c in labels if c in term]).reshape(
            [x.shape[term.index(c)] if c in term else 1 for c in labels]
        )
        for x, term in zip((a, b), terms, strict=True)
    )
    return ops.sum(a * b, [*range(len(output), len(labels))]) if summed else a * b


def _with_position(find: Form, x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    places = find(x, dim, True)
    values = axes.result(x.gather(dim, places), x.shape, dim, keepdim)
    return values, axes.result(places, x.shape, dim, keepdim)


def _looped(
    step: regions.Step, carries: Any, sequences: Any, reverse: bool = False
) -> list[Tensor]:
    return regions.looped(mode.interceptor, step, carries, sequences, len(sequences[0]), reverse)


def _lstm(gates: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor) -> list[Tensor]:
    def step(carries: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        admit, forget, candidate, emit = (carries[0] @ weight.T + rows[0]).chunk(4, 1)
        cell = forget.sigmoid() * carries[1] + admit.sigmoid() * candidate.tanh()
        hidden = cell.tanh() * emit.sigmoid()
        return [hidden, cell, hidden, cell]

    return _looped(step, [hidden, cell], [gates])[2:]


def _lstm_sweep(*arguments: Tensor) -> list[Tensor]:
    *sequences, weight = arguments

    def step(carries: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        grad_hidden, grad_cell, slopes, through, forget = rows
        hidden = carries[0] + grad_hidden
        cell = carries[1] + grad_cell + hidden * through
        pairs = zip(slopes.chunk(4, 1), (cell, cell, cell, hidden), strict=True)
        gates = ops.cat([slope * total for slope, total in pairs], 1)
        return [gates @ weight, cell * forget, gates]

    zero = ops.zeros_like(sequences[-1][0])
    hidden, cell, gates = _looped(step, [zero, zero], sequences, reverse=True)
    return [gates, hidden, cell]


def _gru(gates: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    def step(carries: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        own = carries[0] @ weight.T
        own, given = (own if bias is None else own + bias).chunk(3, 1), rows[0].chunk(3, 1)
        reset, keep = (own[0] + given[0]).sigmoid(), (own[1] + given[1]).sigmoid()
        new = (reset * own[2] + given[2]).tanh()
        return [(carries[0] - new) * keep + new] * 2

    return _looped(step, [hidden], [gates])[1]


def _gru_sweep(grads: Tensor, slopes: Tensor, keeps: Tensor, weight: Tensor) -> list[Tensor]:
    def step(carries: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        grad, slopes, keep = rows
        total = carries[0] + grad
        own = ops.cat([slope * total for slope in slopes.chunk(3, 1)], 1)
        return [own @ weight + total * keep, total]

    return _looped(step, [ops.zeros_like(keeps[0])], [grads, slopes, keeps], reverse=True)[::-1]


def _pick_labels(scores: Tensor, labels: Tensor, ignored: int) -> Tensor:
    skipped = labels == ignored
    picked = scores.gather(1, labels.masked_fill(skipped, 0)[:, None])
    return picked[:, 0].masked_fill(skipped, 0)


def _spread_labels(values: Tensor, labels: Tensor, classes: int, ignored: int) -> Tensor:
    columns = labels.masked_fill(labels == ignored, -1)[:, None]
    return ops.where(columns == wrap(np.arange(classes)), values[:, None], 0)


def _always(call: Call) -> bool:
    return True


def _is_real(call: Call) -> bool:
    return all(value.dtype.kind == "f" for value in (*call.operands, *call.outputs))


def _of_vectors(call: Call) -> bool:
    return _is_real(call) and not call.outputs[0].shape


def _gives_truth(call: Call) -> bool:
    return call.outputs[0].dtype.kind == "b" and call.argument("dim") != ()


def _lacks_rows(call: Call) -> bool:
    """Whether the routine for rows would not apply, or would not fill its vectors."""
    names, shape = call.operator.names, call.operands[0].shape
    over = axes.reduced(len(shape), call.argument("dim" if "dim" in names else "dims"))
    length = axes.count(shape, over)
    if not _is_real(call) or not over:
        return False
    if math.prod(shape[over[0] :]) != length:
        return True
    parameters = [call.argument(name) for name in ("weight", "bias") if name in names]
    if any(value is not None and value.shape != shape[over[0] :] for value in parameters):
        return True
    return length < _SHORT_ROW and math.prod(shape) >= 4 * _SHORT_ROW * length


# With no function here, the form is the entry's own composite.
_FORMS: dict[str, tuple[Form | None, Callable[[Call], bool]]] = {
    "_at_tip": (lambda gradient, *_: gradient, _always),
    "roll": (_roll, _always),
    "_constant_pad": (_crop, lambda call: max(call.argument("widths"), default=0) <= 0),
    "tril": (_tril, _always),
    "triu": (_triu, _always),
    "_centered": (_centered, _is_real),
    "_variance": (_variance, lambda call: _is_real(call) and call.argument("weight") < math.inf),
    "_length": (_length, _is_real),
    "_length_backward": (_length_backward, _is_real),
    "softmax": (_softmax, _lacks_rows),
    "_softmax_backward": (None, _lacks_rows),
    "log_softmax": (_log_softmax, _lacks_rows),
    "_log_softmax_backward": (None, _lacks_rows),
    "logsumexp": (_logsumexp, _lacks_rows),
    "_shares": (_shares, _lacks_rows),
    "_standardize": (_standardize, _lacks_rows),
    "_standardize_backward": (None, _lacks_rows),
    **dict.fromkeys(("dot", "matmul", "_matmul_ufunc"), (lambda a, b: (a * b).sum(), _of_vectors)),
    "_contract": (_contract, _is_real),
    "max.dim": (lambda *given: _with_position(ops.argmax, *given), _always),
    "min.dim": (lambda *given: _with_position(ops.argmin, *given), _always),
    "any": (lambda x, dim, keepdim: (x != 0).sum(dim, keepdim) != 0, _gives_truth),
    "all": (lambda x, dim, keepdim: (x == 0).sum(dim, keepdim) == 0, _gives_truth),
    "_lstm": (_lstm, _is_real),
    "_lstm_sweep": (_lstm_sweep, _is_real),
    "_gru": (_gru, _is_real),
    "_gru_sweep": (_gru_sweep, _is_real),
    "_pick_labels": (_pick_labels, lambda call: call.operands[1].dtype == np.int64),
    "_spread_labels": (_spread_labels, lambda call: call.operands[1].dtype == np.int64),
}
