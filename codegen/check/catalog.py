"""The operators that a formula can call: its own table's, and the built-in ones."""

from __future__ import annotations

import ast
import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterable
from types import MethodType
from typing import Any, NamedTuple

from codegen.diagnostics import Mistake
from codegen.parse.entry import Entry
from codegen.parse.imports import Imports, root_name
from codegen.parse.syntax import Formula


def is_ufunc(value: object) -> bool:
    return type(value).__name__ == "ufunc"


def gives_floats(value: Any) -> bool:
    """Whether this is a ufunc that has no loop for integers."""
    return is_ufunc(value) and all(loop[-1] in "efdgFDGO" for loop in value.types)


class Claim(NamedTuple):
    """That a ufunc reaches an entry."""

    entry: Entry
    function: ast.expr
    order: tuple[str, ...]  # The argument in each of the ufunc's places.


class Catalog:
    def __init__(
        self,
        entries: Iterable[Entry],
        imports: Imports,
        built_in: Catalog | None,
        unreadable: Iterable[str] = (),
    ) -> None:
        self.entries, self.imports, self.built_in = tuple(entries), imports, built_in
        self.unreadable = frozenset(unreadable)
        self.own = frozenset(self.entries)
        self.by_name: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            if not entry.schema.is_in_place:
                self.by_name[entry.schema.name].append(entry)
        for entry in self.entries:
            for alias in entry.aliases:
                self.by_name.setdefault(alias, self.by_name[entry.schema.name])
        self.by_name = dict(self.by_name)
        # Each analysis of an entry that is made for the sake of its callers is kept here.
        self.memo: dict[Any, Any] = {}

    def function(self, name: str) -> list[Entry]:
        """The overloads of `name`. A pack's own come first, and it cannot see our private ones."""
        if name in self.by_name or self.built_in is None or name.startswith("_"):
            return self.by_name.get(name, [])
        return self.built_in.function(name)

    def method(self, name: str) -> list[Entry]:
        """For a method, the built-in operator wins."""
        built_in = self.built_in.function(name) if self.built_in and name[0] != "_" else []
        return built_in or self.function(name)

    def home(self, entry: Entry) -> Catalog:
        return self if entry in self.own or self.built_in is None else self.built_in

    def is_built_in(self, entry: Entry) -> bool:
        return self.home(entry).built_in is None

    def numpy_ufunc(self, entry: Entry) -> ast.expr | None:
        """The ufunc of NumPy's that an entry's `forward` calls."""
        claim = self.home(entry).claim(entry)
        return claim.function if claim and root_name(claim.function) == "np" else None

    def names(self) -> list[str]:
        theirs = self.built_in.names() if self.built_in else []
        return [*self.by_name, *(name for name in theirs if not name.startswith("_"))]

    def claim(self, entry: Entry, named: Formula | None = None) -> Claim | None:
        """The claim to a ufunc that the entry's `ufunc` names, or else that its `forward` calls."""
        names = tuple(argument.name for argument in entry.schema.arguments)
        try:
            function, order = (named.expression, names) if named else _called(entry)
        except Mistake:  # It is reported where the entry is analysed.
            return None
        if function is None or root_name(function) in names or entry.schema.is_in_place:
            return None
        if entry.schema.has_objects:
            return None
        ufunc = self.imports.lookup(function)
        if not is_ufunc(ufunc) or sorted(order) != sorted(names) or not entry.schema.tensors:
            return None
        return Claim(entry, function, order[: ufunc.nin])

    def claims(self) -> dict[Any, Claim]:
        """The claim that wins each ufunc."""
        # Whoever names a ufunc has imported its library, so no other need be loaded to find it.
        loaded = frozenset(
            item.name
            for item in self.imports.all
            if item.module in sys.modules or item.name == "np"
        )
        if ("ufuncs", loaded) not in self.memo:
            found: dict[Any, Claim] = {}
            # An overload that takes tensors everywhere serves every call, so it goes first.
            for entry in sorted(self.entries, key=_takes_scalar):
                for named in (None, *entry.ufuncs):
                    is_loaded = _first_word(named or entry.forward) in loaded
                    if is_loaded and (claim := self.claim(entry, named)):
                        found.setdefault(self.imports.lookup(claim.function), claim)
            self.memo["ufuncs", loaded] = found
        return self.memo["ufuncs", loaded]

    def replacement(self, function: object) -> Entry | None:
        """The first entry that `replaces` this function."""
        if "replaced" not in self.memo:
            named = [(e, formula.expression) for e in self.entries for formula in e.replaces]
            self.memo["replaced"] = [(e, node and self.imports.lookup(node)) for e, node in named]
        for entry, replaced in self.memo["replaced"] if callable(function) else ():
            # A bound method is a new object at each look.
            if replaced is function or (isinstance(function, MethodType) and replaced == function):
                return entry
        return None

    def wrapper(self, function: object, count: int) -> Entry | None:
        """A pack's entry whose `forward` only calls this function, on its `count` arguments."""
        for entry in self.entries if self.built_in and callable(function) else ():
            schema, names = entry.schema, tuple(a.name for a in entry.schema.arguments)
            is_whole = entry.inputs == schema.tensors and not schema.is_in_place
            if is_whole and entry.differentiable_outputs == tuple(schema.named_results):
                with contextlib.suppress(Mistake):  # It is reported where the entry is analysed.
                    called, order = _called(entry)
                    if called and order == names and len(names) == count:
                        if (
                            root_name(called) not in names
                            and self.imports.lookup(called) is function
                        ):
                            return entry
        return None

    def ufunc(self, value: object) -> Claim | None:
        built_in = self.built_in.ufunc(value) if self.built_in else None
        return built_in or self.claims().get(value)


def _takes_scalar(entry: Entry) -> bool:
    return any(a.base == "Scalar" and not a.keyword_only for a in entry.schema.arguments)


def _first_word(formula: Formula | None) -> str:
    return formula.text.value.lstrip().partition(".")[0].partition("(")[0] if formula else ""


def _called(entry: Entry) -> tuple[ast.expr | None, tuple[str, ...]]:
    match entry.forward and entry.forward.expression:
        case ast.Call(function, arguments, []) if all(isinstance(a, ast.Name) for a in arguments):
            return function, tuple(ast.unparse(argument) for argument in arguments)
    return None, ()
