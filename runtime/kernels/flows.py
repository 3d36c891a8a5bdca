"""The integrations that differentiate an initial value problem, by SciPy's own methods.

The state may be the user's, followed by blocks of sensitivities of the same size. Each block has
the user's Jacobian, which is all that an implicit method is told.
"""

import bisect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import integrate, sparse

from runtime.kernels.implicit import NoDerivative

Field = Callable[[float, np.ndarray], np.ndarray]
Visit = Callable[[float, np.ndarray], None]

REMEDY = "End the integration there, by its span or by an event, and start again"
DENSE = 100  # States, up to which an implicit method is given a dense matrix.
_SEGMENT = 1 << 20  # How many numbers of a trajectory lie between two checkpoints.
_INSIDE = 1e-10  # Of the span. A switch at one of its ends is no part of the problem.
_PADS_BANDS = scipy.__version__.startswith("1.14.")  # Its LSODA wants room for the factors too.
_POWERS = np.arange(8.0)
POINTS = -np.cos(np.pi * _POWERS / 7)
TO_POWERS = np.linalg.inv(POINTS[:, None] ** _POWERS)
RK45_TO_POWERS = TO_POWERS @ ((POINTS[:, None] + 1) / 2) ** _POWERS[1:5] @ integrate.RK45.P.T


class Course(NamedTuple):
    """How SciPy was asked to solve the problem, and what it found."""

    method: Any  # The name of one of its solvers, or a class like those.
    rtol: float
    atol: np.ndarray
    max_step: float
    band: int  # How many diagonals on each side of the Jacobian's main one may be other than zero.
    jacobian: Callable[[float, np.ndarray], Any] | None
    mesh: np.ndarray  # The ends of its steps, as far as they are known.
    critical: np.ndarray  # Times at which it was told to stop.
    times: np.ndarray
    known: np.ndarray  # The state at each of those.


def assembled(
    rows: Callable[[np.ndarray, float, np.ndarray], np.ndarray], size: int, pattern: Any
) -> Callable[[float, np.ndarray], Any]:
    """From a function that multiplies the Jacobian by some rows, all at once.

    A pattern has the row and the column of each entry, and a colour for each row. Rows of one colour
    have no column in common, so their sum shows them all.
    """
    colours = np.arange(size) if pattern is None else pattern[2]
    seeds = 1.0 * (np.arange(colours.max() + 1)[:, None] == colours)

    def matrix(t: float, y: np.ndarray) -> Any:
        found = np.nan_to_num(rows(seeds, t, y), posinf=0, neginf=0)
        if pattern is None:
            return found
        return sparse.csr_array((found[colours[pattern[0]], pattern[1]], pattern[:2]), (size, size))

    return matrix


def band_pattern(size: int, band: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    columns = np.arange(size)[:, None] + np.arange(-band, band + 1)
    inside = (columns >= 0) & (columns < size)
    return inside.nonzero()[0], columns[inside], np.arange(size) % (2 * band + 1)


def _stops(course: Course) -> list[tuple[float, float]]:
    """Where SciPy's steps collapsed, as at the edge of a pulse that others might step over."""
    stops = [(time, 0.0) for time in course.critical.tolist()]
    steps = np.abs(course.mesh[1:] - course.mesh[:-1]).tolist()
    for at in range(1, len(steps) - 1):
        if steps[at - 1] >= steps[at] < steps[at + 1]:
            if 10 * steps[at] < max(steps[max(at - 16, 0) : at]):
                stops.append((float(course.mesh[at]), steps[at]))
    return stops


def _options(course: Course, block: Field | None, blocks: int, size: int) -> dict[str, Any]:
    """For a state that has `blocks` with this Jacobian, and then sums that nothing reads."""
    options = {"rtol": course.rtol, "max_step": course.max_step}
    if block is None:
        return options
    count, band = course.known.shape[1], course.band

    def whole(t: float, z: np.ndarray) -> Any:
        matrix = block(t, z)
        if course.method == "LSODA":
            packed = np.zeros(((2 + _PADS_BANDS) * band + 1, count))
            for k in range(-band, band + 1):
                packed[band - k, max(k, 0) : count + min(k, 0)] = matrix.diagonal(k)
            return np.hstack([*[packed] * blocks, np.zeros((len(packed), size - blocks * count))])
        if size <= DENSE:
            return np.pad(np.kron(np.eye(blocks), matrix), (0, size - blocks * count))
        found = sparse.kron(sparse.eye_array(blocks), sparse.coo_array(matrix), "csc")
        found.resize(size, size)
        return found

    return (
        options
        | {"jac": whole}
        | dict.fromkeys(["lband", "uband"] * (course.method == "LSODA"), band)
    )


class _Marcher:
    """Takes steps of one system, and starts afresh at each stop."""

    def __init__(self, field: Field, course: Course, options: dict[str, Any], t0: float) -> None:
        method = course.method
        self.kind = getattr(integrate, method) if isinstance(method, str) else method
        self.options, self.stops = options, _stops(course)

        def finite(t: float, z: np.ndarray) -> np.ndarray:
            """A slope may be infinite at the very start, as that of `sqrt(y)` is at y = 0."""
            slope = field(t, z)
            return np.where(np.isfinite(slope), slope, 0) if t == t0 else slope

        self.field = finite

    def steps(self, t: float, z: np.ndarray, end: float, step: float = 0) -> Iterator[Any]:
        inside = [stop for stop in self.stops if (stop[0] - t) * (end - stop[0]) > 0]
        for stop, following in [*sorted(inside, reverse=bool(end < t)), (end, 0.0)]:
            if stop == t:
                continue
            first = min(step, abs(stop - t)) or None
            solver = self.kind(self.field, t, z, stop, first_step=first, **self.options)
            if not np.isfinite(getattr(solver, "h_abs", 0)):
                raise _failure("the slope is not finite", t)
            while solver.status == "running":
                message = solver.step()
                if solver.status == "failed":
                    raise _failure(message, solver.t)
                yield solver
            t, z, step = stop, solver.y, following
            if not np.isfinite(z).all():
                raise _failure("they are not finite", t)


def _failure(message: str, t: float) -> NoDerivative:
    return NoDerivative(
        f"there is no derivative, since the integration of the sensitivities failed near "
        f"t = {t:.6g}: {message}"
    )


def _forward(field: Field, course: Course, t0: float, size: int) -> _Marcher:
    count, whole = course.known.shape[1], course.jacobian
    block = whole and (lambda t, z: whole(t, z[:count]))
    options = _options(course, block, size // count, size)
    return _Marcher(field, course, options | {"atol": course.atol}, t0)


def _watched(
    marcher: _Marcher, visit: Visit | None, course: Course, t0: float, start: np.ndarray, end: float
) -> Iterator[Any]:
    if visit is None:
        yield from marcher.steps(t0, start, end)
        return
    margin = _INSIDE * (end - t0)
    visit(t0 + margin, start)
    for solver in marcher.steps(t0, start, end):
        if min(abs(solver.t - t0), abs(solver.t - end)) > abs(margin):
            visit(solver.t, solver.y)
        yield solver
        start = solver.y
    visit(end - margin, start)
    for known in course.known[course.times == end][:1]:  # The slope is taken there if it moves.
        visit(end - margin, np.concatenate([known, start[len(known) :]]))


def _order(course: Course, t0: float, needed: np.ndarray) -> list[int]:
    """The outputs that are needed, in the order in which they are reached."""
    chosen = np.flatnonzero(needed)
    offsets = course.times[chosen] - t0
    if offsets.min(initial=0) < 0 < offsets.max(initial=0):
        raise NoDerivative("there is no derivative at a time outside the span")
    return chosen[np.argsort(np.abs(offsets))].tolist()


def _check_agreement(course: Course, order: list[int], found: np.ndarray) -> None:
    count, known = course.known.shape[1], course.known[order]
    size = max(np.abs(course.known).max(), np.abs(found[:, :count]).max())
    allowed = 1000 * course.atol[:count] + min(1000 * course.rtol + 1e-4, 0.5) * size
    if not (np.abs(found[:, :count] - known) <= np.minimum(allowed, 1e300)).all():
        raise NoDerivative(
            "there is no derivative, since the solver failed or did not converge: a second "
            "integration gives another trajectory. Tighten rtol and atol, or set the longest step"
        )


def states(
    field: Field,
    visit: Visit | None,
    course: Course,
    t0: float,
    start: np.ndarray,
    needed: np.ndarray,
    kept: Any = None,
) -> np.ndarray:
    """The state at each time that is needed. A dense solution is `kept` for later calls."""
    t0, order = float(t0), _order(course, t0, needed)
    found = np.zeros((len(course.times), start.size))
    if not order:
        return found
    times, marcher = course.times[order], _forward(field, course, t0, start.size)
    if kept is not None and t0 != course.mesh[-1]:
        if kept.solution is None:
            steps = _watched(marcher, visit, course, t0, start, float(course.mesh[-1]))
            ends, pieces = zip(*[(s.t, s.dense_output()) for s in steps], strict=True)
            kept.solution = integrate.OdeSolution([t0, *ends], list(pieces))
        found[order] = kept.solution(times).T
    else:
        offsets = np.abs(times - t0).tolist()
        done = bisect.bisect_right(offsets, 0)
        found[order[:done]] = start
        for solver in _watched(marcher, visit, course, t0, start, float(times[-1])):
            reached = bisect.bisect_right(offsets, abs(solver.t - t0), done)
            if reached > done:
                is_end = times[done] == solver.t
                part = solver.y if is_end else solver.dense_output()(times[done:reached]).T
                found[order[done:reached]], done = part, reached
    _check_agreement(course, order, found[order])
    return found


class Piece(NamedTuple):
    """One step of a trajectory, as a polynomial in a time that runs from -1 to 1."""

    start: float
    end: float
    coefficients: np.ndarray


class _Segment:
    """The steps between two checkpoints."""

    def __init__(self, t: float, y: np.ndarray) -> None:
        self.start, self.first, self.end = t, y, t
        self.offsets: list[float] = []
        self.pieces: list[Piece] = []

    def add(self, solver: Any) -> None:
        start, self.end = float(solver.t_old), float(solver.t)
        coefficients = getattr(solver, "coefficients", None)  # A step in C has made them.
        if type(solver) is integrate.RK45:  # Its dense output would cost half as much as the step.
            coefficients = (self.end - start) * RK45_TO_POWERS @ solver.K
            coefficients[0] += solver.y_old
        elif coefficients is None:
            values = solver.dense_output()(start + (self.end - start) * (POINTS + 1) / 2)
            coefficients = TO_POWERS @ values.T
        self.pieces.append(Piece(start, self.end, coefficients))
        self.offsets.append(abs(start - self.start))

    def piece(self, t: float) -> Piece:
        """The one by which this time was reached."""
        return self.pieces[max(bisect.bisect_left(self.offsets, abs(t - self.start)), 1) - 1]

    def __call__(self, t: float) -> np.ndarray:
        start, end, coefficients = self.piece(t := float(t))
        return np.dot((2 * (t - start) / (end - start) - 1) ** _POWERS, coefficients)


def adjoint(
    field: Field,
    backward: Callable[[float, np.ndarray, np.ndarray], np.ndarray],
    visit: Visit | None,
    course: Course,
    method: Any,
    t0: float,
    start: np.ndarray,
    grads: np.ndarray,
    units: np.ndarray,
) -> np.ndarray:
    """The gradient of the first state, and then those of parameters of about the size `units`.

    `backward(t, gradients, y)` is the slope of all those. The trajectory is kept only at
    checkpoints, and each segment between two is computed again when its turn comes.
    """
    t0, size = float(t0), start.size
    order, z = _order(course, t0, np.asarray(grads.any(1))), np.zeros(size + units.size)
    if not order or not np.isfinite(grads).all():
        return z + (np.nan if order else 0)
    back = course._replace(method=method)
    forward, times = _forward(field, course, t0, size), course.times.tolist()
    vars(forward.field).update(is_kept=True)  # This and `piece` are for steps that are taken in C.
    segments, peaks, y = [_Segment(t0, start)], np.abs(start), start
    for solver in _watched(forward, visit, course, t0, start, times[order[-1]]):
        if len(segments[-1].pieces) >= max(16, _SEGMENT // (size * len(_POWERS))):
            segments[-1].pieces, segments[-1].offsets = [], []
            segments.append(_Segment(solver.t_old, y))
        segments[-1].add(solver)
        y = solver.y
        peaks = np.maximum(peaks, np.abs(y))
    # A gradient is resolved as finely, for its size, as the user has asked that the state be.
    scales = peaks + course.atol / course.rtol
    floors = (np.abs(grads) @ scales).max() * course.atol / scales
    atol = np.concatenate([floors / scales, floors.min() / units]) + 1e-150
    count, whole = course.known.shape[1], course.jacobian
    block = whole and (lambda t, z: -whole(t, segments[-1](t)[:count]).T)
    options = _options(course, block, size // count, z.size) | {"atol": atol}
    marcher = _Marcher(lambda t, z: backward(t, z, segments[-1](t)), back, options, t0)
    vars(marcher.field).update(piece=lambda t: segments[-1].piece(t))
    t, step, waiting, reached = times[order[-1]], 0.0, list(order), []
    while segments:
        segment = segments[-1]
        if not segment.pieces:
            for solver in forward.steps(segment.start, segment.first, segment.end):
                segment.add(solver)
        while True:
            while waiting and times[waiting[-1]] == t:
                reached.append(segment(t) if segment.pieces else start)
                z[:size] += grads[waiting.pop()]
            if t == segment.start:
                break
            end = max(
                segment.start, times[waiting[-1]] if waiting else t0, key=lambda s: abs(s - t0)
            )
            for solver in marcher.steps(t, z, end, 2 * step):
                step = solver.step_size if solver.t != end else max(step, solver.step_size)
            t, z = end, solver.y.copy()
        segments.pop()
    _check_agreement(course, order, np.array(reached[::-1]))
    return z


def crossings(
    value: np.ndarray, rate: np.ndarray, size: np.ndarray, grad: np.ndarray
) -> np.ndarray:
    """Which events have a derivative: those whose function passes through zero at some rate."""
    is_simple = (np.abs(rate) > 1e-8 * size) & (np.abs(value) <= 1e-2 * np.abs(rate))
    if (~is_simple & (grad != 0)).any():
        raise NoDerivative(
            "there is no derivative, since an event's function jumps or only touches zero"
        )
    return is_simple


def dense(times: np.ndarray, *arguments: Any, **keywords: Any) -> np.ndarray:
    return integrate.solve_ivp(*arguments, **keywords).sol(times)
