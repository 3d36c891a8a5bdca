"""A long run says now and then where it is, on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence

from codegen.analyse.model import Operator
from codegen.diagnostics import counted

_QUIET_SECONDS = 5


class Progress:
    def __init__(self, operators: Sequence[Operator]) -> None:
        self.operators, self.last = operators, time.monotonic()
        self.place, self.calls = "", 0

    def __iter__(self) -> Iterator[Operator]:
        for number, operator in enumerate(self.operators, 1):
            self.place = f"{operator.schema.full_name}, {number} of {len(self.operators)}"
            self.calls = 0
            self.tell("starting")
            yield operator

    def called(self, stage: str) -> None:
        self.calls += 1
        self.tell(f"{stage}, after {counted(self.calls, 'call')}")

    def tell(self, stage: str) -> None:
        if time.monotonic() - self.last > _QUIET_SECONDS:
            print(f"Verifying {self.place}: {stage}.", file=sys.stderr, flush=True)
            self.last = time.monotonic()
