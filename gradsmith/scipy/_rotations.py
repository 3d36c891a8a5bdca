"""`scipy.spatial.transform.Rotation`, as unit quaternions with the scalar last."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import transform

from gradsmith.frontend import lifetime, nests, rewritten
from gradsmith.frontend.assumptions import assumed
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts, implements
from gradsmith.numpy._array import Array, Real, lift, unwrap, wrap
from gradsmith.numpy._values import NotDifferentiable, holds, is_tracing
from gradsmith.scipy._operands import require
from runtime.operators.registry import ops

_SMALL = 1e-4  # A squared angle below which a series stands in for a ratio of two zeros.


def _given(name: str, value: ArrayLike, *last: int) -> Array:
    array = lift(value, np.float64)
    if array.shape[-len(last) :] != last:
        raise ValueError(f"Expected `{name}` to end in the shape {last}, got {array.shape}")
    return array


def _dot(a: Array, b: Array) -> Array:
    return np.sum(a * b, -1, keepdims=True)


def _quaternions(rotation: Rotation | transform.Rotation) -> Array:
    if isinstance(rotation, Rotation):
        return rotation._quaternions
    return lift(rewritten(rotation.as_quat)())


class Rotation:
    """What SciPy's class is while it is differentiated."""

    def __init__(self, quaternions: Array) -> None:
        self._quaternions, self.single = quaternions, quaternions.ndim == 1
        self.shape = quaternions.shape[:-1]
        lifetime.note_attribute(self, "_quaternions")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotDifferentiable(f"`{name}` of a differentiated Rotation is not supported")

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self._quaternions)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Rotation:
        len(self)
        return Rotation(self._quaternions[key].copy())

    def __mul__(self, other: object) -> Any:
        if not isinstance(other, Rotation | transform.Rotation):
            return NotImplemented
        (u, s), (v, t) = (np.split(_quaternions(factor), [3], -1) for factor in (self, other))
        return Rotation(np.concatenate([s * v + t * u + np.cross(u, v), s * t - _dot(u, v)], -1))

    def __pow__(self, n: Real) -> Rotation:
        if not holds(n) and abs(n) == 1:  # SciPy then keeps the quaternion's sign.
            return Rotation(self._quaternions) if n == 1 else self.inv()
        return _from_rotvec(n * self.as_rotvec())

    def inv(self) -> Rotation:
        return Rotation(self._quaternions * np.array([-1.0, -1, -1, 1]))

    def apply(self, vectors: ArrayLike, inverse: bool = False) -> Array:
        u, s = np.split(_quaternions(self.inv() if inverse else self), [3], -1)
        turned = 2 * np.cross(u, vectors := lift(vectors))
        return vectors + s * turned + np.cross(u, turned)

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Array:
        quaternions = self._quaternions
        if canonical:
            signs = np.sign(wrap(unwrap(quaternions).detach()))  # The first of w, x, y, z decides.
            quaternions = quaternions * np.sign(_dot(signs, np.array([4, 2, 1, 8])))
        return np.roll(quaternions, int(scalar_first), -1)

    def as_matrix(self) -> Any:
        return np.stack([self.apply(axis) for axis in np.eye(3)], -1)

    def as_rotvec(self, degrees: bool = False) -> Array:
        u, s = np.split(self.as_quat(canonical=True), [3], -1)
        is_small = (square := _dot(u, u)) < _SMALL
        sine = np.sqrt(np.where(is_small, 1, square))
        series = 1 + square * (1 / 6 + square * (3 / 40 + square * 5 / 112))
        vector = 2 * u * np.where(is_small, series, np.arctan2(sine, s) / sine)
        return np.rad2deg(vector) if degrees else vector

    def as_mrp(self) -> Array:
        u, s = np.split(self.as_quat(canonical=True), [3], -1)
        return u / (1 + s)

    def mean(self, weights: ArrayLike | None = None) -> Rotation:
        quaternions = self._quaternions.reshape(-1, 4)
        weighted = quaternions.T if weights is None else quaternions.T * lift(weights).reshape(-1)
        return Rotation(np.linalg.eigh(weighted @ quaternions)[1][:, -1])

    def magnitude(self) -> Array:
        return np.linalg.norm(self.as_rotvec(), axis=-1)

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        transform.Rotation.from_euler(seq, np.zeros(3))  # It checks the sequence.
        way = 1 if seq.isupper() else -1
        i, j, last = ("xyz".index(axis) for axis in seq.lower()[::way])
        k, parity = 3 - i - j, 1 if (j - i) % 3 == 1 else -1
        m = np.moveaxis(self.as_matrix(), (-2, -1), (0, 1))
        if last == i:
            across = np.hypot(m[i, j], m[i, k])
            pairs = (m[j, i], -parity * m[k, i]), (across, m[i, i]), (m[i, j], parity * m[i, k])
        else:
            across = np.hypot(m[i, j], m[i, i])
            pairs = (
                (-parity * m[j, k], m[k, k]),
                (parity * m[i, k], across),
                (-parity * m[i, j], m[i, i]),
            )
        if assumed(np.any(across < 1e-7)):
            raise RuntimeError("Rotation.as_euler: at gimbal lock the angles have no derivative.")
        angles = np.stack([np.arctan2(*pair) for pair in pairs[::way]], -1)
        return np.rad2deg(angles) if degrees else angles


@implements(transform.Rotation.from_quat)
def _from_quat(quat: ArrayLike, *, scalar_first: bool = False) -> Rotation:
    quat = np.roll(_given("quat", quat, 4), -int(scalar_first), -1)
    require((square := _dot(quat, quat)) > 0, "Found zero norm quaternions in `quat`.")
    return Rotation(quat / np.sqrt(square))


@implements(transform.Rotation.from_mrp)
def _from_mrp(mrp: ArrayLike) -> Rotation:
    square = _dot(vector := _given("mrp", mrp, 3), vector)
    return Rotation(np.concatenate([2 * vector, 1 - square], -1) / (1 + square))


@implements(transform.Rotation.from_rotvec)
def _from_rotvec(rotvec: ArrayLike, degrees: bool = False) -> Rotation:
    vector = _given("rotvec", rotvec, 3)
    half = (np.deg2rad(vector) if degrees else vector) / 2
    is_small = (square := _dot(half, half)) < _SMALL
    angle = np.sqrt(np.where(is_small, 1, square))
    sinc = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    cosine = 1 - square / 2 * (1 - square / 12 * (1 - square / 30))
    sinc, cosine = np.where(is_small, [sinc, cosine], [np.sin(angle) / angle, np.cos(angle)])
    return Rotation(np.concatenate([half * sinc, cosine], -1))


@implements(transform.Rotation.from_euler)
def _from_euler(seq: str, angles: ArrayLike, degrees: bool = False) -> Rotation:
    angles = lift(angles, np.float64)
    shape = transform.Rotation.from_euler(seq, np.zeros(angles.shape)).as_quat().shape[:-1]
    angles = angles.reshape(*shape, len(seq))
    turns = [
        _from_rotvec(angles[..., at, None] * np.eye(3)["xyz".index(axis)], degrees)
        for at, axis in enumerate(seq.lower())
    ]
    return functools.reduce(Rotation.__mul__, turns if seq.isupper() else turns[::-1])


def _davenport(m: Array) -> Array:
    """The matrix K for which q K q is the inner product of `m` with the matrix of a quaternion q."""
    trace = np.trace(m, axis1=-2, axis2=-1)[..., None, None]
    axis = (m - m.mT)[..., [[2], [0], [1]], [[1], [2], [0]]]
    rows = [m + m.mT - trace * np.eye(3), axis], [axis.mT, trace]
    return np.concatenate([np.concatenate(row, -1) for row in rows], -2)


@functools.cache
def _finds_the_nearest() -> bool:
    """Whether this SciPy does so for a matrix that is no rotation. 1.14 does not."""
    sheared = transform.Rotation.from_matrix(np.eye(3) + np.diag([1.0, 0], 1)).as_quat()
    return not np.isclose(sheared[2] / sheared[3], -1 / 4)


@implements(transform.Rotation.from_matrix)
def _from_matrix(matrix: ArrayLike, *, assume_valid: bool = False) -> Rotation:
    """For the nearest rotation, K + I is 4 q q. As in SciPy, q's largest element is positive."""
    m = _given("matrix", matrix, 3, 3)
    if not assume_valid and _finds_the_nearest():
        require(np.linalg.det(m) > 0, "Non-positive determinant in a rotation matrix.")
        m = wrap(ops._unitary_factor(unwrap(m)))
    outer = _davenport(m) + np.eye(4)
    largest = np.argmax(np.diagonal(outer, 0, -2, -1), -1)[..., None, None]
    row = np.take_along_axis(outer, largest, -2)[..., 0, :]
    return Rotation(row / np.sqrt(_dot(row, row)))


@implements(transform.Rotation.align_vectors)
def _align_vectors(
    a: ArrayLike, b: ArrayLike, weights: ArrayLike | None = None, return_sensitivity: bool = False
) -> Any:
    a, b = _given("a", a, 3), _given("b", b, 3)
    if return_sensitivity or a.shape != b.shape or a.ndim != 2 or len(a) < 2:
        return NotImplemented
    weights = np.ones(len(a)) if weights is None else lift(weights)
    require((weights >= 0) & (weights < np.inf), "`weights` must be finite and not negative")
    best = np.linalg.eigh(_davenport((a.T * weights) @ b))[1][:, -1]
    rotation = Rotation(best * np.sign(best[np.argmax(abs(best))]))
    return rotation, np.linalg.norm((a - rotation.apply(b)).T * np.sqrt(weights))


@implements(transform.Rotation.concatenate)
def _concatenate(rotations: Iterable[Rotation | transform.Rotation]) -> Rotation:
    return Rotation(np.concatenate([np.atleast_2d(_quaternions(each)) for each in rotations]))


def _method(
    name: str, rotation: Rotation | transform.Rotation, /, *given: object, **named: object
) -> Any:
    return getattr(Rotation(_quaternions(rotation)), name)(*given, **named)


for _name in ("apply", "mean", "__mul__", "__pow__"):
    implements(getattr(transform.Rotation, _name))(functools.partial(_method, _name))


@adapts("scipy.spatial.transform")
def _on_copies(
    dispatcher: Dispatcher, function: Callee, given: Arguments, named: Keywords
) -> Thunk | None:
    """A trace's constants are read-only, and SciPy's compiled code takes no such array."""
    owner, _, name = getattr(function, "__qualname__", "").partition(".")
    if owner != "Rotation" or name in ("__init__", "__setitem__") or not is_tracing():
        return None
    if nests.holds([given, named], 2):
        return None
    return dispatcher.opaque(function, *copy.deepcopy((given, named)))
