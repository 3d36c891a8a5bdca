"""Writes a graph as the statements of a Python function on NumPy arrays.

What is common to a compiled function and an exported module is here. Each has a subclass that says
how to name things, and how to reach what has no literal.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.liveness import SLICE, Liveness
from gradsmith._compiler.backends.python.spelling import (
    ATOM,
    COMPARISON,
    INFIX,
    LOOSE,
    ON_FLOATS,
    SIGN,
    TIGHT,
    Text,
    called,
    dtype_name,
    infix,
    is_double,
    literal,
    number,
    scalar_work,
    subscript,
)
from gradsmith._compiler.backends.python.templates import Template, template_of
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.passes.rules.patches import PUT

_LONGEST = 64  # Characters of an expression that may still become part of another.
_SCALAR_WORK = 64


class Emitter:
    """One function. With `floats`, every double that has no axes is a Python float."""

    def __init__(self, nodes: Sequence[ir.Node]) -> None:
        self.floats = scalar_work(nodes) >= _SCALAR_WORK
        self.lines: list[str] = []
        self.indent = "    "
        self.texts: dict[ir.Value, Text] = {}
        self.pending: dict[ir.Value, None] = {}  # Expressions that wait to be part of another.

    def name(self, value: ir.Value | str) -> str:
        """A variable that has not been used yet."""
        raise NotImplementedError

    def foreign(self, thing: object) -> Text:
        """A constant, a dtype or a generator."""
        raise NotImplementedError

    def function(self, node: ir.Call) -> str:
        """The name of a function that is a call's `forward`."""
        raise NotImplementedError

    def template(self, node: ir.Call) -> Template | None:
        return template_of(node)

    def filled(self, node: ir.Call, template: Template, arguments: list[Any]) -> str:
        return template.code.format(*arguments)

    def special(self, node: ir.Call, life: Liveness, at: int) -> Text | None:
        """A better form of a call than its `forward`."""
        return None

    def may_inline(self, node: ir.Node, life: Liveness, nodes: Sequence[ir.Node], at: int) -> bool:
        return True

    def before(self, node: ir.Node) -> None:
        pass

    def after(self, node: ir.Node, life: Liveness, at: int) -> None:
        pass

    def write(self, line: str) -> None:
        self.lines.append(self.indent + line)

    def is_float(self, value: ir.Value) -> bool:
        return self.floats and is_double(value)

    def text(self, value: object) -> Text:
        """A value as it is held."""
        if not isinstance(value, ir.Value):
            return self.foreign(value)
        if value.constant is not None:
            return number(float(value.constant)) if self.is_float(value) else self.foreign(value)
        self.pending.pop(value, None)
        return self.texts[value]

    def array(self, value: object) -> Text:
        """A value as a kernel takes it."""
        text = self.text(value)
        is_float = isinstance(value, ir.Value) and self.is_float(value)
        return called("np.float64", text) if is_float else text

    def held(self, value: ir.Value) -> Text:
        """A value as a variable for it would hold it."""
        return self.text(value) if self.is_float(value) else self.array(value)

    def assign(self, value: ir.Value, text: Text) -> Text:
        name = self.texts[value] = Text(self.name(value), ATOM)
        self.write(f"{name} = {text}")
        return name

    def settle(self, values: Iterable[ir.Value | None] | None = None) -> None:
        """Give variables to waiting expressions, before something that they read is changed."""
        for value in list(self.pending if values is None else values):
            if value and value in self.pending:
                self.assign(value, self.text(value))

    def block(self, graph: ir.Graph, owned: Sequence[ir.Value] = ()) -> Liveness:
        """Write the nodes. The inputs must have their texts already."""
        life = Liveness(graph, owned)
        for at, node in enumerate(graph.nodes):
            self.before(node)
            if isinstance(node, ir.Loop):
                self._loop(node, life, at)
            elif isinstance(node, ir.Nested):
                self._branch(node)
            elif PUT.fits(node):
                self._put(node, life, at)
            elif not node.outputs:
                self.check(node, life)
            else:
                text = self._expression(node, life, at)
                if len(node.outputs) > 1 or node.operator.returns is not None:
                    self._unpack(node, text)
                elif (
                    life.uses[value := node.outputs[0]] == 1
                    and len(text.code) < _LONGEST
                    and text.rank != ATOM
                    and not node.is_random
                    and self.may_inline(node, life, graph.nodes, at)
                ):
                    self.texts[value], self.pending[value] = text, None
                else:
                    self.assign(value, text)
            self.after(node, life, at)
        return life

    def check(self, node: ir.Call, life: Liveness) -> None:
        arguments = [literal(argument, self.array) for argument in node.arguments]
        self.write(called(self.function(node), *arguments).code)

    def _unpack(self, node: ir.Call, text: Text) -> None:
        names = [self.name(value) for value in node.outputs]
        self.write(f"{', '.join(names)}{',' * (len(names) == 1)} = {text}")
        for value, name in zip(node.outputs, names, strict=True):
            self.texts[value] = Text(name, ATOM)
            if self.is_float(value):
                self.write(f"{name} = float({name})")

    def _expression(self, node: ir.Call, life: Liveness, at: int) -> Text:
        operator, value = node.operator, node.outputs[0]
        if operator is primitives.EXTENT:
            return Text(f"{self.text(node.arguments[0]):tight}.shape[{node.arguments[1]}]")
        if operator is primitives.COMPUTE:
            left, right = (literal(side, self.text) for side in node.arguments[::2])
            return Text(f"{left:tight} {node.arguments[1]} {right:tight}", LOOSE)
        template = self.template(node)
        if template is not None and len(set(template.used)) < len(template.used):
            self.settle(node.operands)
        if template is not None and template.ufunc and self.is_float(value):
            if all([is_double(v) or type(v) is ir.Size for v in node.operands]):
                return self._on_floats(node, template)
        text = self.special(node, life, at) or self._general(node, template, life)
        single = operator.returns is None
        return called("float", text) if single and self.is_float(value) else text

    def inputs(self, node: ir.Call, template: Template) -> list[Text]:
        """Those of a ufunc. A Python float is as good as a double wherever all are doubles."""
        doubles = all(
            [operand.dtype.char in "dD" or type(operand) is ir.Size for operand in node.operands]
        )
        has_array = any([v.constant is None and type(v) is ir.Value for v in node.operands])

        def operand(value: ir.Value) -> Text:
            if doubles and has_array and value.constant is not None and is_double(value):
                return number(float(value.constant))
            return self.text(value) if doubles else self.array(value)

        return [
            literal(item[0] if type(item) is tuple else node.arguments[item], operand)
            for item in template.inputs
        ]

    def _on_floats(self, node: ir.Call, template: Template) -> Text:
        name, inputs = template.ufunc, self.inputs(node, template)
        if name == "negative":
            return Text(f"-{inputs[0].at(TIGHT)}", SIGN)
        if name in INFIX and (name != "divide" or _is_nonzero(inputs[1].code)):
            return infix(inputs[0], *INFIX[name], inputs[1])
        if name in ON_FLOATS:
            return called(ON_FLOATS[name], *inputs)
        return called("float", called(f"np.{name}", *inputs))

    def _general(self, node: ir.Call, template: Template | None, life: Liveness) -> Text:
        operator, value = node.operator, node.outputs[0]
        if SLICE.fits(node) and node.operands[0].shape:
            whole, key = node.arguments
            part = f"{self.text(whole):tight}[{subscript(key, self.text)}]"
            return Text(f"{part}.copy()" if value in life.copied else part)
        if template is not None and template.ufunc:
            inputs = self.inputs(node, template)
            if not all(map(self._may_be_number, node.operands)):
                if template.ufunc == "negative":
                    return Text(f"-{inputs[0].at(TIGHT)}", SIGN)
                if template.ufunc in INFIX:
                    sign, rank = INFIX[template.ufunc]
                    if rank != COMPARISON or value.dtype.kind == "b":
                        return infix(inputs[0], sign, rank, inputs[1])
            return called(f"np.{template.ufunc}", *inputs)
        used = range(len(node.arguments)) if template is None else template.used
        arguments = [
            literal(argument, self.array) if at in used else None
            for at, argument in enumerate(node.arguments)
        ]
        if "view" in operator.kind and not node.operands[0].shape:
            arguments[0] = called("np.asarray", arguments[0])
        if template is None:
            return called(self.function(node), *arguments)
        return Text(self.filled(node, template, arguments), TIGHT if template.is_tight else LOOSE)

    def _may_be_number(self, value: ir.Value) -> bool:
        """Whether Python's own arithmetic could be what an operator means for this value."""
        is_literal = value.constant is not None and is_double(value)
        return is_literal or self.is_float(value) or type(value) is ir.Size

    def _put(self, node: ir.Call, life: Liveness, at: int) -> None:
        whole, where, part = node.arguments[:3]
        result = node.outputs[0]
        if self.texts.get(whole, Text("")).rank == ATOM and life.is_spare(whole, at):
            name = self.texts[result] = self.text(whole)
        else:
            self.settle([whole] if whole in node.operands[1:] else [])
            text = self.text(whole)
            is_new = life.is_spare(whole, at) and text.rank != ATOM
            name = self.assign(result, text if is_new else self.copy(whole, text))
        if node.operator.types[1] == "Index":
            sign = "+=" if node.operator is primitives.ADD_TO_SLICE else "="
            line = f"{name}[{subscript(where, self.text)}] {sign} {self.text(part)}"
        else:
            adds = node.operator is primitives.ADD_AT or node.arguments[3]
            line = self.scatter(name, where, part, adds)
        self.settle()
        self.write(line)
        if self.is_float(result):
            self.write(f"{name} = float({name})")

    def copy(self, value: ir.Value, text: Text) -> Text:
        """A writable ndarray with the same contents."""
        return Text(f"{text:tight}.copy()") if value.shape else called("np.array", text)

    def scatter(self, target: Text, indices: list[Any], part: ir.Value, adds: bool) -> str:
        """The statement that writes or adds at indices. Of two writes to one place, the last stays."""
        arrays = [index for index in indices if index is not None]
        masks = all(index.dtype.kind == "b" for index in arrays)
        if masks or adds or all(len(value.shape) < 2 for value in (*arrays, part)):
            if adds and not masks:
                key = literal(tuple(slice(None) if i is None else i for i in indices), self.text)
                return f"np.add.at({target}, {key}, {self.text(part)})"
            items = ", ".join(":" if i is None else self.text(i).code for i in indices)
            return f"{target}[{items}] {'+=' if adds else '='} {self.text(part)}"
        listed = literal(indices, self.text)
        return f"kernels.indexing.store({target}, {listed}, {self.array(part)}, False)"

    @contextlib.contextmanager
    def indented(self) -> Iterator[None]:
        outer, self.indent = self.indent, self.indent + "    "
        yield
        self.indent = outer

    def _loop(self, node: ir.Loop, life: Liveness, at: int) -> None:
        body, count, split = node.body, node.carries, node.varying
        self.settle(node.arguments[count:])
        inside = Liveness(body)
        names, owned = [], []
        for value, first, last, output in zip(
            body.inputs[:count], node.arguments, body.outputs, node.outputs, strict=False
        ):
            output.suggest_name(value.name)
            last.suggest_name(value.name and f"next_{value.name}")
            text = self.held(first)
            if value in inside.puts and last in inside.owned and inside.uses[last] == 1:
                owned.append(value)
                if not (life.is_spare(first, at) and node.arguments.count(first) == 1):
                    text = self.copy(first, text) if first.shape else text
            names.append(self.assign(output, text))
        self.settle()
        given = [self.held(value) for value in node.arguments[count:]]
        stacks = list(zip(node.outputs[count:], body.outputs[count:], strict=True))
        length = None
        if isinstance(node, ir.Scan):
            length = called("len", given[0]).code if node.length is None else str(node.length)
        for value, row in stacks:
            value.suggest_name(row.name and f"{row.name}_steps")
            empty = called("np.empty", _stacked_shape(length, row), dtype_name(value.dtype))
            self.assign(value, Text("[]") if length is None else empty)
        if isinstance(node, ir.Scan):
            step, steps = self.name("step"), f"range({length})"
            self.write(f"for {step} in {f'reversed({steps})' if node.reverse else steps}:")
        else:
            self.write(f"while {names[0]}:")
        with self.indented():
            self.texts.update(zip(body.inputs[:count], names, strict=True))
            self.texts.update(zip(body.inputs[split:], given[node.sequences :], strict=True))
            for value, rows in zip(body.inputs[count:split], given, strict=False):
                row_text = Text(f"{rows:tight}[{step}]")
                self.assign(
                    value, Text(f"{rows:tight}.item({step})") if self.is_float(value) else row_text
                )
            self.block(body, owned)
            for value, row in stacks:
                stack, text = self.texts[value], self.text(row)
                if length is None:  # The next step may write to the array.
                    self.write(f"{stack}.append({self.copy(row, text) if row.shape else text})")
                else:
                    self.write(f"{stack}[{step}] = {text}")
            self._move(names, body.outputs)
        for value, row in stacks if length is None else ():
            stack = self.texts[value]
            shape = _stacked_shape(f"len({stack})", row)
            self.write(f"{stack} = np.array({stack}, {dtype_name(value.dtype)}).reshape({shape})")

    def _branch(self, node: ir.Nested) -> None:
        read = ir.uses(*node.regions)
        self.settle(node.arguments[all(region.inputs[0] not in read for region in node.regions) :])
        condition = self.text(node.arguments[0])
        self.settle()
        given = [condition, *map(self.held, node.arguments[1:])]
        names = [Text(self.name(value), ATOM) for value in node.outputs]
        for head, region in zip((f"if {condition}:", "else:"), node.regions, strict=True):
            self.write(head)
            with self.indented():
                self.texts.update(zip(region.inputs, given, strict=True))
                self.block(region)
                self._move(names, region.outputs)
        self.texts.update(zip(node.outputs, names, strict=True))

    def _move(self, names: Sequence[Text], values: Sequence[ir.Value]) -> None:
        """End a region, by giving the variables their values all at once."""
        moves = [(name, self.held(value)) for name, value in zip(names, values, strict=False)]
        if moves := [(name, text) for name, text in moves if name != text]:
            left, right = (", ".join(map(format, side)) for side in zip(*moves, strict=True))
            self.write(f"{left} = {right}")
        elif self.lines[-1].endswith(":"):
            self.write("pass")

    def results(self, graph: ir.Graph, life: Liveness, private: int) -> list[Text]:
        """The outputs. The first `private` of them share memory with nothing else."""
        texts, seen = [], set()
        for at, value in enumerate(graph.outputs):
            text = self.array(value)
            if at < private and not self.is_float(value):
                if not value.shape:
                    text = text if value in life.owned else Text(f"np.asarray({text})[()]")
                elif value not in life.owned or value in seen:
                    text = self.copy(value, text)
            seen.add(value)
            texts.append(text)
        return texts


def _stacked_shape(length: str | None, row: ir.Value) -> str:
    return f"({', '.join(map(str, (length, *row.shape)))}{',' * (not row.shape)})"


def _is_nonzero(code: str) -> bool:
    """Whether this is the literal of a number that Python will divide by."""
    digits = code.lstrip("-")
    try:
        return digits[0].isdigit() and float(digits) != 0
    except ValueError:
        return False
