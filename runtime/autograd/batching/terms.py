"""A batch of a Jacobian's rows or columns, kept as a short sum for as long as that is cheaper.

Each term is a *basis* times a *factor* that all the members share. A basis is a stack, or else the
*owners*: for each element, the number from 1 of the only member in which it is not zero, or 0. The
unit vectors that a Jacobian starts from are one such term.

A pointwise operator changes only the factors, and one that moves elements moves their owners too.
So a chain of those costs the size of one member, and the stack is made where an operator needs it.
The gradient of a slice is a term with a *place*, so the slices of a stencil add into one stack.

A factor may hide a choice from a NaN in its stack, so whoever finds a NaN starts again without this.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from runtime.autograd.batching import plans
from runtime.autograd.batching.members import Batched, Members
from runtime.autograd.parts import keeps_order
from runtime.dispatch import general
from runtime.dispatch.boxes import Box
from runtime.dispatch.saved import buffers_of
from runtime.dtypes import REAL
from runtime.graph.recording import mode
from runtime.kernels import buffers
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.scopes import QUIET
from runtime.tensor import ARRAYS, Array, Payload, Tensor, make, wrap

_MOST_TERMS, _MOST_STACKS = 8, 4
_FEWEST_MEMBERS = 8  # For owners to repay the scattering at their end.
_CACHED = 1 << 19  # Bytes of a sum that stay in the cache while its terms are added.
_OWNER = np.dtype(np.int64)
_IDENTITY = 0  # The number of the owners that count 1, 2, 3, ... through a whole batch.


class Term(NamedTuple):
    basis: Tensor
    factor: Tensor | None  # None stands for 1.
    is_stack: bool = False
    place: tuple[Any, ...] | None = None  # The subscript of a member outside which it is zero.


# Terms with one key have one basis. That of owners is a number and their shape.
Terms = dict[Hashable, Term]
Results = list[Batched] | None  # None where a call needs the stacks.


class Sum(Batched):
    """It has no history, and its tensors are plain or traced."""

    edge = None

    def __init__(
        self, batch: Members, terms: Terms, shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        self.interpreter, self.terms, self.shape, self.dtype = batch, terms, shape, dtype
        self.known: Any = None

    @property
    def payload(self) -> Any:
        if self.known is not None:
            return self.known
        if mode.interceptor is not None:  # A value of a loop's body must not be met outside it.
            return _multiplied_out(self)._payload
        self.known = QUIET.copy().run(_multiplied_out, self)._payload
        if _stacks_in(self.terms):
            self.terms = {object(): Term(make(self.known), None, True)}
        return self.known

    def has_tangent(self) -> bool:
        return False

    def is_cheap_to_pad(self) -> bool:
        return math.prod(self.shape) > 1 and not _stacks_in(self.terms)

    def detached(self) -> Sum:
        return self

    def arrays(self) -> Iterable[Any]:
        return buffers_of([term.basis._payload for term in self.terms.values()])


def units(batch: Members, like: Tensor, start: int) -> Tensor:
    """In member k, a tensor like `like` with a one at the position `start + k` alone."""
    shape, dtype, count = like._payload.shape, like._payload.dtype, like.numel()
    ends = 1 - start, count + 1 - start
    owners = ops.arange(*ends) if mode.interceptor else wrap(np.arange(*ends, dtype=_OWNER))
    number = _IDENTITY
    if start or count != batch.size:
        owners, number = owners * ((owners > 0) & (owners <= batch.size)), batch.number(object())
    box = Sum(batch, {(number, shape): Term(_reshaped(owners, shape), None)}, shape, dtype)
    is_worth = batch.is_lazy and dtype in REAL and _has_room(batch, box.terms)
    return make(box if is_worth else Batched(batch, make(box.payload)))


def applied(batch: Members, operator: Operator, arguments: Sequence[Any]) -> Results:
    """The results of a call, by a written rule or else by the entry's `kind` and `factors`."""
    if operator.backward is None or mode.careful:
        return None
    for tensor in general.tensors_in(arguments):
        if tensor._edge and mode.enabled:
            return None
        if (box := tensor._box) is not None:
            if box.interpreter not in (batch, mode.interceptor) or not _is_fixed(box.shape):
                return None
    if rule := _WRITTEN.get(operator.built_in):
        return rule(batch, operator, arguments)
    if "pointwise" in operator.kind:
        return _scaled(batch, operator, arguments, "linear" in operator.kind)
    if not operator.dtype and "view" in operator.kind or operator.kind >= {"linear", "copy"}:
        return _moved(batch, operator, arguments)
    return None


def _is_owned(box: Batched) -> bool:
    """Whether all its terms have owners."""
    return type(box) is Sum and not _stacks_in(box.terms)


def combined(
    batch: Members, parts: Iterable[tuple[Terms, Tensor | None]], like: Payload
) -> Batched:
    """The sum of some sums, each times a slope or None."""
    box = Sum(batch, {}, like.shape, like.dtype)
    for own, slope in parts:
        for key, term in own.items():
            if slope is not None:
                factor = (
                    slope if term.factor is None else _computed(np.multiply, slope, term.factor)
                )
                term = Term(term.basis, factor, term.is_stack)
            _add(box, key, term)
    return _bounded(box)


def _add(box: Sum, key: Hashable, term: Term) -> None:
    if key in box.terms:
        both = (_or_one(part.factor, box.dtype) for part in (box.terms[key], term))
        term = term._replace(factor=_computed(np.add, *both))
    box.terms[key] = term


def terms_of(box: Batched, is_added_to: object = None) -> Terms | None:
    """Terms that have places are given only to one who adds them to a value of the same shape."""
    if type(box) is Sum:
        if box.shape == is_added_to or all([term.place is None for term in box.terms.values()]):
            return box.terms
        box.payload  # noqa: B018  (It leaves one term.)
        return box.terms
    if box.dtype not in REAL or box.pick is not None or not _is_bare(box.payload):
        return None
    stack = make(box.payload)
    return {box: Term(ops.clone(stack) if box.memory and box.memory.is_own else stack, None, True)}


def _stacks_in(terms: Terms) -> int:
    return sum([term.is_stack for term in terms.values()])


def _called(operator: Operator, arguments: list[Any]) -> list[Tensor]:
    """The results on values that never change, so that they may share memory."""
    if mode.interceptor is not None or operator.is_users:
        return operator.unpacked(operator.call(arguments))
    if operator.forward is np.multiply and operator.factors:
        return [_computed(np.multiply, *arguments)]
    return list(map(wrap, operator.unpacked(operator.forward(*general.payloads_of(arguments)))))


def _computed(ufunc: np.ufunc, first: Tensor, second: Tensor) -> Tensor:
    if mode.interceptor is not None:
        return first * second if ufunc is np.multiply else first + second
    left, right = first._array, second._array
    if max(left.nbytes, right.nbytes) < buffers.SMALLEST:
        return wrap(ufunc(left, right))
    shape = np.broadcast(left, right).shape
    if left.ndim == 2 and left.flags.f_contiguous:  # A transposed matrix is best read as it lies.
        return wrap(ufunc(left, right, buffers.empty(shape[::-1], left.dtype).T))
    return wrap(ufunc(left, right, buffers.empty(shape, left.dtype)))


def _is_bare(payload: Array | Box) -> bool:
    return isinstance(payload, ARRAYS) or payload.interpreter is mode.interceptor


def _is_fixed(shape: tuple[Any, ...]) -> bool:
    return mode.interceptor is None or all([type(size) is int for size in shape])


def _is_zero(tensor: Tensor) -> bool:
    box = tensor._box
    if box is not None and box.varies:
        return False
    return not np.count_nonzero(tensor._array if box is None else box.concrete("a zero"))


def _or_one(factor: Tensor | None, dtype: np.dtype) -> Tensor:
    return _constant(1, dtype) if factor is None else factor


def _constant(number: int, dtype: np.dtype) -> Tensor:
    return ops.full((), number, dtype=dtype) if mode.interceptor else wrap(dtype.type(number))


def _has_room(batch: Members, terms: Terms) -> bool:
    stacks = _stacks_in(terms)
    if mode.interceptor is None and len(terms) > stacks:  # A graph must not depend on the size.
        if batch.size < max(_FEWEST_MEMBERS, 2 * (len(terms) - stacks)):
            return False
    return stacks <= _MOST_STACKS and len(terms) <= _MOST_TERMS


def _bounded(box: Sum) -> Batched:
    batch = box.interpreter
    return box if _has_room(batch, box.terms) else Batched(batch, make(box.payload))


def _scaled(
    batch: Members,
    operator: Operator,
    arguments: Sequence[Any],
    is_linear: bool,
    only_adds: bool = False,
) -> Results:
    """A pointwise call that is jointly linear in its inputs, or else has one batched factor."""
    if operator.returns is not None:
        return None
    flows, shape, inputs = [], None, operator.input_positions
    for at in operator.tensor_positions:
        box = arguments[at]._box
        own = (box or arguments[at]._array).shape
        shape = own if shape is None or shape == own else np.broadcast_shapes(shape, own)
        if box is not None and box.interpreter is batch:
            if at not in inputs:
                return None
            flows.append(at)
    assert shape is not None
    if is_linear:
        if not all([at in flows or _is_zero(arguments[at]) for at in inputs]):
            return None
    elif len(flows) > 1 or operator.names[flows[0]] not in operator.factors:
        return None
    sums, every = {}, {}
    for at in flows:
        if (terms := terms_of(arguments[at]._box, only_adds and shape)) is None:
            return None
        sums[at] = terms
        every.update(terms)
    dtype, given = arguments[flows[0]]._box.dtype, [*arguments]
    result = Sum(batch, {}, shape, dtype)
    if only_adds:
        return [combined(batch, [(terms, None) for terms in sums.values()], result)]
    for key, term in every.items():
        for at, terms in sums.items():
            given[at] = _or_one(terms[key].factor, dtype) if key in terms else _constant(0, dtype)
        (factor,) = _called(operator, given)
        if (factor._box or factor._array).dtype != dtype:
            return None
        result.terms[key] = Term(term.basis, factor, term.is_stack)
    return [result if len(flows) == 1 else _bounded(result)]


def _added(batch: Members, operator: Operator, arguments: Sequence[Any]) -> Results:
    """With weights of 1, terms are only collected, and may keep their places."""
    return _scaled(batch, operator, arguments, True, all([x == 1 for x in arguments[2:]]))


def _placed(batch: Members, operator: Operator, arguments: Sequence[Any]) -> Results:
    """The gradient of a slice moves owners, and gives stacks a place."""
    values, shape, key = arguments
    if _is_owned(values._box):
        return _moved(batch, operator, arguments)
    own = None if mode.interceptor else terms_of(values._box)
    if own is None or _stacks_in(own) < len(own):
        return None
    if _spread(wrap(np.False_), shape)._array[key].shape != values._box.shape:
        return None
    where = plans.signature(key)
    terms: Terms = {(name, where): term._replace(place=key) for name, term in own.items()}
    return [Sum(batch, terms, tuple(shape), values._box.dtype)]


def _reshaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return ops.reshape(tensor, shape) if mode.interceptor else wrap(tensor._array.reshape(shape))


def _spread(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if tensor._payload.shape == shape:
        return tensor
    if mode.interceptor is not None:
        return ops.expand(tensor, shape)
    array = tensor._array
    if array.size == 1:  # Far quicker than a broadcast.
        return wrap(np.ndarray(shape, array.dtype, np.array(array), 0, (0,) * len(shape)))
    return wrap(np.broadcast_to(array, shape))


def _moved(batch: Members, operator: Operator, arguments: Sequence[Any]) -> Results:
    """The inputs end in different places, so the k-th terms of all of them make one."""
    tensors = general.tensors_in(arguments)
    flows = [tensor._box for tensor in tensors if batch.holds(tensor)]
    if not all(map(_is_owned, flows)):
        return None
    dtype = flows[0].dtype
    others = [t for t in tensors if not batch.holds(t)]
    if not all([_is_zero(t) for t in others if t._payload.dtype.kind == "f"]):
        return None
    try:
        call = operator, plans.signature(arguments), tuple(map(batch.holds, tensors))
        hash(call)
    except TypeError:  # A position is a value of a graph.
        return None
    if any([t._payload.dtype.kind != "f" for t in others]):  # No signature tells indices apart.
        call = (*call, object())  # type: ignore[assignment]

    def run(parts: Sequence[Tensor | None], dtype: np.dtype) -> list[Tensor]:
        supply = iter(parts)

        def operand(tensor: Tensor) -> Tensor:
            if tensor._payload.dtype.kind != "f":
                return tensor
            part = next(supply) if batch.holds(tensor) else None
            return _spread(_constant(0, dtype) if part is None else part, tensor._payload.shape)

        return _called(operator, general.each_tensor(arguments, operand))

    results: list[Sum] = []
    listed = [list(box.terms.items()) for box in flows]
    for k in range(max(map(len, listed))):
        pairs = [own[k] if k < len(own) else (None, None) for own in listed]
        keys, terms = zip(*pairs, strict=True)
        owners = run([term and term.basis for term in terms], _OWNER)
        shapes = [tensor._payload.shape for tensor in owners]
        if any([tensor._payload.dtype != _OWNER for tensor in owners]):
            return None
        # Code that takes single elements is scalar code, for which stacks have a shorter path.
        if not all([_is_fixed(shape) and math.prod(shape) > 1 for shape in shapes]):
            return None
        factors: Sequence[Tensor | None] = [None] * len(owners)
        if any([term and term.factor is not None for term in terms]):
            factors = run([term and _or_one(term.factor, dtype) for term in terms], dtype)
        results = results or [Sum(batch, {}, shape, dtype) for shape in shapes]
        is_in_order = keeps_order(operator) and keys[0][1] == flows[0].shape
        for at, box in enumerate(results):
            number = keys[0][0] if is_in_order else batch.number((keys, call, at))
            _add(box, (number, box.shape), Term(owners[at], factors[at]))
    return list(results)


def _summed(batch: Members, operator: Operator, arguments: Sequence[Any]) -> Results:
    box = arguments[0]._box
    if not _is_owned(box) or arguments[3] is not None:
        return None
    shape = plans.result_shape(operator, arguments)
    kept = plans.result_shape(operator, [*arguments[:2], True, None])
    if shape is None or kept is None:
        return None
    stack = _scattered(box, list(box.terms.values()), kept)
    return [Batched(batch, ops.reshape(stack, (batch.size, *shape)))]


def _rows_scaled(batch: Members, operator: Operator, arguments: Sequence[Any]) -> Results:
    """The product of a diagonal matrix with another."""
    left, right = arguments
    vector, matrix = (left, right) if batch.holds(left) else (right, left)
    if batch.holds(matrix) or matrix.ndim != 2 or not _is_owned(vector._box):
        return None
    terms = vector._box.terms
    if vector.shape != (batch.size,) or [*terms] != [(_IDENTITY, (batch.size,))]:
        return None
    rows = matrix if vector is left else ops.t(matrix)
    if len(rows) != batch.size:
        return None
    factor = _or_one(terms[_IDENTITY, vector.shape].factor, vector._box.dtype)
    return [Batched(batch, _computed(np.multiply, rows, _reshaped(factor, (-1, 1))))]


# What no fact says, since `axes` and `linear` allow any weights.
_WRITTEN: dict[str, Callable[[Members, Operator, Sequence[Any]], Results]] = {
    "add.Tensor": _added,
    "clone": _added,
    "where.self": functools.partial(_scaled, is_linear=True),
    "_slice_backward": _placed,
    "sum": _summed,
    "matmul": _rows_scaled,
    "mv": _rows_scaled,
}


def _multiplied_out(box: Sum) -> Tensor:
    shape, terms = (box.interpreter.size, *box.shape), list(box.terms.values())
    owned = [term for term in terms if not term.is_stack]
    parts = [_scattered(box, owned, box.shape)] if owned else []
    if placed := [term for term in terms if term.place is not None]:
        parts.append(wrap(_assembled(placed, buffers.empty(shape, box.dtype))))
    for term in terms:
        if term.is_stack and term.place is None:
            stack, factor = plans.padded(term.basis, len(box.shape)), term.factor
            parts.append(stack if factor is None else _computed(np.multiply, stack, factor))
    return _spread(functools.reduce(functools.partial(_computed, np.add), parts), shape)


def _assembled(terms: list[Term], total: np.ndarray) -> np.ndarray:
    terms.sort(key=lambda term: term.factor is None)  # The first product needs no other memory.
    step = max(1, _CACHED * len(total) // max(total.nbytes, 1))
    for members in (slice(start, start + step) for start in range(0, len(total), step)):
        total[members].reshape(-1).view(np.uint8).fill(0)
        for term in terms:
            part = total[(members, *(term.place or ()))]
            stack = plans.padded(term.basis, part.ndim - 1)._array[members]
            if term.factor is None:
                part += stack
            elif term is terms[0]:
                np.multiply(stack, term.factor._array, part)
            else:
                part += _computed(np.multiply, wrap(stack), term.factor)._array
    return total


def _scattered(box: Sum, terms: list[Term], kept: tuple[int, ...]) -> Tensor:
    """The stack of terms that have owners, summed over the axes that have size 1 in `kept`."""
    size, count = box.interpreter.size, math.prod(kept)
    if [*box.terms] == [(_IDENTITY, kept)] and box.shape == kept and terms[0].factor is None:
        return ops.reshape(ops.eye(size, dtype=box.dtype), (size, *kept))
    # An element without an owner adds a zero to the last member.
    offsets = ops.reshape(ops.arange(-count, 0), kept)
    owners = ops.stack(list(ops.broadcast_tensors([term.basis for term in terms])))
    owners = plans.padded(owners, len(box.shape))
    factors = ops.stack([_spread(_or_one(term.factor, box.dtype), box.shape) for term in terms])
    if mode.interceptor is not None or not owners._array.all():
        factors = ops.where(owners > 0, factors, 0)
    places = _spread(owners * count + offsets, factors._payload.shape)
    flat = ops._index_backward(factors, (size * count,), [places])
    return ops.reshape(flat, (size, *kept))
