"""Finds the syntax tree of a code object, and believes it only if it compiles to that code."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
import pickle
import warnings
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, Generic, TypeVar

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Scope = Definition | ast.ClassDef
Value = TypeVar("Value")
Node = TypeVar("Node", bound=ast.AST)


class ByCode(dict[int, Value], Generic[Value]):
    """A cache by `id(code)`, since equal code objects may come from different files."""

    def __init__(self) -> None:
        self._watches: dict[int, weakref.ref[CodeType]] = {}

    def keep(self, code: CodeType, value: Value) -> Value:
        self[id(code)] = value
        self._watches[id(code)] = weakref.ref(code, functools.partial(self.pop, id(code)))
        return value


@dataclass(frozen=True)
class Source:
    """One function as it was written. Its tree is shared: `tree()` gives a copy to change."""

    node: Definition
    scopes: tuple[Scope, ...]  # Those around it, outermost first.
    filename: str
    free: tuple[str, ...]
    flags: int
    imports: tuple[ast.stmt, ...] = ()  # The compiler treats imported names differently.

    @property
    def owner(self) -> str | None:
        """The class whose name mangles the private names in this function."""
        names = [scope.name for scope in self.scopes if isinstance(scope, ast.ClassDef)]
        return names[-1] if names else None

    def tree(self) -> Definition:
        return copied(self.node)

    def compiled(self, node: Definition) -> CodeType:
        """The code of `node`, were it to stand in this function's place."""
        inner = _bare(node)
        free: list[ast.expr] = [
            ast.Name(name, ast.Store()) for name in self.free if name != "__class__"
        ]
        elsewhere = (self.node.end_lineno or 0) + 1
        for scope in reversed(self.scopes):
            template = "class _: 0" if isinstance(scope, ast.ClassDef) else "def _(): 0"
            outer: Any = ast.increment_lineno(ast.parse(template).body[0], elsewhere)
            outer.name, outer.body = getattr(scope, "name", "_"), [inner]
            if free and not isinstance(scope, ast.ClassDef):
                outer.body.append(ast.fix_missing_locations(ast.Assign(free, ast.Constant(None))))
                free = []
            inner = outer
        module = ast.Module([*self.imports, inner], [])
        with warnings.catch_warnings(action="ignore"):  # The user has had these at import.
            code = compile(module, self.filename, "exec", self.flags, dont_inherit=True)
        key = _key(self.node)
        return next(c for c in nested_codes(code) if (c.co_name, c.co_firstlineno) == key)


_sources: ByCode[Source | None] = ByCode()
_parents: ByCode[Source] = ByCode()
_received: dict[tuple[str, int], dict[str, Source]] = {}


def source_of(code: CodeType, namespace: dict[str, Any] | None = None) -> Source | None:
    """`namespace` is the function's globals, whose loader may know a file that is not on disk."""
    if id(code) in _sources:
        return _sources[id(code)]
    if id(code) in _parents:
        return _sources.keep(code, _within(_parents[id(code)], code))
    found = _search(code, namespace)
    if found is None:  # The module may have been reloaded since its lines were read.
        linecache.checkcache(code.co_filename)
        found = _search(code, namespace)
    if found is None:
        sent = _received.get((code.co_name, code.co_firstlineno), {}).values()
        found = next((source for source in sent if _gives(source, code)), None)
    return _sources.keep(code, found)


def receive(sources: Iterable[Source]) -> None:
    """Take note of sources from another process. Each is still checked before it is believed."""
    for source in sources:
        _received.setdefault(_key(source.node), {})[ast.dump(source.node, False, True)] = source


def note_rewritten(code: CodeType, source: Source) -> None:
    """Functions inside a rewritten copy compile from no text, but their source is known."""
    for inner in (code, *nested_codes(code)):
        _parents.keep(inner, source)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_codes(constant)


def _search(code: CodeType, namespace: dict[str, Any] | None) -> Source | None:
    definitions, imports = _indexed("".join(linecache.getlines(code.co_filename, namespace)))
    flags = code.co_flags & __future__.annotations.compiler_flag
    for node, scopes in definitions.get((code.co_name, code.co_firstlineno), ()):
        # A notebook compiles each statement alone, and so without the imports beside it.
        for known in (imports, ()):
            source = Source(node, scopes, code.co_filename, code.co_freevars, flags, known)
            if _gives(source, code):
                return source
    return None


def _gives(source: Source, code: CodeType) -> bool:
    try:
        fresh = source.compiled(source.node)
    except SyntaxError:  # An edited file may name a nonlocal that the code has not.
        return False
    return fresh == code or _same_but_for_asserts(source.node, fresh, code)


def _within(parent: Source, code: CodeType) -> Source | None:
    spans = [_span(p) for p in code.co_positions() if None not in p and p[2:] != (0, 0)]
    for node, scopes in reversed(list(_definitions(parent.node, parent.scopes))):
        if _key(node) == (code.co_name, code.co_firstlineno):
            if not isinstance(node, ast.Lambda) or all(_covers(node, span) for span in spans):
                return Source(
                    node, scopes, parent.filename, code.co_freevars, parent.flags, parent.imports
                )
    return None


@functools.lru_cache(maxsize=32)
def _indexed(
    text: str,
) -> tuple[dict[tuple[str, int], list[tuple[Definition, tuple[Scope, ...]]]], tuple[ast.stmt, ...]]:
    """A file's functions by name and first line, and a statement for the names that it imports."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}, ()
    definitions: dict[tuple[str, int], list[tuple[Definition, tuple[Scope, ...]]]] = {}
    for node, scopes in _definitions(module, ()):
        definitions.setdefault(_key(node), []).append((node, scopes))
    names = [ast.alias(name) for name in sorted(set(_imported(module)) - {"*"})]
    return definitions, (ast.fix_missing_locations(ast.Import(names)),) if names else ()


def _definitions(
    root: ast.AST, around: tuple[Scope, ...]
) -> Iterator[tuple[Definition, tuple[Scope, ...]]]:
    stack = [(root, around)]
    while stack:
        node, scopes = stack.pop()
        if isinstance(node, Definition):
            yield node, scopes
        inside: Any = ()
        opened: Any = node
        if isinstance(node, Scope):
            inside = node.body if isinstance(node.body, list) else [node.body]
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            inside, opened = list(ast.iter_child_nodes(node)), ast.Lambda  # As good as a function.
        inner = set(map(id, inside))
        for child in ast.iter_child_nodes(node):
            stack.append((child, (*scopes, opened) if id(child) in inner else scopes))


def _imported(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.alias):
            yield (child.asname or child.name).partition(".")[0]
        elif not isinstance(child, Scope | ast.expr):
            yield from _imported(child)


def _key(node: Definition) -> tuple[str, int]:
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min(part.lineno for part in (node, *node.decorator_list))


def copied(node: Node) -> Node:
    """A deep copy, several times sooner than `copy.deepcopy` makes one."""
    return pickle.loads(pickle.dumps(node))


def _bare(node: Definition) -> ast.stmt:
    """A definition without what its surroundings evaluate, which is no part of its code."""
    bare: Any = copy.copy(node)
    bare.args = copied(node.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(bare.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(node, ast.Lambda):
        return ast.copy_location(ast.Expr(bare), node)
    bare.returns = None
    bare.decorator_list = [
        ast.copy_location(ast.Name("_", ast.Load()), d) for d in node.decorator_list
    ]
    return bare


Span = tuple[tuple[int, int], tuple[int, int]]


def _span(position: Any) -> Span:
    line, last_line, column, last_column = position
    return (line, column), (last_line, last_column)


def _covers(node: Any, span: Span) -> bool:
    return (node.lineno, node.col_offset) <= span[0] and span[1] <= (
        node.end_lineno,
        node.end_col_offset,
    )


def _same_but_for_asserts(node: Definition, fresh: CodeType, code: CodeType) -> bool:
    """pytest replaces each `assert` at import, with names that no program could spell."""
    names = (name for c in (code, *nested_codes(code)) for name in c.co_varnames)
    if not any(name.startswith("@") for name in names):
        return False
    asserts = [inner for inner in ast.walk(node) if isinstance(inner, ast.Assert)]

    def operations(root: CodeType) -> set[tuple[Span, str]]:
        found = set()
        for inner in (root, *nested_codes(root)):
            for step in dis.get_instructions(inner):
                is_jump = step.opcode in dis.hasjrel or isinstance(step.argval, CodeType)
                if step.argrepr and not is_jump and None not in (step.positions or [None]):
                    span = _span(step.positions)
                    if step.argval is not None and not any(_covers(a, span) for a in asserts):
                        found.add((span, step.argrepr.removeprefix("NULL + ")))
        return found

    return operations(fresh) == operations(code)
