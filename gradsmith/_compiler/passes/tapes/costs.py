"""What it costs to save a value or to compute it again, in about nanoseconds."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.passes.rules.exactness import effort

NEVER = math.inf
_UNKNOWN = 32  # A guess for a length, or a number of steps, of which nothing is known.
_LOOSE = 1 << 32  # A bound above this says only what fits in memory, or in an integer.


def _guess(length: int | ir.Size) -> int:
    if not isinstance(length, ir.Size):
        return length
    low, high = length.bounds
    return int(max(low, 0) + high + 1) // 2 if high < _LOOSE else _UNKNOWN


@dataclass(frozen=True)
class Costs:
    is_native: bool  # In C a call costs only its elements, and in Python mostly the call.
    per_byte: float = 0.4

    def elements(self, value: ir.Value) -> int:
        return math.prod(map(_guess, value.shape))

    def bytes(self, value: ir.Value) -> int:
        return self.elements(value) * value.dtype.itemsize

    def steps(self, node: ir.Nested) -> int:
        if not isinstance(node, ir.Scan):
            return _UNKNOWN if isinstance(node, ir.Loop) else 1
        length = node.walked[0].shape[0] if node.length is None else node.length
        return max(1, _guess(length))

    def saving(self, value: ir.Value) -> float:
        fixed = 1 if self.is_native else 300 if value.shape else 60
        return fixed + self.per_byte * self.bytes(value)

    def repeating(self, node: ir.Node) -> float:
        if (additions := effort(node)) is None:
            return NEVER
        result = node.outputs[0]
        if self.is_native:
            return 0.3 + additions * (0.1 * self.elements(result) if result.shape else 0.3)
        if not result.shape:
            return 25
        return (500 * additions or 150) + 0.6 * additions * self.elements(result)

    def recorded(self, region: ir.Graph) -> int:
        """The bytes that one run of a region pushes on tapes."""
        total = 0
        for node in region.nodes:
            if isinstance(node, ir.Nested):
                total += self.steps(node) * max(map(self.recorded, node.regions))
            elif node.operator is primitives.PUSH:  # In Python each value is an object.
                total += sum(self.bytes(v) + 56 * (not self.is_native) for v in node.operands)
        return total
