"""What each command does. Each returns its exit status, or raises InputError."""

from __future__ import annotations

import keyword
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from codegen import comparing, explaining, loading, rendering, writing
from codegen.diagnostics import InputError, counted, nearest, printable
from codegen.imports import beside
from codegen.loading import load_derivatives
from codegen.model import Table

_PACKAGES = (
    "codegen",
    "generated",
    "gradsmith",
    "runtime",
    "numpy",
    "scipy",
    "yaml",
    "jinja2",
    "black",
)
_STARTER_PACKAGE = "myops"


def generate(path: Path | None, out: Path | None, check: bool) -> int:
    is_built_in = path is None or path.resolve() == loading.BUILT_IN_TABLE
    if is_built_in and out is None:
        if not loading.IS_CHECKOUT:
            raise InputError(
                "name a table and a folder, as in `ops.yaml --out myops`; `init DIR` makes a first one"
            )
        out = loading.HOME / "generated"
    elif out is None or path is None:
        raise InputError("a pack needs both a table and a folder, as in `ops.yaml --out myops`")
    table = load_derivatives(path)
    shown = out.name if out.is_absolute() and is_built_in else out
    if not (is_built_in and out.resolve() == loading.HOME / "generated"):
        _check_destination(out, table)
    found = writing.changes(rendering.render(table, may_cache=not check), out)
    if is_built_in and (loading.HOME / "docs").is_dir():
        found += writing.change_of(
            loading.HOME / "docs" / "operators.md", explaining.reference(table)
        )
    if check and found:
        print(printable(writing.bounded_diff(found)))
        print(f"{shown} is stale. Generate it again.")
    elif not check:
        writing.apply(found, out)
        print(
            f"{shown}: {counted(len(table.operators), 'operator')}, {counted(len(found), 'file')} changed."
        )
    return int(check and bool(found))


def _check_destination(out: Path, table: Table) -> None:
    name = out.resolve().name
    imported = {item.module.partition(".")[0] for item in table.imports.all}
    is_nested = (out.resolve().parent / "__init__.py").exists()
    hidden = name in _PACKAGES[:4] or (
        not is_nested and name in {*_PACKAGES, *imported, *sys.stdlib_module_names}
    )
    if hidden or (out.resolve().parent / f"{name}.py").exists():
        raise InputError(
            f"a pack named `{name}` would shadow the module `{name}`. Choose another --out."
        )
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(
            f"Python could not import a pack named `{name}`. Use letters, digits and `_` in --out."
        )


def verify(path: Path | None, only: Sequence[str]) -> int:
    table = loading.load(path, allow_runnable=True)
    known = {op: {op.schema.name, op.schema.full_name, op.entry.family} for op in table.operators}
    everything = set().union(*known.values())
    for name in only:
        if name not in everything:
            raise InputError(
                f"{table.path} has no operator or family `{name}`; {nearest(name, everything, 'see `--only`')}"
            )
    # It checks the table as it is now, and not whatever was last generated from it.
    package = "generated" if table.is_built_in else "pack_under_verification"
    with tempfile.TemporaryDirectory() as scratch, beside(table.imports.folder):
        folder = Path(scratch) / package
        writing.apply(writing.changes(rendering.render(table), folder), folder)
        sys.path.insert(0, scratch)
        from codegen.verification import tables

        chosen = [
            op
            for op in table.operators
            if tables.is_checkable(op) and (not only or known[op] & set(only))
        ]
        counts: Counter[str] = Counter()
        for finding in tables.verify(table, package, chosen):
            print(printable(str(finding)), flush=True)
            counts[finding.severity] += 1
    failures, unchecked = counts["error"], counts["not checked"]
    print(
        f"{counted(len(chosen), 'operator')} verified: {counted(failures, 'failure')}, {unchecked} unchecked."
    )
    return int(failures > 0)


def diff(paths: Sequence[Path], against: str | None, markdown: bool) -> int:
    if len(paths) not in ((2,) if against is None else (0, 1)):
        raise InputError("give two tables, or `--against REV` and at most one")
    new = load_derivatives(paths[-1] if paths else None)
    old = (
        load_derivatives(paths[0])
        if against is None
        else _at_revision(paths[0] if paths else loading.BUILT_IN_TABLE, against, new)
    )
    found = comparing.compare(old, new)
    print(
        printable((comparing.as_markdown if markdown else comparing.as_text)(found))
        or "No differences."
    )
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
    return loading.load_bytes(data, f"{revision}:{path.name}", path.parent, current.is_built_in)


def explain(name: str, path: Path | None) -> int:
    print(printable(explaining.explain(load_derivatives(path), name)))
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
