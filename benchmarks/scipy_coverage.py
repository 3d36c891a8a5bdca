"""Counts the functions that SciPy has written on the array API and that gradsmith differentiates.

They are those of scipy.special, scipy.stats and scipy.fft. A function counts if the call of it in
tests/gradsmith/scipy/calls.txt has a slope that is not zero and that finite differences confirm.
"""

import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy import fft, special, stats

import gradsmith as gs

CALLS = Path(__file__).parents[1] / "tests" / "gradsmith" / "scipy" / "calls.txt"
CONSTANT = re.compile(
    r" [*+] \w$"
)  # A result without a slope, which is combined with one that has.
POINT = np.append(np.random.default_rng(0).uniform(0.1, 0.9, 28), 0.0)
MODULE = """
import math

import numpy as np
from numpy import polynomial
from scipy import fft, linalg, special, stats
from scipy.spatial import distance


def flat(result):
    if hasattr(result, "pvalue"):
        result = result.statistic if hasattr(result, "statistic") else result.slope, result.pvalue
    if isinstance(result, tuple | list):
        return np.concatenate([flat(part) for part in result])
    return np.concatenate([np.real(result), np.imag(result)], axis=None)


def function(x):
    u, v, w, s, zero = x[:9], x[9:18], x[18:27], x[27], x[28]
    a, b, c = u[:3], v[:3], w[:3]
    A, B, T = u.reshape(3, 3), v.reshape(3, 3), x[6:21].reshape(5, 3)
    S = A @ A.T + np.eye(3)
    return flat({call})
"""


def calls():
    return [line for line in CALLS.read_text().splitlines() if line and line[0] != "#"]


def name_of(call):
    """The first dotted name in a call."""
    return re.search(r"\w+(\.\w+)+", call)[0]


def function_of(call, folder):
    """A function of `POINT` that makes the call. It is in a file, as a user's would be."""
    path = Path(folder) / f"call_{abs(hash(call))}.py"
    path.write_text(MODULE.format(call=call))
    namespace = {"__name__": path.stem}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    return namespace["function"]


def is_differentiated(function):
    direction = np.random.default_rng(1).normal(size=POINT.shape)
    expected = (function(POINT + 1e-6 * direction) - function(POINT - 1e-6 * direction)) / 2e-6
    found = gs.func.jacrev(function)(POINT) @ direction
    return expected.any() and np.allclose(found, expected, 1e-5, 1e-7)


def on_the_array_api(module):
    """SciPy's documentation of each function says whether it takes other arrays than NumPy's."""
    for name in module.__all__:
        text = getattr(module, name).__doc__ or ""
        if re.search(r"^\s*(PyTorch|JAX|CuPy|Dask) .*✅", text, re.MULTILINE):
            yield name


def main():
    warnings.simplefilter("ignore")
    samples = {name_of(call): call for call in calls() if not CONSTANT.search(call)}
    total = count = 0
    with tempfile.TemporaryDirectory() as folder:
        for module in (special, stats, fft):
            short = module.__name__.removeprefix("scipy.")
            names = {getattr(module, name): name for name in sorted(on_the_array_api(module))}
            missing = [
                name
                for name in names.values()
                if f"{short}.{name}" not in samples
                or not is_differentiated(function_of(samples[f"{short}.{name}"], folder))
            ]
            total, count = total + len(names), count + len(names) - len(missing)
            print(f"{module.__name__}: {len(names) - len(missing)} of {len(names)}")
            print("  not counted:", *missing)
    print(f"In all: {count} of {total}")


if __name__ == "__main__":
    main()
