"""Layout completion: infer the layouts that are not given, and the communication they imply."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradsmith.distributed._layouts import TensorSpec, integers, laid_out, local_bytes, replicated
from gradsmith.distributed._moves import Communication, moves
from gradsmith.distributed._sharding.interpreter import COUNT_BYTES
from gradsmith.distributed._sharding.labels import claims, mapping_of, place_forward
from gradsmith.distributed._sharding.shards import settled
from gradsmith.distributed._sharding.tracing import Planned, Planner, Traced
from runtime.dispatch.general import contents
from runtime.dtypes import default_dtype, scalar_type
from runtime.graph.recording import switched
from runtime.tensor import Tensor, make


class PlanStep(NamedTuple):
    """One tensor of a plan. `communication` pairs a tensor's name with each transfer of it."""

    name: str
    source: str
    spec: TensorSpec
    dtype: Any
    communication: tuple[tuple[str, Communication], ...] = ()

    def __str__(self) -> str:
        spec = self.spec
        partial = f" partial {sorted(spec.partial)}" if spec.partial else ""
        moved = [f"  {name}: {transfer}" for name, transfer in self.communication]
        line = (
            f"{self.name} = {self.source}: {self.dtype}{list(spec.shape)} "
            f"{list(spec.dims_mapping)}{partial}, {local_bytes(spec, self.dtype):,} bytes a rank"
        )
        return "\n".join([*moved, line])


@dataclass(frozen=True)
class LayoutPlan:
    """The layout of every tensor in one call of a function. Print it to read it."""

    inputs: dict[str, TensorSpec]
    outputs: list[TensorSpec]
    steps: list[PlanStep]

    @property
    def communication(self) -> list[Communication]:
        """What `record_communication` would list in a job."""
        return [transfer for step in self.steps for _, transfer in step.communication]

    def __str__(self) -> str:
        moved = self.communication
        total = f"collectives: {len(moved)}, of {sum(c.nbytes for c in moved):,} bytes a rank"
        return "\n".join([*map(str, self.steps), total])


def complete_layouts(
    function: Callable[..., Any],
    inputs: Mapping[str, Any],
    outputs: Sequence[Sequence[int] | None] | None = None,
    *,
    dtypes: Mapping[str, Any] | None = None,
    mesh: Any = None,
) -> LayoutPlan:
    """Plan one call of `function`, with no MPI and no memory for its tensors.

    `inputs` names its arguments in order: a TensorSpec where the layout is given, and a shape where
    it is to be inferred. For a Module it may also give specs for parameters; the other parameters
    are inferred. `outputs` has a `dims_mapping`, or None, for each result. Inputs have the default
    dtype unless `dtypes` names them. `mesh` is needed only if no input is a TensorSpec.
    """
    if not isinstance(inputs, Mapping):
        raise TypeError("complete_layouts: inputs must map each name to a TensorSpec or a shape")
    dtypes = dtypes or {}
    meshes = {value.mesh for value in inputs.values() if isinstance(value, TensorSpec)}
    meshes |= {mesh} - {None}
    if len(meshes) != 1:
        raise ValueError(f"complete_layouts: the layouts need one mesh, got {len(meshes)}")
    if unknown := sorted(dtypes.keys() - inputs.keys()):
        raise ValueError(f"complete_layouts: dtypes names {unknown[0]!r}, which is not an input")
    planner = Planner(meshes.pop())
    parameters = dict(getattr(function, "named_parameters", tuple)())
    values = {name: planner.parameter(name, tensor) for name, tensor in parameters.items()}
    for name, given in inputs.items():
        shape = given.shape if isinstance(given, TensorSpec) else integers(name, given)
        dtype = scalar_type(dtypes[name]) if name in dtypes else default_dtype()
        value = values.setdefault(name, Planned(planner, name, shape, dtype))
        if value.shape != shape:
            raise ValueError(f"complete_layouts: {name} has shape {value.shape}, not {shape}")
        if isinstance(given, TensorSpec):
            value.spec, value.given = given, True

    with switched(enabled=False, interceptor=planner):
        results = _tensors_in(function(*[make(values[n]) for n in inputs if n not in parameters]))
        if outputs is not None and len(outputs) != len(results):
            raise ValueError(
                f"complete_layouts: got {len(outputs)} layouts for {len(results)} outputs"
            )
        ends = [
            (
                planner.moved("output", result)
                if given is None
                else planner.pinned(result, given, "output")
            )
            for result, given in zip(results, outputs or [None] * len(results), strict=True)
        ]
    propagate(planner.trace)
    steps = [PlanStep(name, _origin(v), v.spec, v.dtype) for name, v in values.items()]
    run = Rehearsal({value: value.spec for value in values.values()})
    steps += [step for traced in planner.trace for step in run.steps(traced)]
    specs = {name: value.spec for name, value in values.items()}
    return LayoutPlan(specs, [run.specs[end._box] for end in ends], steps)


def _origin(value: Planned) -> str:
    return "given" if value.given else "inferred"


def _tensors_in(result: object) -> list[Tensor]:
    found = list(contents(result))
    for item in found:
        if not isinstance(item, Tensor):
            raise TypeError(f"complete_layouts: the function must return tensors, got {item!r}")
    return found


def propagate(trace: list[Traced]) -> None:
    """Sweep forward and backward until nothing changes. Axes only become split, so that ends."""
    changed = True
    while changed:
        changed = False
        for backward, order in ((False, trace), (True, trace[::-1])):
            for traced in order:
                labelling = traced.labelling
                ins = list(zip(labelling.inputs, traced.inputs, strict=True))
                outs = [
                    (labelling.output(at, len(v.shape)), v) for at, v in enumerate(traced.outputs)
                ]
                claimants = outs + ins if backward else ins
                dims = claims(labelling, [(axes, v.spec) for axes, v in claimants], strict=False)
                for axes, value in ins if backward else outs:
                    changed |= value.adopt(mapping_of(axes, dims))


class Rehearsal:
    """Goes through a trace as a job would, given the layouts of the inputs."""

    def __init__(self, specs: dict[Planned, TensorSpec], strict: bool = False) -> None:
        self.specs, self._strict = specs, strict
        self.first_needed: dict[Planned, TensorSpec] = {}
        self._paid: dict[Planned, TensorSpec] = {}

    def spec(self, value: Planned) -> TensorSpec:
        whole = value.spec if value.given else replicated(value.shape, value.spec.mesh)
        return self._paid.get(value) or self.specs.get(value, whole)

    def _bring(self, value: Planned, target: TensorSpec) -> list[tuple[str, Communication]]:
        self.first_needed.setdefault(value, target)
        found = []
        for move in moves(self.spec(value), target):
            if move.before.partial and not move.after.partial:
                self._paid[value] = move.after
            if transfer := move.communication(value.dtype):
                found.append((value.name, transfer))
        return found

    def steps(self, traced: Traced) -> list[PlanStep]:
        specs = [self.spec(value) for value in traced.inputs]
        counts = []
        if traced.call is not None and specs:
            placement = place_forward(traced.call, traced.labelling, specs, self._strict)
            needed = placement.inputs
            made = [placement.output(at, v.shape) for at, v in enumerate(traced.outputs)]
            if traced.labelling.counts:
                dims = [dim for dim in sorted(placement.summed(0)) if made[0].mesh.shape[dim] > 1]
                counts = [("the count", Communication("all_reduce", d, COUNT_BYTES)) for d in dims]
        elif specs:
            (result,) = traced.outputs
            if traced.model is None:
                goal = settled(result.spec if result.given else specs[0])
            else:
                model = self.spec(traced.model)
                goal = laid_out(model, model.dims_mapping, model.partial & specs[0].partial)
            made = needed = [goal]
        else:
            needed, made = [], [self.spec(value) for value in traced.outputs]
        moved = [t for pair in zip(traced.inputs, needed, strict=True) for t in self._bring(*pair)]
        self.specs.update(zip(traced.outputs, made, strict=True))
        source = f"{traced.name}({', '.join(value.name for value in traced.inputs)})"
        return [
            PlanStep(value.name, source, spec, value.dtype, () if at else (*moved, *counts))
            for at, (value, spec) in enumerate(zip(traced.outputs, made, strict=True))
        ]
