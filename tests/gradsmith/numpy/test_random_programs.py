"""Seeded programs of views, copies and writes leave every variable as NumPy leaves it."""

import random

import numpy as np
import pytest

UNARY = [
    *("np.sin({})", "np.tanh({})", "-{}", "{}.copy()", "{}.T", "{}.ravel()", "{}.reshape(-1)"),
    *("np.flip({})", "{}.sum()", "{}.mean(-1)", "{}.cumsum()", "{}.squeeze()", "np.roll({}, 1)"),
    *("{}.std()", "{} ** 2", "{}.repeat(2)", "np.atleast_2d({})", "{}.swapaxes(0, -1)"),
]
BINARY = ["{} + {}", "{} * {}", "{} - 0.5 * {}", "{} / (2 + {} ** 2)", "np.dot({}, {})"]
UPDATES = ["=", "=", "+=", "-=", "*="]


def subscript(rng, shape):
    items = []
    for size in shape[: rng.randint(0, len(shape))]:
        index = [rng.randrange(-size, size) for _ in range(2)]
        ends = [rng.choice(["", at]) for at in index]
        mask = [rng.random() < 0.6 for _ in range(size)]
        ranges = [":", f"{ends[0]}:{ends[1]}", f"{ends[0]}::{rng.choice([-2, -1, 2])}"]
        items.append(str(rng.choice([*ranges, *ranges, index[0], index[0], index, mask])))
    if rng.random() < 0.3:
        items.insert(rng.randint(0, len(items)), rng.choice(["None", "..."]))
    return f"[{', '.join(items) or '()'}]"


def statement(rng, scope, names):
    def term():
        name = rng.choice(names)
        return name + subscript(rng, np.shape(scope[name])) if rng.random() < 0.6 else name

    value = rng.choice(
        [term(), rng.choice(UNARY).format(term()), rng.choice(BINARY).format(term(), term())]
    )
    if rng.random() < 0.45:
        return f"{rng.choice('abcde')} = {value}"
    return f"{term()} {rng.choice(UPDATES)} {value}"


def program(seed):
    """Statements that NumPy accepts, found by trying each, and the arrays that they start from."""
    rng, values = random.Random(seed), np.random.default_rng(seed)
    shapes = {"a": (3, 3), "b": (3,), "c": (2, 3, 3), "d": (), "e": (6,)}
    arrays = {name: values.uniform(-1, 1, shape) for name, shape in shapes.items()}

    def run(lines):
        scope = {"np": np} | {name: array.copy() for name, array in arrays.items()}
        exec("\n".join(lines), scope)
        return scope

    lines = ["a, b, c, d, e = a, b, c, d, e"]
    while len(lines) < 16:
        line = statement(rng, run(lines), list(arrays))
        try:
            scope = run([*lines, line])
        except (ValueError, IndexError, TypeError):
            continue
        if all(0 < np.size(scope[k]) < 200 and np.all(abs(scope[k]) < 20) for k in arrays):
            lines.append(line)
    return "\n".join(lines), arrays


@pytest.mark.parametrize("seed", range(60))
def test_random_program_agrees_with_numpy(agrees_with_numpy, seed):
    agrees_with_numpy(*program(seed))
