"""What the C back end proves of run-time integers decides which checks and copies it leaves out."""

import itertools
import operator
import random

import numpy as np

from gradsmith._compiler.backends.c import sizes, views
from gradsmith._compiler.backends.c.steps import Buffer

FUNCTIONS = {
    "gs_least": min,
    "gs_most": max,
    "gs_quotient": operator.floordiv,
    "gs_remainder": operator.mod,
    "gs_wrapped": lambda index, extent: index + extent * (index < 0),
}
ROW = sizes.variable("i", -3, 6)
COLUMN = sizes.variable("j", ROW - 2, 7)
POINTS = [{"i": i, "j": j} for i in range(-3, 7) for j in range(i - 2, 8)]


def at(point, number):
    return eval(sizes.in_c(number, str), {**FUNCTIONS, **point})


def drawn(rng, depth):
    """A number, and what it should be at each point."""
    if not depth:
        number = rng.choice([ROW, COLUMN, rng.randint(-8, 8)])
        return number, [at(point, number) for point in POINTS]
    (a, left), (b, right) = drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    choices = [(f, f) for f in (operator.add, operator.sub, operator.mul)]
    choices += [(sizes.smaller, min), (sizes.larger, max)]
    if 0 not in right:
        choices += [(sizes.quotient, operator.floordiv), (sizes.remainder, operator.mod)] * 2
    ours, pythons = rng.choice(choices)
    return ours(a, b), [*map(pythons, left, right)]


def test_arithmetic_is_pythons_and_stays_within_its_bounds():
    rng = random.Random(0)
    for _ in range(60):
        number, expected = drawn(rng, 3)
        assert [at(point, number) for point in POINTS] == expected
        assert sizes.least(number) <= min(expected) and max(expected) <= sizes.most(number)


def test_a_triangular_range_needs_no_clipping():
    row = sizes.variable("row", 0, 9)
    column = sizes.variable("column", 0, row - 1)
    assert views.sliced(Buffer((10,), np.dtype(float)).whole(), (slice(column, row),)).shape == (
        row - column,
    )


def test_slices_are_numpys_and_no_overlap_is_missed():
    rng, table = random.Random(0), np.arange(64).reshape(8, 8)
    whole, points = Buffer(table.shape, table.dtype).whole(), POINTS[::9]

    def part():
        ends = [
            rng.choice([None, ROW, ROW + 1, COLUMN, -COLUMN, rng.randint(-9, 9)]) for _ in range(2)
        ]
        return rng.choice(
            [ROW, ROW - 1, 2, *[slice(*ends, step) for step in (None, None, 2, -1, -3)]]
        )

    def elements(key, view, point):
        def known(x):
            return None if x is None else at(point, x)

        key = [
            slice(known(k.start), known(k.stop), k.step) if type(k) is slice else known(k)
            for k in key
        ]
        shape, strides = ([at(point, n) for n in numbers] for numbers in (view.shape, view.strides))
        found = at(point, view.offset) + np.tensordot(strides, np.indices(shape), 1)
        np.testing.assert_array_equal(found, table[tuple(key)])
        return {*np.ravel(found)}

    keys = [(part(), part()) for _ in range(60)]
    parts = [views.sliced(whole, key) for key in keys]
    held = [[elements(*pair, point) for point in points] for pair in zip(keys, parts, strict=True)]
    apart = [
        (ours, theirs)
        for (one, ours), (other, theirs) in itertools.combinations(zip(parts, held, strict=True), 2)
        if not views.may_overlap(one, other)
    ]
    assert len(apart) > 20
    assert not any(a & b for ours, theirs in apart for a, b in zip(ours, theirs, strict=True))
