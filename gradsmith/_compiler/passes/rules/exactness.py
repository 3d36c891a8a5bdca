"""The calls that give the same bits however they are compiled."""

from __future__ import annotations

from gradsmith._compiler import ir

_FREE = ir.Pattern("number | compute | extent | full | _spread")
_ROUNDED_ONCE = ir.Pattern(
    "add | sub | rsub | mul | neg | abs | square | sign | maximum | minimum | clamp | relu"
    " | lt | le | gt | ge | eq | ne | isnan | where.self"
)
_DIVIDING = ir.Pattern("div.Tensor | div.Scalar | reciprocal | sqrt")
_SQUARE = ir.Pattern("pow.Scalar(_, 2)")
RANGE = ir.Pattern("arange")


def effort(node: ir.Node) -> int | None:
    """How many additions an element takes, or None if a second run might round differently.

    A backward that mixed saved values with such ones could miss a tie, or take another branch.
    """
    if not isinstance(node, ir.Call) or node.has_effect or not node.outputs:
        return None
    kinds = {value.dtype.kind for value in (*node.operands, *node.outputs)}
    if _FREE.fits(node) or "view" in node.operator.kind:
        return 0
    if RANGE.fits(node) and kinds == {"i"}:  # A loop over it is a counter.
        return 0
    if ir.moves(node.operator):
        return 1
    if "c" in kinds or node.operator.is_users:
        return None
    if _ROUNDED_ONCE.fits(node) or _SQUARE.fits(node):
        return 1
    if _DIVIDING.fits(node):
        return 8
    return 1 if "pointwise" in node.operator.kind and "f" not in kinds else None
