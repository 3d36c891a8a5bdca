"""Which calls give way to other calls that fuse.

A call with no C of its own becomes its entry's `composite`, if all of that runs in C. The few
rewrites here say what no composite can. Derivatives were taken before, so only values matter.
"""

import math
from collections.abc import Hashable, Sequence

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import lowering
from gradsmith._compiler.backends.c.builder import fits
from gradsmith._compiler.backends.c.routines import rules
from gradsmith._compiler.backends.c.steps import Dims
from gradsmith._compiler.backends.c.translation import formula_of, term_of
from gradsmith._compiler.ir import Call, Program
from gradsmith._compiler.passes import expansion
from gradsmith._compiler.passes.expansion import Form
from runtime.kernels import axes
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_MOST_CALLS = 100  # A longer composite is an unrolled loop, which its kernel runs better.
_SHORT_ROW = 32  # Many shorter rows vectorise better across than along.
_SHARED_FROM = 48  # Rows. From here on, a solve's factors are a call of their own.

_REWRITES = ir.Rules[Form]()


@ir.stage
def decomposed(program: Program) -> Program:
    return expansion.expanded(program, _Forms().of)


class _Forms:
    def __init__(self) -> None:
        self.fusing: dict[Hashable, bool] = {}

    def of(self, call: Call) -> Form | None:
        if lender := expansion.lender(call):
            return lender
        composite = call.operator.composite
        if not (composite or _REWRITES.covers(call)) or formula_of(call) or term_of(call):
            return None
        if not call.is_static or not all(map(fits, (*call.operands, *call.outputs[:1]))):
            return None
        if rewrite := _REWRITES.apply(call):
            return rewrite
        if composite is None or rules.covers(call):
            return None
        key = call.operator, ir.key_of(ir.mapped(call.arguments, lambda v: (v.shape, v.dtype)))
        if key not in self.fusing:
            self.fusing[key] = False  # A composite may call its own operator.
            self.fusing[key] = self._fuses(call)
        return composite if self.fusing[key] else None

    def _fuses(self, call: Call) -> bool:
        body = expansion.traced(call.operator.composite, call)
        if body is None or len(body.nodes) > _MOST_CALLS:
            return False
        wanted = ir.Graph(body.inputs, body.nodes, tuple(filter(fits, body.outputs)))
        trial = expansion.expanded(Program(ir.without_dead_code(wanted), None), self.of)
        return lowering.lowered([trial.forward])[0].is_native


@_REWRITES.on(
    "softmax(x, dim)",
    "(_softmax_backward | _log_softmax_backward)(x, _, dim)",
    "_standardize_backward(x, _, weight, _, _, dim)",
)
def _across_rows(call: Call, x: ir.Value, dim: Dims, weight: ir.Value | None = None) -> Form | None:
    """Their routines beat their composites only on rows that lie last and fill the vectors."""
    over = axes.reduced(len(x.shape), dim)
    row, length = x.shape[over[0] :] if over else (), axes.count(x.shape, over)
    lies_last = row and math.prod(row) == length and (weight is None or weight.shape == row)
    is_long = length >= _SHORT_ROW or x.size < 4 * _SHORT_ROW * length
    return None if lies_last and is_long else call.operator.composite


@_REWRITES.on("(dot | matmul)(a, b)")
def _inner_product(call: Call, a: ir.Value, b: ir.Value) -> Form | None:
    """As a sum, it shares the loop that makes its vectors."""
    return (lambda a, b: (a * b).sum()) if a.is_inexact and not call.outputs[0].shape else None


@_REWRITES.on("_length_backward")
def _direction(call: Call) -> Form:
    """The composite divides by the length, which may be out of range where the direction is not."""

    def form(grad: Tensor, x: Tensor, _: Tensor, dim: Sequence[int] | None) -> Tensor:
        scaled, length, _ = ops._in_safe_units(x, dim)
        inverse = (1 / length).masked_fill(length == 0, 1).masked_fill(length == math.inf, math.nan)
        return grad * (scaled * inverse).to(x.dtype)

    return form


@_REWRITES.on("matmul(a, b)")
def _outer_product(call: Call, a: ir.Value, b: ir.Value) -> Form | None:
    """With one term in each sum it is pointwise, as in the gradient of a solve."""
    return (lambda a, b: a * b) if min(len(a.shape), len(b.shape)) > 1 == a.shape[-1] else None


# A Gaussian likelihood solves with a matrix and takes its determinant, which then share one LU.


@_REWRITES.on("linalg_slogdet(a)")
def _determinant_from_factors(call: Call, a: ir.Value) -> Form | None:
    def form(a: Tensor) -> tuple[Tensor, Tensor]:
        packed, pivots = ops.linalg_lu_factor(a)
        diagonal = packed.diagonal()
        is_singular = (diagonal == 0).any()
        flips = ((pivots != ops.arange(1, len(a) + 1)) != (diagonal < 0)).sum()
        sign = (1 - 2 * (flips % 2)).to(a.dtype).masked_fill(is_singular, 0)
        return sign, diagonal.abs().log().sum().masked_fill(is_singular, -math.inf)

    return form if len(a.shape) == 2 and a.shape[0] >= _SHARED_FROM else None


@_REWRITES.on("_inverse_or_nan(a)")
def _inverse_from_factors(call: Call, a: ir.Value) -> Form | None:
    def form(a: Tensor) -> Tensor:
        packed, pivots = ops.linalg_lu_factor(a)
        is_singular, identity = (packed.diagonal() == 0).any(), ops.eye(len(a), dtype=a.dtype)
        packed = ops.where(is_singular, identity, packed)
        inverse = ops._solve_factored(a, identity, packed, pivots, False)
        return inverse.masked_fill(is_singular, math.nan)

    return form if len(a.shape) == 2 and a.shape[0] >= _SHARED_FROM else None
