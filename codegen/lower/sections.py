"""What every generated body is made of: quoted formulas, declarations and lines of code."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codegen import trees
from codegen.check import kinds
from codegen.check.marks import is_marked
from codegen.parse.entry import Derivative
from codegen.parse.syntax import Formula, always_returns


@dataclass(frozen=True)
class Function:
    """A private function, under the formula that it comes from."""

    name: str
    parameters: tuple[str, ...]
    code: tuple[str, ...]
    quote: tuple[str, ...] = ()
    decorator: str | None = None

    @property
    def annotated(self) -> list[str]:
        """Its parameters, of which one may be `*`, and any other may be `name=default`."""
        parts = [parameter.partition("=") for parameter in self.parameters]
        return [
            name if name == "*" else f"{name}: Any = {default}" if default else f"{name}: Any"
            for name, _, default in parts
        ]


@dataclass(frozen=True)
class Section:
    """Code that runs if `condition` holds, under the formula that it comes from."""

    condition: str | None
    quote: tuple[str, ...]
    code: tuple[str, ...]


@dataclass(frozen=True)
class Body:
    prologue: tuple[str, ...]
    sections: tuple[Section, ...]
    result: str | None

    def unquoted(self) -> Body:
        """The same, for a second body: each formula stands above its code in the first."""
        return replace(self, sections=tuple(replace(s, quote=()) for s in self.sections))


def quoted(key: str, formula: Formula) -> tuple[str, ...]:
    lines = formula.normalised.split("\n")
    if len(lines) == 1:
        return (f"{key}: {lines[0]}",)
    return (f"{key}:", *(f"    {line}" for line in lines))


def quoted_derivative(derivative: Derivative) -> tuple[str, ...]:
    return quoted(", ".join(derivative.inputs), derivative.formula)


def declarations(body: Sequence[ast.stmt], parameters: Sequence[str] = ()) -> list[str]:
    """Annotations for the variables whose type mypy would take from one assignment of several."""
    counts: Counter[str] = Counter()
    for node in trees.walk(body):
        if isinstance(node, ast.For):
            counts.update(trees.assigned_in(node.target))
        elif isinstance(node, ast.Assign):
            kind = kinds.kind_of(node.value)
            is_vague = kind is kinds.NONE or (kind.name == "list" and not kind.holds_tensor)
            counts.update(trees.assigned_in(node.targets) * (1 + is_vague))
    exempt = (*parameters, "_")
    return [f"{name}: Any" for name, count in counts.items() if count > 1 and name not in exempt]


def unpacking(names: Sequence[str], source: str) -> list[str]:
    if len(names) == 1:
        return [f"({names[0]},) = {source}"]
    return [f"{', '.join(names)} = {source}"] if names else []


def renamed_variables(node: Any, renames: dict[str, str]) -> Any:
    """Rename the formula's own variables, but not the `ops`, `rt` or `len` that resolving put in."""
    if not isinstance(node, ast.Name):
        return trees.rebuilt(node, lambda child: renamed_variables(child, renames))
    return trees.renamed(node, renames) if is_marked(node, "value_kind") else node


def without_returns(
    body: list[ast.stmt],
    deliver: Callable[[ast.expr], ast.stmt],
    is_direct: bool,
    in_loop: bool = False,
) -> list[ast.stmt]:
    """The block with `deliver` in place of each `return`.

    Unless that is direct, and itself returns, what follows an early one moves to the other branch.
    """
    result: list[ast.stmt] = []
    for at, statement in enumerate(body):
        if isinstance(statement, ast.Return) and statement.value is not None:
            result.append(deliver(statement.value))
            return [*result, ast.Break()] if in_loop and not is_direct else result
        if not trees.has_return(statement):
            result.append(statement)
            continue
        rest = [] if is_direct or in_loop else body[at + 1 :]
        copy: Any = trees.copied(statement)
        is_loop = isinstance(statement, ast.For)
        taken = copy.body if is_loop or always_returns(copy.body) else [*copy.body, *rest]
        other = copy.orelse if always_returns(copy.orelse) else [*copy.orelse, *rest]
        copy.body = without_returns(taken, deliver, is_direct, in_loop or is_loop)
        copy.orelse = without_returns(other, deliver, is_direct, in_loop)
        result.append(copy)
        if rest:
            break
    return result
