"""Graphs as text, for people."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from gradsmith._compiler.ir.graphs import Call, Graph, Node, Program, Size, Value

_SETTINGS = ("length", "reverse", "carries", "sequences")


def printed(code: Graph | Program) -> str:
    """One line for each node, with its regions indented below it."""
    printer = _Printer()
    titled = {"graph": code} if isinstance(code, Graph) else vars(code)
    lines = (printer.graph(title, graph) for title, graph in titled.items() if graph is not None)
    return "\n".join(itertools.chain(*lines))


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()

    def graph(self, title: str, graph: Graph) -> Iterator[str]:
        yield f"{title}({self._declared(graph.inputs)}):"
        for node in graph.nodes:
            yield f"    {self._node(node)}"
            for name, region in zip(node.region_names, node.regions, strict=True):
                yield from (f"        {line}" for line in self.graph(name, region))
        yield f"    return {self._listed(graph.outputs)}".rstrip()

    def _node(self, node: Node) -> str:
        given = [self._text(argument) for argument in node.arguments]
        if isinstance(node, Call):
            head = node.operator.schema.partition("(")[0]
        else:
            head = type(node).__name__
            given += [f"{name}={vars(node)[name]}" for name in _SETTINGS if vars(node).get(name)]
        text = f"{head}({', '.join(given)})"
        return f"{self._declared(node.outputs)} = {text}" if node.outputs else text

    def _declared(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self._text(value)}: {self._type(value)}" for value in values)

    def _type(self, value: Value) -> str:
        if type(value) is Size or value.dtype == object:
            return "size" if type(value) is Size else "tape"
        return f"{value.dtype}[{self._listed(value.shape)}]"

    def _listed(self, items: Iterable[object]) -> str:
        return ", ".join(map(self._text, items))

    def _text(self, item: object) -> str:
        if isinstance(item, Value):
            return self._value(item)
        if isinstance(item, slice):
            parts = item.start, item.stop, item.step
            text = ":".join("" if part is None else self._text(part) for part in parts)
            return text.removesuffix(":")
        if isinstance(item, list | tuple):
            return f"[{self._listed(item)}]"
        return "..." if item is ... else str(item) if isinstance(item, np.dtype) else repr(item)

    def _value(self, value: Value) -> str:
        if value.constant is not None:
            return f"constant({self._type(value) if value.shape else value.constant})"
        if value not in self.names:
            count = len(self.names)
            is_free = value.name is not None and value.name not in self.taken
            self.names[value] = f"{value.name}" if is_free else f"{value.name or ''}%{count}"
            self.taken.add(self.names[value])
        return self.names[value]
