"""Records the calls of a function on tensors that have shapes and no data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gradsmith.distributed._layouts import ProcessMesh, Shape, TensorSpec, laid_out, replicated
from gradsmith.distributed._sharding import stand_ins, stated
from gradsmith.distributed._sharding.labels import Call, Labelling
from gradsmith.distributed._sharding.shards import Shard
from runtime.dispatch import general
from runtime.dispatch.boxes import Box, Interpreter
from runtime.dispatch.regions import Region
from runtime.memory import write_log
from runtime.memory.ownership import root_of
from runtime.operators.operator import Operator
from runtime.tensor import Payload, Tensor, make

_LARGEST_CONSTANT = 1 << 16  # Elements. A larger tensor that the function makes gets no memory.


class Planned(Box):
    """A value with no data. `spec` is the best layout known for it so far."""

    interpreter: Planner

    def __init__(self, planner: Planner, name: str, shape: Shape, dtype: np.dtype) -> None:
        self.interpreter, self.name, self.shape, self.dtype = planner, name, tuple(shape), dtype
        self.spec = replicated(shape, planner.mesh)
        self.given = False

    def concrete(self, purpose: str) -> NoReturn:
        raise RuntimeError(f"complete_layouts has only shapes, and {purpose} needs values")

    def adopt(self, mapping: Shape) -> bool:
        """Split further as `mapping` suggests, where that fits. Says whether anything changed."""
        have = self.spec.dims_mapping
        pairs = zip(have, mapping, strict=True)
        merged = tuple(new if old < 0 and new not in have else old for old, new in pairs)
        if self.given or merged == have:
            return False
        self.spec = laid_out(self.spec, merged)
        return True


class Traced(NamedTuple):
    """A call. With no `call`, it is a copy in its output's given layout, or in that of `model`."""

    name: str
    call: Call | None
    labelling: Labelling
    inputs: list[Planned]
    outputs: list[Planned]
    model: Planned | None = None


class Planner(Interpreter):
    """It sees every call, so that nothing large is made and no real tensor is changed."""

    def __init__(self, mesh: ProcessMesh) -> None:
        self.level, self.mesh = write_log.tick(), mesh
        self.trace: list[Traced] = []
        self._count = 0
        # By the id of a real payload, which each entry keeps alive.
        self._captured: dict[int, tuple[Any, Planned]] = {}
        self._parameters: set[int] = set()
        self._own: dict[int, Any] = {}

    def parameter(self, name: str, tensor: Tensor) -> Planned:
        value = self.planned(tensor._payload)
        value.name = name
        self._parameters.add(id(tensor._payload))
        return value

    def planned(self, payload: Payload) -> Planned:
        """A tensor that the function captured is whole on every rank, unless it is sharded."""
        if isinstance(payload, Planned):
            return payload
        if id(payload) not in self._captured:
            value = Planned(self, "constant", payload.shape, payload.dtype)
            if isinstance(payload, Shard) and payload.spec.mesh == self.mesh:
                value.spec, value.given = payload.spec, True
            self._captured[id(payload)] = payload, value
        return self._captured[id(payload)][1]

    def _new(self, shape: Shape, dtype: np.dtype) -> Planned:
        self._count += 1
        return Planned(self, f"%{self._count}", shape, dtype)

    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        return not stated.has_rule(operator)

    def compose(self, operator: Operator, arguments: Sequence[Any]) -> Any:
        result = operator.composite(*arguments)
        if operator.sharding == "like" and isinstance(arguments[0]._box, Planned):
            return self.moved(operator.name, result, arguments[0]._box)
        return result

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        # A plan leaves the user's stream of random numbers where it was.
        pairs = zip(operator.types, arguments, strict=True)
        own = [np.random.default_rng(0) if t.startswith("Generator") else v for t, v in pairs]
        call, name = Call(operator, own), operator.name.lstrip("_")
        labelling = stated.labels_or_whole(call)
        is_small = not labelling.shapes or math.prod(labelling.shapes[0]) <= _LARGEST_CONSTANT
        if all(map(self._is_constant, call.payloads)) and (call.payloads or is_small):
            results = general.evaluate(operator, general.payloads_of(own))
            if "view" not in operator.kind:
                results = list(map(np.asarray, results))
                self._own.update((id(root_of(result)), result) for result in results)
            return list(map(make, results))
        if labelling.facts and labelling.facts.depends_on_values:
            raise RuntimeError("complete_layouts has only shapes, and this size needs values")
        outputs = [self._new(*like) for like in stand_ins.outputs_like(call, labelling)]
        inputs = list(map(self.planned, call.payloads))
        self.trace.append(Traced(name, call, labelling, inputs, outputs))
        return list(map(make, outputs))

    def _is_constant(self, payload: Any) -> bool:
        plain = not isinstance(payload, Box) and id(payload) not in self._parameters
        return plain and payload.size <= _LARGEST_CONSTANT

    def moved(self, name: str, tensor: Tensor, model: Planned | None = None) -> Tensor:
        source = self.planned(tensor._payload)
        result = self._new(source.shape, source.dtype)
        axes = tuple(f"#{at}" for at in range(len(source.shape)))
        self.trace.append(
            Traced(name, None, Labelling((axes,), (axes,)), [source], [result], model)
        )
        return make(result)

    def pinned(self, tensor: Tensor, mapping: Sequence[int], name: str = "reshard") -> Tensor:
        spec = TensorSpec(tensor.shape, mapping, self.mesh)
        result = self.moved(name, tensor)
        result._box.spec, result._box.given = spec, True
        return result

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        if base._box is None and value._box is not None:
            value = self.pinned(value, [-1] * value.dim(), "gather")
        is_own = base._box is None and id(root_of(base._array)) in self._own
        if base._box is None and not is_own:
            return base
        written = region.replaced(base, value)
        if written._box is not None:
            written = self.moved("write", written, self.planned(base._payload))
        return base if isinstance(base._box, Shard) else written
