"""Forward mode's short paths give the tangents, and the exact zeros, of the general way."""

import numpy as np
import pytest

import gradsmith as gs
from runtime.autograd import forward_mode
from runtime.autograd.tangents.short_paths import ShortPaths
from runtime.autograd.zeros.masks import spread

DATA = gs.tensor([0.0, 2, -1, 0, 3, 1], dtype=gs.float64)


def written(x):
    moved, number = x + 0.5, x[4] + 1
    part, alias = x[3:] + 1, number.reshape(1)
    x[4] *= x[5]
    alias *= 3
    return gs.cat([x + 1, moved, part, (number * 2)[None]])


STEPS = {
    "a chain": lambda x: (x.sin() * x + 0.5).tan(),
    "numbers first": lambda x: 1 / (3 - x),
    "zeros of the data": lambda x: (DATA * x.exp()).cos(),
    "selections": lambda x: x.relu() + gs.where(DATA > 1, x, 0) + x.clamp(-0.5, 0.5),
    "a constant operand": lambda x: x.masked_fill(DATA > 0, 5.0),
    "abs": lambda x: x.abs() * x,
    "elements": lambda x: x[0] * x[1] - x[2].exp() + x,
    "views": lambda x: x.reshape(2, 3).T.reshape(6)[1:],
    "joined": lambda x: gs.cat([x[3:], DATA, x[[0, 0]]]).cumsum(0),
    "products": lambda x: gs.outer(DATA, DATA) @ x + x @ x,
    "formulas": lambda x: x.softmax(0) * x.norm() - x.amax(),
    "several outputs": lambda x: x.sort()[0] * gs.nn.functional.layer_norm(x, (6,)).max(0)[0],
    "a comparison": lambda x: x * (x > 0) + x.argmax(),
    "a triangle": lambda x: gs.linalg.cholesky(gs.outer(x, x) + gs.eye(6)),
    "writes": written,
    "a cancellation": lambda x: x - x * 1,
}


@pytest.mark.parametrize("direction", [[1.0, 2, 3, 4, 5, 6], [0.0, 0, 0, 0, 1, 0]])
@pytest.mark.parametrize("name", STEPS)
def test_the_short_paths_agree_with_the_general_way(name, direction, monkeypatch):
    def pushed():
        x, v = gs.tensor(np.linspace(-1, 1.2, 6)), gs.tensor(np.array(direction))
        with forward_mode.dual_level() as level:
            y = STEPS[name](level.dual(x, v) * 1.0)
            return level.tangent(y).numpy(), spread(y._box.live, y.shape).numpy()

    found = pushed()
    monkeypatch.setattr(ShortPaths, "short_call", lambda *call: None)
    np.testing.assert_allclose(found, pushed(), 1e-12, 1e-14)
