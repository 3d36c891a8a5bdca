"""An entry's derivatives to a Backward: what it saves, and how each mode runs it."""

from __future__ import annotations

import ast
from typing import Any

from codegen import trees
from codegen.analyse import forwards
from codegen.analyse.model import Backward, Gradient
from codegen.analyse.saving import analyse_gradient
from codegen.check import resolving
from codegen.check.catalog import Catalog
from codegen.check.kinds import kind_of
from codegen.check.marks import entries_of, is_conjugate, is_marked
from codegen.diagnostics import Report
from codegen.parse.entry import Entry
from codegen.trees import Block


def analyse_backward(
    entry: Entry, class_name: str, kind: tuple[str, ...], catalog: Catalog, report: Report
) -> Backward | None:
    gradients = _gradients(entry, catalog, report)
    tangent = _tangent(entry, catalog, report)
    if not gradients:
        return None
    counts = [f"len({argument.name})" for argument in entry.inputs if argument.is_list]
    notes = tuple(sorted({*counts, *(note for gradient in gradients for note in gradient.notes)}))
    is_diagonal = "pointwise" in kind and not entry.has_several_grads and not counts
    refuses = any(derivative.refusal is not None for derivative in entry.derivatives)
    if tangent is not None:
        forward_mode = "formula"
    elif ("linear" in kind or "view" in kind) and not refuses:
        forward_mode = "linear"
    else:
        forward_mode = "pointwise" if is_diagonal else "transpose"
    blockwise = (
        is_diagonal
        and entry.schema.returns_one
        and not any(note.endswith(".shape") for note in notes)
        and all(_suits_blocks(node, catalog) for g in gradients for node in trees.walk(g.body))
    )
    saves = _saves(entry, gradients)
    return Backward(
        class_name=class_name,
        gradients=gradients,
        saves=saves,
        notes=notes,
        copies=tuple(name for name, _ in saves if name in entry.copies),
        blockwise=blockwise,
        assumes_real=not (entry.complex and _only_moves_values(kind, gradients)),
        forward_mode=forward_mode,
        tangent=tangent,
    )


def _only_moves_values(kind: tuple[str, ...], gradients: tuple[Gradient, ...]) -> bool:
    """Views and patches have no conjugate to drop, so their NumPy body serves complex values."""
    nodes = trees.walk([statement for gradient in gradients for statement in gradient.body])
    has_patch = any(entry.patch for node in nodes for entry in entries_of(node))
    return ("view" in kind or has_patch) and not any(map(is_conjugate, nodes))


def _gradients(entry: Entry, catalog: Catalog, report: Report) -> tuple[Gradient, ...]:
    gradients, mistakes = [], len(report.diagnostics)
    for derivative in entry.derivatives:
        if derivative.refusal is not None:
            gradients.append(Gradient(derivative, (), (), (), opaque_in_grad=False))
            continue
        with report:
            body = resolving.resolve_gradient(derivative, entry, catalog, report)
            gradients.append(analyse_gradient(derivative, _laid_out(body, entry), entry, catalog))
    if len(report.diagnostics) == mistakes:
        resolving.check_grads_used(entry, report)
    return tuple(gradients)


def _laid_out(body: Block, entry: Entry) -> Block:
    """Under `contiguous: true`, a formula's opaque calls get C-ordered arrays too."""

    def rewrite(node: Any) -> Any:
        node = trees.rebuilt(node, rewrite)
        if is_marked(node, "opaque"):
            node = trees.copied(node)
            node.func = trees.call("rt.Contiguous", node.func)
        return node

    return tuple(map(rewrite, body)) if entry.contiguous else body


def _tangent(entry: Entry, catalog: Catalog, report: Report) -> Block | None:
    if entry.tangent is None:
        return None
    if entry.derivatives:
        with report:
            return _laid_out(resolving.resolve_tangent(entry, catalog, report), entry)
    elif entry.forward is None:
        message = "`result` needs gradient formulas beside it"
        report.add(entry.tangent.text.whole, message, "remove it")
    return None


def _saves(
    entry: Entry, gradients: tuple[Gradient, ...]
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Each value that is read, in schema order, with the inputs whose formulas read it."""
    readers: dict[str, tuple[str, ...]] = dict.fromkeys(entry.schema.names, ())
    for gradient in gradients:
        for name in gradient.values:
            readers[name] += gradient.derivative.inputs
    return tuple((name, inputs) for name, inputs in readers.items() if inputs)


def _suits_blocks(node: ast.AST, catalog: Catalog) -> bool:
    """Whether this step of a formula gives the same on each part of its arrays as on the whole."""
    match node:
        case ast.Attribute(_, "dtype"):
            return True
        case ast.Subscript(value) | ast.Attribute(value):
            return not kind_of(value).is_tensor
        case ast.BinOp(op=ast.MatMult()):
            return False
    if is_marked(node, "opaque"):
        return False
    return is_conjugate(node) or all(_is_by_element(entry, catalog) for entry in entries_of(node))


def _is_by_element(entry: Entry, catalog: Catalog) -> bool:
    if entry.sharding == "like":  # It fills the shape of its input.
        return not entry.schema.is_random
    imports = catalog.home(entry).imports
    return "pointwise" in entry.kind and not forwards.walks_own_blocks(entry, imports)
