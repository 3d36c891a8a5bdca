"""Notices a random generator that is seeded by the system during a trace.

Such a generator lives only inside the call, so no state outside shows that it was drawn from.
"""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Collection
from types import FrameType
from typing import Any

from gradsmith._compiler.origins import Untraceable

NO_SEED = "it makes a random generator with no seed"
# Watching slows a trace, so only code that uses one of these names is watched.
_NAMES = frozenset(
    "random default_rng Generator RandomState SeedSequence Random SystemRandom urandom secrets "
    "uuid4 qmc".split()
)
_SEED = random.Random.seed.__code__


class Watch:
    """Ends the trace in its block if that asks the system for entropy.

    A RandomState asks even when it is given a seed, and under a profiler nothing can be watched.
    Then the trace is `doubtful`, and holds only if a second one is the same.
    """

    def __init__(self, names: Collection[str]) -> None:
        self.may_be_seeded = "RandomState" in names
        self.doubtful = not _NAMES.isdisjoint(names) and sys.getprofile() is not None
        self.is_on = not _NAMES.isdisjoint(names) and not self.doubtful

    def __enter__(self) -> None:
        if self.is_on:
            sys.setprofile(self._see)

    def __exit__(self, *exception: object) -> None:
        if self.is_on:
            sys.setprofile(None)

    def _see(self, frame: FrameType, event: str, callee: Any) -> None:
        seeds = event == "call" and frame.f_code is _SEED and frame.f_locals["a"] is None
        if seeds or (event == "c_call" and callee is os.urandom):
            callers = _callers(frame)
            if "importlib" in callers:
                return
            if not self.may_be_seeded and "scipy" not in callers:
                raise Untraceable(NO_SEED)
            self.doubtful = True


def _callers(frame: FrameType | None) -> set[str]:
    """The packages whose code is running inside the trace."""
    found = set()
    while frame is not None and frame.f_globals.get("__name__") != "gradsmith._compiler.capture":
        is_import = frame.f_code.co_name == "_find_and_load"
        found.add("importlib" if is_import else str(frame.f_globals.get("__name__")).split(".")[0])
        frame = frame.f_back
    return found
