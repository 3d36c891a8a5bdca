"""`sharding_rule`: the layouts that an operator needs and gives, with no data and no MPI."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from gradsmith import _core as gs
from gradsmith.distributed._layouts import Shape, TensorSpec, integers, replicated
from gradsmith.distributed._sharding import stand_ins, stated
from gradsmith.distributed._sharding.completion import Rehearsal, propagate
from gradsmith.distributed._sharding.labels import (
    Call,
    Labelling,
    Placement,
    claims,
    place,
    place_forward,
)
from gradsmith.distributed._sharding.tracing import Planned, Planner
from runtime.dispatch import general
from runtime.graph.recording import switched
from runtime.operators import registry
from runtime.operators.operator import Operator
from runtime.tensor import make, wrap

T = TypeVar("T")
Specs = tuple[list[TensorSpec], list[TensorSpec]]


class ShardingRule:
    """Inputs are the operator's tensors in the order of its schema, and `attrs` its other
    arguments. Both methods return `(input_specs, output_specs)`.
    """

    def __init__(self, name: str, operators: Sequence[Operator]) -> None:
        self.name, self._operators = name, operators

    def __repr__(self) -> str:
        return f"<sharding rule of {self.name}>"

    def infer_forward(self, inputs: Sequence[TensorSpec], /, **attrs: object) -> Specs:
        """The layouts in which the operator runs on these inputs, and those of its outputs."""
        with self._named_errors():
            inputs = _checked("inputs", inputs)
            call = self._call(inputs, attrs)
            if _is_expanded(call):
                return _through_composite(call, inputs)
            labelling, shapes = self._labelled(call)
            return _specs(place_forward(call, labelling, inputs, strict=True), shapes)

    def infer_backward(
        self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], /, **attrs: object
    ) -> Specs:
        """The layouts that give these outputs. Of `inputs`, only the shapes count."""
        with self._named_errors():
            inputs, outputs = _checked("inputs", inputs), _checked("outputs", outputs)
            _checked("inputs and outputs", [*inputs, *outputs])
            call = self._call(inputs, attrs)
            if _is_expanded(call):
                return _through_composite(call, inputs, outputs)
            labelling, shapes = self._labelled(call)
            _check_outputs(outputs, shapes)
            axes = [labelling.output(at, len(shape)) for at, shape in enumerate(shapes)]
            dims = claims(labelling, zip(axes, outputs, strict=True), strict=True)
            blank = [replicated(spec.shape, spec.mesh) for spec in inputs]
            return _specs(place(call, labelling, blank, dims), shapes)

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        except (IndexError, ValueError) as error:
            raise ValueError(f"{self.name}: {error}") from None

    def _labelled(self, call: Call) -> tuple[Labelling, list[Shape]]:
        labelling = stated.labels(call)
        return labelling, _output_shapes(call, labelling)

    def _call(self, inputs: list[TensorSpec], attrs: dict[str, Any]) -> Call:
        """The first overload that takes this many tensors and these attributes."""
        counts = [_tensor_counts(operator, attrs) for operator in self._operators]
        fitting = [
            operator
            for operator, allowed in zip(self._operators, counts, strict=True)
            if len(inputs) in allowed
        ]
        errors = []
        for operator in fitting:
            try:
                return _bound(operator, inputs, attrs)
            except TypeError as error:
                errors.append(error)
        # `add` with one input lacks a tensor, rather than the number that an overload would take.
        lacking = [allowed for allowed in counts if allowed.start > len(inputs)]
        if errors and (attrs or not lacking):
            raise errors[0]
        allowed = (lacking or sorted(counts, key=lambda allowed: -allowed.stop))[0]
        most = (
            "" if len(allowed) == 1 else " or more" if len(allowed) > 99 else f" to {allowed[-1]}"
        )
        plural = "s" if most or allowed.start != 1 else ""
        raise ValueError(f"expected {allowed.start}{most} input{plural}, got {len(inputs)}")


def _specs(placement: Placement, shapes: Sequence[Shape]) -> Specs:
    return placement.inputs, [placement.output(at, shape) for at, shape in enumerate(shapes)]


def _checked(what: str, specs: object) -> list[TensorSpec]:
    if not isinstance(specs, list | tuple) or not all(isinstance(s, TensorSpec) for s in specs):
        raise TypeError(f"{what} must be a list of TensorSpec, got {specs!r}")
    if any(spec.mesh != specs[0].mesh for spec in specs):
        raise ValueError(f"the {what} must all be on one mesh")
    return list(specs)


def _tensor_counts(operator: Operator, attrs: dict[str, Any]) -> range:
    kinds = [
        operator.types[at] for at in operator.tensor_positions if operator.names[at] not in attrs
    ]
    least = max(1, len(kinds) - kinds.count("Tensor?"))
    return range(
        least, 1 << 30 if any("[]" in kind for kind in kinds) else max(least, len(kinds)) + 1
    )


def _bound(operator: Operator, inputs: list[TensorSpec], attrs: dict[str, Any]) -> Call:
    if not operator.tensor_positions:
        raise ValueError("it has no tensor inputs, so it has no sharding rule")
    for name in attrs.keys() - set(operator.names):
        raise TypeError(f"unexpected attribute {name!r} for {operator.schema}")
    tensors = [wrap(stand_ins.hollow(spec.shape, np.float64)) for spec in inputs]
    defaults = [
        p.default for p in operator.signature.parameters.values() if p.kind != p.VAR_POSITIONAL
    ]
    arguments = []
    for at, (name, kind) in enumerate(zip(operator.names, operator.types, strict=True)):
        if kind.startswith("Tensor") and name in attrs:
            if attrs[name] is not None:
                raise TypeError(f"{name} is a tensor, so its spec belongs in the inputs")
            value = None
        elif kind.startswith("Tensor"):
            spare = len(tensors) - operator.types[at + 1 :].count("Tensor")
            count = spare if "[]" in kind else min(spare, 1)
            taken, tensors = tensors[:count], tensors[count:]
            value = taken if "[]" in kind else next(iter(taken), None)
        else:
            value = attrs.get(name, defaults[at])
            if value is operator.signature.empty:
                raise TypeError(f"the attribute {name!r} of {operator.schema} is missing")
        try:
            arguments.append(operator.converters[at](value))
        except TypeError as error:
            problem = f"is wrong: {error}" if name in attrs else "is missing"
            raise TypeError(f"the attribute {name!r} of {operator.schema} {problem}") from None
    return Call(operator, arguments)


def _output_shapes(call: Call, labelling: Labelling) -> list[Shape]:
    if labelling.shapes is not None:
        return list(labelling.shapes)
    if labelling.facts and labelling.facts.depends_on_values:
        raise ValueError("the shape of its result depends on values")
    found = _with_some_dtypes(call, lambda typed: stand_ins.outputs_like(typed, labelling))
    return [shape for shape, _ in found]


def _with_some_dtypes(call: Call, attempt: Callable[[Call], T]) -> T:
    """Specs have no dtypes, so find some that the operator accepts."""
    errors = []
    choices = itertools.product((np.float64, np.int64, np.bool_), repeat=len(call.shapes))
    for dtypes in itertools.islice(choices, 81):
        tensors = map(wrap, map(stand_ins.hollow, call.shapes, dtypes))
        try:
            return attempt(Call(call.operator, call.with_tensors(tensors)))
        except stand_ins.REFUSALS as error:
            errors.append(error)
    raise ValueError(str(errors[0]))


def _is_expanded(call: Call) -> bool:
    return call.operator.composite is not None and not stated.has_rule(call.operator)


def _through_composite(
    call: Call, inputs: list[TensorSpec], outputs: list[TensorSpec] | None = None
) -> Specs:
    """A composite with no rule of its own has those of its parts.

    An input needs the layout of its first use.
    """

    def trace(typed: Call) -> tuple[Planner, list[Planned], list[Planned]]:
        planner = Planner(inputs[0].mesh)
        values = [Planned(planner, "", p.shape, p.dtype) for p in typed.payloads]
        with switched(enabled=False, interceptor=planner):
            result = general.general_call(call.operator, typed.with_tensors(map(make, values)))
        return (
            planner,
            values,
            [planner.planned(t._payload) for t in call.operator.unpacked(result)],
        )

    planner, values, results = _with_some_dtypes(call, trace)
    if outputs is not None:
        _check_outputs(outputs, [result.shape for result in results])
        for result, spec in zip(results, outputs, strict=True):
            result.adopt(spec.dims_mapping)
        propagate(planner.trace)
        inputs = [value.spec for value in values]
    run = Rehearsal(dict(zip(values, inputs, strict=True)), strict=outputs is None)
    for traced in planner.trace:
        run.steps(traced)
    needed = [run.first_needed.get(value, spec) for value, spec in zip(values, inputs, strict=True)]
    return needed, list(map(run.spec, results))


def _check_outputs(outputs: list[TensorSpec], shapes: list[Shape]) -> None:
    if len(outputs) != len(shapes):
        plural = "s" * (len(shapes) != 1)
        raise ValueError(f"expected {len(shapes)} output{plural}, got {len(outputs)}")
    for at, (spec, shape) in enumerate(zip(outputs, shapes, strict=True)):
        if spec.shape != shape:
            raise ValueError(f"output {at} must have shape {shape}, got {spec.shape}")


class _FusedRule(ShardingRule):
    """For a function of `nn.functional` that is the first output of one private operator."""

    def _labelled(self, call: Call) -> tuple[Labelling, list[Shape]]:
        labelling, shapes = super()._labelled(call)
        return labelling, shapes[:1]


class _LayerNormRule(_FusedRule):
    def _call(self, inputs: list[TensorSpec], attrs: dict[str, Any]) -> Call:
        options = {"eps": 1e-5, "center": True} | attrs
        given = options.pop("normalized_shape", None)
        if given is None:
            raise TypeError("the attribute 'normalized_shape' is missing")
        shape = integers("normalized_shape", [given] if isinstance(given, int) else given)
        for at, spec in enumerate(inputs):
            if (spec.shape if at else spec.shape[-len(shape) :]) != shape:
                raise ValueError(f"input {at} of shape {spec.shape} does not fit {shape}")
        return super()._call(inputs, options | {"dims": range(-len(shape), 0)})


class _CrossEntropyRule(_FusedRule):
    def _call(self, inputs: list[TensorSpec], attrs: dict[str, Any]) -> Call:
        options = {"ignore_index": -100, "reduction": "mean"} | attrs
        if options["reduction"] not in ("mean", "sum", "none"):
            raise ValueError(f"{options['reduction']!r} is not a valid value for reduction")
        return super()._call(inputs, options)


_FUNCTIONS = {
    "layer_norm": (_LayerNormRule, "_standardize"),
    "rms_norm": (_LayerNormRule, "_standardize"),
    "cross_entropy": (_CrossEntropyRule, "_cross_entropy"),
    "nll_loss": (_CrossEntropyRule, "_cross_entropy"),
}


def sharding_rule(op: Any) -> ShardingRule:
    """The rule of an operator, given by its function or by its name.

    A name may carry an overload (`max.dim`) or its pack (`myops.sici`). A bare name is looked up
    among the built-in operators, and then in the packs that have been imported.
    """
    built_in = registry.built_in()
    if callable(op):
        package = getattr(op, "__module__", "").partition(".")[0]
        packs = [pack for name, pack in registry.packs.items() if name.partition(".")[0] == package]
        for pack in packs:
            for name, home in pack.functions.items():
                if f"{pack.name}.{home}" == f"{op.__module__}.{op.__name__}":
                    return ShardingRule(name, _overloads(pack, name))
        if package == "gradsmith" or op is getattr(gs, getattr(op, "__name__", ""), None):
            op = op.__name__  # A wrapper of the operator.
    if not isinstance(op, str):
        raise TypeError(f"expected an operator or its name, got {op!r}")
    prefixes = [pack for pack in registry.packs.values() if op.startswith(f"{pack.name}.")]
    name, _, overload = (op[len(prefixes[0].name) + 1 :] if prefixes else op).partition(".")
    if not prefixes and name in _FUNCTIONS and name not in built_in.functions:
        kind, fused = _FUNCTIONS[name]
        return kind(name, built_in.operators(fused))
    packs = [pack for pack in prefixes or registry.packs.values() if name in pack.functions]
    if not packs:
        raise ValueError(f"there is no operator {op!r}. If it is in a pack, import that first.")
    if built_in not in packs and len(packs) > 1:
        choices = " or ".join(f"'{pack.name}.{name}'" for pack in packs)
        raise ValueError(f"several packs have an operator {name!r}. Write {choices}.")
    operators = [
        operator
        for operator in _overloads(built_in if built_in in packs else packs[0], name)
        if not overload or operator.schema.partition("(")[0].endswith(f".{overload}")
    ]
    if not operators:
        raise ValueError(f"{name} has no overload {overload!r}")
    return ShardingRule(op, operators)


def _overloads(pack: registry.Pack, name: str) -> tuple[Operator, ...]:
    """An alias has the operators of the name that it shares its function with."""
    same = [other for other, home in pack.functions.items() if home == pack.functions[name]]
    for other in same:
        if found := pack.operators(other):
            return found
    raise ValueError(f"{name} is a variant of another operator. Ask for the rule of that one.")
