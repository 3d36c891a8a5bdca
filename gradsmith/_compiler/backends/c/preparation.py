"""The passes on graphs that only the C back end wants."""

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import decompositions, masks, recomputation, selections
from gradsmith._compiler.ir import Program
from gradsmith._compiler.passes import ordering
from gradsmith._compiler.passes.rules.patches import with_patches


@ir.stage
def prepared(program: Program) -> Program:
    expanded = decompositions.decomposed(program)
    if expanded is not program:
        expanded = ordering.as_one(expanded, with_patches)
    return recomputation.recomputing(ordering.as_one(expanded, _fusible))


def _fusible(graph: ir.Graph) -> ir.Graph:
    return selections.selecting(masks.unmasked(graph))
