"""What the table does not state of an operator, found by running it on small or hollow arrays."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradsmith.distributed._layouts import Shape
from gradsmith.distributed._sharding.labels import Call, Labelling, Site, whole_shape
from runtime.dispatch import general
from runtime.graph.recording import switched
from runtime.tensor import wrap

REFUSALS = (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError)

_LARGEST_PROBE = 1 << 26  # Elements in an input.
_verdicts: dict[Any, str | None] = {}


def hollow(shape: Shape, dtype: Any, value: Any = 0) -> Any:
    """An array of any size in the memory of one element."""
    return np.broadcast_to(np.array(value, dtype), shape)


@contextlib.contextmanager
def _aside() -> Iterator[None]:
    with switched(enabled=False, interceptor=None, observers=()), np.errstate(all="ignore"):
        yield


def run(call: Call, arrays: Sequence[Any]) -> list[Any]:
    """The call's outputs with these arrays for its tensors. The operator may be a composite."""
    with _aside():
        result = general.general_call(call.operator, call.with_tensors(map(wrap, arrays)))
    return [tensor._array for tensor in call.operator.unpacked(result)]


def view_shape(call: Call, shape: Shape | None = None) -> Shape:
    """The shape of a view, of the call's input or of one of another shape."""
    payload = call.payloads[0]
    return tuple(run(call, [hollow(shape or payload.shape, payload.dtype)])[0].shape)


def _fillings(shapes: Sequence[Shape], dtypes: Sequence[Any]) -> Iterator[list[Any]]:
    """Values of which most operators accept some: halves (zero as an index), ones, identities."""
    pairs = list(zip(shapes, dtypes, strict=True))
    yield [hollow(shape, dtype, 0.5) for shape, dtype in pairs]
    yield [hollow(shape, dtype, 1) for shape, dtype in pairs]
    yield [
        hollow(shape, dtype, np.eye(shape[-2], shape[-1]) if len(shape) > 1 else 0)
        for shape, dtype in pairs
    ]


def outputs_like(call: Call, labelling: Labelling) -> list[tuple[Shape, Any]]:
    """Each output's whole shape and dtype, from a run in which every labelled axis has size 1."""
    if labelling.shapes and "view" in call.operator.kind:
        return [(shape, call.payloads[0].dtype) for shape in labelling.shapes]
    shapes = [_shrunk(*pair) for pair in zip(labelling.inputs, call.shapes, strict=True)]
    if labelling.compute is None and "view" not in call.operator.kind:
        if max(map(math.prod, shapes), default=0) > _LARGEST_PROBE:
            return _outputs_by_analogy(call, labelling, shapes)
    return [
        (whole_shape(call, labelling, at, array.shape), array.dtype)
        for at, array in enumerate(_first_accepted(call, labelling, shapes))
    ]


def shapes_depend_on_values(call: Call) -> bool:
    """Whether the operator is like `nonzero`, as far as a few small inputs show."""
    if max(map(math.prod, call.shapes), default=0) > _LARGEST_PROBE >> 4:
        return False
    found = set()
    for pattern in ([0], [1], [0, 1]):
        arrays = [np.resize(np.array(pattern, p.dtype), p.shape) for p in call.payloads]
        with contextlib.suppress(*REFUSALS):
            found.add(tuple(result.shape for result in run(call, arrays)))
    return len(found) > 1


def _shrunk(axes: Sequence[str | None], shape: Shape) -> Shape:
    return tuple(1 if label else size for label, size in zip(axes, shape, strict=True))


def _first_accepted(call: Call, labelling: Labelling, shapes: Sequence[Shape]) -> list[Any]:
    errors = []
    for arrays in _fillings(shapes, [payload.dtype for payload in call.payloads]):
        try:
            if labelling.compute is None or call.operator.forward is None:
                return run(call, arrays)
            outputs = [
                _shrunk(labelling.output(at, len(shape)), shape)
                for at, shape in enumerate(labelling.shapes or ())
            ]
            with _aside():
                return labelling.compute(Site(call.with_tensors(arrays), {}, outputs, int))
        except REFUSALS as error:
            errors.append(error)
    raise errors[0]


def _outputs_by_analogy(
    call: Call, labelling: Labelling, shapes: Sequence[Shape]
) -> list[tuple[Shape, Any]]:
    """The same for huge whole axes: two runs with smaller ones show where each size reappears."""
    large = sorted({size for shape in shapes for size in shape if size > 64})
    guesses = []
    for first in (65, 65 + len(large)):
        small = {size: first + at for at, size in enumerate(large)}
        back = {stand_in: size for size, stand_in in small.items()}
        found = _first_accepted(
            call, labelling, [tuple(small.get(size, size) for size in shape) for shape in shapes]
        )
        guesses.append(
            [
                (whole_shape(call, labelling, at, tuple(back.get(n, n) for n in x.shape)), x.dtype)
                for at, x in enumerate(found)
            ]
        )
    if guesses[0] != guesses[1]:
        raise ValueError(
            "its inputs would be gathered, and they are too large for the shape of its result to "
            "be found without them. Give the operator a `sharding` rule."
        )
    return guesses[0]


def combination(call: Call, labelling: Labelling) -> str | None:
    """How results on parts of the summed labels give the whole: by "sum", by "mean", or neither.

    `linear` is true of a sum, of a mean and of the trapezoid rule, and `ij->i` describes a row's
    norm as well as its total. Taking one for another would be silently wrong, so we try it out.
    """
    options = repr(call.with_tensors([None] * len(labelling.inputs)))
    key = call.operator, labelling.inputs, options
    if key not in _verdicts:
        lacking = set().union(*map(labelling.lacking, range(len(labelling.outputs))))
        try:
            found = {_combination_over(label, call, labelling) for label in lacking}
        except REFUSALS:
            found = {None}
        if len(_verdicts) > 4096:
            _verdicts.clear()
        _verdicts[key] = found.pop() if len(found) == 1 else None
    return _verdicts[key]


def _combination_over(label: str, call: Call, labelling: Labelling) -> str | None:
    draw = np.random.default_rng(0).standard_normal
    holds = {"sum": True, "mean": True}
    for scale in (1.0, 1e6):  # The second is for operators that are linear until they saturate.
        arrays = [
            np.asarray(scale * draw([3 if a else min(n, 3) for a, n in zip(axes, s, strict=True)]))
            for axes, s in zip(labelling.inputs, call.shapes, strict=True)
        ]
        results = [
            run(
                call,
                [
                    array[(..., *(part if a == label else slice(None) for a in axes))]
                    for axes, array in zip(labelling.inputs, arrays, strict=True)
                ],
            )
            for part in (slice(None), slice(1), slice(1, None))
        ]
        for at, (whole, head, tail) in enumerate(zip(*results, strict=True)):
            if label in labelling.lacking(at):
                holds["sum"] &= _same(whole, head + tail)
                holds["mean"] &= _same(whole, (head + 2 * tail) / 3)
    return next((name for name, held in holds.items() if held), None)


def _same(whole: Any, combined: Any) -> bool:
    """Loose enough for an operator that was asked for a single-precision result."""
    slack = 1e-5 * np.abs(whole).max(initial=0)
    return whole.shape == combined.shape and np.allclose(combined, whole, 0, slack)
