"""What a reviewer needs to know about the difference between two tables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from codegen.analyse.model import Operator, Table
from codegen.parse.keys import KEYS, SOFT_KEYS
from codegen.parse.syntax import Formula


@dataclass(frozen=True)
class Detail:
    what: str
    old: str | None = None
    new: str | None = None


@dataclass(frozen=True)
class Difference:
    verb: str
    name: str
    details: tuple[Detail, ...]


def saved_values(operator: Operator) -> dict[str, tuple[str, ...]]:
    return dict(operator.backward.saves) if operator.backward else {}


def facts(operator: Operator) -> dict[str, str]:
    """What an entry says, by key, however it was spelled."""
    entry = operator.entry
    flags = [output in entry.differentiable_outputs for output in entry.schema.named_results]
    rule, promoted = entry.promote or ("", ())
    fields = vars(entry.facts) | vars(entry)
    found: dict[str, object] = {
        key: fields.get(key) for key in ("name", "family", *KEYS, *SOFT_KEYS)
    } | {
        "name": entry.schema,
        "derive": bool(entry.derived),
        "output_differentiability": "" if all(flags) else str(flags).lower(),
        "promote": f"{rule}({', '.join(promoted)})" if promoted else rule,
        "ufunc": entry.ufuncs,
        "samples": "\n".join(sample.value for sample in entry.samples),
    }
    still = [a.name for a in entry.schema.tensors if entry.derivatives and a not in entry.inputs]
    formulas = {", ".join(d.inputs): d.formula for d in entry.derivatives} | {
        "result": entry.tangent
    }
    first = {key: found[key] for key in ("name", "family", "forward", "composite")}
    first |= dict.fromkeys(still, "non_differentiable") | ({} if entry.derived else formulas)
    rest = {key: value for key, value in found.items() if key not in first}
    return {key: _shown(value) for key, value in (first | rest).items() if value}


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_shown, value))
    return (
        value.normalised if isinstance(value, Formula) else "true" if value is True else str(value)
    )


def compare(old: Table, new: Table) -> list[Difference]:
    before, after = ({op.schema.full_name: op for op in table.stated} for table in (old, new))
    found = [
        Difference("removed", name, (Detail("name", old=str(op.schema)),))
        for name, op in before.items()
        if name not in after
    ]
    for name, operator in after.items():
        if details := tuple(_details(before.get(name), operator)):
            found.append(Difference("changed" if name in before else "added", name, details))
    imports = ["\n".join(sorted(map(str, table.imports.all[2:-1]))) for table in (old, new)]
    if imports[0] != imports[1]:
        found.append(
            Difference(
                "changed", "imports", (Detail("imports", *(text or None for text in imports)),)
            )
        )
    return found


def _details(old: Operator | None, new: Operator) -> Iterator[Detail]:
    before, after = facts(old) if old else {}, facts(new)
    for key in {**after, **before}:
        if before.get(key) != after.get(key):
            yield Detail(key, before.get(key), after.get(key))
    had, has = saved_values(old) if old else {}, saved_values(new)
    for value in {**has, **had}:
        if value not in has:
            yield Detail(f"no longer saves {value}")
        elif had.get(value) != has[value]:
            yield Detail(f"now saves {value}, for the gradient of {' and '.join(has[value])}")
    if old and old.backward and new.backward and old.backward.class_name != new.backward.class_name:
        yield Detail(
            f"class renumbered from {old.backward.class_name} to {new.backward.class_name}"
        )


def _marked(detail: Detail) -> list[str]:
    sides = (("-", detail.old), ("+", detail.new))
    return [f"{sign} {line}" for sign, text in sides if text for line in text.split("\n")]


def as_text(differences: list[Difference]) -> str:
    lines = []
    for difference in differences:
        lines.append(f"{difference.verb} {difference.name}")
        for detail in difference.details:
            lines += [f"  {detail.what}", *(f"    {line}" for line in _marked(detail))]
    return "\n".join(lines)


def as_markdown(differences: list[Difference]) -> str:
    parts = []
    for difference in differences:
        parts.append(f"### {difference.verb.capitalize()} `{difference.name}`")
        code = "\n".join(
            line for d in difference.details if _marked(d) for line in (f"  {d.what}:", *_marked(d))
        )
        # A fence longer than any run of backticks inside keeps a user's text from ending it.
        fence = "`" * max([2, *map(len, re.findall("`+", code))]) + "`"
        parts += [f"{fence}diff\n{code}\n{fence}"] if code else []
        notes = [
            detail.what.replace("_", r"\_") for detail in difference.details if not _marked(detail)
        ]
        parts += ["\n".join(f"- {note[0].upper()}{note[1:]}." for note in notes)] if notes else []
    return "\n\n".join(parts)
