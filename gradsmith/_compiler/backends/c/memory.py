"""Places for the buffers that only C sees, in arenas that are allocated once for each call."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gradsmith._compiler.backends.c.steps import Buffer

ALIGNMENT = 64


@dataclass
class Arena:
    offsets: dict[Buffer, int] = field(default_factory=dict)
    size: int = 0
    outside: dict[Buffer, Buffer] = field(default_factory=dict)  # The array that each lies in.

    def append(self, buffer: Buffer) -> None:
        start = self.size + -self.size % min(_room(buffer), ALIGNMENT)
        self.offsets[buffer], self.size = start, start + _room(buffer)


def _room(buffer: Buffer) -> int:
    if buffer.nbytes <= 8:
        return 8
    # The odd line keeps large arrays from starting in the same set of the cache.
    return buffer.nbytes + -buffer.nbytes % ALIGNMENT + ALIGNMENT * (buffer.nbytes >= 4096)


def lasting(buffers: Iterable[Buffer]) -> Arena:
    arena = Arena()
    for buffer in buffers:
        arena.append(buffer)
    return arena


def reusing(touched: Sequence[Sequence[Buffer]], largest: float = math.inf) -> Arena:
    """Places for the buffers that each step touches.

    A buffer takes the place of the one of its size that died last, which may still be cached.
    """
    last = {buffer: at for at, buffers in enumerate(touched) for buffer in buffers}
    arena = Arena()
    free: dict[int, list[Buffer]] = defaultdict(list)
    for at, buffers in enumerate(touched):
        own = dict.fromkeys(buffers)
        for buffer in own:
            if buffer in arena.offsets or buffer in arena.outside:
                continue
            dead = free[buffer.nbytes].pop() if free[buffer.nbytes] else None
            if buffer.nbytes > largest:
                arena.outside[buffer] = arena.outside[dead] if dead else buffer
            elif dead:
                arena.offsets[buffer] = arena.offsets[dead]
            else:
                arena.append(buffer)
        for buffer in own:
            if last[buffer] == at:
                free[buffer.nbytes].append(buffer)
    return arena
