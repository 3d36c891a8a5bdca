"""Hands an array to a loop or a branch in the shape in which it is written to there.

A write through a reshaped view is a reshape, the write, and a reshape back. Its gradient would add
whole arrays on each step, so the two reshapes move out of the loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gradsmith._compiler import ir
from gradsmith._compiler.passes.rules.identities import RESHAPE

Shape = tuple[int, ...]
Shapes = Mapping[int, Shape]  # By position.

_RESHAPE = ir.Pattern(RESHAPE)
_VIEW = ir.Pattern(f"_slice | permute | {RESHAPE}")
_WRITE = ir.Pattern("_slice_put | index_put")


@ir.stage
def as_written(graph: ir.Graph) -> ir.Graph:
    if not any([node.regions for node in graph.nodes]):
        return graph
    return ir.replaced(_with_own_views(graph), _moved_out)


def _with_own_views(graph: ir.Graph) -> ir.Graph:
    """A branch that is given an array and a view of it takes that view itself."""
    views = ir.makers_in(n for n in graph.nodes if _VIEW.fits(n) and n.is_static)

    def changed(node: ir.Node) -> list[ir.Node]:
        if not isinstance(node, ir.Nested):
            return [node]
        regions = node.regions
        if isinstance(node, ir.Branch):
            regions = tuple([_viewing(arm, node.arguments, views) for arm in regions])
        node = node.with_regions(map(_with_own_views, regions))
        return [ir.trimmed(node, node.outputs) if isinstance(node, ir.Branch) else node]

    return ir.spliced(graph, changed)


def _viewing(
    arm: ir.Graph, arguments: Sequence[ir.Value], views: Mapping[ir.Value, ir.Node]
) -> ir.Graph:
    given, nodes, names = dict(zip(arguments, arm.inputs, strict=True)), list[ir.Node](), {}
    for view, inner in given.items():
        steps, base = list[ir.Node](), view
        while view.shape and base in views:
            steps.insert(0, views[base])
            base = steps[0].operands[0]
        if steps and base in given:
            nodes += ir.copied(steps, {base: given[base]})
            names[inner] = nodes[-1].outputs[0]
    return ir.reading(ir.Graph(arm.inputs, (*nodes, *arm.nodes), arm.outputs), names)


def _is_reshape(node: ir.Node | None) -> bool:
    return _RESHAPE.fits(node) and node.is_static


def _reshape(value: ir.Value, result: ir.Value, origin: ir.Origin | None) -> ir.Call:
    return ir.call_giving(result, "reshape", value, result.shape, origin=origin)


def _written_shapes(region: ir.Graph) -> dict[int, Shape]:
    """For the outputs that are a written array, reshaped."""
    makers, shapes = ir.makers_in(region.nodes), {}
    for at, value in enumerate(region.outputs):
        written = value
        while _is_reshape(maker := makers.get(written)):
            written = makers[written].operands[0]
        if maker and written.shape != value.shape and (maker.regions or _WRITE.fits(maker)):
            shapes[at] = written.shape
    return shapes


def _moved_out(node: ir.Node) -> Iterator[ir.Node]:
    outputs = {at: s for region in node.regions for at, s in _written_shapes(region).items()}
    if isinstance(node, ir.Loop):
        inputs = outputs = {at: shape for at, shape in outputs.items() if at < node.carries}
    else:
        inputs = {
            region.inputs.index(part.operands[0]): part.outputs[0].shape
            for region in node.regions
            for part in region.nodes
            if _is_reshape(part) and part.operands[0] in region.inputs
            if part.outputs[0].shape in outputs.values()
        }
    if not outputs or not isinstance(node, ir.Nested):
        yield node
        return
    arguments, results = _in_shapes(node.arguments, inputs), _in_shapes(node.outputs, outputs)
    yield from (_reshape(node.arguments[at], arguments[at], node.origin) for at in inputs)
    regions = [_adapted(region, inputs, outputs) for region in node.regions]
    yield node.with_regions(regions, arguments=arguments, outputs=results)
    yield from (_reshape(results[at], node.outputs[at], node.origin) for at in outputs)


def _in_shapes(values: Sequence[ir.Value], shapes: Shapes) -> tuple[ir.Value, ...]:
    return tuple(
        ir.Value(shapes[at], value.dtype, name=value.name) if at in shapes else value
        for at, value in enumerate(values)
    )


def _adapted(region: ir.Graph, inputs: Shapes, outputs: Shapes) -> ir.Graph:
    """The region in those shapes, with each run of reshapes made one, or none."""
    given, results = _in_shapes(region.inputs, inputs), _in_shapes(region.outputs, outputs)
    first = [_reshape(given[at], region.inputs[at], None) for at in inputs]
    last = [_reshape(region.outputs[at], results[at], None) for at in outputs]
    sources: dict[ir.Value, ir.Value] = {}
    names: dict[ir.Value, ir.Value] = {}
    nodes = []
    for node in (*first, *region.nodes, *last):
        node = ir.substituted(node, names)
        if _is_reshape(node):
            result = node.outputs[0]
            source = sources[result] = sources.get(node.operands[0], node.operands[0])
            if source.shape == result.shape:
                names[result] = source
            node = _reshape(source, result, node.origin)
        nodes.append(node)
    results = tuple([names.get(value, value) for value in results])
    return ir.without_dead_code(ir.Graph(given, tuple(nodes), results))
