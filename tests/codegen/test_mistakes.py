"""Each table of mistakes.txt is refused with exactly the message that follows it."""

import re
from pathlib import Path

import pytest

import codegen

TEXT = Path(__file__).with_name("mistakes.txt").read_text(encoding="utf-8")
CASES = re.findall(r"(?ms)^=== (.*?)\n(.*?)^--- error\n(.*?)\n?(?=^=== |\Z)", TEXT)


@pytest.mark.parametrize(
    "table, message", [case[1:] for case in CASES], ids=[case[0] for case in CASES]
)
def test_a_mistake_is_shown_at_its_place_and_nothing_is_written(project, table, message):
    (project.folder / "ops.yaml").write_text(table, encoding="utf-8")
    done = project.run("ops.yaml", "--out", "myops")
    assert (done.status, done.err.rstrip()) == (2, message.rstrip())
    assert not (project.folder / "myops").exists()


def test_a_mistake_leaves_an_existing_pack_as_it_was(project):
    table = "- name: f(Tensor self) -> Tensor\n  forward: 2 * self\n  self: 2 * grad\n"
    name = project.build(table).__name__
    before = project.files(name)
    project.write(table.replace("2 *", "3 *") + "- name: g(\n")
    assert project.run("ops.yaml", "--out", name).status == 2
    assert project.files(name) == before


def test_load_derivatives_raises_with_every_mistake(project):
    project.write("- name: f(Tensor a, Tensor b) -> Tensor\n  forward: a + b\n")
    with pytest.raises(codegen.TableError) as caught:
        codegen.load_derivatives("ops.yaml")
    assert [str(d.span) for d in caught.value.diagnostics] == ["ops.yaml:1:18", "ops.yaml:1:28"]
