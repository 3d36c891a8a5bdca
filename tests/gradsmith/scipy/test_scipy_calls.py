"""SciPy's functions under their own names, in code that was not written for us."""

import importlib
import re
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


def test_the_page_on_coverage_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "coverage.py"))
    page, fresh = (
        set(re.findall(r"`(\w+)`", text))
        for text in (generator["PAGE"].read_text(), generator["text"]())
    )
    # Another release of these libraries has other names, which say nothing about the page.
    libraries = [importlib.import_module(name) for name in generator["MODULES"]]
    stale = {name for name in page - fresh if any(hasattr(m, name) for m in libraries)}
    assert not stale and not fresh - page, "run `python docs/coverage.py`"
