"""The wheel, away from the checkout, and what each package may load."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
GRADIENT = """
import generated, runtime
x = runtime.Tensor([0.0]).requires_grad_()
generated.sin(x).sum().backward()
assert x.grad.item() == 1
"""


def python(folder, path, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(path)}
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    done = python(ROOT, "", "-m", "hatchling", "build", "-t", "wheel", "-d", str(folder))
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_the_wheel_generates_and_runs_a_pack(installed, tmp_path):
    assert python(tmp_path, installed, "-m", "codegen", "init", ".").returncode == 0
    program = (
        "import codegen, myops, gradsmith as gs; print(codegen.__file__, myops.sici(gs.ones(1)).si)"
    )
    done = python(tmp_path, installed, "-c", program)
    assert str(installed) in done.stdout and "0.9461" in done.stdout, done.stderr
    bare = python(tmp_path, installed, "-m", "codegen")
    assert bare.returncode == 2 and "--out" in bare.stderr


def test_the_generator_works_when_its_output_is_broken(installed, tmp_path):
    site = shutil.copytree(installed, tmp_path / "site")
    (site / "generated" / "__init__.py").write_text("not python\n(")
    done = python(tmp_path, site, "-m", "codegen", "explain", "sin")
    assert "class SinBackward0" in done.stdout, done.stderr


def test_generated_and_runtime_are_enough_for_a_gradient(tmp_path):
    done = python(tmp_path, ROOT, "-c", f"import sys; sys.modules['gradsmith'] = None\n{GRADIENT}")
    assert done.returncode == 0, done.stderr


def test_importing_loads_no_heavy_library(tmp_path):
    heavy = "{'codegen', 'jinja2', 'yaml', 'black', 'scipy', 'mpi4py', 'torch'}"
    done = python(
        tmp_path,
        ROOT,
        "-c",
        f"import gradsmith, sys\n{GRADIENT}\nprint({heavy} & set(sys.modules))",
    )
    assert done.stdout == "set()\n", done.stderr


def test_kernels_import_only_numpy_scipy_and_each_other():
    allowed = {"numpy", "scipy", *sys.stdlib_module_names}
    for path in (ROOT / "runtime" / "kernels").glob("*.py"):
        if path.stem == "threads":  # An export has a stand-in for it.
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (
                    [node.module]
                    if isinstance(node, ast.ImportFrom)
                    else [a.name for a in node.names]
                ):
                    assert name.partition(".")[0] in allowed or name.startswith(
                        "runtime.kernels"
                    ), path
