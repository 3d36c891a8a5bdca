"""Writes down what a backward pass does to its cotangents, without computing them.

A pattern follows from the tape alone, so it holds at every point that gives the same tape. Another
branch of the function, or another index, gives another tape.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from runtime.autograd.planning import count_dependencies
from runtime.dispatch import general
from runtime.dispatch.boxes import Box, Interpreter
from runtime.dispatch.regions import Region
from runtime.dispatch.saved import each_saved
from runtime.graph.recording import switched
from runtime.memory import write_log
from runtime.operators.operator import Operator
from runtime.scopes import errstate
from runtime.tensor import Tensor, make, wrap


class NeedsValues(RuntimeError):
    """A user's own backward has asked for the values of a cotangent."""


class Flow(Box):
    """A value that is computed from the cotangents."""

    interpreter: Tape

    def __init__(self, tape: Tape, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.interpreter, self.shape, self.dtype = tape, shape, dtype
        self.number, tape.count = tape.count, tape.count + 1

    def concrete(self, purpose: str) -> NoReturn:
        raise NeedsValues(f"{purpose} in a hook cannot be followed in the search for a pattern")

    def has_nan(self) -> bool:
        return False

    def is_batched(self) -> bool:
        return self.interpreter.hides_flows


class Operand(NamedTuple):
    """All that a pattern may read of a tensor."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    flow: int | None = None
    contents: bytes | None = None  # An index as it is, or where a constant matrix is not zero.


class Step(NamedTuple):
    operator: Operator
    arguments: list[Any]
    outputs: list[Operand]

    def repeats(self, operator: Operator, arguments: list[Any]) -> bool:
        is_same = self.operator is operator or (
            is_improvised(operator) and self.operator.schema == operator.schema
        )
        return is_same and self.arguments == arguments


class Tape(Interpreter):
    """With `hides_flows`, a user's own backward is one step, of which nothing is known."""

    def __init__(self, earlier: Sequence[Step], hides_flows: bool) -> None:
        self.level, self.earlier, self.hides_flows = write_log.tick(), earlier, hides_flows
        self.steps: list[Step] = []
        self.count = 0
        self.is_new = False

    def seed(self, like: Tensor) -> Tensor:
        return make(Flow(self, like._payload.shape, like._payload.dtype))

    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        return True  # A fused kernel says less of its axes than its parts do.

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        given = general.each_tensor(arguments, lambda tensor: _operand(operator, tensor))
        at = len(self.steps)
        self.is_new |= at >= len(self.earlier) or not self.earlier[at].repeats(operator, given)
        likes: Sequence[Any]
        if self.is_new or is_improvised(operator):
            with switched(enabled=False), errstate(all="ignore"):
                result = operator.call(general.each_tensor(arguments, _example))
            likes = [output._payload for output in operator.unpacked(result)]
        else:
            likes = self.earlier[at].outputs
        outputs = [make(Flow(self, like.shape, like.dtype)) for like in likes]
        step = Step(operator, given, [_operand(operator, output) for output in outputs])
        self.is_new = self.is_new or step.outputs != self.earlier[at].outputs
        self.steps.append(step)
        return outputs

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        if base._box is None:  # It may be a buffer that outlives the pass.
            raise NeedsValues("a write in a hook cannot be followed in the search for a pattern")
        return super().overwrite(base, region, value)


def outline_of(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> object:
    """All that the tape of this graph follows from, apart from values. None if more may count.

    No formula of the table branches on values, so it is cheaper to compare this than to run them.
    """
    ends = [tensor._edge for tensor in (*outputs, *inputs)]
    numbers = {node: at for at, node in enumerate(count_dependencies([*filter(None, ends)]))}
    outline: list[object] = [[numbers.get(edge) for edge in ends], [y.shape for y in outputs]]
    for node in numbers:
        is_ours = node.rule.__module__.startswith(("generated.", "runtime.")) or not node.edges
        if not is_ours or node.saved is None or (node.extras is not None and node.extras.hooks):
            return None
        saved = each_saved(node.saved, lambda v: (np.shape(v), getattr(v, "dtype", v)))
        edges = [numbers.get(edge) for edge in node.edges]
        outline.append((node.rule, node.shape, node.dtype, node.options, edges, saved))
    return outline


def reads_values(steps: Sequence[Step]) -> bool:
    return any(x.contents is not None for step in steps for x in operands_in(step.arguments))


def operands_in(arguments: Sequence[Any]) -> list[Operand]:
    items = [item for value in arguments for item in (value if type(value) is list else [value])]
    return [item for item in items if type(item) is Operand]


def is_contraction(operator: Operator) -> bool:
    return operator.combine == "sum" and len(operator.factors) == 2


def is_improvised(operator: Operator) -> bool:
    """It stands for a call into foreign code, and is made anew for each."""
    return operator.function is None or operator.function is operator.forward


def _operand(operator: Operator, tensor: Tensor) -> Operand:
    payload = tensor._payload
    if type(payload) is Flow:
        return Operand(payload.shape, payload.dtype, payload.number)
    contents = None
    if payload.dtype.kind not in "fc" and "pointwise" not in operator.kind:
        contents = payload.tobytes()
    elif is_contraction(operator) and tensor._edge is None:
        contents = (payload != 0).tobytes()
    return Operand(payload.shape, payload.dtype, None, contents)


def _example(tensor: Tensor) -> Tensor:
    box = tensor._box
    return tensor if box is None else wrap(np.zeros(box.shape, box.dtype))
