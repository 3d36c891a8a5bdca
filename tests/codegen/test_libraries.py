"""A table that wraps someone's library, and lives inside it."""

import importlib
import subprocess
import uuid

import pytest

import gradsmith as gs

NATIVE = """
import ctypes.util
cube_root = ctypes.CDLL(ctypes.util.find_library("m")).cbrt
cube_root.restype, cube_root.argtypes = ctypes.c_double, [ctypes.c_double]
"""
ROOTS = """
    imports: ["import MODULE as native"]
    roots:
      - name: cube_root(Tensor x) -> Tensor
        replaces: native.cube_root
        forward: np.vectorize(native.cube_root, otypes=[float])(x)
        x: grad / (3 * native.cube_root(x) ** 2)
        kind: pointwise
"""
DOUBLED = """
    imports: ["from . import core"]
    all:
      - name: doubled(Tensor x) -> Tensor
        forward: core.twice(x)
        x: 2 * grad
"""


def with_native(project):
    name = f"native_{uuid.uuid4().hex}"
    project.write(NATIVE, f"{name}.py")
    return name, ROOTS.replace("MODULE", name)


def test_calls_of_a_replaced_function_have_derivatives_of_every_order(project):
    name, table = with_native(project)
    project.build(table)
    native = importlib.import_module(name)

    def area(volume):
        return 6 * native.cube_root(volume) ** 2

    assert gs.func.grad(area)(8.0) == pytest.approx(2)
    assert gs.func.grad(gs.func.grad(area))(8.0) == pytest.approx(-1 / 12)


@pytest.mark.parametrize(
    "named, words",
    [("np.pi", "not an imported function"), ("native.cube_rot", "did you mean `cube_root`")],
)
def test_only_an_imported_function_can_be_replaced(project, named, words):
    project.write(
        with_native(project)[1].replace("replaces: native.cube_root", f"replaces: {named}")
    )
    done = project.run("ops.yaml", "--out", "myops")
    assert done.status == 2
    assert "ops.yaml:4:" in done.err and words in done.err


def test_a_package_may_import_the_pack_that_is_being_generated(project):
    name = f"library_{uuid.uuid4().hex}"
    (project.folder / "src" / name).mkdir(parents=True)
    project.write("from .ops import doubled, doubled_vjp", f"src/{name}/__init__.py")
    project.write("def twice(x): return 2 * x", f"src/{name}/core.py")
    project.write(DOUBLED, f"src/{name}/ops.yaml")
    done = project.run(f"src/{name}/ops.yaml", "--out", f"src/{name}/ops", "--target", "numpy")
    assert done.status == 0, done.err
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(project.folder / "src")
        value, pull_back = importlib.import_module(name).doubled_vjp(4.0)
    assert (value, pull_back(1.0)) == (8, (2,))


def test_a_relative_import_needs_a_package(project):
    project.write(DOUBLED)
    done = project.run("ops.yaml", "--out", "myops")
    assert done.status == 2 and "leads out of any package" in done.err


@pytest.mark.parametrize("old", ["import MODULE as core", "import gone_since as core"])
def test_diff_reads_a_revision_whose_helper_has_been_renamed(project, old):
    name = f"helpers_{uuid.uuid4().hex}"
    project.write(DOUBLED.replace("from . import core", old.replace("MODULE", name)))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "ops.yaml"], [*author, "commit", "-m", "First"]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    project.write("def double(x): return 2 * x", f"{name}.py")
    table = DOUBLED.replace("from . import core", f"import {name} as core")
    project.write(table.replace("twice", "double"))
    done = project.run("diff", "ops.yaml", "--against", "HEAD")
    assert done.status == 1, done.err
    assert "core.twice(x)" in done.out and "core.double(x)" in done.out


BISECTION = """
import numpy as np

def root(x):
    low, high = np.zeros(x.shape), 1.0 + np.abs(x)
    for _ in range(22):
        middle = (low + high) / 2
        low, high = np.where(middle**3 + middle < x, (middle, high), (low, middle))
    return np.where(x > 0, low, np.nan)
"""
ITERATED = """
    imports: ["import MODULE as solver"]
    all:
      - name: root(Tensor x) -> Tensor
        forward: solver.root(x)
        x: grad / (3 * result**2 + 1)
        samples: ["rand(3, low=0.5)"]
"""


def test_verify_allows_for_a_stated_tolerance_and_still_finds_a_wrong_formula(project):
    name = f"solver_{uuid.uuid4().hex}"
    project.write(BISECTION, f"{name}.py")
    exact = ITERATED.replace("MODULE", name)
    stated = exact + "        tolerance: 1e-6\n"
    wrong, loose = stated.replace("3 *", "3.05 *"), stated.replace("1e-6", "0.1")
    for table, status in ((exact, 1), (stated, 0), (wrong, 1), (loose, 2)):
        project.write(table)
        done = project.run("verify", "ops.yaml")
        assert done.status == status, done.out + done.err
