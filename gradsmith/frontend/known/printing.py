"""Printing, logging, plotting and checking see values, and take no derivative anywhere."""

from __future__ import annotations

import ast
import json

import numpy as np

from gradsmith.frontend import foreign, lifetime, nests
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts, refuses


@adapts(print, format, ascii, json.dump, np.format_float_positional, np.format_float_scientific)
@adapts("logging", "warnings", "_warnings", "pprint", "numpy.testing", "matplotlib", "rich")
def _sees_values(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    return d.opaque(function, *d.shown((given, named)))


@adapts(repr, str, json.dumps)
def _spells(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    """These lose no digit, so a program may use the text in place of the value."""
    spell, call = d.opaque(function, *d.shown((given, named))), lifetime.current.get()
    if call is None or not nests.carries(given):
        return spell

    def noted() -> str:
        text = spell()
        return call.texts.setdefault(id(text), text)

    return noted


def check_text(function: Callee, given: Arguments) -> None:
    if given and type(given[0]) is str and lifetime.spells_a_derivative(given[0]):
        raise foreign.refusal(function, given, "text keeps no derivative. Pass the value itself.")


@adapts(json.loads, ast.literal_eval, "decimal", "fractions", "mpmath", "gmpy2")
def _reads(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> None:
    check_text(function, given)


for _library in ("decimal", "fractions", "mpmath", "gmpy2", "sympy"):
    refuses(_library, "its numbers keep no derivative. Compute with `math`, NumPy or SciPy.")


@adapts("tqdm")
def _progress(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    """A bar hands its items back, so only what it is told to show may be made plain."""
    if getattr(function, "__name__", "").startswith(("set_", "write")):
        return _sees_values(d, function, given, named)
    return d.generic(function, given, named)
