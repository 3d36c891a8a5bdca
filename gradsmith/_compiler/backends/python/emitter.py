"""Writes a graph as the statements of a Python function on NumPy arrays."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.expressions import Expressions
from gradsmith._compiler.backends.python.liveness import Liveness, effects_of
from gradsmith._compiler.backends.python.spelling import (
    ATOM,
    COMPARISON,
    STORE,
    Text,
    called,
    dtype_name,
    literal,
    number,
    subscript,
)
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.passes.rules.exactness import RANGE

_LONGEST = 64  # Characters of an expression that may still become part of another.


class Emitter(Expressions):
    def __init__(self, nodes: Sequence[ir.Node]) -> None:
        super().__init__(nodes)
        self.wishes: dict[ir.Value, Text] = {}  # The variable in which a region must leave a value.
        self.carried: set[ir.Value] = set()  # The inputs of regions whose variables are their own.
        self.ranges: set[ir.Value] = set()  # Sequences that are held as Python's ranges.

    def release(self, name: str) -> None:
        """Nothing will read this variable again."""

    def may_inline(self, node: ir.Node, life: Liveness, at: int) -> bool:
        return True

    def before(self, node: ir.Node) -> None:
        pass

    def after(self, node: ir.Node, life: Liveness, at: int) -> None:
        pass

    def parameters(self, inputs: Sequence[ir.Value]) -> list[str]:
        """Gives each input of a function a variable."""
        return [self.bind(value, Text(self.name(value), ATOM)).code for value in inputs]

    def block(self, graph: ir.Graph, owned: Sequence[ir.Value] = ()) -> Liveness:
        """Write the nodes. The inputs must have their texts already."""
        life = Liveness(graph := _without_unread_sizes(graph), owned)
        for at, node in enumerate(graph.nodes):
            self.before(node)
            if isinstance(node, ir.Loop):
                self._loop(node, life, at)
            elif isinstance(node, ir.Nested):
                self._branch(node, life, at)
            elif STORE.fits(node):
                self._put(node, life, at)
            elif not node.outputs:
                self.check(node, life)
            elif RANGE.fits(node) and _only_counts(node, graph):
                self._range(node)
            else:
                self._call(node, life, at)
            self.after(node, life, at)
        return life

    def _call(self, node: ir.Call, life: Liveness, at: int) -> None:
        text, value = self.expression(node, life, at), node.outputs[0]
        if len(node.outputs) > 1 or node.operator.returns is not None:
            self._unpack(node, text, life, at)
        elif text.rank == ATOM and node.operator in (primitives.NUMBER, primitives.TAPE):
            self.bind(value, text)
        elif (
            life.uses[value] == 1
            and len(text.code) < _LONGEST
            and text.rank != ATOM
            and not node.is_random
            and value not in self.wishes
            and self.may_inline(node, life, at)
        ):
            self.texts[value], self.pending[value] = text, None
        else:
            self.assign(value, text, self._variable(value, life, at))

    def _variable(self, value: ir.Value, life: Liveness, at: int) -> Text:
        """For an output of the node at `at`: where it has to end up, if that is free by now."""
        wish = self.wishes.get(value)
        if wish is None or any([life.last.get(v, -1) > at for v in self.holders[wish.code]]):
            return Text(self.name(value), ATOM)
        self.settle([v for v in self.pending if re.search(rf"\b{wish}\b", self.texts[v].code)])
        return wish

    def check(self, node: ir.Call, life: Liveness) -> None:
        """Most checks hold, and a call costs more than a step, so one is made only to raise."""
        arguments, is_guarded = node.arguments, True
        if node.operator is primitives.CHECK:
            self.write(f"if not {self.text(arguments[0]).at(COMPARISON)}:")
            arguments = False, *arguments[1:]
        elif is_guarded := node.operator is primitives.REQUIRE:
            self.settle(node.operands)
            self.write(f"if not {self.relation(node)}:")
        call = called(self.function(node), *(literal(item, self.array) for item in arguments))
        self.write("    " * is_guarded + call.code)

    def relation(self, require: ir.Call) -> str:
        left, right = (literal(side, self.text) for side in require.arguments[::2])
        return f"{left} {require.arguments[1]} {right}"

    def _unpack(self, node: ir.Call, text: Text, life: Liveness, at: int) -> None:
        names = [self.bind(value, self._variable(value, life, at)) for value in node.outputs]
        self.write(f"{', '.join(map(format, names))}{',' * (len(names) == 1)} = {text}")
        for value, name in zip(node.outputs, names, strict=True):
            if self.is_float(value) and node.operator is not primitives.POP:
                self.write(f"{name} = float({name})")

    def _range(self, node: ir.Call) -> None:
        self.settle(node.operands)
        bounds = [literal(bound, self.text) for bound in node.arguments[:3]]
        bounds = bounds if bounds[2].code != "1" else bounds[bounds[0].code == "0" : 2]
        value = node.outputs[0]
        self.texts[value] = called("range", *bounds)
        self.ranges.add(value)
        for bound in bounds:  # Those variables must stay as they are for as long as it is read.
            self.holders[bound.code].append(value)

    def _put(self, node: ir.Call, life: Liveness, at: int) -> None:
        whole, where, part = node.arguments[:3]
        result = node.outputs[0]
        if self.texts.get(whole, Text("")).rank == ATOM and life.is_spare(whole, at):
            name = self.bind(result, self.text(whole))
        else:
            self.settle([whole] if whole in node.operands[1:] else [])
            text = self.text(whole)
            is_new = life.is_spare(whole, at) and text.rank != ATOM
            name = self.assign(result, text if is_new else self.copy(whole, text))
        if node.operator.types[1] == "Index":
            sign = "+=" if node.operator is primitives.ADD_TO_SLICE else "="
            text = self.text(part)
            # Between two vectors that overlap, NumPy may read what it has just written.
            if sign == "=" and len(part.shape) == 1 and life.may_overlap(whole, part):
                text = text if part in life.copied else self.copy(part, text)
            line = f"{name}[{subscript(where, self.text)}] {sign} {text}"
        else:
            adds = node.operator is primitives.ADD_AT or node.arguments[3]
            line = self.scatter(name, where, part, adds)
        self.settle()
        self.write(line)
        if self.is_float(result):
            self.write(f"{name} = float({name})")

    @contextlib.contextmanager
    def indented(self) -> Iterator[None]:
        outer, self.indent = self.indent, self.indent + "    "
        yield
        self.indent = outer

    @contextlib.contextmanager
    def _region(self, region: ir.Graph, names: Sequence[Text], carries: int = 0) -> Iterator[None]:
        """Its first outputs must end up in these variables, and its first inputs begin in them."""
        outer = self.wishes, self.carried
        self.wishes = dict(zip(region.outputs, names, strict=False))
        self.carried = {*region.inputs[:carries]}
        for value, name in zip(region.inputs[:carries], names, strict=False):
            self.bind(value, name)
        with self.indented():
            yield
        self.wishes, self.carried = outer

    def _loop(self, node: ir.Loop, life: Liveness, at: int) -> None:
        body, count, split = node.body, node.carries, node.varying
        self.settle(node.arguments[count:])
        written = effects_of(node).written
        names = [self._carry(node, place, place in written, life, at) for place in range(count)]
        self.settle()
        stacks = dict(zip(node.stacks, body.outputs[count:], strict=True))
        for stack, row in stacks.items():
            stack.suggest_name(row.name and f"{row.name}_steps")
            self.assign(stack, self._empty(node, stack))
        step = None
        if isinstance(node, ir.Scan):
            step = self._head(node, bool(stacks))
        else:
            self.write(f"while {names[0]}:")
        with self._region(body, names, count):
            self._enter(body.inputs[split:], node.invariants)
            for row, rows in zip(body.inputs[count:split], node.walked, strict=True):
                if step is not None:
                    key = f".item({step})" if self.is_float(row) else f"[{step}]"
                    self.assign(row, Text(f"{self.text(rows):tight}{key}"))
            inside = self.block(body, [body.inputs[place] for place in written])
            for stack, row in stacks.items():
                name, text = self.texts[stack], self.text(row)
                if step is None:  # The next step may write to the array.
                    self.write(f"{name}.append({self.copy(row, text) if row.shape else text})")
                else:
                    self.write(f"{name}[{step}] = {text}")
            self._move(names, inside, written)
        for row in body.inputs[count:split]:
            self.release(self.texts[row].code)
        for stack in stacks if step is None else ():
            name, dtype = self.texts[stack], dtype_name(stack.dtype)
            shape = self._stacked(f"len({name})", stack)
            self.write(f"{name} = np.array({name}, {dtype}).reshape({shape})")

    def _length(self, node: ir.Scan) -> Text:
        if node.length is None:
            return called("len", self.text(node.walked[0]))
        return number(node.length)

    def _empty(self, node: ir.Loop, stack: ir.Value) -> Text:
        if not isinstance(node, ir.Scan):
            return Text("[]")
        return called("np.empty", self._stacked(self._length(node), stack), dtype_name(stack.dtype))

    def _carry(self, node: ir.Loop, place: int, is_written: bool, life: Liveness, at: int) -> Text:
        """The variable of a carry, with its first value. That may be the variable which has it now."""
        first, output = node.arguments[place], node.outputs[place]
        output.suggest_name(node.body.inputs[place].name)
        node.body.outputs[place].suggest_name(output.name and f"next_{output.name}")
        text = self.held(first)
        if is_written and not life.is_alone(first, at, node.arguments):
            text = self.copy(first, text)
        others = [value for other, value in enumerate(node.arguments) if other != place]
        if text == self.texts.get(first):
            self._keep_variable(first, output, life)
        if output in self.wishes:
            if not {*others, *node.outputs}.isdisjoint(self.holders[self.wishes[output].code]):
                del self.wishes[output]
        return self.assign(output, text, self._variable(output, life, at))

    def _keep_variable(self, old: ir.Value, new: ir.Value, life: Liveness) -> None:
        """`new` would like the variable of `old`, if that belongs to this block."""
        text = self.texts[old]
        holders = {*self.holders[text.code]}
        is_local = old in holders and (holders - self.carried).isdisjoint(life.graph.inputs)
        if is_local and text.rank == ATOM and text.code != "None":
            self.wishes.setdefault(new, text)

    def _head(self, node: ir.Scan, has_stacks: bool) -> str | None:
        """Write the `for`. It gives the rows their texts, or else this gives the step's variable."""
        rows = dict(zip(node.body.inputs[node.carries :], node.walked, strict=False))
        self.counters.update([row for row, sequence in rows.items() if sequence in self.ranges])
        step = None
        if has_stacks or not rows:
            targets = [step := self.name("step") if has_stacks else "_"]
            sources = [called("range", self._length(node))]
        else:
            read, targets, sources = ir.uses(node.body), [], []
            for row, sequence in rows.items():
                name = self.bind(row, Text(self.name(row) if row in read else "_", ATOM))
                text = self.text(sequence)
                targets.append(name.code)
                sources.append(Text(f"{text:tight}.tolist()") if self.is_float(row) else text)
        sources = [called("reversed", text) for text in sources] if node.reverse else sources
        source = called("zip", *sources) if sources[1:] else sources[0]
        self.write(f"for {', '.join(targets)} in {source}:")
        return step

    def _stacked(self, length: object, stack: ir.Value) -> str:
        lengths = [length, *(literal(extent, self.text) for extent in stack.shape[1:])]
        return f"({', '.join(map(format, lengths))}{',' * (len(lengths) == 1)})"

    def _enter(self, inputs: Sequence[ir.Value], arguments: Sequence[ir.Value]) -> None:
        for value, given in zip(inputs, arguments, strict=True):
            is_counter = given in self.counters
            self.counters.update([value] * is_counter)
            self.bind(value, self.text(given) if is_counter else self.held(given))

    def _branch(self, node: ir.Nested, life: Liveness, at: int) -> None:
        read, effects = ir.uses(*node.regions), effects_of(node)
        is_read = any(region.inputs[0] in read for region in node.regions)
        self.settle(node.arguments[not is_read :])
        condition = self.text(node.arguments[0])
        self.settle()
        given = [p for p in effects.written if life.is_alone(node.arguments[p], at, node.arguments)]
        for place in given:
            if (end := _end_of(node.regions[0], place)) is not None:
                self._keep_variable(node.arguments[place], node.outputs[end], life)
        names = [self.bind(value, self._variable(value, life, at)) for value in node.outputs]
        for head, region in zip((f"if {condition}:", "else:"), node.regions, strict=True):
            self.write(head)
            with self._region(region, names):
                self._enter(region.inputs, node.arguments)
                self.carried.update(v for v in region.inputs if self.texts[v] in names)
                inside = self.block(region, [region.inputs[place] for place in given])
                self._move(names, inside, effects.private)
        if self.lines[-2:] == [f"{self.indent}else:", f"{self.indent}    pass"]:
            del self.lines[-2:]

    def _move(self, names: Sequence[Text], life: Liveness, private: Collection[int]) -> None:
        """End a region, by giving the variables their values all at once."""
        values, end, moves = life.graph.outputs[: len(names)], len(life.graph.nodes), []
        for place, (name, value) in enumerate(zip(names, values, strict=True)):
            text = self.held(value)
            if place in private and value.shape and not life.is_alone(value, end, values):
                text = self.copy(value, text)
            moves += [(name, text)] if name != text else []
        if moves:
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


def _end_of(region: ir.Graph, place: int) -> int | None:
    """The output that this input becomes, by writes in place."""
    value = region.inputs[place]
    for node in region.nodes:
        if STORE.fits(node) and node.operands[0] is value:
            value = node.outputs[0]
        elif isinstance(node, ir.Nested) and value in node.operands:
            if (at := node.operands.index(value)) in effects_of(node).written:
                end = at if isinstance(node, ir.Loop) else _end_of(node.regions[0], at)
                value = value if end is None else node.outputs[end]
    return region.outputs.index(value) if value in region.outputs else None


def _without_unread_sizes(graph: ir.Graph) -> ir.Graph:
    """An array knows its own shape, so a Size that stands only in shapes need not be computed."""
    read, kept = {*graph.outputs}, []
    for node in reversed(graph.nodes):
        is_size = len(node.outputs) == 1 and type(node.outputs[0]) is ir.Size
        if not is_size or node.has_effect or node.outputs[0] in read:
            read.update(node.operands)
            if isinstance(node, ir.Loop):  # It makes its stacks.
                read.update(size for stack in node.stacks for size in stack.shape[1:])
            kept.append(node)
    return ir.Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)


def _only_counts(call: ir.Call, graph: ir.Graph) -> bool:
    """Whether nothing reads an `arange` but loops, for their rows, and what asks for its length."""
    value = call.outputs[0]
    if value.dtype.char != "l" or value in graph.outputs:
        return False
    if not all(
        type(bound) is int or getattr(bound, "dtype", None) == "l" for bound in call.arguments[:3]
    ):
        return False
    for node in graph.nodes:
        if isinstance(node, ir.Loop):
            if value in (*node.firsts, *node.invariants):
                return False
        elif value in node.operands and node.operator is not primitives.EXTENT:
            return False
    return True
