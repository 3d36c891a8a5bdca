"""Runs a piece of NumPy code on plain arrays and on wrapped ones, and compares everything."""

import warnings

import numpy as np
import pytest
from scipy import special

from gradsmith import func
from gradsmith.numpy import ndarray

_rng = np.random.default_rng(0)
_root = _rng.normal(size=(4, 4))
VARIABLES = {
    "x": np.float64(0.7),
    "y": np.array(-1.3),
    "v": _rng.normal(size=5),
    "w": _rng.normal(size=5),
    "u": _rng.normal(size=4),
    "p": _rng.uniform(0.1, 0.9, 5),
    "m": _rng.normal(size=(3, 4)),
    "n": _rng.normal(size=(3, 4)),
    "t": _rng.normal(size=(2, 3, 4)),
    "a": _rng.normal(size=(4, 4)),
    "s": _root @ _root.T + np.eye(4),
    "z": _rng.normal(size=5) + 1j * _rng.normal(size=5),
    "c": _rng.normal(size=(4, 4)) + 1j * _rng.normal(size=(4, 4)),
}
CONSTANTS = {
    "np": np,
    "la": np.linalg,
    "fft": np.fft,
    "special": special,
    "nan": np.nan,
    "inf": np.inf,
    "V": _rng.normal(size=5),
    "M": _rng.normal(size=(3, 4)),
    "MASK": np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool),
    "GRID": np.array([-1.5, -0.4, 0.1, 0.9, 2.0]),
}


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in leaves(item)]
    return [] if result is None else [result]


def is_scalar(value):
    if isinstance(value, ndarray):
        return value._scalar and not value.ndim
    return not isinstance(value, np.ndarray)


def memory_of(value):
    return value._tensor._array if isinstance(value, ndarray) else value


def describe(results, inputs):
    """All that NumPy code can tell about its results."""
    found = []
    for result in results:
        values = memory_of(result)
        shared = [np.shares_memory(values, memory_of(given)) for given in inputs]
        aliased = any(shared) and not is_scalar(result) and np.size(values) > 0
        found.append((np.array(values), is_scalar(result), aliased))
    return found


def check(source, variables=VARIABLES, gradients=True):
    """`source` is an expression, or statements whose results are the variables that they name."""
    try:
        code, is_expression = compile(source, "<case>", "eval"), True
    except SyntaxError:
        code, is_expression = compile(source, "<case>", "exec"), False
    names = [name for name in variables if name in code.co_names]

    def run(*arrays):
        scope = CONSTANTS | dict(zip(names, arrays, strict=True))
        result = eval(code, scope)
        if is_expression:
            return leaves(result)
        return leaves([scope[name] for name in code.co_names if name in (*names, "r")])

    def fresh():
        return [variables[name].copy() for name in names]

    inputs = fresh()
    expected = describe(run(*inputs), inputs)
    rng = np.random.default_rng(1)

    def like(value):
        noise = rng.normal(size=(2, *value.shape))
        return noise[0] + 1j * noise[1] if value.dtype.kind == "c" else noise[0]

    weights = [like(values) for values, _, _ in expected]
    seen = []

    def projected(*arrays):
        results = run(*arrays)
        if not seen and isinstance(arrays[0], ndarray):
            seen.extend(describe(results, arrays))
        total = 0 * np.sum(arrays[0] != 0).astype(float)
        for result, weight, (values, _, _) in zip(results, weights, expected, strict=True):
            if values.dtype.kind in "fc":
                total = total + np.sum(np.where(np.isfinite(values), result, 0) * weight).real
        return total

    grads = func.grad(projected, argnums=tuple(range(len(names))))(*fresh())
    for got, want in zip(seen, expected, strict=True):
        tolerance = 1e-4 if want[0].dtype in (np.float32, np.complex64) else 1e-10
        np.testing.assert_allclose(got[0], want[0], tolerance, tolerance, strict=True)
        assert got[1] == want[1], "one is a scalar and the other an array"
        assert got[2] == want[2], "one is a view and the other a copy"
    if not gradients:
        return
    directions = [like(variables[name]) for name in names]

    def shifted(step):
        moved = [array + step * d for array, d in zip(fresh(), directions, strict=True)]
        kinds = [np.array if type(variables[name]) is np.ndarray else np.float64 for name in names]
        return projected(*(kind(array) for kind, array in zip(kinds, moved, strict=True)))

    slope = (shifted(1e-6) - shifted(-1e-6)) / 2e-6
    reverse = sum(np.vdot(g, d).real for g, d in zip(grads, directions, strict=True))
    forward = func.jvp(projected, tuple(fresh()), tuple(directions))[1]
    scale = 1e-6 * (1 + abs(shifted(0.0)) + abs(slope))
    assert abs(reverse - slope) < scale, f"reverse mode gives {reverse}, not {slope}"
    assert abs(forward - slope) < scale, f"forward mode gives {forward}, not {slope}"


@pytest.fixture
def agrees_with_numpy():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield check
