"""The command line. It exits 0 for success, 1 where a check finds a difference, 2 for bad input."""

from __future__ import annotations

import argparse
import gc
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from codegen.commands import actions
from codegen.diagnostics import InputError, TableError, nearest, printable
from codegen.emit.targets import TARGETS
from codegen.parse.packages import unwritten

_COMMANDS = {
    "verify": "Check derivatives against finite differences.",
    "diff": "Compare two tables, as a reviewer would.",
    "explain": "Show an entry, what it saves and why, and its code.",
    "init": "Make a working pack with a test.",
}
_TABLE = "a table of derivatives (default: the built-in one)"


def _parser(command: str | None) -> argparse.ArgumentParser:
    if command is None:
        others = "".join(f"\n  {name:9} {text}" for name, text in _COMMANDS.items())
        parser = argparse.ArgumentParser(
            "gradsmith",
            description="Generate autograd source from a table of derivatives.",
            epilog=f"other commands, each with its own --help:{others}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.add_argument("table", nargs="?", type=Path, help=_TABLE)
        parser.add_argument("--out", type=Path, help="the folder of the pack to write")
        parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if stale")
        parser.add_argument("--target", choices=TARGETS, help="write the pack for this framework")
        return parser
    parser = argparse.ArgumentParser(f"gradsmith {command}", description=_COMMANDS[command])
    if command == "explain":
        parser.add_argument("name", help="an operator, an overload or a backward class")
    if command in ("verify", "explain"):
        parser.add_argument("table", nargs="?", type=Path, help=_TABLE)
    if command == "verify":
        parser.add_argument("--target", choices=TARGETS, help="check the pack for this one too")
        parser.add_argument(
            "--only",
            nargs="+",
            action="extend",
            default=[],
            metavar="NAME",
            help="operators or families",
        )
    elif command == "diff":
        parser.add_argument("tables", nargs="*", type=Path, help="the old table and the new")
        parser.add_argument(
            "--against", metavar="REV", help="take the old table from this git revision"
        )
        parser.add_argument("--format", choices=("text", "markdown"), default="text")
    elif command == "init":
        parser.add_argument("folder", type=Path)
    return parser


def _run(arguments: list[str]) -> int:
    command = arguments.pop(0) if arguments and arguments[0] in _COMMANDS else None
    options = _parser(command).parse_args(arguments)
    match command:
        case "verify":
            return actions.verify(options.table, options.only, options.target)
        case "diff":
            return actions.diff(options.tables, options.against, options.format == "markdown")
        case "explain":
            return actions.explain(options.name, options.table)
        case "init":
            return actions.init(options.folder)
    if options.table is not None and not options.table.exists():
        if hint := nearest(str(options.table), _COMMANDS, ""):
            raise InputError(f"`{options.table}` is neither a file nor a command; {hint}")
    return actions.generate(options.table, options.out, options.check, options.target)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and leave the settings of the calling process as they are."""
    try:
        with unwritten():
            return _run(list(sys.argv[1:] if arguments is None else arguments))
    except TableError as error:
        print(error, file=sys.stderr)
    except InputError as error:
        print(f"gradsmith: error: {printable(str(error))}", file=sys.stderr)
    except OSError as error:
        print(f"gradsmith: error: {error.filename or 'output'}: {error.strerror}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 2


def program() -> int:
    """`main`, in a process that exists only to run it."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A table's text may not fit the locale.
    # Syntax trees are many small objects, and nearly all live to the end.
    gc.set_threshold(1_000_000)
    status = main()
    gc.freeze()  # The process ends here, so a search for garbage would be wasted.
    return status
