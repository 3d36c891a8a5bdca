"""Keeps a rewritten backward from reading memory that the caller is free to overwrite.

Between a call and its backward, the caller may write to any input or result that the formulas do
not read. Merging calls, dropping copies and recomputing values can all make the backward read more.
"""

from __future__ import annotations

from collections.abc import Collection

from gradsmith._compiler import ir


@ir.stage
def isolated(program: ir.Program, before: ir.Program, steady: Collection[int]) -> ir.Program:
    """`program`, with a copy of each such array that it reads and `before` did not.

    The inputs at `steady` need none.
    """
    forward, backward = program.forward, program.backward
    if backward is None:
        return program
    read, (read_before, results_before) = _read(program), _read(before)
    inputs = [forward.inputs[at] for at in sorted(read[0] - read_before - {*steady})]
    copies = {value: ir.like(value, {}) for value in inputs}
    nodes: list[ir.Node] = [ir.call_giving(new, "clone", old) for old, new in copies.items()]
    nodes += [ir.substituted(node, copies) for node in forward.nodes] if copies else forward.nodes
    outputs = list(forward.outputs)
    for at in sorted(read[1] - results_before):
        nodes.append(ir.call_giving(ir.like(outputs[at], {}), "clone", outputs[at]))
        outputs[at] = nodes[-1].outputs[0]
    backward = ir.reading(backward, copies) if copies else backward
    return ir.Program(ir.Graph(forward.inputs, tuple(nodes), tuple(outputs)), backward)


def _read(program: ir.Program) -> tuple[set[int], set[int]]:
    """The positions of the inputs, and of the results, that share memory with what is saved."""
    assert program.backward is not None
    bases = ir.bases_in(program.forward.nodes)
    saved = {bases.get(value, value) for value in ir.free_values(program.backward)}
    inputs, outputs = (
        {at for at, value in enumerate(values) if bases.get(value, value) in saved}
        for values in (program.forward.inputs, program.forward.outputs)
    )
    return inputs, outputs
