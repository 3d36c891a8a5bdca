"""Printing, logging, plotting and checking see values, and take no derivative anywhere."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from gradsmith.frontend.registry import Arguments, Keywords, Thunk, adapts

if TYPE_CHECKING:
    from gradsmith.frontend.dispatcher import Dispatcher


@adapts(print, repr, str, format, ascii, json.dump, json.dumps)
@adapts("logging", "warnings", "_warnings", "pprint", "numpy.testing", "matplotlib", "rich")
def _sees_values(d: Dispatcher, function: Any, given: Arguments, named: Keywords) -> Thunk:
    return d.opaque(function, *d.shown((given, named)))


@adapts("tqdm")
def _progress(d: Dispatcher, function: Any, given: Arguments, named: Keywords) -> Thunk | None:
    """A bar hands its items back, so only what it is told to show may be made plain."""
    if getattr(function, "__name__", "").startswith(("set_", "write")):
        return _sees_values(d, function, given, named)
    return d.generic(function, given, named)
