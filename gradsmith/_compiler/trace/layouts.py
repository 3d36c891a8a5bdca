"""What a trace owes to the layout of its inputs, and the layouts and aliases of its results.

A graph is functional, so generated code may lay values out as it likes. Which reshapes were views
was decided on the examples, which lie as they would in an eager call. So a trace holds only for
inputs with the same strides, if such a decision mattered.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.sizes import recorded
from runtime.dispatch import layouts, views
from runtime.dispatch.regions import Step
from runtime.memory import strides
from runtime.memory.ownership import root_of
from runtime.memory.strides import Strides
from runtime.operators.operator import Operator
from runtime.tensor import Symbolic, Tensor


class Alias(NamedTuple):
    """A result that is a view of an input, or of one of the graph's outputs."""

    of_input: bool
    position: int
    steps: tuple[Step, ...]
    cut: str | None


class Plan(NamedTuple):
    """What makes a compiled call's results lie, and share memory, as the function's would."""

    inputs: tuple[Strides, ...] | None  # None if any will do.
    results: int
    strides: dict[int, Strides]  # By the position of an output.
    aliases: dict[int, Alias]  # By the position of a result.

    def fits(self, inputs: Sequence[Tensor]) -> bool:
        return self.inputs in (None, tuple([strides.strides_of(t._array) for t in inputs]))

    def checks(self, names: Sequence[str], values: Sequence[ir.Value]) -> list[str]:
        """`fits` as lines of source, for an exported function's first inputs."""
        lines = []
        for name, value, wanted in zip(names, values, self.inputs or (), strict=False):
            tests = [
                f"{name}.strides[{at}] != {wanted[at]}" for at, n in enumerate(value.shape) if n > 1
            ]
            message = (
                f"{name} must lie in memory as the example did, with strides {wanted}, since that "
                "decided which arrays are views. Export again with an example of this layout."
            )
            if tests:
                lines += [f"    if {' or '.join(tests)}:", f"        raise ValueError({message!r})"]
        return lines

    def restored(self, outputs: list[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
        for at, wanted in self.strides.items():
            if strides.strides_of(outputs[at]._array) != wanted:
                layouts.lay(outputs[at], wanted)
        results = outputs[: self.results]
        for at, (of_input, position, steps, cut) in self.aliases.items():
            results[at] = views.retaken((inputs if of_input else outputs)[position], steps, cut)
        return results


class Layouts:
    """Follows the inputs' layouts through one trace, to tell whether they make a difference."""

    def __init__(self) -> None:
        self.matter = False
        self._fixed: set[ir.Value] = set()  # These lie the same way however the inputs do.
        self._undecided: dict[int, weakref.ref[Tensor]] = {}  # Whether a write reaches others.

    def _follows(self, tensor: Tensor) -> bool:
        value = getattr(tensor._box, "value", None)
        return tensor.ndim > 0 and not (
            value and (value in self._fixed or value.constant is not None)
        )

    def derived(self, results: Sequence[Tensor], models: Sequence[Tensor]) -> None:
        """The axes of these new results lie in an order that follows from those of `models`."""
        follows = any([len(_long_axes(model)) > 1 and self._follows(model) for model in models])
        for result in results:
            self._set(result, follows and len(_long_axes(result)) > 1)

    def viewed(self, operator: Operator | None, results: Sequence[Tensor], source: Tensor) -> None:
        """These lie in the memory of `source`: as its views, or with None as its new value."""
        for result in results:
            self._set(result, self._follows(source))
            if operator and _may_copy(operator, source, result):
                self.chose(source, result)

    def _set(self, tensor: Tensor, follows: bool) -> None:
        if (value := getattr(tensor._box, "value", None)) is not None:
            (self._fixed.discard if follows else self._fixed.add)(value)

    def chose(self, source: Tensor, result: Tensor | None) -> None:
        """The layout of `source` decided whether `result` is a view of it, or with None much more."""
        if self._follows(source):
            self.matter |= result is None
            for tensor in () if result is None else (source, result):
                base = views.base_of(tensor)
                self._undecided[id(base)] = weakref.ref(base)

    def written(self, base: Tensor) -> None:
        known = self._undecided.get(id(base))
        self.matter |= known is not None and known() is base

    def plan(
        self, results: Sequence[Tensor], inputs: Sequence[Tensor]
    ) -> tuple[Plan | None, list[Tensor]]:
        """The plan, if one is needed, and the bases that the graph must give after the results."""
        _refuse_shared_constants(results)
        sources = {id(tensor): (True, at) for at, tensor in reversed(list(enumerate(inputs)))}
        uses = Counter(id(views.base_of(result)) for result in results)
        for at, result in enumerate(results):
            if result._view is None:
                sources.setdefault(id(result), (False, at))
        outputs, aliases = list(results), {}
        for at, result in enumerate(results):
            base, view = views.base_of(result), result._view
            self.written(base)  # The caller may write to it.
            self.matter |= self._follows(result)
            steps = view.steps() if view else ()
            if ir.values_in([step.options for step in steps], Symbolic):
                continue
            if uses[id(base)] > 1 and id(base) not in sources:
                sources[id(base)] = False, len(outputs)
                outputs.append(base)
            if sources.get(id(base), (False, at)) != (False, at):
                aliases[at] = Alias(*sources[id(base)], steps, view and view.cut)
        wanted = {
            at: found[1]
            for at, output in enumerate(outputs)
            if at not in aliases
            and output.ndim
            and not ir.values_in(output.shape, Symbolic)
            and (found := layouts.geometry(output))
        }
        given = tuple(found[1] for found in map(layouts.geometry, inputs) if found)
        plan = Plan(given if self.matter else None, len(results), wanted, aliases)
        return plan if self.matter or wanted or aliases else None, outputs[len(results) :]


def _refuse_shared_constants(results: Sequence[Tensor]) -> None:
    """Plain NumPy made these, so no record says how one was taken from another."""
    by_buffer: dict[int, list[Tensor]] = {}
    for result in results:
        if result._box is None and result._view is None and result.ndim:
            others = by_buffer.setdefault(id(root_of(result._array)), [])
            if any(t is not result and np.shares_memory(t._array, result._array) for t in others):
                raise Untraceable("it returns constant arrays that share memory; return copies")
            others.append(result)


def _may_copy(view: Operator, source: Tensor, result: Tensor) -> bool:
    """Whether some layout of `source` would make a reshape of it a copy."""
    if view.axes != "reshape":
        return False
    before, after = _long_axes(source), _long_axes(result)
    if not view.types[1:]:  # With no shape to reach, it may be there to make elements adjacent.
        return bool(before)
    return len(before) > 1 and recorded(before) != recorded(after)


def _long_axes(tensor: Tensor) -> list[object]:
    return [size for size in tensor._payload.shape if type(size) is not int or size > 1]
