"""`load_derivatives`: read, parse, check and analyse a table."""

from __future__ import annotations

import functools
from pathlib import Path

from codegen.analyse.analysis import analyse
from codegen.analyse.deriving import expanded
from codegen.analyse.model import Table
from codegen.check.catalog import Catalog
from codegen.diagnostics import Report
from codegen.parse import reading
from codegen.parse.entries import read_entries
from codegen.parse.imports import read_imports
from codegen.parse.packages import unwritten

_PACKAGE = Path(__file__).resolve().parents[1]
IS_CHECKOUT = not (_PACKAGE / "data").is_dir()
HOME = _PACKAGE.parent if IS_CHECKOUT else _PACKAGE / "data"
BUILT_IN_TABLE = HOME / "derivatives.yaml"
TEMPLATES = HOME / "templates"


def load_derivatives(path: str | Path | None = None) -> Table:
    """The table at `path`, or the built-in one. Raises TableError with all its mistakes."""
    with unwritten():
        return load(path)


def load(path: str | Path | None, allow_runnable: bool = False) -> Table:
    place = BUILT_IN_TABLE if path is None else Path(path)
    is_built_in = place.resolve() == BUILT_IN_TABLE
    name = place.name if path is None else str(path)
    return load_bytes(reading.read_bytes(place), name, place.parent, is_built_in, allow_runnable)


def load_bytes(
    data: bytes,
    name: str,
    folder: Path,
    is_built_in: bool,
    allow_runnable: bool = False,
    is_past: bool = False,
) -> Table:
    report = Report()
    with report:
        catalog = _catalog(data, name, None if is_built_in else folder, report, True, is_past)
        operators = analyse(catalog, report)
    report.raise_if_any(allow_runnable)
    return Table(name, catalog.imports, operators, catalog)


def _catalog(
    data: bytes, name: str, folder: Path | None, report: Report, check: bool, is_past: bool = False
) -> Catalog:
    document = read_entries(reading.read(data, name, report), report)
    imports = read_imports(document.imports, folder, report, check, is_past)
    # A table that brings our kernels and declares our private operators is a version of ours.
    stands_alone = folder is None or any(e.schema.name == "_slice_put" for e in document.entries)
    built_in = None if stands_alone else _declarations()
    return Catalog(
        expanded(document.entries, imports, report), imports, built_in, document.unreadable
    )


@functools.cache
def _declarations() -> Catalog:
    """The built-in entries, whose formulas are looked at only if a pack calls them."""
    report = Report()
    with report:
        data = reading.read_bytes(BUILT_IN_TABLE)
        catalog = _catalog(data, BUILT_IN_TABLE.name, None, report, check=False)
    report.raise_if_any()
    return catalog
