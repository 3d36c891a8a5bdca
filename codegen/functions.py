"""The function that users call: its signature, and its short path for plain real tensors."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from codegen import trees
from codegen.model import Entry, Forward, Operator
from codegen.naming import EntryNames
from codegen.schema import REQUIRED, Argument, Schema

_ANNOTATIONS = {
    "Tensor": "Tensor",
    "Scalar": "rt.Scalar",
    "int": "int",
    "float": "float",
    "bool": "bool",
    "str": "str",
    "ScalarType": "rt.DType",
    "Generator": "rt.Generator",
    "Index": "Any",
}
_CONVERSIONS = {
    "int[]": "rt.ints",
    "ScalarType": "rt.scalar_type",
    "Generator": "rt.numpy_generator",
}
_TESTS = {
    "Scalar": "type({}) in rt.REAL_NUMBERS",
    **{t: f"type({{}}) is {t}" for t in ("int", "float", "bool", "str")},
}


@dataclass(frozen=True)
class Signature:
    parameters: tuple[str, ...]
    returns: str
    renamed: tuple[tuple[str, str], ...]  # Each new name, and the one that callers use.
    values: str  # Every argument by position.
    passed: str  # Every argument as the function itself takes it.
    spread: str | None
    has_out: bool
    has_spellings: bool


@dataclass(frozen=True)
class ShortPath:
    reads: tuple[str, ...]  # These raise AttributeError or TypeError for what is not plain.
    plain: str
    computation: str  # A statement.
    condition: str | None  # When a node is needed.
    node: tuple[str, ...]
    recorded: str | None
    result: str | None


def _annotation(argument: Argument, entry: Entry) -> str:
    base = _ANNOTATIONS[argument.base]
    is_operand = "pointwise" in entry.kind and argument is not entry.schema.arguments[0]
    if argument.type.rstrip("?") == "Tensor" and (
        is_operand or argument.default not in (REQUIRED, None)
    ):
        return "rt.Operand"
    if argument.is_list:
        item = f"{base} | None" if "?[" in argument.type else base
        base = "rt.Ints" if argument.base == "int" else f"Sequence[{item}]"
    return f"{base} | None" if argument.is_optional else base


def returned(schema: Schema, names: EntryNames | None) -> str:
    if schema.returns_list:
        return "tuple[Tensor, ...]"
    if len(schema.returns) == 1:
        return "Tensor"
    if names is not None and has_named_results(schema):
        return names.results
    return f"tuple[{', '.join(['Tensor'] * len(schema.returns))}]"


def has_named_results(schema: Schema) -> bool:
    return len(schema.returns) > 1 and all(output.name for output in schema.returns)


def signature(
    entry: Entry, names: EntryNames | None, renames: dict[str, str], has_out: bool
) -> Signature:
    schema = entry.schema
    positional: list[str] = []
    keywords: list[str] = []
    passed = []
    given = {argument.name for argument in schema.arguments}
    has_spellings = "dim" in given and "axis" not in given
    required = [a.name for a in schema.arguments if a.default is REQUIRED and not a.keyword_only]
    for argument in schema.arguments:
        name = renames.get(argument.name, argument.name)
        default = (
            ""
            if argument.default is REQUIRED
            else f" = {ast.unparse(trees.literal(argument.default))}"
        )
        if has_spellings and argument.name == "dim" and required[-1:] == ["dim"]:
            default = " = rt.MISSING"  # It may come as `axis`.
        (keywords if argument.keyword_only else positional).append(
            f"{name}: {_annotation(argument, entry)}{default}"
        )
        passed.append(f"{name}={name}" if argument.keyword_only else name)
    returns = returned(schema, names)
    if has_out:
        keywords.append(
            f"out: {'Tensor' if returns == 'Tensor' else 'Sequence[Tensor]'} | None = None"
        )
    star = ["*more: int"] if schema.spread else ["*"] if keywords else []
    return Signature(
        (*positional, *star, *keywords, *(["**spelling: Any"] if has_spellings else [])),
        returns,
        tuple(
            (renames[a.name], a.name)
            for a in schema.arguments
            if a.name in renames and a.name != "self"
        ),
        ", ".join(renames.get(a.name, a.name) for a in schema.arguments),
        ", ".join(passed),
        renames.get(schema.spread.name, schema.spread.name) if schema.spread else None,
        has_out,
        has_spellings,
    )


def _tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' if len(items) == 1 else ''})"


def short_path(
    operator: Operator, forward: Forward | None, names: EntryNames, renames: dict[str, str]
) -> ShortPath | None:
    """None if every call must take the general path."""
    schema = operator.schema
    lists = [a for a in schema.arguments if a.is_list and a.base != "int"]
    sharing = operator.promote[1] if operator.promote else ()
    for argument in lists:
        is_promoted = argument.name in sharing
        has_gaps = argument.type != "Tensor[]" and (
            is_promoted or argument in operator.entry.inputs
        )
        is_mixed = is_promoted and operator.promote != ("common", (argument.name,))
        is_fused = operator.composite is not None and operator.backward is None
        if (
            not argument.is_tensor
            or has_gaps
            or is_mixed
            or is_fused
            or "pointwise" in operator.kind
        ):
            return None
    if forward is None:
        is_general = operator.promote or operator.entry.sharding or not schema.returns_one
        return None if is_general else _Builder(operator, names, renames).composite()
    if schema.returns_list or ("view" in operator.kind and not schema.returns_one):
        return None
    return _Builder(operator, names, renames).primitive(forward)


class _Builder:
    def __init__(self, operator: Operator, names: EntryNames, renames: dict[str, str]) -> None:
        self.operator, self.names, self.schema = operator, names, operator.schema
        self.local = {a.name: renames.get(a.name, a.name) for a in self.schema.arguments}
        taken = set(self.local.values())

        def new(wish: str) -> str:
            taken.add(name := trees.unused(wish, taken))
            return name

        self.arrays = {a.name: new(f"{a.name.lstrip('_')}_array") for a in self.schema.tensors}
        self.outputs = {name: new(renames.get(name, name)) for name in self.schema.outputs}
        self.optional = {a.name for a in self.schema.arguments if a.is_optional}
        self.lists = {a.name: a for a in self.schema.tensors if a.is_list}
        self.values = self.outputs | self.local | self.arrays

    def unless_absent(self, name: str, test: str) -> str:
        tested = self.arrays[name] if self.arrays.get(name, "?") in test else self.local[name]
        return f"({tested} is None or {test})" if name in self.optional else test

    def if_present(self, name: str, value: str) -> str:
        return (
            f"(None if {self.local[name]} is None else {value})" if name in self.optional else value
        )

    def options(self) -> tuple[list[str], list[str]]:
        """The conversions and tests for what is not a tensor."""
        reads, tests = [], []
        for argument in self.schema.arguments:
            name, kind = self.local[argument.name], argument.type.removesuffix("?")
            if kind in _CONVERSIONS:
                reads.append(f"{name} = {_CONVERSIONS[kind]}({name})")
                tests += (
                    [] if argument.is_optional or kind == "Generator" else [f"{name} is not None"]
                )
            elif kind in _TESTS:
                tests.append(self.unless_absent(argument.name, _TESTS[kind].format(name)))
        return reads, tests

    def composite(self) -> ShortPath:
        reads, tests = self.options()
        tensors = [
            self.unless_absent(a.name, f"isinstance({self.local[a.name]}, Tensor)")
            for a in self.schema.tensors
        ]
        call = f"return {self.names.composite}({', '.join(self.local.values())})"
        return ShortPath(
            tuple(reads), " and ".join([*tensors, *tests]) or "True", call, None, (), None, None
        )

    def primitive(self, forward: Forward) -> ShortPath:
        operator, backward = self.operator, self.operator.backward
        is_fused = backward is None and operator.composite is not None and bool(self.arrays)
        reads = [f"{array} = {self.array(name)}" for name, array in self.arrays.items()]
        reads.append(f"{'record' if backward or is_fused else '_'} = rt.mode.record")
        conversions, tests = self.options()
        tests = [*self.dtype_tests(), *tests]
        if "pointwise" in operator.kind:
            sizes = [
                f"{array}.size" for name, array in self.arrays.items() if name not in self.optional
            ]
            tests += [f"{' + '.join(sizes)} < rt.LARGE"] if sizes else []
        if is_fused:
            tests.append(f"not ({self.is_recorded(list(self.arrays))})")
        outputs = list(self.outputs.values())
        wrapped = [f"rt.wrap({output})" for output in outputs]
        condition = recorded = None
        node: list[str] = []
        if backward is not None:
            inputs = [argument.name for argument in operator.entry.inputs]
            condition = self.is_recorded(inputs)
            node, recorded = self.recording(inputs, wrapped)
        return ShortPath(
            (*reads, *conversions),
            " and ".join(tests) or "True",
            f"{', '.join(outputs)} = {self.computation(forward)}",
            condition,
            tuple(node),
            recorded,
            self.returned(wrapped),
        )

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
        alike = sorted(
            (name for name in single if name in sharing), key=lambda name: name in self.optional
        )
        if alike and alike[0] in self.optional:
            return ["False"]
        allowed = {name: "NOT_COMPLEX" for name in single if name in inputs and name not in alike}
        # Integers need no cast, unless the rule or a Python float says so.
        if alike and (rule == "float" or len(alike) < len(sharing)):
            allowed = {alike[0]: "REAL", **allowed}
        elif set(alike) & set(inputs):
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
        if len(self.outputs) > 1:
            return f"rt.fresh_each({call}, {len(self.outputs)})"
        return call if "view" in self.operator.kind else f"rt.fresh({call})"

    def recording(self, inputs: list[str], wrapped: list[str]) -> tuple[list[str], str]:
        backward = self.operator.backward
        assert backward is not None
        saved = []
        for name, readers in backward.saves:
            needed = " or ".join(self.edge(reader) for reader in inputs if reader in readers)
            value = self.values[name]
            if name in backward.copies:
                value = f"rt.kept({value})"
            saved.append(value if set(readers) == set(inputs) else f"{value} if {needed} else None")
        edges = [
            f"*rt.edges_of({self.local[name]})" if name in self.lists else self.edge(name)
            for name in inputs
        ]
        parts = {
            "edges": edges,
            "saved": saved,
            "options": (notes := list(map(self.note, backward.notes))),
        }
        lines = [f"{name} = {_tuple(items)}" for name, items in parts.items() if items]
        passed = ", ".join(
            [
                "edges",
                *(["saved" if saved else "()"] if saved or notes else []),
                *(["options"] if notes else []),
            ]
        )
        outputs = list(self.outputs.values())
        positions = [
            self.schema.outputs.index(name) for name in self.operator.entry.differentiable_outputs
        ]
        if len(positions) > 1:
            several = f"rt.record_several({backward.class_name}, {_tuple(outputs)}, {_tuple(list(map(str, positions)))}, {passed})"
            return lines, f"{self.names.record}.packed({several})"
        tensors = list(wrapped)
        tensors[positions[0]] = f"record({backward.class_name}, {outputs[positions[0]]}, {passed})"
        return lines, self.returned(tensors)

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

    def returned(self, tensors: list[str]) -> str:
        if "view" in self.operator.kind:
            source, *options = self.local.values()
            return f"rt.note_view({tensors[0]}, {source}, {self.names.record}, {_tuple(options)})"
        return (
            f"{self.names.results}({', '.join(tensors)})"
            if has_named_results(self.schema)
            else ", ".join(tensors)
        )
