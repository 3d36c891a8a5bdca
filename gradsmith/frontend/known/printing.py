"""Printing, logging, plotting and checking see values. What has become text may not come back."""

from __future__ import annotations

import ast
import json
import os
import sys

import numpy as np

from gradsmith.frontend import foreign, nests, spellings
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts, refuses
from gradsmith.numpy._conversions import Conversions

_REMEDY = "If that value is only reported, format gradsmith.numpy.stop_gradient(x) instead."
_READ_BACK = f"text keeps no derivative, and this has a differentiated value's digits. {_REMEDY}"

Conversions.on_spelling = spellings.note


@adapts("logging", "warnings", "_warnings", "pprint", "numpy.testing", "matplotlib", "rich")
def _sees_values(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    """Only a person sees what these make of the values."""
    return d.opaque(function, *nests.current_values((given, named), "printing"))


@adapts(repr, str, format, ascii, json.dump, json.dumps)
@adapts(np.format_float_positional, np.format_float_scientific)
def _spells(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    return d.opaque(function, *d.shown((given, named)))


@adapts(print)
def _print(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    is_shown = any(named.get("file") is file for file in (None, sys.stdout, sys.stderr))
    return (_sees_values if is_shown else _spells)(d, function, given, named)


def check_text(function: Callee, given: Arguments) -> None:
    if given and spellings.is_in_text(given[0]):
        raise foreign.refusal(function, given, _READ_BACK)


@adapts(json.loads, ast.literal_eval, np.fromstring, "decimal", "fractions", "mpmath", "gmpy2")
def _reads(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> None:
    check_text(function, given)


def checked_read(function: Callee, given: Arguments, read: Thunk) -> Thunk:
    def checked() -> object:
        if spellings.is_in_data(found := read()):
            raise foreign.refusal(function, given, _READ_BACK)
        return found

    return checked


@adapts(json.load, np.loadtxt, np.genfromtxt)
def _reads_file(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if not spellings.has_any():
        return None
    return checked_read(function, given, d.opaque(function, given, named))


@adapts("subprocess", os.system, os.popen)
def _runs_program(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> None:
    if spellings.has_any():
        why = f"a differentiated value has become text, and another program keeps no derivative. {_REMEDY}"
        raise foreign.refusal(function, given, why)


for _library in ("decimal", "fractions", "mpmath", "gmpy2", "sympy"):
    refuses(_library, "its numbers keep no derivative. Compute with `math`, NumPy or SciPy.")


@adapts("tqdm")
def _progress(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    """A bar hands its items back, so only what it is told to show may be made plain."""
    if getattr(function, "__name__", "").startswith(("set_", "write")):
        return _sees_values(d, function, given, named)
    return d.generic(function, given, named)
