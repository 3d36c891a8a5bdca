import os
import subprocess
import sys
from pathlib import Path

import pytest

import gradsmith as gs


def python(code, folder):
    environment = {**os.environ, "PYTHONPATH": str(Path(gs.__file__).parents[1])}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_every_public_name_exists():
    assert [name for name in gs.__all__ if not hasattr(gs, name)] == []


@pytest.mark.parametrize("name", ["_slice", "mul_scalar", "linalg_det", "conv2d_", "view", "T"])
def test_what_is_not_public_is_not_there(name):
    assert not hasattr(gs, name)


def test_import_loads_no_operator_and_no_heavy_library(tmp_path):
    loaded = python("import gradsmith, sys; print(*sys.modules)", tmp_path).stdout.split()
    heavy = {"codegen", "jinja2", "yaml", "black", "scipy", "mpi4py", "numpy.random"}
    assert "gradsmith" in loaded and not heavy.intersection(loaded)
    assert not [name for name in loaded if name.startswith(("generated.", "gradsmith.nn"))]


@pytest.mark.parametrize("name", ["runtime", "generated"])
def test_a_folder_that_shadows_ours_is_named(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").touch()
    message = python("import gradsmith", tmp_path).stderr.splitlines()[-1]
    assert message.startswith("ImportError") and f"shadows gradsmith's own `{name}`" in message


def test_limits_and_promotion():
    assert gs.finfo().eps == 2**-23 and gs.finfo(gs.cdouble).bits == 64
    assert (gs.iinfo(gs.int8).min, gs.iinfo(gs.int8).max) == (-128, 127)
    assert gs.promote_types(gs.long, gs.half) is gs.half
    assert gs.result_type(gs.tensor([1]), 2.0) is gs.float32


def test_a_program_that_looks_for_an_accelerator_finds_none_and_keeps_its_seed():
    gs.manual_seed(1)
    gs.cuda.manual_seed_all(2)
    assert not gs.cuda.is_available() and not gs.backends.mps.is_available()
    assert gs.initial_seed() == 1


def test_common_layers_are_at_the_top_level_too():
    assert gs.conv2d is gs.nn.functional.conv2d and gs.relu(gs.tensor(-1.0)) == 0


def test_importing_everything_hides_no_module():
    scope = {}
    exec("import numpy, random\nfrom gradsmith import *", scope)
    assert (scope["numpy"].__name__, scope["random"].__name__) == ("numpy", "random")
    assert scope["sin"] is gs.sin
