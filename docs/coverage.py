"""Writes coverage.md, from the registry, the table, and the sample calls that the tests check."""

import platform
import re
import textwrap
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import scipy.special

from gradsmith.frontend.registry import covered
from runtime.operators.registry import built_in

PAGE = Path(__file__).with_suffix(".md")
SAMPLES = Path(__file__).parents[1] / "tests" / "gradsmith" / "scipy"
PREFIXES = {
    "special": "scipy.special",
    "linalg": "scipy.linalg",
    "fft": "scipy.fft",
    "distance": "scipy.spatial.distance",
    "stats": "scipy.stats",
}
MODULES = ["math", "cmath", "numpy", "numpy.linalg", "numpy.fft", *PREFIXES.values()]
MODULES += [f"scipy.{name}" for name in "integrate optimize sparse sparse.linalg".split()]
MODULES += [f"scipy.{name}" for name in "interpolate signal ndimage".split()]
RELEASES = ", ".join(
    f"{name} {'.'.join(version.split('.')[:2])}"
    for name, version in [
        ("Python", platform.python_version()),
        ("NumPy", np.__version__),
        ("SciPy", scipy.__version__),
    ]
)
OPENING = f"""\
# Coverage

<!-- Written by `python docs/coverage.py` under {RELEASES}. Do not edit it. -->

These functions take differentiable values under their own names. Others that are written in
Python often work too, since their source is run on those values. The rest raise an error that names
them. [NumPy code](numpy.md), [SciPy](scipy.md) and [Solvers](solvers.md) describe the conventions
and the limits.
"""


def lines_of(name):
    lines = (SAMPLES / name).read_text().splitlines()
    return [line for line in lines if line and line[0] != "#"]


def listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names, key=str.lower)), 100)


def functions(families):
    """The names in each module."""
    names = set(covered())
    for call in lines_of("calls.txt"):
        short, name = re.search(r"(\w+)\.(\w+)", call).groups()
        if short in PREFIXES and name not in families:
            names.add(f"{PREFIXES[short]}.{name}")
    # Only the built-in table counts, whatever packs this process has imported.
    claimed = [resolve_name(spelling) for spelling in built_in().ufuncs]
    claimed = {getattr(ufunc, "__wrapped__", ufunc) for ufunc in claimed}
    for module in (np, scipy.special):
        for name in module.__all__:
            found = getattr(module, name)
            found = getattr(found, "__wrapped__", found)
            if isinstance(found, np.ufunc) and (module is np or found in claimed):
                names.add(f"{module.__name__}.{name}")
    pairs = [name.rpartition(".")[::2] for name in names - {"numpy.isnat"}]
    return {
        module: {
            name
            for home, name in pairs
            if home == module and name[0] != "_" and hasattr(import_module(module), name)
        }
        for module in MODULES
    }


def text():
    refused = {line.split()[0]: line.partition("|")[2].split() for line in lines_of("families.txt")}
    parts = [OPENING]
    for module, names in functions(refused).items():
        parts += [f"## `{module}`\n", listed(names) + "\n"] if names else []
    parts += [
        "## `numpy.polynomial`\n",
        "The functions and classes of all six bases, and `numpy.poly1d`.\n",
        "## Distributions of one variable\n",
        "Each has its density or mass and its two tails, with their logarithms, and its quantiles.\n"
        "Moments and entropies are differentiable where SciPy has a formula for them in Python.\n",
        listed(refused) + "\n",
        "| Family | Refused |\n|---|---|",
        *(f"| `{name}` | {listed(methods)} |" for name, methods in refused.items() if methods),
    ]
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text())
