"""The linear algebra of the implicit function theorem, and the tests of whether it applies.

A function comes `linearised`: given a point, it returns its value there, and a product with its
Jacobian J, or with J transposed if the product's second argument is true.
"""

import math
from collections.abc import Callable

import numpy as np

Product = Callable[[np.ndarray, bool], np.ndarray]
Linearised = Callable[[np.ndarray], tuple[np.ndarray, Product]]
Inverse = np.ndarray | Product  # The diagonal of J, or the matrix J^-1, or a solve.

DENSE = 300  # Unknowns. Beyond this an iteration is tried before the Jacobian is formed.
_LARGEST = 5000
_SINGULAR = "the Jacobian at the answer is singular or nearly so"
_NEAR = 1e-2  # How far from a bound or a constraint that binds a solver may stop.


class NoDerivative(RuntimeError):
    """The answer has no derivative, or none that can be found."""


def linearised(
    function: Callable[[np.ndarray], np.ndarray],
    pull: Callable[[np.ndarray, np.ndarray], np.ndarray],
    push: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Linearised:
    """From functions of a vector and the point. Only a large system needs `push`."""

    def at(x: np.ndarray) -> tuple[np.ndarray, Product]:
        return function(x), lambda v, transpose: (pull if transpose or not push else push)(v, x)

    return at


def _trial(size: int) -> np.ndarray:
    return 1 + np.arange(1, size + 1) * 0.618034 % 1


def inverse(product: Product, size: int, precision: float) -> Inverse:
    """A small singular system raises here, and a large one when it is solved."""
    diagonal, trial = product(np.ones(size), True).astype(float), _trial(size)
    if np.allclose(product(trial, True), diagonal * trial, 100 * precision, 0):
        if not np.all(np.isfinite(diagonal) & (diagonal != 0)):
            raise NoDerivative(_SINGULAR)
        return diagonal
    return (_iteration if size > DENSE else _inverted)(product, size, precision)


def solved(inverse: Inverse, right: np.ndarray, transpose: bool = False) -> np.ndarray:
    if not isinstance(inverse, np.ndarray):
        is_plain = right.any() and np.isfinite(right).all()
        return inverse(right, transpose) if is_plain else right * np.abs(right).max()
    return right / inverse if inverse.ndim == 1 else (inverse.T if transpose else inverse) @ right


def _inverted(product: Product, size: int, precision: float) -> np.ndarray:
    matrix = np.array([product(row, True) for row in np.eye(size)], float)
    with np.errstate(all="ignore"):  # The units of equations and unknowns must not matter.
        rows = np.abs(matrix).max(1, keepdims=True)
        columns = np.abs(matrix / rows).max(0, keepdims=True)
        matrix = matrix / rows / columns
    if not np.isfinite(matrix).all() or not np.linalg.cond(matrix, 1) < 0.01 / precision:
        raise NoDerivative(_SINGULAR)
    return np.linalg.inv(matrix) / columns.T / rows.T


def _iteration(product: Product, size: int, precision: float) -> Product:
    from scipy.sparse.linalg import LinearOperator, gmres

    rtol = precision**0.7
    formed: list[np.ndarray] = []

    def solve(right: np.ndarray, transpose: bool) -> np.ndarray:
        if not formed:
            matrix = LinearOperator((size, size), lambda v: product(v, transpose), dtype=float)
            unit = right.astype(float) / (scale := np.abs(right).max())
            rounds = 1 if size <= _LARGEST else 10
            found, _ = gmres(matrix, unit, rtol=rtol, restart=200, maxiter=rounds)
            miss = np.linalg.norm(matrix @ found - unit) / np.linalg.norm(unit)
            if miss <= (10 * rtol if size <= _LARGEST else math.sqrt(rtol)):
                return found * scale
            if size > _LARGEST:
                raise NoDerivative(f"{_SINGULAR} (GMRES left a residual of {miss:.3g})")
            formed.append(_inverted(product, size, precision))
        return solved(formed[0], right, transpose)

    return solve


def inverse_at_root(residual: Linearised, x: np.ndarray, slack: float) -> Inverse:
    """J^-1, provided that a simple root lies within `slack` of `x`. With no limit, it is trusted."""
    image, product = residual(x)
    found = inverse(product, x.size, float(np.finfo(x.dtype).eps))
    if slack == math.inf:
        return found
    step = solved(found, image).astype(x.dtype)
    distance = np.abs(step).max(initial=0)
    if not distance <= slack:
        raise NoDerivative(
            f"the solver did not converge: its answer is about {distance:.3g} from a solution. "
            "Tighten its tolerance, or try another method or first guess"
        )
    if np.any(x - step != x):
        # Near a multiple root, one Newton step changes the Jacobian by half or more.
        there, turned = residual(x - step)
        before = product(trial := _trial(x.size), True)
        size = np.abs(before) + np.abs(before).mean() / 100
        if not np.all(np.abs(turned(trial, True) - before) <= size / 4):
            raise NoDerivative(f"{_SINGULAR}, or the solver did not converge")
        # At a jump, the step brings no root nearer. Only a step as small as noise may fail to.
        again = np.abs(solved(found, there)).max()
        if again > distance / 2 and distance > 1e-2 * np.abs(x).max() + 1e-6:
            raise NoDerivative(
                "the solver did not converge to a point where the function is smooth"
            )
    if x.size and not _is_resolved(residual, x, image, found):
        raise NoDerivative(f"{_SINGULAR}: rounding hides where the root is")
    return found


def _is_resolved(residual: Linearised, x: np.ndarray, image: np.ndarray, found: Inverse) -> bool:
    """Whether J predicts the change over any step at all.

    Around a multiple root the residual rounds to zero, and its slope has changed before it does not.
    """
    direction = solved(found, _trial(x.size))
    direction /= np.abs(direction).max()
    root, size = math.sqrt(np.finfo(x.dtype).eps), np.abs(x).max()
    lengths = [root * size * 64.0**power for power in (0.5, 1.5, 2.5, 3.5, -0.5, -1.5, -2.5)]
    for length in (*lengths, 8 * root, 512 * root, 32768 * root):
        for sign in (1, -1) if length <= 0.25 * max(size, 1e-2) else ():
            step = (x + sign * length * direction).astype(x.dtype) - x
            try:
                with np.errstate(all="ignore"):
                    change = residual(x + step)[0] - image
            except (ArithmeticError, ValueError):  # The step has left the function's domain.
                continue
            if np.abs(solved(found, change) - step).max() < np.abs(step).max() / 4:
                return True
    return False


def adjoint(residual: Linearised, x: np.ndarray, grad: np.ndarray, slack: float) -> np.ndarray:
    """J^-T grad at a root. An answer that nothing depends on need not be one."""
    if not grad.any():
        return np.zeros_like(grad)
    try:
        return solved(inverse_at_root(residual, x, slack), grad, True)
    except NoDerivative as failure:
        raise NoDerivative(f"there is no derivative, since {failure}") from None


def fixed_point(step: Linearised, x: np.ndarray, tol: float, max_iter: int) -> tuple[np.ndarray]:
    floor = 0.0
    for _ in range(max_iter):
        previous, x = x, step(x)[0]
        moved = float(np.abs(x - previous).max(initial=0))
        # A fixed point at zero has no size of its own, so the first move sets a floor.
        floor = floor or tol * moved
        if not math.isfinite(moved):
            break
        if moved <= tol * max(np.abs(x).max(initial=0), floor):
            return (x,)
    raise RuntimeError(
        f"fixed_point: the iteration did not converge: its last step moved x by {moved:.3g}. "
        "Raise max_iter or tol, damp the function, or pass a solver."
    )


def active_set(
    slopes: Linearised, x: np.ndarray, low: np.ndarray, high: np.ndarray, is_equality: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Which lower bounds, upper bounds and constraints a minimum presses on, and the multipliers.

    `slopes` maps the point and the multipliers to the Lagrangian's gradient and the constraints,
    which are zero or else not negative. Some methods stop just short of what binds. So that is
    taken to be whatever is near, and would be crossed by a Newton step.
    """
    size, multipliers = x.size, np.zeros(is_equality.size)
    binding = is_equality.copy()
    if is_equality.size:
        binding, multipliers = _binding(slopes, x, np.minimum(x - low, high - x), is_equality)
    if np.isinf(low).all() and np.isinf(high).all():
        return np.zeros(size, bool), np.zeros(size, bool), binding, multipliers
    image, product = slopes(np.r_[x, multipliers])
    slope = image[:size]
    gap = np.where(slope > 0, x - low, high - x)
    held = ((gap <= _NEAR * (1 + np.abs(x))) & (slope != 0)) | (low == high)
    for at in np.flatnonzero(held & (gap > 0)):
        held[at] = product(1.0 * (np.arange(image.size) == at), True)[at] * gap[at] <= abs(
            slope[at]
        )
    return held & (slope > 0), held & (slope <= 0), binding, multipliers


def _binding(
    slopes: Linearised, x: np.ndarray, room: np.ndarray, is_equality: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    size, count = x.size, is_equality.size
    image, product = slopes(np.r_[x, np.zeros(count)])
    slope, margins = image[:size], image[size:]
    normals = np.array([product(row, True)[:size] for row in np.eye(count, size + count, size)])
    reach = np.abs(normals) @ (1 + np.abs(x))
    for nearness in (1e-6, 1e-4, _NEAR):
        is_free, multipliers = room > nearness, np.zeros(count)
        binding = is_equality | (margins <= nearness * reach)
        multipliers[binding] = np.linalg.lstsq(normals[binding][:, is_free].T, slope[is_free])[0]
        left = (slope - multipliers @ normals)[is_free]
        if np.abs(left).max(initial=0) <= 1e-3 * np.abs(slope).max():
            break
    for at in np.flatnonzero(binding & ~is_equality):
        normal = normals[at]
        curvature = product(np.r_[normal, np.zeros(count)], True)[:size] @ normal
        binding[at] = multipliers[at] * (normal @ normal) ** 2 > max(curvature * margins[at], 0)
    return binding, multipliers * binding
