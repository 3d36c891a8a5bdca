"""What each command does. Each returns its exit status, or raises InputError."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import keyword
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from codegen.analyse import loading
from codegen.analyse.model import Operator, Table
from codegen.commands import comparing, deriving, explaining
from codegen.commands.verification.progress import Progress
from codegen.diagnostics import InputError, counted, nearest, printable
from codegen.emit import rendering, writing
from codegen.emit.targets import packs
from codegen.parse import keys
from codegen.parse.imports import beside, check_not_shadowed
from codegen.parse.packages import forget, unwritten

if TYPE_CHECKING:
    from codegen.commands.verification.tables import Finding

_OUR_PACKAGES = ("codegen", "generated", "gradsmith", "runtime")
_DEPENDENCIES = ("numpy", "scipy", "yaml", "jinja2", "black")
_GENERATED = loading.HOME / "generated"
_REFERENCE = loading.HOME / "docs" / "operators.md"
_SCHEMA = loading.HOME / "codegen" / "table.schema.json"
_EXAMPLE = "`ops.yaml --out myops`"
_STARTER_PACKAGE = "myops"


def generate(path: Path | None, out: Path | None, check: bool, target: str | None = None) -> int:
    is_built_in = path is None or path.resolve() == loading.BUILT_IN_TABLE
    if target and is_built_in:
        raise InputError(f"--target needs a table of your own, as in {_EXAMPLE}")
    out = _destination(path, out, is_built_in)
    with unwritten(out):
        table = loading.load(path)
        if not (is_built_in and out.resolve() == _GENERATED):
            _check_destination(out, table, target)
        texts = packs.render(table, target) if target else rendering.render(table, not check)
        texts |= deriving.files(table)
    found = writing.changes(texts, out)
    if is_built_in and _REFERENCE.parent.is_dir():
        found += writing.change_of(_REFERENCE, explaining.reference(table))
        found += writing.change_of(_SCHEMA, keys.json_schema())
    shown = out.name if out == _GENERATED else out
    if check:
        if found:
            print(printable(writing.bounded_diff(found)))
            print(f"{shown} is stale. Generate it again.")
        return int(bool(found))
    writing.apply(found, out)
    operators, files = counted(len(table.stated), "operator"), counted(len(found), "file")
    print(f"{shown}: {operators}, {files} changed.")
    return 0


def _destination(path: Path | None, out: Path | None, is_built_in: bool) -> Path:
    if path is not None and out is not None:
        return out
    if out is not None or not is_built_in:
        raise InputError(f"a pack needs both a table and a folder, as in {_EXAMPLE}")
    if not loading.IS_CHECKOUT:
        raise InputError(
            f"name a table and a folder, as in {_EXAMPLE}; `init DIR` makes a first one"
        )
    return _GENERATED


def _check_destination(out: Path, table: Table, target: str | None) -> None:
    name, parent = out.resolve().name, out.resolve().parent
    taken = set(_OUR_PACKAGES)
    if not (parent / "__init__.py").exists():  # Inside a package, it hides only its neighbours.
        imported = {item.module.partition(".")[0] for item in table.imports.all}
        taken |= {*_DEPENDENCIES, *imported, *sys.stdlib_module_names, target or "numpy"}
    if name in taken or (parent / f"{name}.py").exists():
        raise InputError(
            f"a pack named `{name}` would shadow the module `{name}`. Choose another --out."
        )
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(
            f"Python could not import a pack named `{name}`. Use letters, digits and `_` in --out."
        )


def verify(path: Path | None, only: Sequence[str], target: str | None = None) -> int:
    table = loading.load(path, allow_runnable=True)
    if target and table.is_built_in:
        raise InputError("--target needs a table of your own, as in `verify ops.yaml`")
    if target and importlib.util.find_spec(target) is None:
        raise InputError(f"`verify --target {target}` needs {target} to be installed")
    derived = deriving.files(table)
    ported = packs.render(table, target) | derived if target else None
    selected = _selected(table, only)
    check_not_shadowed("runtime", *(() if table.is_built_in else ("generated",)))
    if not table.is_built_in:  # Ours are loaded before the table's folder joins the path.
        importlib.import_module("generated")
    # It checks the table as it is now, and not whatever was last generated from it.
    package = "generated" if table.is_built_in else "pack_under_verification"
    counts: Counter[str] = Counter()

    def show(findings: Iterable[Finding]) -> None:
        for finding in findings:
            print(printable(str(finding)), flush=True)
            counts[finding.severity] += 1

    with (
        beside(table.imports.folder),
        _importable(table, package, rendering.render(table) | derived),
    ):
        from codegen.commands.verification import tables, targets

        chosen = [op for op in selected if tables.is_checkable(op, table.is_built_in)]
        show(tables.verify(table, package, Progress(chosen)))
        if target and ported:
            name = f"{package}_{target}"
            with _importable(table, name, ported):
                show(targets.verify(table, package, name, target, Progress(chosen)))
    operators, failures = counted(len(chosen), "operator"), counted(counts["error"], "failure")
    print(f"{operators} verified: {failures}, {counts['not checked']} unchecked.")
    return int(counts["error"] > 0)


@contextlib.contextmanager
def _importable(table: Table, package: str, files: Mapping[str, str]) -> Iterator[None]:
    """Write the table's pack into a scratch folder, which is first on the import path meanwhile."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / package
        writing.apply(writing.changes(files, folder), folder)
        sys.path.insert(0, scratch)
        try:
            yield
        finally:
            sys.path.remove(scratch)
            if not table.is_built_in:  # A later run in this process must not find this one's code.
                forget(package)


def _selected(table: Table, only: Sequence[str]) -> list[Operator]:
    names = {op: {op.schema.name, op.schema.full_name, op.entry.family} for op in table.stated}
    known = set().union(*names.values())
    for name in only:
        if name not in known:
            hint = nearest(name, known, "see `--only`")
            raise InputError(f"{table.path} has no operator or family `{name}`; {hint}")
    return [op for op in table.stated if not only or not names[op].isdisjoint(only)]


def diff(paths: Sequence[Path], against: str | None, markdown: bool) -> int:
    if len(paths) not in ((2,) if against is None else (0, 1)):
        raise InputError("give two tables, or `--against REV` and at most one")
    new = loading.load(paths[-1] if paths else None)
    if against is None:
        old = loading.load(paths[0])
    else:
        old = _at_revision(paths[0] if paths else loading.BUILT_IN_TABLE, against, new)
    found = comparing.compare(old, new)
    text = comparing.as_markdown(found) if markdown else comparing.as_text(found)
    print(printable(text) or "No differences.")
    return int(bool(found))


def _at_revision(path: Path, revision: str, current: Table) -> Table:
    def git(*arguments: str) -> bytes:
        try:
            done = subprocess.run(["git", *arguments], cwd=path.parent, capture_output=True)
        except OSError as error:
            raise InputError(f"--against needs git: {error.strerror}") from None
        if done.returncode:
            raise InputError(
                f"cannot read {path} at `{revision}`: {done.stderr.decode(errors='replace').strip()}"
            )
        return done.stdout

    tree = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}").decode().strip()
    is_new = not git("--literal-pathspecs", "ls-tree", tree, "--", path.name)
    data = b"[]" if is_new else git("show", f"{tree}:./{path.name}")
    return loading.load_bytes(
        data, f"{revision}:{path.name}", path.parent, current.is_built_in, is_past=True
    )


def explain(name: str, path: Path | None) -> int:
    print(printable(explaining.explain(loading.load(path), name)))
    return 0


def init(folder: Path) -> int:
    names = ("ops.yaml", "test_ops.py")
    for name in (*names, _STARTER_PACKAGE):
        if (folder / name).exists() or (folder / name).is_symlink():
            raise InputError(f"{folder / name} exists already, and `init` overwrites nothing")
    texts = {
        name: rendering.render_template(f"starter/{name}.j2", package=_STARTER_PACKAGE)
        for name in names
    }
    writing.apply(
        [writing.Change(folder / name, None, text) for name, text in texts.items()], folder
    )
    generate(folder / "ops.yaml", folder / _STARTER_PACKAGE, check=False)
    print(
        f"Edit {folder / 'ops.yaml'}; its first lines say what to run. `pytest` there tests the pack."
    )
    return 0
