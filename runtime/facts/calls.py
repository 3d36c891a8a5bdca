"""The facts of one call."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import eq
from typing import Any

import numpy as np

from runtime.facts import notation
from runtime.facts.matching import Axis, Equal, Labels, Match, Shape, Unknown
from runtime.operators.operator import Operator
from runtime.tensor import Tensor

DType = np.dtype[Any]

# From the common dtype of the inputs to that of a result.
_DTYPE_RULES: dict[str, Callable[[DType], DType]] = {
    "same": lambda dtype: dtype,
    "wide": lambda dtype: dtype if dtype.kind in "fc" else np.dtype(np.int64),
    "float": lambda dtype: dtype if dtype.kind in "fc" else np.dtype(np.float64),
    "real": lambda dtype: np.finfo(dtype).dtype if dtype.kind == "c" else dtype,
    "complex": lambda dtype: np.promote_types(dtype if dtype.kind in "fc" else float, np.complex64),
}


@dataclass(frozen=True, eq=False)
class Typed:
    """All that facts read of a tensor. An array, a box or a value of a graph serves as well."""

    shape: Shape
    dtype: DType


def may_alias(operator: Operator) -> bool:
    """Whether a result of the bare `forward` may share an input's memory, or be read-only.

    A `view` always does. Any other such result is copied before a user sees it.
    """
    return not (operator.fresh or type(operator.forward) is np.ufunc)


class Facts:
    """What an entry states of a call whose arguments are converted and promoted.

    Axes that line up share a label. The call on a part of a label, in all inputs, gives that part
    of each output that has the label. A label in `combined` is in no output, and the results on its
    parts are joined by `operator.combine`. Nothing is promised of an axis whose label is None.

    Arguments that do not fit the entry's `axes` are a ValueError. With `opaque`, or if the entry
    states nothing, no axis has a label and no shape is known.
    """

    def __init__(
        self,
        operator: Operator,
        arguments: Sequence[Any],
        equal: Equal = eq,
        opaque: bool = False,
    ) -> None:
        self.operator, self.arguments = operator, list(arguments)
        # Each tensor with the position of its argument. Lists are flattened, and None left out.
        self.tensors: list[tuple[int, Any]] = []
        for at in operator.tensor_positions:
            value = self.arguments[at] = _payloads(arguments[at])
            items = value if isinstance(value, list) else [value]
            self.tensors += [(at, item) for item in items if item is not None]
        self.inputs: tuple[Labels, ...] = tuple((None,) * len(t.shape) for _, t in self.tensors)
        self.outputs: tuple[Labels, ...] = ((),) * len(operator.outputs)
        # None for an output of unknown rank, which has labels only for its first axes.
        self.shapes: tuple[Shape | None, ...] = (None,) * len(operator.outputs)
        self.combined: frozenset[str] = frozenset()
        self.caches: frozenset[int] = frozenset()  # Outputs for which an empty vector serves too.
        # For each label of a reshape: the elements in all of it, and in one step on each side.
        self.regrouped: dict[str, tuple[int, int, int]] | None = None
        self.match: Match | None = None
        self._names = dict(zip(operator.names, self.arguments, strict=True))
        text = None if opaque else notation.notation_of(operator)
        if operator.where is not None and not opaque:
            self._names.update(operator.where(*self.arguments))
        if text == "reshape":
            self._reshape()
        elif text == "equation":
            self._lay(notation.from_einsum(self.arguments[operator.types.index("str")]), equal)
        elif text is not None:
            self._lay(text, equal)

    def _lay(self, text: str, equal: Equal) -> None:
        """The first form holds whose condition is met and which fits the shapes."""
        misfit = ValueError("no form of its `axes` applies")
        for form in notation.parsed(text):
            if form.condition and bool(self._names.get(form.condition)) == form.is_negated:
                continue
            terms = dict(zip(self.operator.tensor_positions, form.inputs, strict=False))
            operands = [(terms.get(at, form.inputs[0]), tuple(t.shape)) for at, t in self.tensors]
            try:
                self.match = Match(form, operands, self._names, equal)
            except ValueError as error:
                misfit = error
                continue
            if self.operator.is_users and () in map(self._names.get, self.match.places):
                raise ValueError("an empty list of axes means all to PyTorch, and none to NumPy")
            return self._label(self.match)
        raise misfit

    def _label(self, match: Match) -> None:
        outputs = match.outputs * (len(self.operator.outputs) // len(match.outputs))
        if self.operator.returns is list:
            outputs = _items(outputs[0])
        self.caches = frozenset(at for at, term in enumerate(match.form.outputs) if term.is_cache)
        whole = set(match.whole)
        for labels in ([axis.label for axis in axes] for axes in (*match.inputs, *outputs)):
            whole.update(label for label in labels if labels.count(label) > 1)
        read = {axis.label for axes in match.inputs for axis in axes}
        made = [{a.label for a in axes} for at, axes in enumerate(outputs) if at not in self.caches]
        consumed = read - set().union(*made) - whole if self.operator.combine else set()
        whole |= read - consumed - read.intersection(*made)
        self.combined = frozenset(filter(None, consumed))
        self.inputs, self.outputs = (
            tuple(
                tuple(None if a.label in whole else a.label for a in axes if a.size is not None)
                for axes in side
            )
            for side in (match.inputs, outputs)
        )
        sizes = [tuple(axis.size for axis in axes) for axes in outputs]
        self.shapes = tuple(None if any(n is None for n in shape) else shape for shape in sizes)

    def _reshape(self) -> None:
        """Two axes share a label if the same number of elements lie before each, in C order."""
        before, after = tuple(self.tensors[0][1].shape), tuple(self._names["shape"])
        self.shapes, self.outputs, self.regrouped = (after,), ((None,) * len(after),), {}
        if not all(type(size) is int and size for size in (*before, *after)):
            return
        source, target = (
            {math.prod(shape[:at]): at for at, size in enumerate(shape) if size > 1}
            for shape in (before, after)
        )
        inputs: list[str | None] = [None] * len(before)
        outputs: list[str | None] = [None] * len(after)
        for count in source.keys() & target.keys():
            label = inputs[source[count]] = outputs[target[count]] = f"#{count}"
            steps = math.prod(before[source[count] + 1 :]), math.prod(after[target[count] + 1 :])
            self.regrouped[label] = (math.prod(before) // count, *steps)
        self.inputs, self.outputs = (tuple(inputs),), (tuple(outputs),)

    @property
    def is_static(self) -> bool:
        """Whether the number of outputs and all their sizes are known, caches apart."""
        shapes = [shape for at, shape in enumerate(self.shapes) if at not in self.caches]
        if self.operator.returns is list and self.operator.axes is None:
            return False
        return all(shape is not None and Unknown not in map(type, shape) for shape in shapes)

    @property
    def depends_on_values(self) -> bool:
        """Whether the entry says that a size does, as against saying nothing."""
        return self.operator.axes is not None and self.match is not None and not self.is_static

    @property
    def places(self) -> dict[str, tuple[int, ...]]:
        """The axes, counted from the front, that each option such as `dim` names."""
        return self.match.places if self.match else {}

    @property
    def consumed_axes(self) -> tuple[int, ...]:
        """Those axes of the inputs, broadcast together, over which `operator.term` is combined."""
        found = {at - len(a) for a in self.inputs for at, x in enumerate(a) if x in self.combined}
        return tuple(sorted(found))

    @property
    def shape_option(self) -> int | None:
        """The position of the `int[]` argument that gives the result's shape, if one does."""
        name = self.match.form.outputs[0].sized_by if self.match else ""
        names = self.operator.names
        at = names.index(name) if name in names else None
        return None if at in self.operator.tensor_positions else at

    @functools.cached_property
    def dtypes(self) -> tuple[DType, ...] | None:
        """One for each output, or None if the entry does not say."""
        operator = self.operator
        if type(operator.forward) is np.ufunc and not operator.dtype:
            given = [getattr(value, "dtype", type(value)) for value in self.arguments]
            given = [np.dtype(bool) if kind is bool else kind for kind in given]
            blanks = (None,) * operator.forward.nout
            return operator.forward.resolve_dtypes((*given, *blanks))[len(given) :]
        if not operator.dtype and (operator.is_users or operator.forward is None):
            return None
        rules = operator.dtype or ("same",)
        return tuple(self._dtype(rules[at % len(rules)]) for at in range(len(self.shapes)))

    def _dtype(self, rule: str) -> DType:
        operator = self.operator
        if rule not in _DTYPE_RULES and rule in self._names:
            value = self._names[rule]
            return np.dtype(value if isinstance(value, type | np.dtype) else value.dtype)
        for kind, value in zip(operator.types, self.arguments, strict=True):
            if kind.startswith("ScalarType") and value is not None:
                return value
        if rule not in _DTYPE_RULES:
            return np.dtype(rule)
        promoted = [at for at, shares in operator.operands if shares and operator.promote]
        positions = promoted or operator.input_positions or operator.tensor_positions[:1]
        given = [tensor.dtype for at, tensor in self.tensors if at in positions]
        return _DTYPE_RULES[rule](np.result_type(*given))

    def with_tensors(self, tensors: Iterable[Any], shape: Shape | None = None) -> list[Any]:
        """The arguments with other tensors, and with the `shape` that they give the result."""
        supply, arguments = iter(tensors), list(self.arguments)
        for at in self.operator.tensor_positions:
            items = arguments[at] if isinstance(arguments[at], list) else [arguments[at]]
            items = [None if item is None else next(supply) for item in items]
            arguments[at] = items if isinstance(arguments[at], list) else items[0]
        if shape is not None and self.shape_option is not None:
            arguments[self.shape_option] = shape
        return arguments


def _items(axes: list[Axis]) -> list[list[Axis]]:
    """The outputs of an operator that gives a list. A tuple of sizes has one for each of them."""
    for at, axis in enumerate(axes):
        if isinstance(axis.size, tuple):
            return [[*axes[:at], Axis(None, size), *axes[at + 1 :]] for size in axis.size]
    return [axes]


def _payloads(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_payloads, value))
    return value._payload if isinstance(value, Tensor) else value
