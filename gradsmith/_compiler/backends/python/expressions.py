"""Writes values and calls as Python expressions on NumPy arrays.

What is common to a compiled function and an exported module is here and in `emitter`. Each has a
subclass that says how to name things, and how to reach what has no literal.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.liveness import Liveness
from gradsmith._compiler.backends.python.spelling import (
    ATOM,
    COMPARISON,
    INFIX,
    LOOSE,
    ON_FLOATS,
    PRODUCT,
    SIGN,
    SUBSCRIPT,
    SUM,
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

_SCALAR_WORK = 64
_SMALL = 1 << 31
_ORDERS = {name for name, (_, rank) in INFIX.items() if rank == COMPARISON}
_LOGIC = {
    **dict.fromkeys(("logical_and", "bitwise_and"), "and"),
    **dict.fromkeys(("logical_or", "bitwise_or"), "or"),
    **dict.fromkeys(("logical_not", "invert"), "not"),
}
_SPELLINGS = ir.Rules[Text]()


class Expressions:
    """One function. With `floats`, every double that has no axes is a Python float."""

    def __init__(self, nodes: Sequence[ir.Node]) -> None:
        self.floats = scalar_work(nodes) >= _SCALAR_WORK
        self.lines: list[str] = []
        self.indent = "    "
        self.texts: dict[ir.Value, Text] = {}
        self.pending: dict[ir.Value, None] = {}  # Expressions that wait to be part of another.
        self.counters: set[ir.Value] = set()  # Integers and booleans that are held as Python's.
        self.holders: dict[str, list[ir.Value]] = defaultdict(list)  # What each variable has held.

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

    def write(self, line: str) -> None:
        self.lines.append(self.indent + line)

    def is_float(self, value: ir.Value) -> bool:
        return self.floats and is_double(value)

    def is_truth(self, value: ir.Value) -> bool:
        """Whether it may be held as Python's bool."""
        return self.floats and not value.shape and value.dtype.kind == "b"

    def is_number(self, value: ir.Value) -> bool:
        """Whether it may be held as one of Python's numbers, which have no dtype."""
        return self.is_float(value) or self.is_truth(value) or value in self.counters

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
        if isinstance(value, ir.Value) and self.is_number(value):
            if value.constant is not None and value.dtype.kind == "b":
                return text
            return called(dtype_name(value.dtype), text)
        return text

    def held(self, value: ir.Value) -> Text:
        """A value as a variable for it would hold it."""
        if self.is_truth(value) and value.constant is not None:
            return number(bool(value.constant))
        is_plain = self.is_float(value) or self.is_truth(value)
        return self.text(value) if is_plain else self.array(value)

    def bind(self, value: ir.Value, text: Text) -> Text:
        self.texts[value] = text
        self.holders[text.code].append(value)
        return text

    def assign(self, value: ir.Value, text: Text, name: Text | None = None) -> Text:
        name = self.bind(value, name or Text(self.name(value), ATOM))
        if name != text:
            self.write(f"{name} = {text}")
        return name

    def settle(self, values: Iterable[ir.Value | None] | None = None) -> None:
        """Give variables to waiting expressions, before something that they read is changed."""
        for value in list(self.pending if values is None else values):
            if value and value in self.pending:
                self.assign(value, self.text(value))

    def expression(self, node: ir.Call, life: Liveness, at: int) -> Text:
        operator, value = node.operator, node.outputs[0]
        if (text := _SPELLINGS.apply(node, self, life)) is not None:
            return text
        template = self.template(node)
        if template is not None and len(set(template.used)) < len(template.used):
            self.settle(node.operands)
        if template is not None and (text := self._on_counters(node, template)) is not None:
            return text
        if template is not None and template.ufunc and self.floats:
            if all([is_double(v) or type(v) is ir.Size for v in node.operands]):
                if self.is_float(value) or template.ufunc in _ORDERS:
                    return self._on_floats(node, template)
            elif template.ufunc in _LOGIC and all(map(self.is_truth, (value, *node.operands))):
                *first, last = (self.text(operand).at(COMPARISON) for operand in node.operands)
                return Text(" ".join([*first, _LOGIC[template.ufunc], last]), LOOSE)
        text = self.special(node, life, at) or self._general(node, template, life)
        single = operator.returns is None
        if single and self.is_truth(value) and value in life.bases:  # A tape cannot hold a view.
            return called("bool", text)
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

        return [literal(item, operand) for item in template.given(node)]

    def _on_counters(self, node: ir.Call, template: Template) -> Text | None:
        """A sum of two counters, or of one and a small number, cannot overflow."""
        name, counters = template.ufunc, self.counters
        if name not in ("add", "subtract", *_ORDERS) or not node.operands:
            return None
        if not all(value in counters and value.dtype.kind == "i" for value in node.operands):
            return None
        sides = template.given(node)
        if not all(
            side in counters or (type(side) is int and abs(side) < _SMALL) for side in sides
        ):
            return None
        counters.add(node.outputs[0])
        left, right = (literal(side, self.text) for side in sides)
        return infix(left, *INFIX[name], right)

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
        if SUBSCRIPT.fits(node) and node.operands[0].shape:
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


@_SPELLINGS.on("extent(whole, axis)")
def _extent(call: ir.Call, writer: Expressions, _: Liveness, whole: ir.Value, axis: int) -> Text:
    text = writer.text(whole)
    return Text(f"{text:tight}.shape[{axis}]") if axis else called("len", text)


@_SPELLINGS.on("compute(left, sign, right)")
def _computed(
    call: ir.Call, writer: Expressions, _: Liveness, left: object, sign: str, right: object
) -> Text:
    sides = [literal(side, writer.text) for side in (left, right)]
    if sign.isalpha():
        return called(sign, *sides)
    if sign == "**":
        return Text(f"{sides[0]:tight} ** {sides[1]:tight}", SIGN)
    return infix(sides[0], sign, SUM if sign in "+-" else PRODUCT, sides[1])


@_SPELLINGS.on("number(integer)")
def _number(call: ir.Call, writer: Expressions, _: Liveness, integer: ir.Value) -> Text:
    text = writer.text(integer)
    is_int = integer in writer.counters and integer.dtype.kind == "i"
    return text if is_int else called("int", text)


@_SPELLINGS.on("_cast(integer)")
def _counter(call: ir.Call, writer: Expressions, _: Liveness, integer: ir.Value) -> Text | None:
    if integer not in writer.counters or not is_double(call.outputs[0]):
        return None
    return called("float" if writer.floats else "np.float64", writer.text(integer))


@_SPELLINGS.on("_slice(whole, key)")
def _element(
    call: ir.Call, writer: Expressions, _: Liveness, whole: ir.Value, key: Sequence[object]
) -> Text | None:
    if not writer.is_float(call.outputs[0]):
        return None
    indices = [literal(item, writer.text) for item in key if item is not ...]
    return called(f"{writer.text(whole):tight}.item", *indices) if indices else None


@_SPELLINGS.on("where.self(holds, x, y)")
def _either(
    call: ir.Call, writer: Expressions, life: Liveness, holds: ir.Value, x: ir.Value, y: ir.Value
) -> Text | None:
    if call.outputs[0].shape or holds.dtype.kind != "b" or x.dtype != y.dtype:
        return None
    if not all(writer.is_float(v) or v in life.owned or v.constant is not None for v in (x, y)):
        return None  # It may be an array with no axes, which the result must not share.
    then, otherwise = (writer.held(value).at(COMPARISON) for value in (x, y))
    test = writer.text(holds).at(COMPARISON)
    return Text(f"{then} if {test} else {otherwise}", LOOSE)


@_SPELLINGS.on("tape")
def _tape(call: ir.Call, *_: object) -> Text:
    return Text("None", ATOM)


@_SPELLINGS.on("pop(tape)")
def _popped(call: ir.Call, writer: Expressions, _: Liveness, tape: ir.Value) -> Text:
    return writer.text(tape)


@_SPELLINGS.on("push(tape, values)")
def _pushed(
    call: ir.Call, writer: Expressions, life: Liveness, tape: ir.Value, values: Sequence[ir.Value]
) -> Text:
    """A record must not change, whatever is written to later."""
    texts = [writer.text(tape)]
    for value in values:
        text = writer.held(value)
        if value not in life.owned and value.constant is None:
            if value.shape:
                text = writer.copy(value, text)
            elif type(value) is ir.Value and value.dtype != object and not writer.is_number(value):
                text = Text(f"{text:tight}[()]")
        texts.append(text)
    return Text(f"({', '.join(map(format, texts))})")


def _is_nonzero(code: str) -> bool:
    """Whether this is the literal of a number that Python will divide by."""
    digits = code.lstrip("-")
    try:
        return digits[0].isdigit() and float(digits) != 0
    except ValueError:
        return False
