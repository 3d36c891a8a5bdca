"""Makes one large matrix product of the many that a loop takes of rows and columns.

In `for i: A[i] @ B[:, i:]`, no step changes A or B, so each result is a slice of `A @ B`. That one
product runs from the cache, where each of the small ones would read B from memory again. This comes
before derivation, so the gradients are large products too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Call, Value
from gradsmith._compiler.passes.rules.parts import Simpler, instead

_PRODUCT = ir.Pattern("matmul | mm | mv | dot")
_SLICE = ir.Pattern("_slice")
_GRAMS = ir.Rules[Value | list[Call]]()
_ALL = slice(None)
_FEWEST_STEPS = 8
_MOST_WASTE = 4  # Elements of the large product, for each that the loop reads.
_LARGEST = 1 << 24  # Elements, unless a factor has more.


class _Factor(NamedTuple):
    """An operand, as a part of an array from outside the loop."""

    whole: Value
    summed: int  # The axis of `whole` that the product sums over.
    span: slice  # Of that axis. It is the same on every step.
    picks: tuple[object, ...]  # The key for the other axis, if there is one.
    places: float  # About how many places of that axis a step picks.
    is_row: bool = False  # Whether the loop itself walks that axis.

    @property
    def extent(self) -> int:
        return int(self.whole.shape[1 - self.summed]) if self.picks else 1


@ir.stage
def gathered(graph: ir.Graph) -> ir.Graph:
    return ir.throughout(graph, lambda part: ir.rewritten(_GRAMS, ir.spliced(part, _before)))


@_GRAMS.on("(matmul | mm)(transpose(x, first, second), x)")
def _gram(call: Call, _: ir.Rewriting, x: Value, first: int, second: int) -> Simpler:
    """`x.T @ x` is symmetric, which halves its work and that of its gradient."""
    is_plain = call.is_static and len(x.shape) == 2 and x.dtype.kind == "f"
    return instead(call, "_gram", x) if is_plain and (first - second) % 2 else None


@_GRAMS.on("(matmul | mm)(permute(x, order), x)")
def _permuted_gram(call: Call, walk: ir.Rewriting, x: Value, order: list[int]) -> Simpler:
    return _gram(call, walk, x, order[0], 0)


def _before(loop: ir.Node) -> Iterator[ir.Node]:
    if not isinstance(loop, ir.Scan) or (loop.length or 0) < _FEWEST_STEPS:
        yield loop
        return
    body, steps, split = loop.body, loop.length or 0, loop.varying
    given = list(zip(body.inputs, loop.arguments, strict=True))
    rows, fixed = dict(given[loop.carries : split]), dict(given[split:])
    makers = ir.makers_in(body.nodes)
    nodes: list[ir.Node] = []
    for node in body.nodes:
        factors = [
            _factor(operand, at, makers, rows, fixed)
            for at, operand in enumerate(node.operands if _PRODUCT.fits(node) else ())
        ]
        if not (factors and factors[0] and factors[1] and _repays(factors[0], factors[1], steps)):
            nodes.append(node)
            continue
        first, second = factors[:: -1 if factors[1].is_row else 1]
        assert first and second
        calls = _product(first, second, node.origin)
        yield from calls
        table = calls[-1].outputs[0]
        if first.is_row:
            rows[node.outputs[0]] = table
        else:
            inner, key = Value(table.shape, table.dtype), (*first.picks, *second.picks)
            fixed[inner] = table
            nodes.append(ir.call_giving(node.outputs[0], "_slice", inner, key, origin=node.origin))
    if len(rows) + len(fixed) > len(given) - loop.carries:
        inputs, arguments = zip(*given[: loop.carries], *rows.items(), *fixed.items(), strict=True)
        body = ir.Graph(inputs, tuple(nodes), body.outputs)
        loop = loop.replace(body=body, arguments=arguments, sequences=len(rows))
        loop = ir.trimmed(loop, loop.outputs)
    yield loop


def _factor(
    operand: Value,
    side: int,
    makers: Mapping[Value, ir.Node],
    rows: Mapping[Value, Value],
    fixed: Mapping[Value, Value],
) -> _Factor | None:
    rank, maker = len(operand.shape), makers.get(operand)
    if operand in rows:
        is_plain = rank == 1 and rows[operand].is_static
        return _Factor(rows[operand], 1, _ALL, (_ALL,), 1, True) if is_plain else None
    given: tuple[Any, ...] = maker.arguments if _SLICE.fits(maker) else (operand, ())
    source, key = given
    whole = fixed.get(source, source if source.constant is not None else None)
    if whole is None or not whole.is_static or whole.dtype.kind != "f" or rank > 2:
        return None
    if len(whole.shape) == 1:
        return None if key else _Factor(whole, 0, _ALL, (), 1)
    if len(whole.shape) != 2 or any(item is None or item is ... for item in key[:-1]):
        return None
    key = (*[item for item in key if item is not ...], _ALL, _ALL)[:2]
    summed = 1 - side if rank == 2 else int(type(key[1]) is slice)
    span, pick = key[summed], key[1 - summed]
    if type(span) is not slice or ir.values_in([span]) or None in key:
        return None
    places = operand.shape[side] if rank == 2 else 1
    if type(places) is not int:
        # A triangle has half the elements. Of other shapes nothing is known.
        places = whole.shape[1 - summed] / 2 * (len(ir.values_in([pick])) == 1)
    return _Factor(whole, summed, span, (pick,), places)


def _repays(first: _Factor, second: _Factor, steps: int) -> bool:
    if first.is_row or second.is_row:
        other = second if first.is_row else first
        if other.is_row or other.picks not in ((), (_ALL,)):
            return False
    elif not ir.values_in([*first.picks, *second.picks]):
        return False  # It is the same on every step.
    size = first.extent * second.extent
    is_used = size <= _MOST_WASTE * steps * first.places * second.places
    return is_used and size <= max(_LARGEST, first.whole.size, second.whole.size)


def _product(first: _Factor, second: _Factor, origin: ir.Origin | None) -> list[ir.Node]:
    calls = ir.Builder(origin=origin)

    def operand(factor: _Factor, summed: int) -> Value:
        part = factor.whole
        if factor.span != _ALL:
            part = calls.made("_slice", part, (*[_ALL] * factor.summed, factor.span))
        return (
            calls.made("transpose", part, 0, 1)
            if factor.picks and factor.summed != summed
            else part
        )

    right = operand(second, 0)
    is_same = second.picks and first[:3] == second[:3]
    calls.made(
        "matmul", calls.made("transpose", right, 0, 1) if is_same else operand(first, 1), right
    )
    return calls.nodes
