"""The names that a function's code uses."""

import dis
import functools
import itertools
import types
from typing import Any, NamedTuple

_LOADS = ("LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD")
_PASSING = ("LOAD_CONST", "COPY", "BINARY_SUBSCR", "PRECALL", "PUSH_NULL", "LOAD_SMALL_INT")


class Reading(NamedTuple):
    """What one piece of code does with names."""

    names: frozenset[str]
    read: frozenset[str]  # Without those that it only counts in or appends to.
    globals: frozenset[str]
    imports: frozenset[str]


@functools.lru_cache(maxsize=4096)
def reading_of(code: types.CodeType) -> Reading:
    steps: list[Any] = [s for s in dis.get_instructions(code) if s.opname not in _PASSING]
    names, read = {*code.co_names, *code.co_freevars}, set()
    for step, following in itertools.pairwise(steps):
        counts = following.opname == "BINARY_OP" and following.argrepr.endswith("=")
        if step.opname in _LOADS and following.argval != "append":
            # In `count += 1`, and not in `total += count`, the name is where the statement starts.
            if not counts or step.positions.col_offset != following.positions.col_offset:
                read.add(step.argval)
    # A name may be given as text, to `getattr` for one.
    texts = {text for text in code.co_consts if type(text) is str and text.isidentifier()}
    if not names.isdisjoint(("getattr", "hasattr", "attrgetter")):
        names, read = names | texts, read | texts
    found = {step.argval for step in steps if step.opname.endswith(("_GLOBAL", "_NAME"))}
    imports = {step.argval for step in steps if step.opname == "IMPORT_NAME"}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            more = reading_of(inner)
            names, read, found = names | more.names, read | more.read, found | more.globals
            imports |= more.imports
    return Reading(frozenset(names), frozenset(read), frozenset(found), frozenset(imports))
