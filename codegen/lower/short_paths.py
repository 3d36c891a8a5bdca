"""The short path of a public function: the code for plain, real, small tensors.

`runtime.dispatch.short_paths` does the same from an entry's record, in about a microsecond more.
So the path is written out only for the operators where that would show.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from codegen import trees
from codegen.analyse.model import Backward, Forward, Operator
from codegen.lower.filling import LINE_LENGTH, filled
from codegen.lower.naming import EntryNames
from codegen.lower.signatures import Signature
from codegen.parse.keys import FIXED_DTYPES
from codegen.parse.schema import Argument

_CONVERSIONS = {
    "int[]": "rt.ints",
    "ScalarType": "rt.scalar_type",
    "Generator": "rt.numpy_generator",
}
_TESTS = {
    "Scalar": "type({}) in rt.REAL_NUMBERS",
    **{t: f"type({{}}) is {t}" for t in ("int", "float", "bool", "str")},
}


_ROOM = LINE_LENGTH - 8  # For a statement in the function's `try`.


@dataclass(frozen=True)
class ShortPath:
    reads: tuple[str, ...]  # These raise AttributeError or TypeError for what is not plain.
    plain: str | None
    output: str
    value: str
    layout: str | None  # The call that lays the output out.
    condition: str | None  # When a node is needed.
    node: tuple[str, ...]  # The lines that return the output with a node behind it.
    result: str


def _assignments(values: Mapping[str, str], room: int) -> list[str]:
    """Up to three in a line, for which CPython builds no tuple."""
    groups: list[dict[str, str]] = []
    for name, value in values.items():
        merged = (groups[-1] if groups else {}) | {name: value}
        if 1 < len(merged) <= 3 and len(_assignment(merged)) <= room:
            groups[-1] = merged
        else:
            groups.append({name: value})
    return list(map(_assignment, groups))


def _assignment(values: Mapping[str, str]) -> str:
    return f"{', '.join(values)} = {', '.join(values.values())}"


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' if len(items) == 1 else ''})"


def short_path(
    operator: Operator, forward: Forward | None, names: EntryNames, signature: Signature
) -> ShortPath | None:
    """None if it is left to the runtime."""
    schema = operator.schema
    is_fused = operator.composite is not None and operator.backward is None
    if forward is None or is_fused or schema.has_objects or not schema.returns_one:
        return None
    rule, sharing = operator.promote or (None, ())
    promoted = [argument for argument in schema.tensors if argument.name in sharing]
    if rule in FIXED_DTYPES or (promoted and promoted[0].is_optional):
        return None
    lists = [a for a in schema.arguments if a.is_list and a.base != "int"]
    if not all(_is_plain_list(argument, operator) for argument in lists):
        return None
    is_written = bool(lists) or _is_cheap(operator, forward)  # The runtime's path takes no lists.
    return _Builder(operator, names, signature).path(forward) if is_written else None


def _is_cheap(operator: Operator, forward: Forward) -> bool:
    """Whether reading the record at each call would show in the loops that users write.

    It does not for a private entry, which serves a layer, a formula or SciPy and so has larger
    costs around it, unless that only moves data or does arithmetic. Nor does it for a whole
    algorithm without a derivative, such as a search or a random draw.
    """
    schema = operator.schema
    read = set(trees.names_in(forward.body)) - {"np", "math", *schema.names}
    types = [argument.type for argument in schema.arguments]
    is_public = not schema.name.startswith("_")
    if "pointwise" in operator.kind and types in (["Tensor"], ["Tensor", "Tensor"]):
        # For these the runtime's path costs only one more call.
        return is_public and operator.backward is not None and read <= {"kernels"}
    if "view" in operator.kind or "copy" in operator.kind or (forward.is_arithmetic and not read):
        return True
    return is_public and bool(operator.kind or operator.backward)


def _is_plain_list(argument: Argument, operator: Operator) -> bool:
    """Whether the short path can check this list by itself."""
    if not argument.is_tensor or "pointwise" in operator.kind:
        return False
    may_have_gaps = argument.type != "Tensor[]"
    if operator.promote and argument.name in operator.promote[1]:
        return not may_have_gaps and operator.promote == ("common", (argument.name,))
    return not (may_have_gaps and argument in operator.entry.inputs)


class _Builder:
    def __init__(self, operator: Operator, names: EntryNames, signature: Signature) -> None:
        self.signature, renames = signature, signature.renames
        self.operator, self.names, self.schema = operator, names, operator.schema
        self.local = {a.name: renames.get(a.name, a.name) for a in self.schema.arguments}
        taken = set(self.local.values())

        def new(wish: str) -> str:
            taken.add(name := trees.unused(wish, taken))
            return name

        self.arrays = {a.name: new(f"{a.name.lstrip('_')}_array") for a in self.schema.tensors}
        (output,) = self.schema.outputs
        self.output, self.view = new(renames.get(output, output)), new("view")
        self.optional = {a.name for a in self.schema.arguments if a.is_optional}
        self.lists = {a.name: a for a in self.schema.tensors if a.is_list}
        self.values = {output: self.output} | self.local | self.arrays

    def unless_absent(self, name: str, test: str) -> str:
        tested = self.arrays[name] if self.arrays.get(name, "?") in test else self.local[name]
        return f"({tested} is None or {test})" if name in self.optional else test

    def if_present(self, name: str, value: str) -> str:
        return (
            f"(None if {self.local[name]} is None else {value})" if name in self.optional else value
        )

    def options(self) -> tuple[dict[str, str], list[str]]:
        """The conversions and tests for what is not a tensor."""
        reads, tests = {}, []
        for argument in self.schema.arguments:
            name, kind = self.local[argument.name], argument.type.removesuffix("?")
            if kind in _CONVERSIONS:
                reads[name] = f"{_CONVERSIONS[kind]}({name})"
                tests += (
                    [] if argument.is_optional or kind == "Generator" else [f"{name} is not None"]
                )
            elif kind in _TESTS:
                tests.append(self.unless_absent(argument.name, _TESTS[kind].format(name)))
        return reads, tests

    def opening(
        self, reads: Mapping[str, str], tests: list[str]
    ) -> tuple[tuple[str, ...], str | None]:
        """The lines before the test for the short path, and that test."""
        tests = [
            *["out is None"] * self.signature.has_out,
            *["not spelling"] * self.signature.has_spellings,
            *tests,
        ]
        lines = _assignments(reads, _ROOM)
        if len(whole := " and ".join(tests)) <= _ROOM - len("if :"):
            return tuple(lines), whole or None
        first = filled(tests, " and ", _ROOM - len("plain = "))[0]
        rest = filled(tests[first.count(" and ") + 1 :], " and ", _ROOM - len("plain = plain and "))
        if not rest:
            return tuple(lines), first
        lines += [f"plain = {first}", *(f"plain = plain and {part}" for part in rest[:-1])]
        return tuple(lines), f"plain and {rest[-1]}"

    def path(self, forward: Forward) -> ShortPath:
        operator, backward = self.operator, self.operator.backward
        reads = {array: self.array(name) for name, array in self.arrays.items()}
        reads["record" if backward else "_"] = "rt.mode.record"
        conversions, tests = self.options()
        tests = [*self.dtype_tests(), *tests]
        if "pointwise" in operator.kind:
            sizes = [
                f"{array}.size" for name, array in self.arrays.items() if name not in self.optional
            ]
            tests += [f"{' + '.join(sizes)} < rt.LARGE"] if sizes else []
        inputs = [argument.name for argument in operator.entry.inputs]
        return ShortPath(
            *self.opening(reads | conversions, tests),
            output=self.output,
            value=self.computation(forward),
            layout=self.laid_out(*operator.entry.layout) if operator.entry.layout else None,
            condition=self.is_recorded(inputs) if backward else None,
            node=tuple(self.recording(backward, inputs)) if backward else (),
            result=self.returned(f"rt.wrap({self.output})"),
        )

    def laid_out(self, rule: str) -> str:
        models = [] if rule in ("rows", "columns") else self.arrays.values()
        return f"rt.lay_out({', '.join([repr(rule), self.output, *models])})"

    def array(self, name: str) -> str:
        if name in self.lists:
            return (
                f"rt.arrays_of({self.local[name]}{', gaps=True' * ('?' in self.lists[name].type)})"
            )
        read = "rt.addressable({})" if "view" in self.operator.kind else "{}._array"
        return self.if_present(name, read.format(self.local[name]))

    def edge(self, name: str) -> str:
        """True if the input requires grad."""
        if name in self.lists:
            return f"any(rt.edges_of({self.local[name]}))"
        return self.if_present(name, f"{self.local[name]}._edge")

    def is_recorded(self, inputs: list[str]) -> str:
        edges = " or ".join(map(self.edge, inputs))
        return f"record and ({edges})" if len(inputs) > 1 else f"record and {edges}"

    def dtype_tests(self) -> list[str]:
        rule, sharing = self.operator.promote or (None, ())
        inputs = [argument.name for argument in self.operator.entry.inputs]
        tests = [
            f"rt.are_plain({self.arrays[name]})"
            for name in self.lists
            if name in (*sharing, *inputs)
        ]
        single = [name for name in self.arrays if name not in self.lists]
        alike = [name for name in single if name in sharing]
        allowed = {name: "NOT_COMPLEX" for name in single if name in inputs and name not in alike}
        # Integers need no cast, unless the rule or a Python float says so.
        if alike and (rule == "float" or len(alike) < len(sharing)):
            allowed = {alike[0]: "REAL", **allowed}
        elif set(alike) & set(inputs) or (alike and rule == "real"):
            allowed = {alike[0]: "NOT_COMPLEX", **allowed}
        for name, dtypes in allowed.items():
            tests.append(self.unless_absent(name, f"{self.arrays[name]}.dtype in rt.{dtypes}"))
        for name in alike[1:]:
            tests.append(
                self.unless_absent(
                    name, f"{self.arrays[name]}.dtype == {self.arrays[alike[0]]}.dtype"
                )
            )
        return tests

    def computation(self, forward: Forward) -> str:
        if forward.is_arithmetic:
            given = {name: trees.name(self.values[name]) for name in self.local}
            return ast.unparse(trees.substituted(forward.body[0], given).value)
        function = ast.unparse(forward.ufunc) if forward.ufunc else self.names.forward
        call = f"{function}({', '.join(self.values[name] for name in self.local)})"
        return call if "view" in self.operator.kind else f"rt.fresh({call})"

    def recording(self, backward: Backward, inputs: list[str]) -> list[str]:
        """The lines that gather a node's parts, and return the result with that node behind it."""

        def saved(name: str, readers: tuple[str, ...]) -> str:
            """A value is saved only if a gradient that reads it is wanted."""
            value = self.values[name]
            value = f"rt.kept({value})" if name in backward.copies else value
            if set(readers) == set(inputs):
                return value
            needed = " or ".join(self.edge(reader) for reader in inputs if reader in readers)
            return f"{value} if {needed} else None"

        def recorded() -> str:
            return f"record({backward.class_name}, {self.output}, {', '.join(parts.values())})"

        edges = [
            f"*rt.edges_of({self.local[name]})" if name in self.lists else self.edge(name)
            for name in inputs
        ]
        parts = {
            "edges": _tuple(edges),
            "saved": _tuple([saved(name, readers) for name, readers in backward.saves]),
            "options": _tuple(list(map(self.note, backward.notes))),
        }
        while list(parts.values())[-1] == "()":
            parts.popitem()
        named: dict[str, str] = {}  # The longest parts, until the call fits in its line.
        for name in sorted(parts, key=lambda name: -len(parts[name])):
            if len(recorded()) > _ROOM - len("        return ") and parts[name] != "()":
                named[name], parts[name] = parts[name], name
        lines = _assignments({name: named[name] for name in parts if name in named}, _ROOM - 8)
        if "view" in self.operator.kind:
            return [*lines, f"{self.view} = {recorded()}", f"return {self.returned(self.view)}"]
        return [*lines, f"return {recorded()}"]

    def note(self, note: str) -> str:
        if note.startswith("len("):
            return f"len({self.values[note[4:-1]]})"
        name, _, field = note.partition(".")
        if not field:
            return self.values[name]
        if name in self.lists:
            return f"[None if each is None else each.{field} for each in {self.values[name]}]"
        value = f"{self.values[name]}.{field}"
        return (
            f"None if {self.values[name]} is None else {value}" if name in self.optional else value
        )

    def returned(self, tensor: str) -> str:
        if "view" not in self.operator.kind:
            return tensor
        source, *options = self.local.values()
        return f"rt.note_view({tensor}, {source}, {self.names.record}, {_tuple(options)})"
