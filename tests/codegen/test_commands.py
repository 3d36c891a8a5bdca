"""Generating, checking, comparing, explaining and starting a pack."""

import difflib
import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from codegen.analyse import loading
from codegen.cli import main
from codegen.parse import entries

TABLE = """
    waves:
      - name: wave(Tensor self, Tensor amplitude) -> Tensor
        forward: amplitude * np.sin(self)
        self: grad * amplitude * cos(self)
        amplitude: grad * sin(self)
        kind: pointwise
      - name: scale.Tensor(Tensor self, Tensor by) -> (Tensor up, Tensor down)
        forward: self * by, self / by
        self: grads[0] * by + grads[1] / by
        by: grads[0] * self - grads[1] * down / by
        variants: [out]
    others:
      - name: scale.Scalar(Tensor self, Scalar by) -> Tensor
        forward: self * by
        self: grad * by
        variants: [inplace]
      - name: twice(Tensor self) -> Tensor
        composite: scale(self, 2)
    """
GENERATE = ("ops.yaml", "--out", "myops")
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(loading.HOME)}


@pytest.fixture
def generated(project):
    project.write(TABLE)
    assert project.run(*GENERATE).status == 0
    return project


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=ENVIRONMENT | environment, capture_output=True, text=True)


def test_one_changed_formula_changes_only_its_own_lines(generated):
    before = generated.files("myops")
    untouched = (generated.folder / "myops" / "others.py").stat()
    generated.write(TABLE.replace("grad * sin(self)", "sin(self) * grad"))
    generated.run(*GENERATE)
    after = generated.files("myops")
    assert [name for name in after if after[name] != before[name]] == ["waves.py"]
    lines = difflib.ndiff(*(files["waves.py"].decode().split("\n") for files in (before, after)))
    assert all("sin(self)" in line for line in lines if line[0] in "+-")
    assert (generated.folder / "myops" / "others.py").stat().st_ino == untouched.st_ino


def test_output_is_the_same_in_any_locale_and_hash_order(generated):
    generated.write("# Ünïcode moves every line.\n" + (generated.folder / "ops.yaml").read_text())
    done = python(
        "-m", "codegen", *GENERATE, "--check", PYTHONHASHSEED="7", LC_ALL="C", PYTHONUTF8="0"
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_check_shows_drift_and_writes_nothing(generated):
    before = generated.files("myops")
    generated.write(TABLE.replace("scale(self, 2)", "scale(self, 3)"))
    done = generated.run(*GENERATE, "--check")
    assert done.status == 1 and "+    return ops.scale(self, 3)" in done.out
    assert generated.files("myops") == before
    assert len(generated.run("ops.yaml", "--out", "absent", "--check").out.split("\n")) < 130


def test_only_our_own_files_are_removed_or_overwritten(generated):
    folder = generated.folder / "myops"
    (folder / "notes.py").write_text("mine = 1\n")
    generated.write(TABLE.replace("others:", "renamed:"))
    assert generated.run(*GENERATE).status == 0
    assert sorted(generated.files("myops")) == [
        "__init__.py",
        "_sources.py",
        "notes.py",
        "renamed.py",
        "waves.py",
    ]
    generated.write(TABLE.replace("others:", "notes:"))
    done = generated.run(*GENERATE)
    assert done.status == 2 and "notes.py was not written by gradsmith" in done.err
    assert (folder / "notes.py").read_text() == "mine = 1\n" and (folder / "renamed.py").exists()


def test_an_interrupted_run_leaves_whole_files_and_the_next_mends_it(generated):
    before = generated.files("myops")
    generated.write(TABLE.replace("self, 2", "self, 3").replace("grad * sin", "1 * grad * sin"))
    dying = "import os, sys; real = os.replace; os.replace = lambda *a: (real(*a), os._exit(9))"
    assert (
        python(
            "-c", f"{dying}; from codegen.cli import main; main(sys.argv[1:])", *GENERATE
        ).returncode
        == 9
    )
    halfway = generated.files("myops")
    generated.run(*GENERATE)
    after = generated.files("myops")
    assert before != halfway != after
    assert all(text in (before[name], after[name]) for name, text in halfway.items())
    assert sorted(os.listdir("myops")) == sorted(after)


@pytest.mark.parametrize("out", ["runtime", "generated", "numpy", "json", "my-ops", "ops.yaml"])
def test_a_pack_that_would_shadow_or_not_import_is_refused(project, out):
    project.write(TABLE)
    done = project.run("ops.yaml", "--out", out)
    assert done.status == 2 and out in done.err
    assert os.listdir() == ["ops.yaml"]


def test_a_pack_passes_ruff_black_and_mypy_and_is_typed(generated):
    pytest.importorskip("mypy")
    generated.write(
        "import myops\nimport gradsmith as gs\nmyops.twice(gs.ones(1)).sin()\nmyops.twice('a')\n",
        "use.py",
    )
    assert (
        python(
            "-m", "ruff", "check", "--isolated", "--select=E,F,B", "--ignore=E501", "myops"
        ).returncode
        == 0
    )
    assert python("-m", "black", "--check", "-l", "100", "myops").returncode == 0
    done = python(
        "-m",
        "mypy",
        "--follow-imports=silent",
        "--disallow-untyped-defs",
        "use.py",
        "myops",
        MYPYPATH=str(loading.HOME),
    )
    assert [line.split(":")[:2] for line in done.stdout.split("\n") if ": error" in line] == [
        ["use.py", "4"]
    ]


def test_main_leaves_the_callers_garbage_collector_alone(generated, monkeypatch):
    for setter in ("set_threshold", "freeze"):
        monkeypatch.setattr(gc, setter, lambda *_, name=setter: pytest.fail(f"it called {name}"))
    monkeypatch.setattr(sys, "argv", ["gradsmith", *GENERATE, "--check"])
    assert main() == 0


def test_diff_tells_a_reviewer_what_changed(generated):
    new = TABLE.replace("grad * sin(self)", "grad * result / amplitude").replace("twice", "double")
    first = "      - {name: scale.Flat(Tensor self) -> Tensor, forward: self, self: grad}\n"
    generated.write(new.replace("    others:\n", f"    others:\n{first}"), "new.yaml")
    done = generated.run("diff", "ops.yaml", "new.yaml")
    assert done.status == 1
    for line in (
        "removed twice",
        "added double",
        "changed wave\n  amplitude\n    - grad * sin(self)\n    + grad * result / amplitude",
        "now saves result, for the gradient of amplitude",
        "changed scale.Scalar\n  class renumbered from ScaleBackward1 to ScaleBackward2",
    ):
        assert line in done.out
    assert generated.run("diff", "ops.yaml", "ops.yaml").status == 0


def test_markdown_keeps_a_users_text_inside_its_fence(generated):
    generated.write(TABLE + '    doc: "```\\n<b>"\n', "new.yaml")
    done = generated.run("diff", "ops.yaml", "new.yaml", "--format", "markdown")
    assert done.out == "### Changed `twice`\n\n````diff\n  doc:\n+ ```\n+ <b>\n````\n"


def test_diff_against_a_revision(generated):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "ops.yaml"], [*identity, "commit", "-qm", "Start"]):
        subprocess.run(["git", *command], check=True)
    assert generated.run("diff", "ops.yaml", "--against", "HEAD").status == 0
    generated.write(TABLE.replace("self, 2", "self, 3"))
    assert "+ scale(self, 3)" in generated.run("diff", "ops.yaml", "--against", "HEAD").out
    assert generated.run("diff", "ops.yaml", "--against=--output=stolen").status == 2
    assert not list(generated.folder.glob("stolen*"))


def test_explain_says_what_is_saved_and_why(generated):
    done = generated.run("explain", "wave", "ops.yaml")
    assert "Saves amplitude if the gradient of self is wanted" in done.out
    assert "class WaveBackward0(rt.Backward, " in done.out
    assert "did you mean `wave`" in generated.run("explain", "wav", "ops.yaml").err


def test_init_makes_a_pack_whose_tests_pass(project):
    assert project.run("init", "fresh").status == 0
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", "fresh")
    assert "3 passed" in done.stdout, done.stdout
    assert project.run("init", "fresh").status == 2


def test_the_json_schema_accepts_the_built_in_table():
    schema = json.loads((Path(entries.__file__).parents[1] / "table.schema.json").read_text())
    jsonschema.validate(yaml.load(loading.BUILT_IN_TABLE.read_bytes(), yaml.CSafeLoader), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate([{"name": "f() -> Tensor", "kind": "pointwize"}], schema)


@pytest.mark.parametrize("package", ["runtime", "generated"])
@pytest.mark.sweep
def test_a_users_folder_with_one_of_our_names_is_named_by_verify(project, package):
    project.write(
        "- name: f(Tensor self) -> Tensor\n"
        "  forward: np.logaddexp(0, self)\n"
        "  self: grad * sigmoid(self)\n"
    )
    (project.folder / package).mkdir()
    (project.folder / package / "__init__.py").touch()
    start = f"import sys; sys.path += {sys.path!r}; from codegen.cli import main; sys.exit(main())"

    def run(*arguments):
        command = [sys.executable, "-c", start, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert run("ops.yaml", "--out", "myops").returncode == 0
    done = run("verify", "ops.yaml")
    assert done.returncode == 2
    assert f"shadows gradsmith's own `{package}` package" in done.stderr


def test_a_misspelt_command_is_not_taken_for_a_table(project):
    done = project.run("verfy")
    assert (done.status, "did you mean `verify`?" in done.err) == (2, True)
