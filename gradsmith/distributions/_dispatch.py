"""Functions that are chosen by the kinds of their arguments, and that users may add to."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from runtime.graph.recording import mode
from runtime.methods.values import note_unseen

F = TypeVar("F", bound=Callable[..., Any])


class Rules:
    """The rule for the most specific kinds wins, and the first argument settles a tie."""

    def __init__(self) -> None:
        self._rules: dict[tuple[Hashable, ...], Callable[..., Any]] = {}
        self._foreign: set[tuple[Hashable, ...]] = set()

    def add(self, *kinds: Hashable) -> Callable[[F], F]:
        def register(rule: F) -> F:
            self._rules[kinds] = rule
            if not str(getattr(rule, "__module__", "")).startswith("gradsmith."):
                self._foreign.add(_names(kinds))
            return rule

        return register

    def find(self, *lineages: Sequence[Hashable]) -> Callable[..., Any] | None:
        """Each lineage lists an argument's kinds, from the most specific."""
        for kinds in itertools.product(*lineages):
            # A trace has stand-ins for the user's classes, and cannot watch what their rule reads.
            if mode.interceptor is not None and _names(kinds) in self._foreign:
                note_unseen(None, "a rule that was registered with gradsmith.distributions")
            if kinds in self._rules:
                return self._rules[kinds]
        return None


def _names(kinds: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    return tuple(getattr(kind, "__qualname__", kind) for kind in kinds)
