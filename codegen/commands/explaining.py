"""An operator in words: for `explain`, and for the reference in the docs."""

from __future__ import annotations

import re
import textwrap

from codegen.analyse.model import Operator, Table
from codegen.commands.comparing import facts, saved_values
from codegen.diagnostics import InputError, nearest
from codegen.emit import layout, rendering
from codegen.emit.formatting import format_code
from codegen.lower.naming import Names
from codegen.lower.sections import quoted, quoted_derivative

_FORWARD_MODES = {
    "formula": "from `result`",
    "linear": "the operator itself, applied to the tangents",
    "pointwise": "the gradient formulas, with a tangent for `grad`",
    "transpose": "the gradient formulas, transposed",
}


def explain(table: Table, name: str) -> str:
    name = re.sub(r"^(linalg|fft|special)\.", r"\1_", name.removeprefix("nn.functional."))
    found = [op for op in table.operators if name in _spellings(op)]
    if not found:
        known = {spelling for op in table.operators for spelling in _spellings(op)}
        raise InputError(
            f"{table.path} has no operator `{name}`; {nearest(name, known, 'for a pack, name its table too')}"
        )
    module = layout.ModuleLayout(table, Names(table))
    return "\n\n".join(_explained(operator, module) for operator in found)


def _spellings(operator: Operator) -> list[str]:
    classes = [operator.backward.class_name] if operator.backward else []
    return [operator.schema.name, operator.schema.full_name, *operator.entry.aliases, *classes]


def _explained(operator: Operator, module: layout.ModuleLayout) -> str:
    lines = [f"{operator.entry.name.span.source.path}:{operator.entry.name.span.line + 1}"]
    for key, value in facts(operator).items():
        lines.append(
            f"  {key}: |\n{textwrap.indent(value, '    ')}"
            if "\n" in value
            else f"  {key}: {value}"
        )
    lines += ["", *_saving(operator), "", "Generated code:", ""]
    laid_out = module.operator(operator)
    code = format_code(rendering.render_template("operator.py.j2", op=laid_out))
    return "\n".join([*lines, code, "", "\n    ".join(laid_out.record)])


def _saving(operator: Operator) -> list[str]:
    backward = operator.backward
    if backward is None:
        reason = (
            "the operators in its composite save what they need"
            if operator.composite
            else "it has no gradient"
        )
        return [f"Saves nothing: {reason}."]
    lines = [
        f"Saves {value} if the gradient of {' or '.join(inputs)} is wanted, since that formula reads its values."
        for value, inputs in backward.saves
    ] or ["Saves no values."]
    if backward.notes:
        lines.append(f"Keeps the options and metadata {', '.join(backward.notes)}.")
    return [*lines, f"Forward mode: {_FORWARD_MODES[backward.forward_mode]}."]


def reference(table: Table) -> str:
    """The page that lists every operator with its formulas and what it saves."""
    families: dict[str, list[dict[str, object]]] = {}
    for operator in table.operators:
        entry = operator.entry
        formulas = [
            line for derivative in entry.derivatives for line in quoted_derivative(derivative)
        ]
        if entry.composite and not formulas:
            formulas = list(quoted("composite", entry.composite))
        saves = [
            f"`{value}` for {' and '.join(f'`{i}`' for i in inputs)}"
            for value, inputs in saved_values(operator).items()
        ]
        note = f"Saves {'; '.join(saves) or 'no values'}." if operator.backward else ""
        row = {
            "schema": entry.schema,
            "formulas": formulas,
            "text": f"{entry.doc or ''} {note}".strip(),
        }
        families.setdefault(entry.family, []).append(row)
    return rendering.render_template("reference.md.j2", families=families)
