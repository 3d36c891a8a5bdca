"""The derivatives of a trajectory that SciPy has found.

On each step of a mesh of our own, the trajectory solves the equations of Radau collocation, which
suit stiff problems and others alike. The implicit function theorem then gives its derivatives. The
mesh is refined until it resolves those, for a state at rest may still have a lively sensitivity.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre, polynomial
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import splu

from gradsmith._transforms._implicit import Array, Map, moves, newton_steps, solving, values
from gradsmith._transforms._linearisation import Linearisation
from gradsmith.numpy._array import lift, unwrap
from gradsmith.numpy._array import wrap as for_numpy
from gradsmith.scipy._solvers.probes import WIDTH, Probes
from gradsmith.scipy._solvers.switches import Switches
from runtime.dispatch.boxes import detach
from runtime.kernels.implicit import NoDerivative
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

Field = Callable[[Any, Tensor], Tensor]
HIGHEST_ORDER = 4  # That of the step which moves the starting time.
_STAGES = 7
_NEWTON = 3  # Iterations at most. One is the rule, since they start on SciPy's trajectory.
_SMALL = 16  # States. Beyond this the Jacobian is taken to be sparse.
_SPAN = 12  # One step covers at most this many of SciPy's, so it sees whatever they saw.
_FILTER = 0.05  # The part of a step over which a wrong slope at its start is taken to act.

# On [-1, 1]. A step's polynomial is known at its start and at the stages, the last of which ends it.
_POINTS = np.r_[-1, legendre.legroots([0] * (_STAGES - 1) + [-1, 1]).real[:-1], 1]
_TO_POWERS = np.linalg.inv(polynomial.polyvander(_POINTS, _STAGES))
_TAIL = np.linalg.inv(legendre.legvander(_POINTS, _STAGES))[-2:] * [[0.1], [1]]
_SLOPES = 2 * polynomial.polyval(_POINTS, polynomial.polyder(_TO_POWERS)).T  # For a step of 1.
_WEIGHTS = np.linalg.inv(_SLOPES[1:, 1:])  # The Runge-Kutta matrix.


class Path(NamedTuple):
    """SciPy's solution, as real vectors."""

    times: Array  # The ends of its steps.
    states: Callable[[Any], Array]  # With time as the last axis.
    rtol: float
    atol: Array
    max_step: float


class _Stage(NamedTuple):
    slope: Tensor
    jacobian: Any
    forcing: Array  # The slope's derivative along each probe. The first is of the initial state.


class _Jacobians:
    """Rows of a large Jacobian that share no column come from one pass, which one more checks."""

    def __init__(self, size: int) -> None:
        self.size, self.probes = size, Probes()
        self.pattern = sparse.coo_array((size, size))
        self.groups = np.arange(size)
        self.trial = np.random.default_rng(0).uniform(1, 2, size)

    def of(self, call: Linearisation) -> _Stage:
        if self.size <= _SMALL:
            jacobian, forcing = self.probes.rows(call, np.eye(self.size))
        else:
            jacobian, forcing = self._grouped(call)
        return _Stage(call.image, jacobian, np.c_[np.zeros(self.size), forcing])

    def _grouped(self, call: Linearisation) -> tuple[Any, Array]:
        count = self.groups.max() + 1
        if count < self.size:
            sums, forcing = self.probes.rows(call, 1.0 * (self.groups == np.c_[:count]))
            rows, columns = self.pattern.coords
            found = sparse.coo_array(
                (sums[self.groups[rows], columns], (rows, columns)), self.pattern.shape
            )
            miss = np.abs(self.trial @ found - call.product(self.trial, True))
            if np.all(miss <= 1e-12 * (self.trial @ abs(found))):
                return found, forcing[self.groups]
        whole, forcing = self.probes.rows(call, np.eye(self.size))
        found = sparse.coo_array(whole)
        if (pattern := abs(found) + self.pattern).nnz > self.pattern.nnz:
            self.pattern = sparse.coo_array(pattern != 0)
            taken = np.zeros((self.size, self.size), bool)  # The columns of each group.
            for row, columns in enumerate(self.pattern.tolil().rows):
                self.groups[row] = taken[: row + 1, columns].any(1).argmin()
                taken[self.groups[row], columns] = True
        return found, forcing


def _inverse(jacobians: list[Any], weights: Array) -> tuple[Callable[[Array], Array], Map]:
    """Of the identity less the Jacobians as the weights mix them: on arrays, and on tensors."""
    size = jacobians[0].shape[0]
    if size <= _SMALL:
        mixed = np.einsum("ij,jab->iajb", weights, jacobians).reshape(len(weights) * size, -1)
        matrix = np.linalg.inv(np.eye(len(mixed)) - mixed)
        return matrix.__matmul__, lambda x: ops.matmul(wrap(matrix), x)
    mixed = sparse.kron(weights, sparse.eye_array(size)) @ sparse.block_diag(jacobians)
    factors = splu(sparse.csc_array(sparse.eye_array(mixed.shape[0]) - mixed))
    return factors.solve, solving(lambda x, adjoint: factors.solve(x, "NT"[adjoint]))


class Trajectory:
    """A polynomial on each step, whose coefficients have the derivatives of the true solution."""

    def __init__(self, field: Field, t0: ArrayLike, y0: Tensor, path: Path, order: int) -> None:
        self.field, self.path, self.order = field, path, order
        self.tolerance = float(np.clip(path.rtol, 1e-8, 1e-3))
        self.jacobians, self.switches = _Jacobians(y0.numel()), Switches(self._sample)
        sizes = np.abs(path.states(path.times)).max(1) + path.atol / max(path.rtol, 1e-13)
        self.units = np.where(sizes > 0, sizes, 1)[:, None]
        self.probe = np.zeros((y0.numel(), 1 + WIDTH))
        self.probe[:, 0] = self.units[:, 0] * np.random.default_rng(0).normal(size=y0.numel())
        self.peaks = np.full(1 + WIDTH, 1e-6)  # Of each probe so far, in units of the state.
        self.last: _Stage | None = None
        self.reached = path.states(path.times[0])
        self.state = self._moved_back(t0, y0)
        self.pieces: list[Tensor] = []
        self.edges = np.array(self._march())
        # A pulse that SciPy has seen holds the end of one of its steps.
        first, last = path.times[[0, -1]]
        margin = 1e-10 * (last - first)
        inner = np.unique(np.r_[self.edges[1:-1], path.times[1:-1]])[:: 1 if first < last else -1]
        for t in (first + margin, *inner, last - margin):
            self.switches.visit(t)
        self.coefficients = ops.matmul(wrap(_TO_POWERS), ops.stack(self.pieces))

    def __call__(self, times: ArrayLike) -> Tensor:
        """The states at these times, which may be differentiated, one in each column."""
        times = np.ravel(lift(times, np.float64))
        sign = np.sign(self.edges[-1] - self.edges[0])
        step = np.searchsorted(sign * self.edges[1:-1], sign * values(unwrap(times)))
        x = 2 * (times - self.edges[step]) / np.diff(self.edges)[step] - 1
        *lower, total = for_numpy(self.coefficients)[step].transpose(1, 2, 0)
        for coefficient in reversed(lower):
            total = total * x + coefficient
        return unwrap(total)

    def _moved_back(self, t0: ArrayLike, y0: Tensor) -> Tensor:
        """The state at the present value of `t0`, by a step whose length is zero but may move."""
        start, now = unwrap(lift(t0, np.float64)), self.path.times[0]
        if not moves(start):
            return y0
        h, first = detach(start) - start, self.field(now if self.order == 1 else t0, y0)
        if self.order == 1:
            return y0 + h * first
        middle = for_numpy(start + h / 2, True)
        second = self.field(middle, y0 + h / 2 * first)
        third = self.field(middle, y0 + h / 2 * second)
        return y0 + h / 6 * (first + 2 * second + 2 * third + self.field(now, y0 + h * third))

    def _sample(self, point: Array, watched: Map) -> Tensor:
        t = float(point[0])

        def field(y: Tensor) -> Tensor:
            return self.field(for_numpy(watched(unwrap(t)), True), watched(y))

        return Linearisation(field, self.path.states(t)).image

    def _march(self) -> list[float]:
        times = self.path.times
        sign, edges, h = np.sign(times[-1] - times[0]), [times[0]], np.inf
        ascending = sign * times
        for _ in range(5000 + 20 * len(times)):
            if (t := edges[-1]) == times[-1]:
                return edges
            reach = min(np.searchsorted(ascending, sign * t, "right") + _SPAN, len(times)) - 1
            longest, left = min(abs(times[reach] - t), 4 * self.path.max_step), abs(times[-1] - t)
            # No step resolves a jump, but one this short makes it harmless.
            shortest = max(self.tolerance * longest / 10, 1000 * np.spacing(abs(t)))
            h = max(min(h, longest), shortest)
            end = times[-1] if left <= 1.05 * h else t + sign * min(h, left / 2)
            error = self._step(t, end, h <= shortest)
            if error <= 1 or h <= shortest:
                edges.append(end)
            h = abs(end - t) * np.clip(0.8 * max(error, 1e-9) ** (-1 / _STAGES), 0.2, 5)
        raise NoDerivative("the integration of the sensitivities failed: it takes too many steps")

    def _step(self, t: float, end: float, is_forced: bool) -> float:
        """Takes a step if its error, which it returns, is at most 1."""
        h = end - t
        times = np.r_[t + h * (_POINTS[:-1] + 1) / 2, end]
        known, damped = self.path.states(times).T, None
        if self.last is not None:
            # Interpolation may be far off in the stiff components, so there our own state goes on.
            damped, _ = _inverse([self.last.jacobian], np.array([[_FILTER * h]]))
            known[0] = self.reached - damped(self.reached - known[0])
        mend = np.zeros_like(known)
        for _ in range(_NEWTON):
            known = known + mend
            stages = list(map(self._stage, times[1:], known[1:]))
            if not all(np.isfinite([s.jacobian.sum(), s.forcing.sum()]).all() for s in stages):
                if is_forced:
                    raise NoDerivative(f"the function has no finite derivative near t = {end:.6g}")
                return np.inf
            slopes = ops.stack([stage.slope for stage in stages])
            solve, inverse = _inverse([stage.jacobian for stage in stages], h * _WEIGHTS)
            miss = known[1:] - known[0] - h * _WEIGHTS @ values(slopes)
            mend[1:] = -solve(miss.ravel()).reshape(miss.shape)
            if np.abs(mend / self.units.T).max() <= 10 * self.tolerance:
                break
        forcing = np.array([stage.forcing for stage in stages])
        right = self.probe + h * np.tensordot(_WEIGHTS, forcing, 1)
        probe = np.vstack([[self.probe], solve(np.vstack(right)).reshape(right.shape)])
        peaks = np.maximum(self.peaks, np.abs(probe / self.units).max((0, 1)))
        error = max(
            (self._error(probe, h, damped) / self.units / peaks).max(),
            (np.abs(_TAIL @ (known + mend)) / self.units.T).max() / 10,
        )
        if not np.isfinite(error):
            raise NoDerivative(f"the sensitivities overflow near t = {end:.6g}")
        if error <= self.tolerance or is_forced:
            found = self._stages(times[1:], h, known[1:], slopes, inverse)
            self.pieces.append(ops.cat([self.state[None], found]) + wrap(mend))
            self.state, self.probe, self.peaks = found[-1], probe[-1], peaks
            self.last, self.reached = stages[-1], known[-1] + mend[-1]
        return float(error / self.tolerance)

    def _stage(self, t: float, y: Array) -> _Stage:
        return self.jacobians.of(Linearisation(lambda y: self.field(t, y), y))

    def _error(self, probe: Array, h: float, damped: Callable[[Array], Array] | None) -> Array:
        """What the polynomial leaves unresolved, and what may hide before its first stage."""
        error = np.abs(np.tensordot(_TAIL, probe, 1)).max(0)
        if self.last is not None and damped is not None:
            slope = self.last.jacobian @ probe[0] + self.last.forcing
            defect = h * slope - np.tensordot(_SLOPES[0], probe, 1)
            error = np.maximum(error, np.abs(damped(_FILTER * defect)) / 10)
        return np.asarray(error)

    def _stages(self, times: Array, h: float, known: Array, slopes: Tensor, inverse: Map) -> Tensor:
        weights = wrap(h * _WEIGHTS)

        def defect(states: Tensor, slopes: Tensor) -> Tensor:
            return ops.reshape(states - self.state - ops.matmul(weights, slopes), (-1,))

        def residual(x: Tensor) -> Tensor:
            states = ops.reshape(x, known.shape)
            return defect(states, ops.stack(list(map(self.field, times, ops.unbind(states)))))

        first = defect(wrap(known), slopes)
        found = newton_steps(residual, wrap(known.flatten()), first, inverse, self.order)
        return ops.reshape(found, known.shape)
