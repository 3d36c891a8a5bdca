"""Into sharded tensors and out of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gradsmith import _core as gs
from gradsmith.distributed._communication import groups
from gradsmith.distributed._communication.job import job
from gradsmith.distributed._communication.linear_maps import linear_map
from gradsmith.distributed._layouts import ProcessMesh, TensorSpec, laid_out, replicated
from gradsmith.distributed._sharding.interpreter import Shard
from gradsmith.distributed._sharding.replicas import check_replicas
from gradsmith.distributed._sharding.shards import (
    local_part,
    made_plain,
    plain_copy,
    relaid,
    settled,
    spec_of,
)
from gradsmith.distributed._sharding.tracing import Planned
from gradsmith.nn import Module
from runtime.dispatch.boxes import innermost
from runtime.tensor import Array, Parameter, Payload, Tensor


def _tensor(call: str, value: object) -> Tensor:
    if isinstance(value, np.ndarray):
        return gs.as_tensor(value)
    if not isinstance(value, Tensor):
        raise TypeError(f"{call}: expected a Tensor, got {type(value).__name__}")
    return value


def shard_tensor(
    whole: Tensor | np.ndarray, mesh: ProcessMesh, dims_mapping: Sequence[int]
) -> Tensor:
    """`whole`, of which this rank keeps only its part. Every rank passes the same values.

    Gradients go back to `whole`. If that is a leaf, the result keeps a sharded `.grad` too.
    """
    whole = _tensor("shard_tensor", whole)
    spec = TensorSpec(whole.shape, dims_mapping, mesh)
    if isinstance(whole._box, Planned):
        return whole._box.interpreter.pinned(whole, spec.dims_mapping)
    groups.across(mesh)
    check_replicas(
        innermost(whole),
        replicated(whole.shape, mesh),
        "shard_tensor: the ranks passed different tensors. Give every rank the same seed, or "
        "build the tensor from each rank's own part with from_local.",
    )
    result = relaid(whole, spec, "Shard")
    if result._edge is not None and whole.is_leaf:
        result.retain_grad()
    return result


def reshard(tensor: Tensor, dims_mapping: Sequence[int]) -> Tensor:
    """The same tensor in another layout on its mesh, with any owed sum done."""
    tensor = _tensor("reshard", tensor)
    if isinstance(tensor._box, Planned):
        return tensor._box.interpreter.pinned(tensor, dims_mapping)
    spec = spec_of(tensor)
    if spec is None:
        raise TypeError("reshard: the tensor is not sharded, so it has no mesh. Use shard_tensor.")
    return relaid(tensor, laid_out(spec, dims_mapping))


def from_local(
    local: Tensor | np.ndarray,
    mesh: ProcessMesh,
    dims_mapping: Sequence[int],
    *,
    partial: Iterable[int] = (),
) -> Tensor:
    """The tensor whose parts the ranks pass, or over the mesh dimensions `partial`, whose addends.

    An axis of n elements over p ranks has parts of `ceil(n / p)` until it runs out.
    """
    local = _tensor("from_local", local)
    if spec_of(local) is not None:
        raise TypeError("from_local: the tensor is sharded already. Use reshard.")
    own = TensorSpec(local.shape, dims_mapping, mesh, partial)
    group = groups.across(mesh)
    parts = dict(zip(group.ranks, group.exchange((own, str(local.dtype))), strict=True))
    if len({(s.dims_mapping, s.partial, dtype) for s, dtype in parts.values()}) > 1:
        raise ValueError("from_local: the ranks passed different layouts or dtypes")
    first = group.ranks[0]
    shape = [
        size if dim < 0 else sum(parts[r][0].shape[axis] for r in mesh.ranks_along(dim, first))
        for axis, (size, dim) in enumerate(
            zip(parts[first][0].shape, own.dims_mapping, strict=True)
        )
    ]
    spec = TensorSpec(shape, own.dims_mapping, mesh, own.partial)
    for rank, (part, _) in parts.items():
        if part.shape != spec.local_shape(rank):
            raise ValueError(
                f"from_local: rank {rank} passed shape {part.shape}, but its part of a tensor of "
                f"shape {spec.shape} is {spec.local_shape(rank)}"
            )
    return _assembled(
        local,
        spec,
        "from_local: the ranks along mesh dimension {dim} passed different values, but nothing is "
        "split over it. Name it in dims_mapping, or in `partial` if the values are to be added.",
    )


def _assembled(local: Tensor, spec: TensorSpec, complaint: str) -> Tensor:
    def apply(array: Array) -> Shard:
        check_replicas(array, spec, complaint)
        return Shard(spec, np.array(array))

    # Each addend has the gradient of the sum, so the uses of those copies add up in their turn.
    return linear_map(
        "FromLocal", local, apply, lambda grad: _local(grad, settled(spec), spec.partial)
    )


def _local(tensor: Tensor, spec: TensorSpec, grad_partial: Iterable[int]) -> Tensor:
    grad_spec = laid_out(spec, spec.dims_mapping, grad_partial)

    def apply(payload: Payload) -> Any:
        if spec.partial and not (
            isinstance(payload, Shard) and spec.partial <= payload.spec.partial
        ):
            # A tangent that owes no sum is one addend, and the others are zero.
            at = spec.mesh.coordinates(job().rank)
            part = local_part(payload, settled(spec))
            return np.zeros_like(part) if any(at[dim] for dim in spec.partial) else part.copy()
        part = local_part(payload, spec)
        part = part.view() if isinstance(payload, Shard) else part.copy()
        part.flags.writeable = False
        return part

    complaint = (
        "to_local: the gradient differs between the ranks along mesh dimension {dim}, which hold "
        "the same values. If each does its own share of the work, pass grad_partial=[{dim}]."
    )
    return linear_map(
        "ToLocal", tensor, apply, lambda grad: _assembled(made_plain(grad), grad_spec, complaint)
    )


def to_local(self: Tensor, grad_partial: Iterable[int] = ()) -> Tensor:
    """This rank's part, read-only. Of a partial tensor it is an addend, and of a plain one, all.

    Ranks that hold the same part must give it the same gradient, except along the mesh dimensions
    `grad_partial`, where their gradients are added.
    """
    spec = spec_of(self)
    if spec is None:
        return self
    grad_partial = laid_out(spec, spec.dims_mapping, grad_partial).partial
    if grad_partial & spec.partial:
        raise ValueError("to_local: grad_partial cannot name a dimension that still owes a sum")
    return _local(self, spec, grad_partial)


def full_tensor(self: Tensor) -> Tensor:
    """The whole value as a plain tensor, on every rank. All of them must call this."""
    spec = spec_of(self)
    if spec is None:
        return self

    def transpose(grad: Tensor) -> Tensor:
        check_replicas(
            innermost(grad),
            replicated(spec.shape, spec.mesh),
            "full_tensor: the gradient differs between ranks. If each does its own share of the "
            "work, reshard to whole axes and call to_local(grad_partial=[{dim}]).",
        )
        return relaid(grad, settled(spec))

    return linear_map("FullTensor", self, plain_copy, transpose)


def shard_module(module: Module, mesh: ProcessMesh, layouts: Mapping[str, Sequence[int]]) -> Module:
    """Shard the named parameters of `module` in place, and return it.

    They stay the same objects, so tied weights stay tied. The others stay whole on every rank.
    """
    known: dict[str, Parameter] = dict(module.named_parameters(remove_duplicate=False))
    if unknown := sorted(layouts.keys() - known.keys()):
        raise ValueError(f"shard_module: there is no parameter {unknown[0]!r} among {list(known)}")
    shards: dict[int, Tensor] = {}
    for name, parameter in known.items():
        try:
            if name in layouts:
                shard = shard_tensor(parameter.detach(), mesh, layouts[name])
                if spec_of(shards.setdefault(id(parameter), shard)) != spec_of(shard):
                    raise ValueError("it is tied to a parameter with another layout")
            else:
                complaint = "it differs between ranks. Give every rank the same seed."
                check_replicas(parameter._payload, replicated(parameter.shape, mesh), complaint)
        except ValueError as error:
            raise ValueError(f"shard_module: {name}: {error}") from None
    for parameter in module.parameters():
        if id(parameter) in shards:
            grad, parameter.data = parameter.grad, shards[id(parameter)]
            if grad is not None:
                parameter.grad = parameter._box.as_gradient(grad.detach(), parameter)
    return module


for _name, _member in {
    "spec": property(spec_of, doc="The layout of a sharded tensor, and None for a plain one."),
    "to_local": to_local,
    "full_tensor": full_tensor,
}.items():
    setattr(Tensor, _name, _member)
