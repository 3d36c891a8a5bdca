"""What a package's `__init__` tells type checkers and the runtime of each module."""

from __future__ import annotations

from dataclasses import dataclass, field

from codegen.analyse.model import Table
from codegen.check.catalog import Claim
from codegen.lower.naming import Names, overload_name, parameter_names


@dataclass(frozen=True)
class ModuleIndex:
    """Lines are filled within each module, so that a new operator disturbs only a few."""

    name: str
    imported: list[str] = field(default_factory=list)  # The items of an import statement.
    public: list[str] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)  # As `runtime.pack.Pack` takes them.
    overloads: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    ufuncs: list[str] = field(default_factory=list)  # The items of a dict.

    def add_function(self, name: str, attribute: str, is_method: bool) -> None:
        is_public = not name.startswith("_")
        self.imported.append(name if is_public and name == attribute else f"{attribute} as {name}")
        self.public.extend([name] * is_public)
        self.functions.append(_item(name, attribute))
        self.methods.extend([name] * is_method)


def index(table: Table, names: Names) -> list[ModuleIndex]:
    modules = {group.module: ModuleIndex(group.module) for group in names.groups}
    claims = table.catalog.claims().values()
    for group in sorted(names.groups, key=lambda group: group.name):
        module = modules[group.module]
        for name in (group.name, *group.aliases):
            if group.entries:
                module.add_function(name, group.function, group.is_method)
            if group.in_place:
                module.add_function(f"{name}_", group.in_place_function, group.is_method)
        for entry in group.entries:
            function = names.of[entry].function
            if entry.schema.overload:
                module.overloads.append(_item(overload_name(entry), function))
            for claim in (claim for claim in claims if claim.entry is entry):
                place = (f"{group.module}.{function}", *_order(claim, table))
                item = f"{table.imports.spelling(claim.function)!r}: {place!r}"
                module.ufuncs.append(item.replace("'", '"'))
    return [modules[name] for name in sorted(modules)]


def _item(name: str, attribute: str) -> str:
    return name if name == attribute else f"{name}={attribute}"


def _order(claim: Claim, table: Table) -> tuple[str, ...]:
    """The entry's parameter for each of the ufunc's places, if their orders differ."""
    positional = tuple(a.name for a in claim.entry.schema.arguments if not a.keyword_only)
    if claim.order == positional[: len(claim.order)]:
        return ()
    first = parameter_names(claim.entry, table.catalog).get("self", "self")
    return tuple(first if name == "self" else name for name in claim.order)
