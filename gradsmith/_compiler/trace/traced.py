"""The payload of a tensor in a trace."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Array, primitives
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import bounds, sizes
from gradsmith._compiler.trace.rules import FORMULAS
from gradsmith._compiler.trace.scopes import Scope
from gradsmith._compiler.trace.sizes import Symbol
from runtime.dispatch import layouts, views
from runtime.dispatch.boxes import Box
from runtime.graph.recording import mode
from runtime.memory import strides
from runtime.operators.operator import Operator
from runtime.tensor import Tensor, make

Shape = tuple[int | Symbol, ...]
_LONGEST_CHAIN = 32

LEAKED = (
    "this tensor was kept from inside a compiled function, where it only stood for a value. "
    "Return it from that function."
)
LOST = "it reads an array after a write to another, which a branch or a loop may have made an alias"


class Traced(Box):
    """A value of the graph, with an example of what it holds."""

    interpreter: Any  # Its tracer.
    is_real = True  # Whether the example is what the traced call computes, and not made up.
    live = False  # Whether some tensor has held it together with a history.
    is_lost = False  # Whether a write may have changed it, unseen.
    is_view = False  # Whether it is one, though its example is not.
    made_by: tuple[Operator, list[Any]] | None = None  # Kept for an int64 with no axes.
    original: Box | None = None  # The dual or batched value that it stands for in a region.
    symbol: Symbol | int | None = None  # That integer as a size.
    symbol_scope: Scope | None = None
    chain = 0  # How many calls lie between it and integers whose sizes are known.

    def __init__(
        self, tracer: Any, value: ir.Value, example: Array, varies: bool, shape: Shape | None = None
    ) -> None:
        self.interpreter, self.scope = tracer, tracer.scope
        self.value, self.example = value, np.asarray(strides.settled(example))
        self.shape = value.shape if shape is None else shape
        self.dtype = value.dtype
        self.varies = varies  # Whether it can be different on another call.

    def concrete(self, purpose: str) -> Array:
        if self.interpreter.root.closed:
            raise RuntimeError(LEAKED)
        if self.varies or purpose == "numpy()":  # That would be an alias, open to writes.
            raise Untraceable(f"{purpose} needs a value that can change between calls")
        return self.example.copy()

    def as_size(self, like: ir.Size | None = None) -> Symbol | int:
        """An integer with no axes as an index. It has the bounds of `like`."""
        if self.is_lost:
            raise Untraceable(LOST)
        if not self.varies:
            return int(self.example)
        if self.scope.closed:
            raise Untraceable("a tensor is used outside the traced call or loop that made it")
        if self.symbol is None or (self.symbol_scope or self.scope).closed:
            # It may rest on an equality that is checked in this scope alone.
            self.symbol, self.symbol_scope = self._computed(), self.interpreter.scope
        if self.symbol is None:
            limits = np.iinfo(self.dtype)
            known = bounds.ANY if limits.bits == 64 else (limits.min, limits.max)
            example = int(self.example) if like is None or self.is_real else like.example
            given = example, like.bounds if like else known, self.is_real, self.scope
            self.symbol, self.symbol_scope = self.interpreter.sizes.number(self.value, *given), None
        return self.symbol

    def note_making(self, operator: Operator, arguments: list[Any]) -> None:
        operands = (box for box in arguments if isinstance(box, Traced) and box.symbol is None)
        self.chain = 1 + max((box.chain for box in operands), default=0)
        self.made_by = (operator, arguments) if self.chain < _LONGEST_CHAIN else None

    def _computed(self) -> Symbol | int | None:
        if self.made_by is None:
            return None
        formula = FORMULAS.apply(ir.Call(self.made_by[0], tuple(self.made_by[1]), ()))
        if formula is None or not all(map(_is_integer, formula[::2])):
            return None
        left, right = (v.as_size() if isinstance(v, Traced) else v for v in formula[::2])
        if formula[1] in ("//", "%") and not bounds.decided(sizes.bounds_of(right), "!="):
            return None  # NumPy does not raise where Python would.
        return self.interpreter.sizes.computed(left, formula[1], right)

    def detached(self, keeps_tangents: bool = False) -> Traced:
        tracer, box = self.interpreter, copy.copy(self)
        if self.dtype.kind in "biu":  # A mask stays one value, so that what it picks has one size.
            return box
        box.value, box.scope = ir.Value(self.value.shape, self.dtype), tracer.scope
        box.live, box.original = False, None
        tracer.reads(make(self))
        given = (self.value,) if keeps_tangents else (self.value, True)
        tracer.emit(primitives.DETACH, given, (box.value,))
        return box

    def strided(self) -> Array:
        return self.example

    def restrided(self, strides: tuple[int, ...]) -> Traced:
        box = copy.copy(self)
        box.example = layouts.restrided(self.example, strides)
        return box

    def aliases(self, source: Any) -> bool:
        source = self.scope.stand_ins.get(source, source) if isinstance(source, Box) else source
        source = source.example if isinstance(source, Traced) else source
        return self.is_view or not np.ndim(source) or views.shares_memory(self.example, source)

    def as_gradient(self, grad: Tensor, of: Tensor) -> Tensor:
        if mode.current_pass.accumulate:
            raise Untraceable("backward() writes to .grad")
        return grad


def _is_integer(operand: object) -> bool:
    if isinstance(operand, Traced):
        return operand.dtype.kind in "iu" and not operand.shape
    return getattr(operand, "kind", type(operand)) is int


def example_of(box: Box) -> Array:
    """An example for any box of a trace."""
    while hasattr(box, "primal") and isinstance(box.primal, Box):
        box = box.primal
    if isinstance(box, Traced):
        return box.example
    zeros, lying = blank(box.shape, box.dtype), box.strided()
    return zeros if lying is None else layouts.restrided(zeros, lying.strides)


def identity_of(tensor: Tensor) -> object:
    """The value of the graph that holds a tensor's own values, or else the tensor."""
    box = tensor._box
    while isinstance(box, Box) and not isinstance(box, Traced):
        box = getattr(box, "primal" if hasattr(box, "primal") else "payload", None)
    return box.value if isinstance(box, Traced) else tensor


def blank(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """An example that is made up. A large one takes no memory."""
    lengths = [max(sizes.example_of(length), 0) for length in shape]
    if np.prod(lengths, dtype=float) * dtype.itemsize > 2**28:
        return np.broadcast_to(np.zeros((), dtype), lengths)
    return np.zeros(lengths, dtype)
