"""The table in docs/pytorch.md calls absent only what PyTorch has and gradsmith lacks."""

import pkgutil
import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "pytorch.md"


def absent_names():
    cells = [row.split("|")[2] for row in PAGE.read_text().splitlines() if row.startswith("| ")]
    return re.findall(r"`([\w.]+)`", re.sub(r"\(.*?\)", "", " ".join(cells)))


def exists(dotted):
    try:
        pkgutil.resolve_name(dotted)
    except AttributeError:
        return False
    return True


def test_absent_names_are_absent():
    assert len(absent_names()) > 50
    assert [name for name in absent_names() if exists(f"gradsmith.{name}")] == []


def test_absent_names_are_pytorchs():
    pytest.importorskip("torch")
    unknown = [name for name in absent_names() if not exists(f"torch.{name}")]
    # That one imports only beside the tensorboard package.
    assert set(unknown) <= {"utils.tensorboard"}
