"""The states of NumPy's and Python's random generators."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def state_of(stream: Any) -> Any:
    """The state of a random generator of NumPy's or Python's, and None for anything else."""
    if isinstance(stream, random.Random):
        return None if isinstance(stream, random.SystemRandom) else stream.getstate()
    legacy = sys.modules.get("numpy.random")
    if not type(stream).__module__.startswith("numpy.random") and stream is not legacy:
        return None
    if isinstance(stream, np.random.Generator):
        return stream.bit_generator.state
    return stream.get_state() if hasattr(stream, "get_state") else None


def set_state(stream: Any, state: Any) -> None:
    if isinstance(stream, np.random.Generator):
        stream.bit_generator.state = state
    else:
        change: Callable[[Any], None] = getattr(stream, "setstate", None) or stream.set_state
        change(state)
