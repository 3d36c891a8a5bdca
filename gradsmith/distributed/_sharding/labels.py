"""From einsum labels to layouts: the part of inference that all rules share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gradsmith.distributed._layouts import Shape, TensorSpec
from runtime.dispatch import general
from runtime.facts import Facts
from runtime.operators.operator import Operator

Axes = tuple[str | None, ...]  # A label for each axis, or None where it must be whole.


class Call(NamedTuple):
    """An operator and its arguments. Only the shapes and dtypes of their tensors are read."""

    operator: Operator
    arguments: Sequence[Any]

    @property
    def payloads(self) -> list[Any]:
        return [tensor._payload for tensor in general.tensors_in(self.arguments)]

    @property
    def shapes(self) -> list[Shape]:
        return [tuple(payload.shape) for payload in self.payloads]

    def of_type(self, *kinds: str) -> list[Any]:
        pairs = zip(self.operator.types, self.arguments, strict=True)
        return [value for kind, value in pairs if kind.rstrip("?") in kinds]

    def with_tensors(self, values: Iterable[Any]) -> list[Any]:
        return general.with_tensors(self.arguments, values)


class Site(NamedTuple):
    """One rank's share of a call."""

    values: list[Any]  # The arguments, with local arrays for tensors.
    starts: Mapping[str, int]  # Where the local part of each label begins.
    shapes: Sequence[Shape]  # Of the local outputs, where the labelling has `shapes`.
    total: Callable[[int], int]  # Adds a count over the ranks that share a sum.


@dataclass(frozen=True)
class Labelling:
    """What a rule says of one call. An output is a sum over the labels that it lacks."""

    inputs: tuple[Axes, ...]
    outputs: tuple[Axes, ...]  # The last serves for any further outputs.
    # None if only the operator knows. An output may then have more axes than it has labels.
    shapes: tuple[Shape, ...] | None = None
    facts: Facts | None = None
    averaged: bool = False  # The sum is divided by its number of terms.
    counts: bool = False  # That number depends on values, so `compute` needs `Site.total`.
    once: frozenset[int] = frozenset()  # Inputs that are added to the sum, as a bias is.
    grows: bool = False  # The output is larger, so an owed sum is cheaper to pay first.
    # For a label whose axes differ in size: the elements in one step of it, on each side.
    regrouped: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)
    compute: Callable[[Site], list[Any]] | None = None  # In place of the operator's `forward`.

    def output(self, index: int, rank: int = 0) -> Axes:
        axes = self.outputs[min(index, len(self.outputs) - 1)]
        return axes + (None,) * (rank - len(axes))

    def lacking(self, index: int) -> set[str]:
        """The labels that an output sums over. One with no elements owes no sum."""
        if self.shapes and not math.prod(self.shapes[index]):
            return set()
        return {label for axes in self.inputs for label in axes if label} - set(self.output(index))

    def can_split(self, label: str, parts: int) -> bool:
        """Whether the blocks of a regrouped label begin at the same elements on both sides."""
        if label not in self.regrouped:
            return True
        total, before, after = self.regrouped[label]
        return -(-total // (before * parts)) * before == -(-total // (after * parts)) * after


def sizes_of(inputs: Sequence[Axes], shapes: Sequence[Shape]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for axes, shape in zip(inputs, shapes, strict=True):
        if len(axes) != len(shape):
            raise ValueError(f"expected an input with {len(axes)} axes, got shape {shape}")
        for label, size in zip(axes, shape, strict=True):
            if label and sizes.setdefault(label, size) != size:
                raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not fit together")
    return sizes


def claims(
    labelling: Labelling, claimants: Iterable[tuple[Axes, TensorSpec]], strict: bool
) -> dict[str, int]:
    """Each split label's mesh dimension. Unless `strict`, a label's first claim ends a conflict."""
    wanted: dict[str, int] = {}
    for axes, spec in claimants:
        for label, dim in zip(axes, spec.dims_mapping, strict=True):
            if label and dim >= 0 and labelling.can_split(label, spec.mesh.shape[dim]):
                if wanted.setdefault(label, dim) != dim and strict:
                    raise ValueError(
                        f"axes that line up are split over mesh dimensions {wanted[label]} and "
                        f"{dim}. Reshard one of the tensors."
                    )
    kept = {label for axes in labelling.outputs for label in axes}
    granted: dict[str, int] = {}
    for label in sorted(wanted, key=lambda label: label not in kept):
        if wanted[label] not in granted.values():
            granted[label] = wanted[label]
    return granted


def mapping_of(axes: Axes, dims: Mapping[str, int]) -> Shape:
    return tuple(dims.get(label, -1) if label else -1 for label in axes)


@dataclass(frozen=True)
class Placement:
    """The layouts in which a call runs."""

    labelling: Labelling
    dims: Mapping[str, int]
    inputs: list[TensorSpec]
    passing: frozenset[int]  # Owed sums that go through the operator.

    def summed(self, index: int) -> frozenset[int]:
        """The mesh dimensions over which this call starts a sum."""
        lacking = self.labelling.lacking(index)
        return frozenset(dim for label, dim in self.dims.items() if label in lacking)

    def output(self, index: int, shape: Shape) -> TensorSpec:
        mapping = mapping_of(self.labelling.output(index, len(shape)), self.dims)
        return TensorSpec(shape, mapping, self.inputs[0].mesh, self.passing | self.summed(index))


def place(
    call: Call, labelling: Labelling, specs: Sequence[TensorSpec], dims: Mapping[str, int]
) -> Placement:
    linear = _linear_inputs(call, labelling) if any(spec.partial for spec in specs) else []
    passing: frozenset[int] = frozenset()
    if linear:
        passing = frozenset.intersection(*(specs[at].partial for at in linear))
        passing -= set(dims.values())
    inputs = [
        TensorSpec(spec.shape, mapping_of(axes, dims), spec.mesh, passing if at in linear else ())
        for at, (axes, spec) in enumerate(zip(labelling.inputs, specs, strict=True))
    ]
    return Placement(labelling, dims, inputs, passing)


def place_forward(
    call: Call, labelling: Labelling, specs: Sequence[TensorSpec], strict: bool = False
) -> Placement:
    dims = claims(labelling, zip(labelling.inputs, specs, strict=True), strict)
    return place(call, labelling, specs, dims)


def _linear_inputs(call: Call, labelling: Labelling) -> list[int]:
    """The tensors in which the call is jointly linear, so that it may act on their addends.

    A cast may round or overflow on an addend, and so may integers. A factor that is infinite, or a
    divisor that is zero, would turn an addend of zero into NaN.
    """
    operator = call.operator
    if (
        labelling.grows
        or not operator.kind & {"linear", "view"}
        or any(dtype is not None for dtype in call.of_type("ScalarType"))
        or any(
            x is not None and not (x and np.isfinite(x)) for x in call.of_type("Scalar", "float")
        )
    ):
        return []
    positions = operator.input_positions or operator.tensor_positions
    owners = [at for at in operator.tensor_positions for _ in _tensors_at(call, at)]
    linear = [index for index, at in enumerate(owners) if at in positions]
    payloads = call.payloads
    return linear if all(payloads[at].dtype.kind in "fc" for at in linear) else []


def _tensors_at(call: Call, position: int) -> list[Any]:
    return general.tensors_in([call.arguments[position]])


def whole_shape(call: Call, labelling: Labelling, index: int, local: Shape) -> Shape:
    """The shape of an output, from that of any rank's part of it."""
    if labelling.shapes:
        return labelling.shapes[index]
    sizes = sizes_of(labelling.inputs, call.shapes)
    pairs = zip(labelling.output(index, len(local)), local, strict=True)
    return tuple(sizes[label] if label else size for label, size in pairs)
