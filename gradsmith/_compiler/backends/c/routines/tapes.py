"""Tapes. Each is the address of a record, whose first field is the tape before it.

An array whose length varies lies apart, and its field holds its address.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.builder import Builder, stored_as
from gradsmith._compiler.backends.c.elements import COPY
from gradsmith._compiler.backends.c.sizes import Int
from gradsmith._compiler.backends.c.steps import (
    INTEGER,
    TINY,
    Buffer,
    Instruction,
    View,
    dense_strides,
    integer,
)
from gradsmith._compiler.ir import Call, Graph, Value
from gradsmith._compiler.ir.primitives import POP, PUSH

RULES = ir.Rules[bool]()

_COLD_FROM = 1 << 24  # Bytes of a tape, which the caches then do not hold.
_ALIGNED_FROM = 512  # Bytes. Such a field starts a cache line.


class _Layout(NamedTuple):
    fields: list[Buffer]  # Each one's address counts from the record's.
    size: int
    alignment: int


def _varies(value: Value) -> bool:
    return bool(value.shape) and not value.is_static


def _layout(values: Sequence[Value]) -> _Layout:
    fields = [Buffer((), INTEGER) if _varies(v) else Buffer(v.shape, stored_as(v)) for v in values]
    alignments = [64 if f.nbytes >= _ALIGNED_FROM else f.dtype.itemsize for f in fields]
    size = 0
    for at in sorted(range(len(fields)), key=lambda at: -alignments[at]):
        size += -size % alignments[at]
        fields[at].address = size
        size += fields[at].nbytes
    return _Layout(fields, size, max(alignments))


def _fields(layout: _Layout, record: Int) -> list[View]:
    return [
        Buffer(f.shape, f.dtype, address=record + (f.address or 0)).whole() for f in layout.fields
    ]


def _apart(builder: Builder, value: Value, address: Int) -> View:
    shape = builder.shape(value)
    return View(Buffer((0,), value.dtype, address=address), 0, shape, dense_strides(shape))


def reserve(builder: Builder) -> None:
    """Takes each record of a graph at its start, so that arrays are computed straight into it."""
    for node in builder.graph.nodes:
        if node.operator is PUSH:
            layout = _layout(node.operands)
            record = builder.taken(layout.size, layout.alignment, lasts=True)
            builder.records[node] = record, _fields(layout, record)
            is_long = builder.runs * layout.size >= _COLD_FROM
            for value, field in zip(node.operands, builder.records[node][1], strict=True):
                if is_long and field.buffer.nbytes >= _ALIGNED_FROM:
                    field.buffer.is_cold = True
                elif value.is_static and value.size > TINY:
                    builder.homes.setdefault(value, field)


@RULES.on("tape")
def _empty(call: Call, builder: Builder) -> bool:
    builder.views[call.outputs[0]] = integer(0)
    return True


@RULES.on("push")
def _push(call: Call, builder: Builder) -> bool:
    (record, fields), apart = builder.records[call], []
    for value, field in zip(call.operands, fields, strict=True):
        source = builder.view(value)
        if _varies(value):
            address = builder.taken(source.size * value.dtype.itemsize, 8, lasts=True)
            apart.append(_apart(builder, value, address))
            builder.map(COPY, [source], apart[-1:])
            source = integer(address)
        if source != field:
            builder.map(COPY, [source], [field])
    # Whoever has the tape has its fields, so it is made from them.
    reads = integer(record), *fields, *apart
    tape = builder.define(call.outputs[0])
    builder.add(Instruction(f"{{{len(reads)}}} = {{0}};", reads, (tape,)))
    builder.owned.difference_update(view.buffer for view in reads)
    return True


@RULES.on("pop(tape)")
def _pop(call: Call, builder: Builder, tape: Value) -> bool:
    fields = _fields(_layout(call.outputs), builder.number(tape))
    for value, field in zip(call.outputs, fields, strict=True):
        view = _apart(builder, value, builder.variable(field)) if _varies(value) else field
        builder.views[value] = view
    return True


def new_tapes(graph: Graph, given: Sequence[bool] = ()) -> list[bool]:
    """Which outputs may hold a record that the graph has made, or that a marked input holds."""
    marked = {value for value, mark in zip(graph.inputs, given, strict=False) if mark}
    for node in graph.nodes:
        if not any(value.dtype.kind == "O" for value in node.outputs):
            continue
        marks = [value in marked for value in node.operands]
        if isinstance(node, Call):
            made = [node.operator is PUSH or (node.operator is POP and marks[0])] * len(
                node.outputs
            )
        else:
            before = None
            while marks != before:
                regions = [new_tapes(region, marks) for region in node.regions]
                made, before = [any(arms) for arms in zip(*regions, strict=True)], [*marks]
                for at in range(node.carries):
                    made[at] = marks[at] = marks[at] or made[at]
        pairs = zip(node.outputs, made, strict=True)
        marked.update(value for value, mark in pairs if mark and value.dtype.kind == "O")
    return [value in marked for value in graph.outputs]
