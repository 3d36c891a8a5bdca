"""Notices a random generator that is seeded by the system during a trace.

Such a generator lives only inside the call, so no state outside shows that it was drawn from.
"""

from __future__ import annotations

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from gradsmith._compiler.origins import Untraceable

# Watching slows a trace, so only code that uses one of these names is watched.
NAMES = frozenset(
    "random default_rng Generator RandomState SeedSequence Random SystemRandom urandom secrets "
    "uuid4 qmc".split()
)


@contextlib.contextmanager
def refused() -> Iterator[None]:
    """Ends the trace in the block if it asks the system for entropy."""
    if sys.getprofile() is not None:
        raise Untraceable("it may make a random generator, which cannot be seen under a profiler")
    sys.setprofile(_watch)
    try:
        yield
    finally:
        sys.setprofile(None)


def _watch(frame: FrameType, event: str, callee: Any) -> None:
    seeds = event == "call" and frame.f_code is _SEED and frame.f_locals["a"] is None
    if (seeds or (event == "c_call" and callee is os.urandom)) and not _is_importing(frame):
        raise Untraceable("it makes a random generator with no seed")


_SEED = random.Random.seed.__code__


def _is_importing(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_globals.get("__name__") != "gradsmith._compiler.capture":
        if frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return False
