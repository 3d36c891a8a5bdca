"""Every family of distributions that the page on coverage lists, against finite differences."""

import ast
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gradsmith as gs

LINES = Path(__file__).with_name("families.txt").read_text().splitlines()
SHARES = np.array([0.23, 0.83])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("line", [line for line in LINES if line[:1].isalpha()])
@pytest.mark.sweep
def test_density_tails_and_quantile(line):
    given, _, refused = line.partition("|")
    name, *words = given.split()
    if not hasattr(stats, name):
        pytest.skip("this SciPy does not have the family")
    family, shapes = getattr(stats, name), list(map(ast.literal_eval, words))
    discrete = isinstance(family, stats.rv_discrete)
    x = family.ppf(SHARES, *shapes)
    methods = ["logpmf", "cdf", "sf"] if discrete else ["logpdf", "cdf", "sf", "ppf"]
    direction = np.random.default_rng(0).normal(size=len(shapes) + 3)

    def total(t, chosen):
        moved = t * direction
        given = [s if type(s) is int else s + d for s, d in zip(shapes, moved, strict=False)]
        given += [] if discrete else [moved[-3], 1 + moved[-2]]
        at = {"ppf": SHARES + moved[-1]}
        values = [getattr(family, method)(at.get(method, x), *given) for method in chosen]
        return sum(weight * np.sum(value) for weight, value in enumerate(values, 1))

    covered = [method for method in methods if method not in refused.split()]
    value, slope = gs.func.value_and_grad(total)(0.0, covered)
    ahead, behind = total(1e-5, covered), total(-1e-5, covered)
    assert_allclose(value, (ahead + behind) / 2, 1e-5, 1e-6)
    assert_allclose(slope, (ahead - behind) / 2e-5, 1e-4, 1e-5)
    for method in refused.split():
        with pytest.raises(TypeError, match="no table has an entry"):
            gs.func.grad(total)(0.0, [method])
