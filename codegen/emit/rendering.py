"""A Table to the text of each file of its package."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import jinja2

from codegen import trees
from codegen.analyse.loading import TEMPLATES
from codegen.analyse.model import Operator, Table
from codegen.check import replacing
from codegen.emit import indexing, layout, parallel
from codegen.emit.formatting import Formatter, format_code
from codegen.lower.filling import LINE_LENGTH, filled
from codegen.lower.naming import Group, Names
from codegen.parse.entry import Entry
from codegen.parse.imports import Import
from codegen.parse.packages import MARK

FORMAT = 2
# A pack with fewer entries is formatted afresh in one process, and leaves nothing behind.
_LARGE = 60
_OURS = (
    Import("Sequence", "collections.abc", "Sequence"),
    *(Import(name, "typing", name) for name in ("Any", "NamedTuple", "overload")),
    Import("rt", "runtime", "pack", aliased=True),
    Import("Tensor", "runtime.pack", "Tensor"),
)


def _escaped(text: str) -> str:
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _docstring(text: str) -> str:
    """A docstring whose value is this text, whatever is in it."""
    text = _escaped(text.replace("\\", "\\\\")).replace('"""', '\\"\\"\\"')
    return f'"""{text}\n"""' if "\n" in text or text.endswith('"') else f'"""{text}"""'


def _quoted(names: Iterable[str]) -> list[str]:
    return [f'"{name}"' for name in names]


def _rows(items: Iterable[str], indent: int) -> str:
    """The items of a bracketed list, with as many in each line as fit."""
    lines = filled((f"{item}," for item in items), " ", LINE_LENGTH - indent)
    return "\n".join(" " * indent + line for line in lines)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters.update(docstring=_docstring, comment=_escaped, literal=repr, rows=_rows)
    environment.filters.update(quoted=_quoted)
    environment.globals.update(mark=MARK)
    return environment


def render_template(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def module_text(doc: str, body: str, imports: Iterable[Import]) -> str:
    """A plain module, with those of the imports that its body uses."""
    sections = import_sections(dict.fromkeys(imports), set(trees.names_in(ast.parse(body))))
    return format_code(render_template("plain.py.j2", doc=doc, imports=sections, body=body))


def render(table: Table, may_cache: bool = True) -> dict[str, str]:
    """The text of each file, by name."""
    names = Names(table)
    operators = {operator.entry: operator for operator in table.operators}
    modules: dict[str, list[Group]] = {}
    for group in names.groups:
        modules.setdefault(group.module, []).append(group)
    jobs: dict[str, Callable[[Formatter], str]] = {"__init__.py": lambda _: _package(table, names)}
    jobs["_sources.py"] = lambda _: _sources(table, names)
    if any(entry.replaces for entry in operators):
        jobs["_replacements.py"] = lambda _: _replacements(table)
    if table.is_built_in:
        jobs["_methods.pyi"] = functools.partial(_method_stubs, table, names)
    for name in sorted(modules, key=lambda name: -len(modules[name])):
        jobs[f"{name}.py"] = functools.partial(_module, table, names, operators, modules[name])
    is_large = len(operators) >= _LARGE

    def run(name: str) -> str:
        with contextlib.closing(Formatter(is_large, may_cache)) as formatter:
            return jobs[name](formatter)

    texts = parallel.mapped(run, list(jobs)) if is_large else list(map(run, jobs))
    return dict(sorted(zip(jobs, texts, strict=True)))


def _module(
    table: Table,
    names: Names,
    operators: Mapping[Entry, Operator],
    groups: list[Group],
    formatter: Formatter,
) -> str:
    module = layout.ModuleLayout(table, names)
    texts, laid_out, choosers = [], [], []
    for group in groups:
        for entry in group.all_entries:
            laid_out.append(module.operator(operators[entry]))
            texts.append(render_template("operator.py.j2", op=laid_out[-1]))
        for chooser in module.choosers(group):
            choosers.append(chooser)
            texts.append(render_template("chooser.py.j2", chooser=chooser))
    texts += [
        render_template("function.py.j2", function=function) for function in module.borrowed()
    ]
    aliases = [f'{alias}="{g.name}"' for g in groups if g.entries for alias in g.aliases]
    index = layout.filled_call("OPERATORS = rt.by_name", ["globals()", *aliases])
    texts.append(
        render_template("records.py.j2", operators=laid_out, choosers=choosers, index=index)
    )
    pieces = formatter.format(texts)
    used = frozenset().union(*(piece.names for piece in pieces))
    head = render_template(
        "module.py.j2",
        family=groups[0].module,
        imports=import_sections((*_OURS, *table.imports.all), used),
        namespaces=[namespace for namespace in ("ops", "arrays") if namespace in used],
        has_overloads="overload" in used,
        unchecked=[] if table.is_built_in else _unchecked_rules(used),
    )
    return "\n\n".join(piece.text for piece in (*formatter.format([head]), *pieces))


def _unchecked_rules(used: frozenset[str]) -> list[str]:
    """The rules of ruff that hang on a user's own names, and on where their modules live."""
    applies = {"B905": "zip" in used, "E741": bool(used & {"l", "I", "O"}), "I001": True}
    return [rule for rule in applies if applies[rule]]


def import_sections(imports: Iterable[Import], used: Collection[str]) -> str:
    """The statements that bind the used names, in isort's order."""

    def section(item: Import) -> int:
        package = item.module.partition(".")[0]
        return 0 if package in sys.stdlib_module_names else 2 if package in ("runtime", "") else 1

    def order(item: Import) -> tuple[int, bool, str, str]:
        return section(item), item.attribute is not None, item.module.lower(), item.attribute or ""

    needed = sorted((item for item in imports if item.name in used), key=order)
    return "\n\n".join("\n".join(_import_lines(x)) for _, x in itertools.groupby(needed, section))


def _import_lines(items: Iterable[Import]) -> list[str]:
    lines: list[str] = []
    open_module = None  # The one whose `from` statement can take another name.
    for item in items:
        module = item.module if item.attribute and not item.aliased else None
        if module is not None and module == open_module:
            lines[-1] += f", {item.attribute}"
        else:
            lines.append(str(item))
        open_module = module
    return lines


def _package(table: Table, names: Names) -> str:
    return render_template(
        "package.py.j2",
        modules=indexing.index(table, names),
        format=FORMAT,
        replaces=any(entry.replaces for entry in table.catalog.entries),
        is_built_in=table.is_built_in,
    )


def _sources(table: Table, names: Names) -> str:
    module = layout.ModuleLayout(table, names)
    plain = [op for op in table.operators if op.entry.forward and not op.schema.has_objects]
    found = {op.schema.full_name: module.source(op) for op in plain}
    return render_template("sources.py.j2", sources=dict(sorted(found.items())))


def _replacements(table: Table) -> str:
    named = [(formula, entry) for entry in table.catalog.entries for formula in entry.replaces]
    used = trees.names_in([statement for formula, _ in named for statement in formula.body])
    replaced = [
        (formula.normalised, entry.schema.name, replacing.spellings(formula, entry, table.catalog))
        for formula, entry in named
    ]
    imports = import_sections(table.imports.all, used)
    return format_code(render_template("replacements.py.j2", imports=imports, replaced=replaced))


def _method_stubs(table: Table, names: Names, formatter: Formatter) -> str:
    texts = []
    for group in (group for group in names.groups if group.is_method):
        for suffix, entries in (("", group.entries), ("_", group.in_place)):
            # A method has those of its overloads that a Tensor can stand before.
            reachable = [entry for entry in entries if entry.schema.has_tensor_first]
            if signatures := [layout.signature_of(table, None, e, False) for e in reachable]:
                name, *aliases = (name + suffix for name in (group.name, *group.aliases))
                context = {"name": name, "aliases": aliases, "signatures": signatures}
                texts.append(render_template("method.pyi.j2", **context))
    members = [piece.text.partition("\n")[2] for piece in formatter.format(texts, is_stub=True)]
    return render_template("methods.pyi.j2", members=members)
