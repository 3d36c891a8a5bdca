import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs


def _check(ours, theirs, *arrays):
    """Our value is SciPy's, and both modes give the slope of SciPy's along a random direction."""
    rng = np.random.default_rng(0)
    arrays = [np.asarray(array, float) for array in arrays]
    expected = np.asarray(theirs(*arrays))
    assert type(ours(*arrays)) is type(theirs(*arrays))
    directions = [rng.normal(size=array.shape) for array in arrays]
    value, tangent = gs.func.jvp(ours, tuple(arrays), tuple(directions))
    assert_allclose(value, expected, 1e-10, 1e-14, strict=True)

    finite = np.isfinite(expected)
    ahead, behind = (
        np.asarray(theirs(*(a + h * d for a, d in zip(arrays, directions, strict=True))))[finite]
        for h in (1e-6, -1e-6)
    )
    slope = (ahead - behind) / 2e-6
    assert_allclose(np.asarray(tangent)[finite], slope, 1e-5, 1e-7)
    seed = rng.normal(size=expected.shape) * finite
    grads = gs.func.vjp(ours, *arrays)[1](seed)
    total = sum(np.sum(grad * d) for grad, d in zip(grads, directions, strict=True))
    assert_allclose(total, np.sum(np.asarray(seed)[finite] * slope), 1e-5, 1e-7)


@pytest.fixture
def check():
    return _check
