"""One C function for a loop or a branch, with all that is nested in it.

Scalars and small arrays are its local variables, which the C compiler keeps in registers.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gradsmith._compiler.backends.c import loops, memory, sizes
from gradsmith._compiler.backends.c.frames import LASTING, Frame, placed
from gradsmith._compiler.backends.c.loops import block, storage
from gradsmith._compiler.backends.c.steps import (
    TINY,
    Buffer,
    Control,
    Instruction,
    Loop,
    Repeat,
    Routine,
    Step,
    Swap,
    buffers_read,
    scratch,
    walk,
)

_LOCAL_BYTES = 512
_STACK_BYTES = 1 << 16  # For all local arrays together.
_INLINED = 1 << 11  # Elements of all the loops in a body.
_FUEL = 1 << 24  # Operations between two looks for an interrupt.
_UNKNOWN_WORK = 1 << 14


def routine(control: Control, define: Callable[[str, str], str]) -> Routine:
    """`define` adds a routine's text to the file, and gives its name."""
    prepared = _prepared(control)
    assert isinstance(prepared, Control)
    return _Function(prepared, define).routine()


def _prepared(step: Step, is_inlined: bool = False) -> Step:
    """Loops are inlined only in a short body, since each copy costs the C compiler time."""
    if isinstance(step, Control):
        bodies = []
        for body in step.bodies:
            lengths = [math.prod(s.maps[0].shape) for s in body if isinstance(s, Loop)]
            is_short = sum(n if isinstance(n, int) else TINY for n in lengths) <= _INLINED
            bodies.append(tuple(_prepared(inner, is_short) for inner in body))
        return dataclasses.replace(step, bodies=tuple(bodies))
    if isinstance(step, Loop):
        size = math.prod(step.maps[0].shape)
        if not isinstance(size, int) or size > TINY:
            return loops.routine(step, is_inlined)
    return step


def _work(step: Step) -> int:
    """A guess at its operations, apart from loops that look for an interrupt themselves."""
    if isinstance(step, Control):
        once = max(sum(map(_work, body)) + 1 for body in step.bodies)
        if isinstance(step, Repeat) and not _is_long(step, once):
            return once * max(1, sizes.most(step.reads[0].offset))
        return 1 if isinstance(step, Repeat) else once
    if isinstance(step, Routine):
        counts = [sizes.most(view.size) for view in (*step.reads, *step.writes)]
        return 8 * sum(n if n < sizes.BOUNDED else _UNKNOWN_WORK for n in counts if n > 0)
    return len(step.maps) * math.prod(step.maps[0].shape) if isinstance(step, Loop) else 1


def _is_long(step: Repeat, work: int) -> bool:
    return not step.is_counted or sizes.most(step.reads[0].offset) * work > _FUEL


def _takes(steps: Sequence[Step], arena: str) -> bool:
    return any(
        isinstance(step, Instruction) and f"{{{arena}}}" in step.text for step in walk(steps)
    )


def _own_places(step: Step) -> list[Buffer]:
    if not isinstance(step, Control):
        return placed(step)
    first = Instruction(
        "", step.reads[:1], (step.counter.whole(),) if isinstance(step, Repeat) else ()
    )
    return placed(first)


def _lifetimes(steps: Sequence[Step]) -> Iterator[list[Buffer]]:
    """What each step touches. What a loop reads or leaves is touched again at its end."""
    for step in steps:
        if isinstance(step, Control):
            around = [*buffers_read(step), *(view.buffer for view in step.writes)]
            yield around
            for body in step.bodies:
                yield from _lifetimes(body)
            yield around
        else:
            yield placed(step)


class _Function:
    def __init__(self, control: Control, define: Callable[[str, str], str]) -> None:
        self.control, steps = control, [*walk([control])]
        buffers = [*dict.fromkeys(buffer for step in steps for buffer in _own_places(step))]
        self.results = {view.buffer for view in control.writes}
        inner = {view.buffer for step in steps[1:] for view in step.writes}
        inner.update(step.counter for step in steps if isinstance(step, Repeat))
        self.outer = [b for b in buffers if b in self.results or b not in inner]
        self.swapped = {view.buffer for s in steps if isinstance(s, Swap) for view in s.writes}
        self.local, room = set[Buffer](), _STACK_BYTES
        for buffer in buffers:
            if 0 < buffer.nbytes <= max(8, min(_LOCAL_BYTES, room)) and buffer not in self.swapped:
                self.local.add(buffer)
                room -= buffer.nbytes
        self.local.discard(LASTING)
        self.names = {b: "lasting" if b is LASTING else f"b{at}" for at, b in enumerate(buffers)}
        self.variables = {buffer for buffer in self.local if math.prod(buffer.shape) == 1}
        self.frame = Frame(define, self.names.__getitem__, self.variables)
        own = {b for b in buffers if b not in {*self.local, *self.outer, *self.swapped}}
        self.work = memory.reusing([[b for b in bs if b in own] for bs in _lifetimes([control])])
        for buffer in buffers:
            if buffer in self.swapped:
                self.work.append(buffer)
        self.marks = 0

    def routine(self) -> Routine:
        reads = [
            buffer for buffer in self.outer if buffer not in self.results and buffer is not LASTING
        ]
        writes = [buffer for buffer in self.outer if buffer not in reads]
        slots = {buffer: at for at, buffer in enumerate([*reads, *writes])}
        first = {view.buffer for view in self.control.reads}.union(reads)
        before, after = [], []
        for buffer, name in self.names.items():
            if buffer is LASTING:
                continue
            kind, given = storage(buffer.dtype), f"p[{slots.get(buffer)}]"
            if buffer in self.variables:
                before.append(f"{kind} {name} = {f'*({kind} *){given}' if buffer in first else 0};")
                after += [f"*({kind} *){given} = {name};"] * (buffer in self.results)
                continue
            if buffer in self.local:
                before.append(
                    f"{kind} {name}[{math.prod(buffer.shape)}] __attribute__((aligned(32))) = {{0}};"
                )
            elif buffer in self.work.offsets:
                place = f"(char *)p[{len(slots)}] + {self.work.offsets[buffer]}"
                before.append(f"{kind} *{name} = (void *)({place});")
            else:
                before.append(f"{kind} *const {name} = {given};")
                continue
            before += _copy(name, f"(({kind} *){given})", buffer) if buffer in first else []
            after += _copy(f"(({kind} *){given})", name, buffer) if buffer in self.results else []
        body = [
            *before,
            f"long fuel __attribute__((unused)) = {_FUEL};",
            *self._lines([self.control]),
        ]
        header = "INLINE int ${name}_steps(arrays p, gs_arena *lasting, gs_arena *scratch) {"
        lines = [*block(header, [*body, *after, "return 0;"]), ""]
        lasting = f"*(gs_arena *)p[{slots[LASTING]}]" if LASTING in slots else ""
        entry = [
            f"gs_arena lasting = {lasting or '{0}'}, scratch = {{0}};",
            "const int failed = ${name}_steps(p, &lasting, &scratch);",
            *[f"{lasting} = lasting;"] * bool(lasting),
            *["gs_release(&(gs_arena){.first = scratch.first});"]
            * _takes([self.control], "scratch"),
            "return failed;",
        ]
        text = "\n".join([*lines, *block("KERNEL int ${name}(arrays p) {", entry), ""])
        views = *map(Buffer.whole, writes), scratch(max(1, self.work.size), np.uint8)
        title = "repeat" if isinstance(self.control, Repeat) else "choose"
        return Routine(title, text, tuple(map(Buffer.whole, reads)), views)

    def _lines(self, steps: Sequence[Step]) -> list[str]:
        lines = []
        for step in steps:
            if isinstance(step, Repeat):
                lines += self._repeat(step)
            elif isinstance(step, Control):
                lines += block(
                    f"if ({self.frame.element(step.reads[0])}) {{", self._lines(step.bodies[0])
                )
                lines[-1:] = block("} else {", self._lines(step.bodies[1]))
            elif isinstance(step, Swap):
                one, other = (self.names[view.buffer] for view in step.writes)
                lines.append(f"{{ void *held = {one}; {one} = {other}, {other} = held; }}")
            else:
                lines += self.frame.statements(step)
        return lines

    def _repeat(self, step: Repeat) -> list[str]:
        (steps,), counter = step.bodies, self.names[step.counter]
        control, lines, body = self.frame.element(step.reads[0]), [], self._lines(steps)
        for arena in ("scratch", "lasting") if step.rewinds else ("scratch",):
            if _takes(steps, arena):
                self.marks += 1
                lines.append(f"if (!gs_take({arena}, 0, 1)) return gs_fail(GS_NO_MEMORY);")
                lines.append(f"const gs_arena mark{self.marks} = *{arena};")
                body.append(f"gs_rewind({arena}, mark{self.marks});")
        if _is_long(step, work := sum(map(_work, steps)) + 1):
            look = [f"fuel = {_FUEL};", "if (gs_is_interrupted()) return 1;"]
            body += block(f"if (UNLIKELY((fuel -= {min(work, _FUEL)}) <= 0)) {{", look)
        if step.reverse:
            course = f"{counter} = {control} - 1; {counter} >= 0; {counter}--"
        else:
            course = f"{counter} = 0; {f'{counter} < ' * step.is_counted}{control}; {counter}++"
        return lines + block(f"for ({course}) {{", body)


def _copy(target: str, source: str, buffer: Buffer) -> list[str]:
    count = math.prod(buffer.shape)
    if count > TINY:
        return [f"memcpy({target}, {source}, {buffer.nbytes});"]
    return [", ".join(f"{target}[{at}] = {source}[{at}]" for at in range(count)) + ";"]
