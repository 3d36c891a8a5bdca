"""Runs operators on sharded tensors, beneath autograd.

A sharded tensor stands for the whole value, and a plain one for a value that every rank has. So
the graph is that of one process, and backward needs nothing but operators on sharded gradients.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradsmith.distributed._communication import groups
from gradsmith.distributed._communication.job import job
from gradsmith.distributed._layouts import ProcessMesh, TensorSpec, laid_out, replicated
from gradsmith.distributed._moves import Communication
from gradsmith.distributed._sharding import stand_ins, stated
from gradsmith.distributed._sharding.labels import (
    Call,
    Labelling,
    Placement,
    Site,
    place_forward,
    sizes_of,
    whole_shape,
)
from gradsmith.distributed._sharding.replicas import note_operand
from gradsmith.distributed._sharding.shards import (
    Shard,
    local_part,
    made_plain,
    relaid,
    settled,
    spec_of,
)
from runtime.dispatch import general, layouts, writes
from runtime.dispatch.boxes import Interpreter
from runtime.dispatch.regions import Region
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Payload, Tensor, make, wrap

COUNT_BYTES = 8


class Sharding(Interpreter):
    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        return not stated.has_rule(operator)

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        call = Call(operator, arguments)
        payloads = call.payloads
        mesh = next(payload.spec.mesh for payload in payloads if isinstance(payload, Shard))
        if mode.enabled and mode.current_pass is None:
            for payload in payloads:
                if not isinstance(payload, Shard):
                    note_operand(mesh, operator.name.lstrip("_"), payload)
        labelling = stated.labels_or_whole(call)
        placement = place_forward(call, labelling, [_spec_on(mesh, p) for p in payloads])
        arrays = list(map(local_part, payloads, placement.inputs))
        results = _computed(call, placement, arrays)
        if operator.is_random and not placement.dims:
            results = [groups.across(mesh).broadcast(result) for result in results]
        is_view = "view" in operator.kind and _is_view(call, labelling)
        shards = [
            Shard(
                placement.output(at, whole_shape(call, labelling, at, local.shape)), local, is_view
            )
            for at, local in enumerate(results)
        ]
        return general.recorded(operator, arguments, shards)

    def compose(self, operator: Operator, arguments: Sequence[Any]) -> Any:
        """`zeros_like` and its kin take the layout of their model."""
        spec = spec_of(arguments[0]) if operator.sharding == "like" else None
        if spec is None or len(general.tensors_in(arguments)) > 1:
            return operator.composite(*arguments)
        shape = spec.shape if operator.is_random else spec.local_shape(job().rank)
        model = wrap(stand_ins.hollow(shape, arguments[0]._payload.dtype))
        made = operator.composite(model, *arguments[1:])._array
        if operator.is_random:
            return relaid(wrap(groups.across(spec.mesh).broadcast(made)), settled(spec))
        return make(Shard(settled(spec), made))

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        """A tensor keeps its layout through a write, and a plain one stays plain."""
        spec = spec_of(base)
        if spec is None:
            indices = region.indices and general.each_tensor(region.indices, made_plain)
            region = region._replace(indices=indices)
            return writes.write_region(writes.alias(base), region, made_plain(value))
        if not region.is_whole:
            value = region.replaced(base, value)
        elif value.shape != spec.shape:
            value = ops.expand(value, (1,) * (value.dim() - base.dim()) + spec.shape)
            value = ops.reshape(value, spec.shape)
        owed = _spec_on(spec.mesh, value._payload).partial & spec.partial
        return relaid(value, laid_out(spec, spec.dims_mapping, owed), "Copy")


Shard.interpreter = Sharding()


def _spec_on(mesh: ProcessMesh, payload: Payload) -> TensorSpec:
    """What is plain is whole. What is on another mesh will be gathered, so it counts as whole."""
    if not isinstance(payload, Shard) or payload.spec.mesh != mesh:
        return replicated(payload.shape, mesh)
    return (payload.paid or payload).spec


def _computed(call: Call, placement: Placement, arrays: list[Any]) -> list[Any]:
    """This rank's part of each output."""
    labelling, rank = placement.labelling, job().rank
    mesh = placement.inputs[0].mesh
    summed = placement.summed(0)
    if any(mesh.coordinates(rank)[dim] for dim in summed):
        arrays = [np.zeros_like(x) if at in labelling.once else x for at, x in enumerate(arrays)]
    values = call.with_tensors(arrays)
    local = sizes_of(labelling.inputs, [array.shape for array in arrays])
    if _is_idle(placement, local) and not labelling.counts:
        return _nothing(call, placement)
    with np.errstate(all="ignore"):
        if labelling.compute is None:
            results = general.evaluate(call.operator, values)
        else:
            starts = {
                label: part.start
                for axes, spec in zip(labelling.inputs, placement.inputs, strict=True)
                for label, part in zip(axes, spec.region(rank), strict=True)
                if label
            }
            shapes = [
                placement.output(at, shape).local_shape(rank)
                for at, shape in enumerate(labelling.shapes or ())
            ]
            total = functools.partial(_total, mesh, summed)
            results = labelling.compute(Site(values, starts, shapes, total))
    if labelling.averaged:
        sizes = sizes_of(labelling.inputs, call.shapes)
        for at, result in enumerate(results):
            split = labelling.lacking(at) & placement.dims.keys()
            results[at] = result * math.prod(local[label] / max(sizes[label], 1) for label in split)
    return results


def _is_idle(placement: Placement, local: dict[str, int]) -> bool:
    """Whether a split axis ran out before this rank. If no rank has any, the operator decides."""
    first = sizes_of(placement.labelling.inputs, [spec.shape for spec in placement.inputs])
    return any(first.get(label) and not local[label] for label in placement.dims)


def _nothing(call: Call, placement: Placement) -> list[Any]:
    """The part of an idle rank is empty, or an addend of zero. Not every kernel can make that."""
    return [
        np.zeros(placement.output(at, shape).local_shape(job().rank), dtype)
        for at, (shape, dtype) in enumerate(stand_ins.outputs_like(call, placement.labelling))
    ]


def _total(mesh: ProcessMesh, dims: frozenset[int], count: int) -> int:
    for dim in sorted(dims):
        if mesh.shape[dim] > 1:
            groups.note(Communication("all_reduce", dim, COUNT_BYTES))
            count = int(groups.along(mesh, dim).all_reduce(np.array(count, np.int64)))
    return count


def _is_view(call: Call, labelling: Labelling) -> bool:
    """Whether one process would have made a view, and not a copy, which a later write can tell."""
    view, facts = call.arguments[0]._view, labelling.facts
    if facts is None or facts.regrouped is None or view is None:
        return True  # Only a reshape of another view may copy.
    try:
        if (array := layouts.outline_of(view)) is not None:
            np.reshape(array, facts.shapes[0] or (), copy=False)
    except ValueError:
        return False
    return True
