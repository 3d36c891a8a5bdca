"""Writes a graph on a few tiny arrays as arithmetic on their elements.

A call of NumPy costs as much as twenty operations on Python's floats. And most entries of a small
Jacobian are 0 or 1, which shows only when each is a value of its own.
"""

from __future__ import annotations

import contextlib
from typing import Any, NoReturn

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.spelling import INFIX
from gradsmith._compiler.backends.python.templates import template_of
from gradsmith._compiler.ir import Array, primitives

_LARGEST = 160  # Elements.
_CALL = 20
_DOUBLE = np.dtype(float)


@ir.stage
def scalarised(graph: ir.Graph) -> ir.Graph:
    """The cheaper of the two forms. Sums may be taken in another order."""
    elements = _Elements()
    for node in graph.nodes:
        elements.add(node)
    outputs = tuple(map(elements.whole, graph.outputs))
    found = ir.without_dead_code(ir.Graph(graph.inputs, tuple(elements.nodes), outputs))
    return min(graph, found, key=_cost)


def _cost(graph: ir.Graph) -> int:
    def cost(node: ir.Node) -> int:
        if not node.outputs or node.outputs[0].shape:
            return _CALL
        template = template_of(node) if isinstance(node, ir.Call) else None
        return 1 if template and template.ufunc in (*INFIX, "negative") else _CALL // 5

    return sum(map(cost, graph.nodes))


class _Scalar:
    """A value of the graph, in an array of objects. Constants there are Python's numbers."""

    def __init__(self, elements: _Elements, value: ir.Value) -> None:
        self.elements, self.value = elements, value

    def __add__(self, other: Any) -> Any:
        return self if _is(other, 0) else self.elements.made("add.Tensor", self, other, 1)

    def __sub__(self, other: Any) -> Any:
        return self if _is(other, 0) else self.elements.made("sub.Tensor", self, other, 1)

    def __rsub__(self, other: Any) -> Any:
        return -self if _is(other, 0) else self.elements.made("sub.Tensor", other, self, 1)

    def __mul__(self, other: Any) -> Any:
        if _is(other, 0) or _is(other, 1):
            return self if other else 0.0
        return self.elements.made("mul.Tensor", self, other)

    def __neg__(self) -> Any:
        return self.elements.made("neg", self)

    def __eq__(self, other: object = None) -> NoReturn:
        raise TypeError("a kernel that looks at its values cannot run on symbols")

    __radd__, __rmul__, __ne__, __bool__ = __add__, __mul__, __eq__, __eq__


# A kernel may leave an array with no axes in the place of its element.
_bare = np.frompyfunc(lambda item: item.item() if type(item) is np.ndarray else item, 1, 1)


def _is(item: object, number: int) -> bool:
    return type(item) is not _Scalar and item == number


class _Elements:
    def __init__(self) -> None:
        self.nodes: list[ir.Node] = []
        self.parts: dict[ir.Value, Array] = {}
        self.apart: set[ir.Value] = set()  # Those that no node defines yet.

    def made(self, name: str, *arguments: Any) -> _Scalar:
        operator = primitives.built_in(name)
        given = [
            self._value(x) if at in operator.tensor_positions else x
            for at, x in enumerate(arguments)
        ]
        self.nodes.append(ir.Call(operator, tuple(given), (ir.Value((), _DOUBLE),)))
        return _Scalar(self, self.nodes[-1].outputs[0])

    def _value(self, item: Any) -> ir.Value:
        return item.value if type(item) is _Scalar else ir.constant(float(item))

    def _of(self, value: ir.Value) -> Array:
        if value.constant is not None:
            return np.array(value.constant, object)
        if value not in self.parts:
            parts = self.parts[value] = np.empty(value.shape, object)
            for index in np.ndindex(value.shape):
                parts[index] = (
                    self.made("_slice", _Scalar(self, value), index)
                    if index
                    else _Scalar(self, value)
                )
        return self.parts[value]

    def whole(self, value: ir.Value) -> ir.Value:
        if value in self.apart:
            self.apart.remove(value)
            items = [*map(self._value, self.parts[value].flat)]
            self.nodes.append(
                ir.call("stack", items, 0) if value.shape else ir.call("clone", *items)
            )
            if len(value.shape) > 1:
                self.nodes.append(ir.call("reshape", *self.nodes[-1].outputs, [*value.shape]))
            self.nodes[-1] = self.nodes[-1].replace(outputs=(value,))
        return value

    def add(self, node: ir.Node) -> None:
        values = *node.operands, *node.outputs
        is_tiny = node.is_static and all(
            v.dtype == _DOUBLE and 0 < v.size <= _LARGEST for v in values
        )
        if is_tiny and isinstance(node, ir.Call) and (found := self._elements(node)) is not None:
            self.parts[node.outputs[0]] = found
            self.apart.add(node.outputs[0])
            return
        for value in node.operands:
            self.whole(value)
        self.nodes.append(node)

    def _elements(self, call: ir.Call) -> Array | None:
        """A kernel that only moves, adds and multiplies runs on objects as it does on numbers."""
        operator = call.operator
        if operator.returns is not None or not (operator.built_in and call.operands):
            return None
        shape = call.outputs[0].shape
        if {"linear", "view"} & operator.kind or len(operator.factors) == len(call.operands) > 1:
            with contextlib.suppress(TypeError, AttributeError, *primitives.VALUE_ERRORS):
                found = operator.forward(*ir.mapped(call.arguments, self._of))
                return np.array(_bare(found), object).reshape(shape)
        if "pointwise" not in operator.kind:
            return None

        def element(*items: object) -> _Scalar:
            supply = iter(items)
            given = ir.mapped(call.arguments, lambda _: self._value(next(supply)))
            self.nodes.append(ir.Call(operator, given, (ir.Value((), _DOUBLE),)))
            return _Scalar(self, self.nodes[-1].outputs[0])

        each = np.frompyfunc(element, len(call.operands), 1)
        return np.array(each(*map(self._of, call.operands)), object).reshape(shape)
