"""A call that has been met before takes a shorter way, and must lay its result out the same."""

import numpy as np
import pytest

from gradsmith import func

DATA = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.T * 2.0,
        lambda x: x.T + DATA.T.copy(),
        lambda x: DATA.T.copy() - x.T,
        lambda x: np.exp(np.broadcast_to(x[0], (3, 4)).T),
        lambda x: x[:, [2, 0]],
        lambda x: np.linalg.cholesky(x @ x.T + np.eye(3)),
        lambda x: np.concatenate([x.T, x.T]),
    ],
)
def test_a_write_through_ravel_reaches_the_array_when_it_does_in_numpy(make):
    def loss(x):
        result = make(x)
        result.ravel()[1] = 100.0
        return result.sum()

    for scale in (0.1, 0.2, 0.3):
        value, _ = func.value_and_grad(loss)(DATA * scale)
        assert value == pytest.approx(loss(DATA * scale))


def test_a_sliding_window_does_not_answer_for_an_array_in_columns():
    def overwritten(part):
        result = np.arctan2(part, part)
        result.reshape(-1)[:] = 0  # It reaches `result` only if that lies in rows.
        return result.sum()

    def windows(x):
        return overwritten(np.lib.stride_tricks.sliding_window_view(x[::2], 2))

    def columns(x):
        return overwritten(x.reshape(4, 4).T[::2, ::2])

    for function in (windows, columns):
        x = np.arange(1.0, 17)
        assert func.value_and_grad(function)(x)[0] == function(x)
