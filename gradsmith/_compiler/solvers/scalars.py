"""Writes a graph on a few tiny arrays as arithmetic on their elements.

A call of NumPy costs as much as twenty operations on Python's floats. And most entries of a small
Jacobian are 0 or 1, which shows only when each is a value of its own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Array, primitives

_LARGEST = 160  # Elements.
_CALL = 20
_DOUBLE = np.dtype(float)
_SUMS = ir.Pattern("add.Tensor(_, _, 1)"), ir.Pattern("sub.Tensor(_, _, 1)")
_ARITHMETIC = ir.Pattern("add | sub | mul | div | neg")
_PRODUCTS = ir.Pattern("mul | neg | matmul")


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
        return 1 if _ARITHMETIC.fits(node) and not node.operands[0].shape else _CALL // 5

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
        if is_tiny and isinstance(node, ir.Call) and primitives.label(node.operator):
            with contextlib.suppress(TypeError, AttributeError, *primitives.VALUE_ERRORS):
                if len(node.outputs) == 1 and (compute := self._rule(node)) is not None:
                    found = np.array(_bare(compute(*ir.mapped(node.arguments, self._of))), object)
                    self.parts[node.outputs[0]] = found.reshape(node.outputs[0].shape)
                    self.apart.add(node.outputs[0])
                    return
        for value in node.operands:
            self.whole(value)
        self.nodes.append(node)

    def _rule(self, call: ir.Call) -> Callable[..., object] | None:
        """A kernel that only moves, adds and multiplies runs on objects as it does on numbers."""
        operator = call.operator
        if operator.returns is not None or not call.operands:
            return None
        if any(pattern.fits(call) for pattern in (*_SUMS, _PRODUCTS)):
            return operator.forward
        if "pointwise" not in operator.kind:
            return operator.forward if {"linear", "view"} & operator.kind else None

        def element(*items: object) -> _Scalar:
            supply = iter(items)
            given = ir.mapped(call.arguments, lambda _: self._value(next(supply)))
            self.nodes.append(ir.Call(operator, given, (ir.Value((), _DOUBLE),)))
            return _Scalar(self, self.nodes[-1].outputs[0])

        each = np.frompyfunc(element, len(call.operands), 1)
        return lambda *_: each(*map(self._of, call.operands))
