"""Runs the examples of each page, in order, in a scratch folder.

A `python` block is run. A `yaml` or `py` block whose first line is a comment that names a file is
saved as that file. In a `console` block each `$ python -m codegen` line is run, and the lines that
follow it must be in what it prints.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"))


def python(folder, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg"}
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if {"python", "console"} & dict(blocks(p)).keys()],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_work(page, tmp_path):
    program = []
    for language, text in blocks(page):
        if language == "python":
            program.append(text)
        elif name := re.match(r"# (\w+\.(?:yaml|py))\n", text):
            (tmp_path / name[1]).write_text(text, encoding="utf-8")
        elif language == "console":
            for command, shown in re.findall(
                r"(?ms)^\$ python (-m codegen.*?)\n(.*?)(?=^\$ |\Z)", text
            ):
                done = python(tmp_path, *shlex.split(command))
                assert shown in done.stdout + done.stderr
                assert shown or done.returncode == 0, done.stderr
    (tmp_path / "page.py").write_text("\n".join(program), encoding="utf-8")
    done = python(tmp_path, "page.py")
    assert done.returncode == 0, done.stderr
    if page.name == "architecture.md":  # Its `text` blocks are what its example prints.
        assert all(text in done.stdout for language, text in blocks(page) if language == "text")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_architecture_page_shows_real_generated_code():
    generated = (ROOT / "generated" / "arithmetic.py").read_text(encoding="utf-8")
    shown = [
        text for language, text in blocks(ROOT / "docs" / "architecture.md") if language == "py"
    ]
    assert shown and all(part in generated for text in shown for part in text.split("    ...\n"))
