"""Writes `_derived.py`: the derivatives that a table leaves to the compiler."""

from __future__ import annotations

import ast
import contextlib
import itertools
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codegen import trees
from codegen.analyse.deriving import ROLES, function_name
from codegen.analyse.forwards import is_elementwise
from codegen.analyse.model import Operator, Table
from codegen.diagnostics import Mistake, Report, printable
from codegen.emit import compiled
from codegen.emit.rendering import module_text, render_template
from codegen.parse.entry import Entry
from codegen.parse.imports import ALWAYS, DERIVED, beside, imports_in
from codegen.parse.schema import REQUIRED

# Without samples, these are tried: the number of axes of the first tensor, and of the others.
_RANKS = ((1, 1), (2, 2), (0, 0), (3, 3), (1, 0), (2, 0), (2, 1))
_MOST_TRIES = 12
_HINT = "simplify that part, or write this entry's formulas"


@dataclass
class Derived:
    """What the template lays out for one entry."""

    entry: Entry
    is_elementwise: bool
    # Each kind of call, with the names of the functions for each role: a plain one, a careful one.
    forms: list[tuple[tuple[str, ...], dict[str, list[str]]]] = field(default_factory=list)
    functions: dict[tuple[tuple[str, ...], str], str] = field(default_factory=dict)


def files(table: Table) -> dict[str, str]:
    operators = [operator for operator in table.operators if operator.entry.derived]
    if not operators:
        return {}
    compiler, report, found = compiled.derivatives(), Report(), []
    library = compiler.Library()
    # The pack's own code says what kind of call a sample is.
    support = {"np": table.imports.value("np")}
    exec(render_template("derived.py.j2", entries=[]), support)
    with beside(table.imports.folder), warnings.catch_warnings(action="ignore"):
        for operator in operators:
            with report, _as_function(operator, table) as function:
                found.append(
                    _Deriver(operator.entry, table, compiler, library, support).run(function)
                )
    report.raise_if_any()
    statements, helpers = library.text
    imports = [*ALWAYS, *imports_in(ast.parse("\n".join(statements)))]
    body = render_template("derived.py.j2", entries=found, function_name=function_name)
    doc = "The derivatives that were derived from the table's `forward`s, for inputs of every size."
    return {f"{DERIVED.name}.py": module_text(doc, f"{body}\n{helpers}", imports)}


@contextlib.contextmanager
def _as_function(operator: Operator, table: Table) -> Iterator[Callable[..., Any]]:
    """The front end reads a function's source, so the `forward` is put in a file."""
    assert operator.entry.forward is not None
    body, names = operator.entry.forward.body, [a.name for a in operator.schema.arguments]
    scope = {x: table.imports.value(x) for x in trees.names_in(body) if x in table.imports}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "forward.py"
        lines = [f"def forward({', '.join(names)}):", *trees.lines(body)]
        path.write_text("\n    ".join(lines) + "\n", encoding="utf-8")
        scope["__name__"] = "forward"
        exec(compile(path.read_text(encoding="utf-8"), path, "exec"), scope)
        yield scope["forward"]


class _Deriver:
    def __init__(
        self, entry: Entry, table: Table, compiler: Any, library: Any, support: Any
    ) -> None:
        assert entry.derived is not None
        self.entry, self.table, self.compiler, self.library = entry, table, compiler, library
        self.key, self.inputs = entry.derived
        self.notes: dict[str, None] = {}
        self.support, self.derived = support, Derived(entry, is_elementwise(entry, table.imports))

    def run(self, function: Callable[..., Any]) -> Derived:
        entry, failure = self.entry, None
        texts = {sample.value: sample for sample in entry.samples} or dict.fromkeys(self.guesses())
        for is_complex, text in itertools.product(sorted({False, entry.complex}), texts):
            try:
                arguments = self.arguments(text, is_complex)
                fixed = self.add_any(function, arguments)
            except Exception as error:  # The author's code may raise anything.
                reason = " ".join(re.sub(r", at \S*forward\.py:\d+", ", in", str(error)).split())
                message = f"the derivative cannot be derived on `{text}`: {reason or repr(error)}"
                failure = failure or Mistake(self.key.whole, message, _HINT)
                if texts[text]:
                    raise Mistake(self.key.whole, message, _HINT) from error
                continue
            for other in _neighbours(arguments, fixed):
                with contextlib.suppress(Exception):
                    self.add(function, other, fixed)
        if not self.derived.forms:
            assert failure is not None
            raise failure
        for line in self.notes:
            note = f"the derivative holds only for the samples' sizes in `{printable(line)}`"
            print(f"{self.key.span}: note: {note}", file=sys.stderr)
        return self.derived

    def add_any(self, function: Callable[..., Any], arguments: dict[str, Any]) -> tuple[str, ...]:
        """Adds the call with as few of its ints fixed as may be, and gives those."""
        ints = [name for name, value in arguments.items() if type(value) is int]
        *some, every = [x for n in range(len(ints) + 1) for x in itertools.combinations(ints, n)]
        for fixed in some[:_MOST_TRIES]:
            with contextlib.suppress(ValueError):
                return self.add(function, arguments, fixed)
        return self.add(function, arguments, every)

    def guesses(self) -> Iterator[str]:
        arguments = self.entry.schema.arguments
        for argument in arguments:
            if not argument.is_tensor and argument.default is REQUIRED:
                if argument.type not in ("float", "int", "bool"):
                    message = f"`{argument.name}` has no default, so the entry needs `samples`"
                    raise Mistake(self.key.whole, message, "give one for each kind of call")
        options = {"float": "0.5", "int": "2", "bool": "False"}
        for first, other in _RANKS[:1] if self.derived.is_elementwise else _RANKS:
            ranks = itertools.chain([first], itertools.repeat(other))
            yield ", ".join(
                (
                    f"{a.name}=rand({', '.join('3' * next(ranks))})"
                    if a.is_tensor
                    else f"{a.name}={options[a.type]}"
                )
                for a in arguments
                if a.is_tensor or a.default is REQUIRED
            )

    def arguments(self, text: str, is_complex: bool) -> dict[str, Any]:
        """A sample's values, as `forward` is given them."""
        from codegen.commands.verification import samples

        given = samples.as_arrays(text, self.entry, self.table.imports, is_complex)
        values = list(given.values())
        if self.derived.is_elementwise:
            values = self.support["_flattened"](values)[0]
        return dict(zip(given, values, strict=True))

    def add(
        self, function: Callable[..., Any], arguments: dict[str, Any], fixed: tuple[str, ...]
    ) -> tuple[str, ...]:
        entry, derived = self.entry, self.derived
        kind_of, as_kind = self.support["_kind_of"], self.support["_as_kind"]
        kinds = tuple(repr(x) if name in fixed else kind_of(x) for name, x in arguments.items())
        given = dict(zip(arguments, map(as_kind, kinds, arguments.values()), strict=True))
        outputs = [name in entry.differentiable_outputs for name in entry.schema.outputs]
        call = self.compiler.traced(function, given, self.inputs, outputs)
        self.notes |= dict.fromkeys(self.compiler.fixed_lengths(call))
        roles: dict[str, list[str]] = {}
        for role, careful in itertools.product(ROLES, (False, True)):
            try:
                names, body = self.library.written(call, role, careful)
            except (ValueError, RuntimeError) as error:
                if role == ROLES[0] and not careful:
                    raise
                if careful:
                    continue
                reason = f"the {role} of {entry.schema.name} is not implemented: {error}"
                names, body = ["*_"], f"    raise NotImplementedError({reason!r})"
            number = f"_{len(derived.forms) + 1}" * bool(derived.forms)
            name = f"_{function_name(entry, role)}{'_with_zeros' * careful}{number}"
            name = derived.functions.setdefault((tuple(names), body), name)
            roles[role] = list(dict.fromkeys([*roles.get(role, ()), name]))
        if (kinds, roles) not in derived.forms:
            derived.forms.append((kinds, roles))
        return fixed


def _neighbours(arguments: dict[str, Any], fixed: tuple[str, ...]) -> list[dict[str, Any]]:
    """The same call with each other value of its flags, and of the ints that may name an axis."""
    rank = max((getattr(value, "ndim", 0) for value in arguments.values()), default=0)
    choices = {name: [x, not x] for name, x in arguments.items() if type(x) is bool}
    for name in (name for name in fixed if -rank <= arguments[name] < rank):
        choices[name] = list(dict.fromkeys([arguments[name], *range(-rank, rank)]))
    others = itertools.islice(itertools.product(*choices.values()), 1, _MOST_TRIES)
    return [arguments | dict(zip(choices, values, strict=True)) for values in others]
