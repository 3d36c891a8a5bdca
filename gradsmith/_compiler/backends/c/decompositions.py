"""Which calls give way to other calls that fuse.

A call with no C of its own becomes its entry's `composite`, if all of that runs in C. The few
rewrites here say what no composite can. Derivatives were taken before, so only values matter.
"""

import math
from collections.abc import Hashable, Sequence

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import lowering, routines
from gradsmith._compiler.backends.c.builder import fits
from gradsmith._compiler.backends.c.translation import formula_of, term_of
from gradsmith._compiler.ir import Call, Program
from gradsmith._compiler.passes import expansion
from gradsmith._compiler.passes.expansion import Form
from gradsmith._compiler.trace import regions
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_MOST_CALLS = 100  # A longer composite is an unrolled loop, which its kernel runs better.

_REWRITES = ir.Rules[Form]()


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
        if composite is None or routines.suits(call):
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


@_REWRITES.on("(dot | matmul)(a, b)")
def _inner_product(call: Call, a: ir.Value, b: ir.Value) -> Form | None:
    """As a sum, it shares the loop that makes its vectors."""
    return (lambda a, b: (a * b).sum()) if a.is_inexact and not call.outputs[0].shape else None


@_REWRITES.on("(any | all)(x, dim)")
def _by_counting(call: Call, x: ir.Value, dim: Sequence[int] | None) -> Form | None:
    if call.outputs[0].dtype.kind != "b" or dim == () or not x.shape:
        return None
    if call.operator.name == "any":
        return lambda x, dim, keepdim: (x != 0).sum(dim, keepdim) != 0
    return lambda x, dim, keepdim: (x == 0).sum(dim, keepdim) == 0


@_REWRITES.on("_length_backward")
def _direction(call: Call) -> Form:
    """The composite divides by the length, which may be out of range where the direction is not."""

    def form(grad: Tensor, x: Tensor, _: Tensor, dim: Sequence[int] | None) -> Tensor:
        scaled, length, _ = ops._in_safe_units(x, dim)
        inverse = (1 / length).masked_fill(length == 0, 1).masked_fill(length == math.inf, math.nan)
        return grad * (scaled * inverse).to(x.dtype)

    return form


# A recurrence's composite unrolls its steps. On sequences of one row, it is the body of a loop.


@_REWRITES.on("_lstm | _gru")
def _forward_in_time(call: Call) -> Form:
    operator, states = call.operator, len(call.outputs)

    def form(gates: Tensor, *others: Tensor) -> object:
        def step(carries: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
            results = operator.composite(rows[0][None], *carries, *others[states:])
            return [result[0] for result in operator.unpacked(results)] * 2

        return operator.packed(_looped(step, list(others[:states]), [gates], False)[states:])

    return form


@_REWRITES.on("_lstm_sweep | _gru_sweep")
def _back_in_time(call: Call) -> Form:
    """The gradients of the states are added to those that the first sequences bring."""
    operator, states = call.operator, len(call.outputs) - 1

    def form(*arguments: Tensor) -> list[Tensor]:
        *sequences, weight = arguments

        def step(carries: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
            rows = [*map(ops.add, carries, rows), *rows[states:]]
            stacked, *earlier = operator.composite(*[row[None] for row in rows], weight)
            return [*earlier, stacked[0]]

        *first, stacked = _looped(step, [ops.zeros_like(sequences[0][0])] * states, sequences, True)
        return [stacked, *first]

    return form


def _looped(
    step: regions.Step, carries: list[Tensor], sequences: list[Tensor], reverse: bool
) -> list[Tensor]:
    return regions.looped(mode.interceptor, step, carries, sequences, len(sequences[0]), reverse)
