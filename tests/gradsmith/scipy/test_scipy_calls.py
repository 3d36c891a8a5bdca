"""SciPy's functions under their own names, in code that was not written for us."""

import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs

ROOT = Path(__file__).parents[3]
SAMPLES = runpy.run_path(str(ROOT / "benchmarks" / "scipy_coverage.py"))
POINT = SAMPLES["POINT"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("call", SAMPLES["calls"]())
@pytest.mark.sweep
def test_the_value_is_scipy_s_and_the_slope_is_that_of_finite_differences(tmp_path, call):
    function = SAMPLES["function_of"](call, tmp_path)
    try:
        value = function(POINT)
    except AttributeError as error:
        if not str(error).startswith("module 'scipy."):
            raise
        pytest.skip("this SciPy does not have the function")
    # The modes take turns, since each has only the table's derivatives to go by.
    rng = np.random.default_rng(0)
    direction, seed = rng.normal(size=POINT.shape), rng.normal(size=value.shape)
    expected = (function(POINT + 1e-6 * direction) - function(POINT - 1e-6 * direction)) / 2e-6
    if len(call) % 2:
        found, tangent = gs.func.jvp(function, (POINT,), (direction,))
        assert_allclose(tangent, expected, 1e-5, 1e-7)
    else:
        found, pull_back = gs.func.vjp(function, POINT)
        assert_allclose(pull_back(seed)[0] @ direction, seed @ expected, 1e-5, 1e-7)
    assert_allclose(found, value, 1e-10, 1e-14, strict=True)


def test_the_page_on_coverage_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "coverage.py"))
    page, fresh = generator["PAGE"].read_text(), generator["text"]()
    if generator["RELEASES"] in page:
        assert page == fresh, "run `python docs/coverage.py`"
    # Other releases have other names, but none that they share may be listed without cause.
    libraries = [importlib.import_module(name) for name in generator["MODULES"]]
    lost = set(re.findall(r"`(\w+)`", page)) - set(re.findall(r"`(\w+)`", fresh))
    assert not [name for name in lost if any(hasattr(library, name) for library in libraries)]
