"""Identifiers for generated code, chosen so that no name in a table can clash with another."""

from __future__ import annotations

import ast
import builtins
import keyword
from collections.abc import Iterable
from dataclasses import dataclass

from codegen import trees
from codegen.analyse.model import Table
from codegen.check.catalog import Catalog
from codegen.parse.entry import Entry
from codegen.parse.imports import INTERNAL, OURS

# An argument with one of these names gets another.
_INTERNAL = frozenset((*OURS, *INTERNAL, "np", "math"))


@dataclass(frozen=True)
class EntryNames:
    function: str
    record: str
    forward: str
    composite: str
    on_arrays: str
    results: str


@dataclass(frozen=True)
class Group:
    """The entries of one name, with its in-place forms. They share a module."""

    name: str
    module: str
    entries: tuple[Entry, ...]
    in_place: tuple[Entry, ...]  # The entry that each overload of `name_` runs.
    function: str
    in_place_function: str
    aliases: tuple[str, ...]
    is_method: bool

    @property
    def all_entries(self) -> tuple[Entry, ...]:
        return tuple(dict.fromkeys((*self.entries, *self.in_place)))


class Names:
    """The module-level names of a whole package."""

    def __init__(self, table: Table) -> None:
        self.taken = {*_INTERNAL, *dir(builtins), *keyword.kwlist, *table.imports.by_name}
        self.taken |= {op.backward.class_name for op in table.operators if op.backward}
        by_name: dict[str, list[Entry]] = {}
        for operator in table.operators:
            by_name.setdefault(operator.schema.plain_name, []).append(operator.entry)
        self.public = {*table.catalog.by_name, *by_name}
        self.of: dict[Entry, EntryNames] = {}
        self.groups = [self._group(name, entries) for name, entries in by_name.items()]
        for group in self.groups:
            for entry in group.all_entries:
                self.of[entry] = self._entry(entry, group)

    def take(self, wish: str, suffix: str = "") -> str:
        name = trees.unused(wish + suffix if wish in self.taken else wish, self.taken)
        self.taken.add(name)
        return name

    def _group(self, name: str, entries: list[Entry]) -> Group:
        plain = [entry for entry in entries if not entry.schema.is_in_place]
        own = [entry for entry in entries if entry.schema.is_in_place]
        covered = [[argument.type for argument in entry.schema.arguments] for entry in own]
        inherited = [
            e
            for e in plain
            if "inplace" in e.variants and [a.type for a in e.schema.arguments] not in covered
        ]
        family = entries[0].family
        # Importing a module binds its name in the package, where it would hide an operator's.
        module = f"{family}_ops" if family in self.public or family in OURS else family
        return Group(
            name,
            module,
            tuple(plain),
            (*inherited, *own),
            self.take(name, "_op"),
            self.take(f"{name}_") if inherited or own else "",
            tuple(dict.fromkeys(alias for entry in entries for alias in entry.aliases)),
            any("method" in entry.variants for entry in entries),
        )

    def _entry(self, entry: Entry, group: Group) -> EntryNames:
        stem = overload_name(entry)
        if entry.schema.is_in_place:
            stem = f"{stem}_value".replace("__", "_")
            function = self.take(f"_{stem.lstrip('_')}")
        else:
            function = (
                group.function
                if len(group.entries) == 1
                else self.take(stem if entry.schema.overload else f"{stem}_default")
            )
        bare = stem.lstrip("_")
        camel = "".join(word.capitalize() for word in bare.split("_"))
        record = stem.upper() if bare[:1].isalpha() else f"OP{stem.upper()}"
        arguments = {argument.name for argument in entry.schema.arguments}
        return EntryNames(
            function,
            self.take(trees.unused(record, arguments), "_OPERATOR"),
            self.take(f"_{bare}_forward"),
            self.take(f"_{bare}_composite"),
            self.take(f"_{bare}_on_arrays"),
            self.take(f"{camel if camel[:1].isalpha() else 'Op' + camel}Result"),
        )


def overload_name(entry: Entry) -> str:
    schema = entry.schema
    return f"{schema.name}_{schema.overload.lower()}" if schema.overload else schema.name


def note_name(note: str) -> str:
    """A name for saved metadata, such as `self.shape` or `len(parts)`."""
    return f"{note[4:-1]}_count" if note.startswith("len(") else note.replace(".", "_")


def parameter_names(entry: Entry, catalog: Catalog) -> dict[str, str]:
    """The same for a public function. PyTorch's functions call their `self` argument `input`."""
    renames = local_names(entry, catalog)
    names = [argument.name for argument in entry.schema.arguments]
    is_ours = catalog.built_in is None and "self" in names and "input" not in names
    return {**renames, "self": "input"} if is_ours else renames


def local_names(entry: Entry, catalog: Catalog, body: Iterable[ast.AST] = ()) -> dict[str, str]:
    """New names for those arguments, outputs and variables that generated code cannot spell."""
    names = [*entry.schema.names, *trees.assigned_in(body)]
    renames: dict[str, str] = {}
    for name in names:
        if name in _INTERNAL or name in catalog.imports or name.startswith("__"):
            wish = f"{name.strip('_')}_"
            renames.setdefault(name, trees.unused(wish, {*names, *renames.values()}))
    return renames
