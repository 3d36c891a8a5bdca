import importlib
import textwrap
import uuid
from dataclasses import dataclass

import pytest

from codegen.cli import main


@dataclass
class Run:
    status: int
    out: str
    err: str


class Project:
    """A user's folder, in which the command runs."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys

    def write(self, table, name="ops.yaml"):
        (self.folder / name).write_text(textwrap.dedent(table).lstrip("\n"), encoding="utf-8")

    def run(self, *arguments):
        self.capsys.readouterr()
        status = main(arguments)
        return Run(status, *self.capsys.readouterr())

    def build(self, table):
        self.write(table)
        name = f"pack_{uuid.uuid4().hex}"
        done = self.run("ops.yaml", "--out", name)
        assert done.status == 0, done.err
        importlib.invalidate_caches()
        return importlib.import_module(name)

    def files(self, name):
        return {path.name: path.read_bytes() for path in (self.folder / name).glob("*.py")}


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return Project(tmp_path, capsys)
