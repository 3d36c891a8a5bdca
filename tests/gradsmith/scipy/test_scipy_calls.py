"""SciPy's functions under their own names, in code that was not written for us."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SAMPLES = runpy.run_path(str(ROOT / "benchmarks" / "scipy_coverage.py"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("call", SAMPLES["calls"]())
def test_the_value_is_scipy_s_and_both_modes_give_its_slope(check, tmp_path, call):
    function = SAMPLES["function_of"](call, tmp_path)
    check(function, function, SAMPLES["POINT"])
