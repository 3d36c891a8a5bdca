"""Which loops to keep. Each trace of a function learns something of that for the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable

from gradsmith._compiler import ir
from gradsmith._compiler.ir.origins import Untraceable
from runtime.graph.recording import mode

FEW = 8  # Steps.
WHOLE, PEELED, UNROLLED = range(3)  # A peeled loop is kept from its second step on.
_TINY, _SMALL = 100, 300  # In nodes, for a loop of more than a few steps and for any other.
_FOR_TENSORS = 35  # Their operators are large, and gain less from a loop.
_HUGE = 100_000
_MOST_LESSONS = 400
_UNBOUND = "a branch or a loop on a value leaves different kinds of result"


def is_long(steps: float, work: float) -> bool:
    """Whether a loop of so many steps, and so many nodes in all, is better kept."""
    scale = 1 if mode.numpy or mode.interceptor.naming else _FOR_TENSORS
    return steps > 2 and work > scale * (_TINY if steps > FEW else _SMALL)


def explained(refusal: Untraceable) -> str:
    is_unbound = isinstance(refusal.__cause__, NameError)
    return _UNBOUND if is_unbound else refusal.reason


class Advice:
    """A loop goes by the code of its body."""

    def __init__(self) -> None:
        self.work: dict[Hashable, float] = {}  # In one step of a loop that was found to be long.
        self.steps: dict[Hashable, float] = {}  # The most that it was kept for.
        self.failures: Counter[Hashable] = Counter()
        self.reasons: dict[Hashable, tuple[str, ir.Origin | None]] = {}
        self.kept: list[Hashable] = []  # In the latest trace, in their order.
        self.open_ended: list[Hashable] = []  # Those outside any other, whose steps follow values.
        self.assumed: list[Hashable] = []
        self.has_warned = self.has_batch = False
        self.encloses = False  # Whether a function under `vmap` is traced as a region.
        self.lessons = self.retreats = 0

    @property
    def is_exhausted(self) -> bool:
        return self.lessons > _MOST_LESSONS

    def way(self, code: Hashable, steps: float) -> int | None:
        """How to trace a loop, or None if that is not known until it has taken a step."""
        if self.failures[code] >= UNROLLED or self.is_exhausted:
            return UNROLLED
        is_kept = code in self.work and is_long(steps, steps * self.work[code])
        return self.failures[code] if is_kept else None

    def keep(self, code: Hashable, work: float) -> None:
        self.work[code] = max(work, self.work.get(code, 0))
        self.lessons += 1

    def blame(self, code: Hashable, refusal: Untraceable, inner: Iterable[Hashable]) -> None:
        """The loop could not be kept as it was. That may be why those inside it could not."""
        self.failures[code] += 1
        self.reasons[code] = explained(refusal), refusal.origin
        self.lessons += 1
        for other in {*inner} - {code} if self.failures[code] == UNROLLED else ():
            del self.failures[other]

    def retreat(self, refusal: Untraceable) -> bool:
        """The trace failed outside any kept loop, but perhaps because of one. Is there another way?"""
        if self.has_batch and not self.encloses and not self.retreats:
            self.encloses = True
            return True
        self.encloses = False
        kept = [*dict.fromkeys(reversed(self.kept))]
        small = [code for code in kept if self.steps[code] * self.work[code] < _HUGE]
        ways = [
            {code: PEELED for code in kept if self.failures[code] == WHOLE},
            {code: PEELED for code in self.open_ended if self.failures[code] == WHOLE},
            dict.fromkeys(small[:1], UNROLLED),
            dict.fromkeys(small, UNROLLED),
        ]
        for code in self.assumed:  # To peel such a loop is to assume that it takes a step.
            self.failures[code] = WHOLE
        while self.retreats < len(ways):
            chosen, self.retreats = ways[self.retreats], self.retreats + 1
            if chosen:
                dict.update(self.failures, chosen)
                self.reasons |= dict.fromkeys(chosen, (refusal.reason, refusal.origin))
                self.assumed = [code for code in chosen if code in self.open_ended]
                return True
        return False
