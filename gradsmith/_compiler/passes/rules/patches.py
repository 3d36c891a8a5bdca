"""Adds the gradient of a slice or an index into its region, so that loops cost linear time.

Such a gradient is zeros with something added to a part. So is a sum of them, and so is what a loop
or a branch makes of them. To add it to a total, the total takes the place of those zeros.
"""

from __future__ import annotations

import functools
from collections import Counter

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Call, Value, primitives
from gradsmith._compiler.passes import ordering
from gradsmith._compiler.passes.rules import parts
from gradsmith._compiler.passes.rules.parts import Simpler, alike

_SUM = ir.Pattern("add.Tensor(_, _, 1)")
_ADDED = ir.Pattern("add_to_slice | add_at")
SPARSE = ir.Pattern("_slice_backward | _index_backward")
_SPREAD, _ZEROS = ir.Pattern("_spread"), ir.Pattern("full(_, 0)")
_WRITE = ir.Pattern("_slice_put(_, key)")
_NEAREST = 16  # How many additions back a cleared part is looked for.

_RULES = ir.Rules[Value | list[Call]]()


@ir.stage
def with_patches(graph: ir.Graph) -> ir.Graph:
    """Sums come first, since they look into regions for the zeros that the rules then make real."""
    return ir.throughout(ir.throughout(graph, _summed), functools.partial(ir.rewritten, _RULES))


def _summed(graph: ir.Graph) -> ir.Graph:
    if not any([node.regions or SPARSE.fits(node) for node in graph.nodes]):
        return graph
    sums = _Sums(graph)
    return sums.graph() if sums.is_changed else graph


def _is_zero(value: Value) -> bool:
    return value.constant is not None and not value.shape and bool(value.constant == 0)


def _is_no_gradient(node: ir.Node | None) -> bool:
    """Only a backward makes zeros in this way, so the user's own sums keep their order."""
    return _SPREAD.fits(node) and _is_zero(node.operands[0])


class _Sums:
    """One graph, while its sums are rewritten. Each value of a sum under way has one reader."""

    def __init__(self, graph: ir.Graph, rewrites: bool = True) -> None:
        self.inputs, self.outputs, self.uses = graph.inputs, graph.outputs, ir.uses(graph)
        self.nodes: list[ir.Node] = []
        self.places: dict[Value, int] = {}
        self.names: dict[Value, Value] = {}
        self.is_changed = False
        for node in graph.nodes:
            node = ir.substituted(node, self.names) if self.names else node
            if node is ordering.TURN or ordering.is_finish(node):  # Nothing moves across those.
                self.places = {}
            if rewrites and _SUM.fits(node) and (total := self._added(node)) is not None:
                self.names[node.outputs[0]], self.is_changed = total, True
                self.uses[total] += self.uses[node.outputs[0]] - 1
            else:
                self.places.update(dict.fromkeys(node.outputs, len(self.nodes)))
                self.nodes.append(node)

    def graph(self) -> ir.Graph:
        outputs = tuple([self.names.get(value, value) for value in self.outputs])
        return ir.without_dead_code(ir.Graph(self.inputs, ordering.ordered(self.nodes), outputs))

    def _maker(self, value: Value) -> ir.Node | None:
        return self.nodes[self.places[value]] if value in self.places else None

    def _added(self, call: ir.Node) -> Value | None:
        left, right = call.operands
        if not left.shape or not alike(left, right):
            return None
        for total, part in ((left, right), (right, left)):
            if (chain := self.chain(part)) is not None:
                nested = [n for n in map(self._maker, chain) if isinstance(n, ir.Nested)]
                made = {value for node in nested for value in node.outputs}
                if not (made and ordering.depends([total], made, ir.makers_in(self.nodes))):
                    return self.begun_with(total, chain)
        return None

    def chain(self, value: Value) -> list[Value] | None:
        """The values that lead from zeros to this one by additions alone, last first."""
        found: list[Value] = []
        while not _is_no_gradient(node := self._maker(value)):
            if node is None or self.uses[value] != 1:
                return None
            found.append(value)
            at = node.outputs.index(value)
            if (place := _addend(node, at)) is not None:
                value = node.operands[place]
            elif isinstance(node, ir.Branch):
                arms = [_Sums(arm, False).chain(arm.outputs[at]) for arm in node.regions]
                return None if None in arms else found
            else:
                return found if SPARSE.fits(node) else None
        return found

    def begun_with(self, total: Value, chain: list[Value]) -> Value:
        if not chain:
            return total
        place = self.places[chain[-1]]
        node = self.nodes[place]
        at = node.outputs.index(chain[-1])
        if (old := _addend(node, at)) is not None:
            given = node.arguments
            node = node.replace(arguments=(*given[:old], total, *given[old + 1 :]))
        elif isinstance(node, ir.Branch):
            arms = [_arm_begun_with(total, arm, at) for arm in node.regions]
            sizes = ir.sizes_in([total])
            node = node.with_regions(arms, arguments=(*node.arguments, *sizes, total))
        else:
            values, _, where = node.arguments
            operator = primitives.ADD_AT if type(where) is list else primitives.ADD_TO_SLICE
            node = Call(operator, (total, where, values), node.outputs, node.origin)
        self.nodes[place] = node
        return chain[0]


def _addend(node: ir.Node, at: int) -> int | None:
    """Which argument this output is, with other things added."""
    if isinstance(node, Call):
        return 0 if _ADDED.fits(node) else None
    if isinstance(node, ir.Loop):
        places = [at] if at < node.carries else []
    else:
        places = [p for p, given in enumerate(node.arguments) if alike(given, node.outputs[at])]
    return next((p for p in places if all(_end_of(r, p) == at for r in node.regions)), None)


def _arm_begun_with(total: Value, arm: ir.Graph, at: int) -> ir.Graph:
    sizes: dict[Value, Value] = {size: ir.like(size, {}) for size in ir.sizes_in([total])}
    inner = ir.like(total, sizes)
    given = [sizes[size] for size in ir.sizes_in([total])]
    given = [size if size not in given[:n] else ir.like(size, {}) for n, size in enumerate(given)]
    sums = _Sums(ir.Graph((*arm.inputs, *given, inner), arm.nodes, arm.outputs), False)
    result = sums.begun_with(inner, sums.chain(arm.outputs[at]) or [])
    sums.outputs = (*arm.outputs[:at], result, *arm.outputs[at + 1 :])
    return sums.graph()


@functools.lru_cache(maxsize=16)
def _readers(region: ir.Graph) -> tuple[Counter[Value], dict[Value, ir.Node]]:
    return ir.uses(region), {value: node for node in region.nodes for value in node.operands}


def _end_of(region: ir.Graph, at: int) -> int | None:
    """Which output is this input plus other things, if nothing else depends on the input."""
    (uses, readers), value = _readers(region), region.inputs[at]
    while uses[value] == 1:
        if (node := readers.get(value)) is None:
            return region.outputs.index(value)
        at = node.operands.index(value)
        if isinstance(node, ir.Branch | ir.Loop):
            end, *others = {_end_of(inner, at) for inner in node.regions}
            if (
                others
                or end is None
                or (isinstance(node, ir.Loop) and not at == end < node.carries)
            ):
                return None
            value = node.outputs[end]
        elif (_ADDED.fits(node) and not at) or (_SUM.fits(node) and alike(value, node.outputs[0])):
            value = node.outputs[0]
        else:
            return None
    return None


def _put(whole: Value, key: object, part: Value, like: Call, result: Value | None = None) -> Call:
    result = result or like.outputs[0]
    return ir.call_giving(result, "_slice_put", whole, key, part, origin=like.origin)


def _zeros(result: Value, like: Call) -> Call:
    return ir.call_giving(result, "full", [*result.shape], 0, result.dtype, origin=like.origin)


@_RULES.on("_spread(zero)")
def _real_zeros(call: Call, _: ir.Rewriting, zero: Value) -> Simpler:
    return [_zeros(call.outputs[0], call)] if _is_zero(zero) and call.outputs[0].shape else None


@_RULES.on("_slice_backward(values, _, key)")
def _written_into_zeros(call: Call, _: ir.Rewriting, values: Value, key: object) -> Simpler:
    zeros = ir.like(call.outputs[0], {})
    return [_zeros(zeros, call), _put(zeros, key, values, call)]


@_RULES.on("add_to_slice(total, key, part)")
def _into_cleared_part(
    call: Call, walk: ir.Rewriting, total: Value, key: object, part: Value
) -> Simpler:
    """The backward of a write clears a part, and that of a read of it then adds there."""
    between: list[Call] = []
    while walk.uses[total] == 1 and len(between) < _NEAREST:
        if not isinstance(node := walk.makers.get(total), Call):
            return None
        if _WRITE.fits(node, bound={"key": key}):
            if not (_is_zero(old := node.arguments[2]) or _ZEROS.fits(walk.makers.get(old))):
                return None
            results = [*(ir.like(total, {}) for _ in between), call.outputs[0]]
            walk.uses.update(results[:-1])
            made = [_put(node.operands[0], key, part, call, results[0])]
            for old, new, later in zip(results, results[1:], reversed(between), strict=False):
                made.append(later.replace(arguments=(old, *later.arguments[1:]), outputs=(new,)))
            return made
        if not _ADDED.fits(node):
            return None
        between.append(node)
        total = node.operands[0]
    return None


@_RULES.on("_slice_put(first := _slice_put(whole, key), key, part)")
def _written_twice(
    call: Call, walk: ir.Rewriting, first: Value, whole: Value, key: object, part: Value
) -> Simpler:
    return [_put(whole, key, part, call)] if walk.uses[first] == 1 else None


@_RULES.on("_slice_put(whole, key, _slice(whole, key))")
def _put_back(call: Call, _: ir.Rewriting, whole: Value, key: object) -> Simpler:
    return whole


@_RULES.on(
    "_slice_put(whole, key, total := add.Tensor(_slice(whole, key), part, 1))",
    "_slice_put(whole, key, total := add.Tensor(part, _slice(whole, key), 1))",
)
def _added_in_place(
    call: Call, walk: ir.Rewriting, whole: Value, key: object, total: Value, part: Value
) -> Simpler:
    if walk.uses[total] != 1 or not total.shape:
        return None
    if len(part.shape) > len(total.shape) or part.dtype != whole.dtype:
        return None
    return [Call(primitives.ADD_TO_SLICE, (whole, key, part), call.outputs, call.origin)]


@_RULES.on("_slice_put")
def _into_one_write(call: Call, walk: ir.Rewriting) -> Simpler:
    """The rules above make writes that simplification has not seen."""
    return parts.RULES.apply(call, makers=walk.makers)
