"""`scipy.spatial.transform.Rotation`, as unit quaternions with the scalar last."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.spatial import transform

from gradsmith.frontend import lifetime
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import lift
from gradsmith.numpy._values import NotDifferentiable
from gradsmith.scipy._solvers.systems import plain, solution

_SMALL = 1e-4  # A squared angle below which a series stands in for a ratio of two zeros.


def _known(constructor: str, *given: Any, **named: Any) -> Any:
    """SciPy's own quaternions. It checks the arguments too."""
    return getattr(transform.Rotation, constructor)(*plain(given), **named).as_quat()


def _dot(a: Any, b: Any) -> Any:
    return np.sum(a * b, -1, keepdims=True)


def _quaternions(rotation: Any) -> Any:
    return rotation._quaternions if isinstance(rotation, Rotation) else lift(rotation.as_quat())


class Rotation:
    """What SciPy's class is while it is differentiated."""

    def __init__(self, quaternions: Any) -> None:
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

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation | transform.Rotation):
            return NotImplemented
        (u, s), (v, t) = (np.split(_quaternions(factor), [3], -1) for factor in (self, other))
        return Rotation(np.concatenate([s * v + t * u + np.cross(u, v), s * t - _dot(u, v)], -1))

    def __pow__(self, n: Any) -> Rotation:
        return _from_rotvec(n * self.as_rotvec())

    def inv(self) -> Rotation:
        return Rotation(self._quaternions * np.array([-1.0, -1, -1, 1]))

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        u, s = np.split(_quaternions(self.inv() if inverse else self), [3], -1)
        turned = 2 * np.cross(u, vectors := lift(vectors))
        return vectors + s * turned + np.cross(u, turned)

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Any:
        quaternions = self._quaternions
        if canonical:
            values = plain(quaternions)
            wanted = transform.Rotation.from_quat(values).as_quat(True)
            quaternions = quaternions * np.sign(_dot(values, wanted))
        return np.roll(quaternions, int(scalar_first), -1)

    def as_matrix(self) -> Any:
        return np.stack([self.apply(axis) for axis in np.eye(3)], -1)

    def as_rotvec(self, degrees: bool = False) -> Any:
        u, s = np.split(self.as_quat(canonical=True), [3], -1)
        is_small = (square := _dot(u, u)) < _SMALL
        sine = np.sqrt(np.where(is_small, 1, square))
        series = 1 + square * (1 / 6 + square * (3 / 40 + square * 5 / 112))
        vector = 2 * u * np.where(is_small, series, np.arctan2(sine, s) / sine)
        return np.rad2deg(vector) if degrees else vector

    def magnitude(self) -> Any:
        return np.linalg.norm(self.as_rotvec(), axis=-1)

    def as_euler(self, seq: str, degrees: bool = False) -> Any:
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
        if np.any(across < 1e-7):
            raise RuntimeError("Rotation.as_euler: at gimbal lock the angles have no derivative.")
        angles = np.stack([np.arctan2(*pair) for pair in pairs[::way]], -1)
        return np.rad2deg(angles) if degrees else angles


@implements(transform.Rotation.from_quat)
def _from_quat(quat: Any, *, scalar_first: bool = False) -> Rotation:
    _known("from_quat", quat)
    quat = np.roll(lift(quat, np.float64), -int(scalar_first), -1)
    return Rotation(quat / np.sqrt(_dot(quat, quat)))


@implements(transform.Rotation.from_rotvec)
def _from_rotvec(rotvec: Any, degrees: bool = False) -> Rotation:
    vector = lift(rotvec, np.float64)
    if vector.shape[-1:] != (3,):
        raise ValueError(f"Expected `rotvec` to have shape (..., 3), got {vector.shape}")
    half = (np.deg2rad(vector) if degrees else vector) / 2
    is_small = (square := _dot(half, half)) < _SMALL
    angle = np.sqrt(np.where(is_small, 1, square))
    sinc = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    cosine = 1 - square / 2 * (1 - square / 12 * (1 - square / 30))
    sinc, cosine = np.where(is_small, [sinc, cosine], [np.sin(angle) / angle, np.cos(angle)])
    return Rotation(np.concatenate([half * sinc, cosine], -1))


@implements(transform.Rotation.from_euler)
def _from_euler(seq: str, angles: Any, degrees: bool = False) -> Rotation:
    angles = lift(angles, np.float64)
    shape = _known("from_euler", seq, np.zeros(angles.shape)).shape[:-1]
    angles = angles.reshape(*shape, len(seq))
    turns = [
        _from_rotvec(angles[..., at, None] * np.eye(3)["xyz".index(axis)], degrees)
        for at, axis in enumerate(seq.lower())
    ]
    return functools.reduce(Rotation.__mul__, turns if seq.isupper() else turns[::-1])


@implements(transform.Rotation.from_matrix)
def _from_matrix(matrix: Any) -> Rotation:
    """The nearest rotation is the leading eigenvector of Davenport's matrix."""
    known, m = _known("from_matrix", matrix), lift(matrix, np.float64)
    trace = np.trace(m, axis1=-2, axis2=-1)[..., None, None]
    axis = (m - m.mT)[..., [[2], [0], [1]], [[1], [2], [0]]]
    rows = [m + m.mT - trace * np.eye(3), axis], [axis.mT, trace]
    davenport = np.concatenate([np.concatenate(row, -1) for row in rows], -2)

    def residual(q: Any) -> Any:
        image = np.sum(davenport * q[..., None, :], -1)
        return image - _dot(q, image) * q

    values, column = plain(davenport), known[..., None]
    jacobian = values - column.mT @ values @ column * (np.eye(4) + 2 * column * column.mT)

    def solve(right: Any, adjoint: bool) -> Any:
        return np.linalg.solve(jacobian, right[..., None])

    return Rotation(solution("Rotation.from_matrix", known, residual, solve))


def _method(name: str, rotation: Any, /, *given: Any, **named: Any) -> Any:
    return getattr(Rotation(_quaternions(rotation)), name)(*given, **named)


for _name in ("apply", "__mul__", "__pow__"):
    implements(getattr(transform.Rotation, _name))(functools.partial(_method, _name))
