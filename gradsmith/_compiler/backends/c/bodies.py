"""One C function for a loop or a branch, with all that is nested in it.

Scalars and small arrays are its local variables, which the C compiler keeps in registers.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from gradsmith._compiler.backends.c import loops, memory, sizes
from gradsmith._compiler.backends.c.frames import LASTING, Define, Frame, placed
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
    Tasks,
    buffers_read,
    buffers_written,
    is_tiny,
    scratch,
    walk,
)

_LOCAL_BYTES = 512
_STACK_BYTES = 1 << 16  # For all local arrays together.
_INLINED = 1 << 11  # Elements of all the loops in a body.
_FUEL = 1 << 24  # Operations between two looks for an interrupt.
_UNKNOWN_WORK = 1 << 14


def routine(control: Control, define: Define) -> Routine:
    return _Function(_prepared(control, define, isinstance(control, Tasks)), define).routine()


def _prepared(control: Control, define: Define, is_task: bool) -> Control:
    """With routines for all but its tiny loops.

    Those are inlined only in a short body, since each copy costs the C compiler time.
    """

    def changed(step: Step, is_short: bool, tasks: range) -> Step:
        if isinstance(step, Tasks):
            return routine(step, define)
        if isinstance(step, Control):
            return _prepared(step, define, is_task)
        if isinstance(step, Loop) and not is_tiny(step.shape):
            return loops.routine(step, is_short and not is_task, tasks)
        return step

    bodies = []
    for body in control.bodies:
        own = [step for step in body if isinstance(step, Loop)]
        lengths = [math.prod(loop.shape) for loop in own]
        is_short = sum(n if isinstance(n, int) else TINY for n in lengths) <= _INLINED
        # Once one loop has spread its rows over the cores, it is dear for another to fetch them.
        tasks = range(1, 2) if is_task else loops.TASKS[any(map(loops.is_large, own)) :]
        bodies.append(tuple(changed(step, is_short, tasks) for step in body))
    return dataclasses.replace(control, bodies=tuple(bodies))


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
    return len(step.maps) * math.prod(step.shape) if isinstance(step, Loop) else 1


def _is_long(step: Repeat, work: int) -> bool:
    return not step.is_counted or sizes.most(step.reads[0].offset) * work > _FUEL


def _takes(steps: Sequence[Step], arena: str) -> bool:
    return any(
        isinstance(step, Instruction) and f"{{{arena}}}" in step.text for step in walk(steps)
    )


def _counters(step: Step) -> list[Buffer]:
    return [step.counter] if isinstance(step, Repeat | Tasks) else []


def _own_places(step: Step) -> list[Buffer]:
    if isinstance(step, Control):
        return placed(Instruction("", step.reads[:1], ())) + _counters(step)
    return placed(step)


def _lifetimes(steps: Sequence[Step]) -> Iterator[list[Buffer]]:
    """What each step touches. What a loop reads or leaves is touched again at its end."""
    for step in steps:
        if isinstance(step, Control):
            around = [*buffers_read(step), *buffers_written(step)]
            yield around
            for body in step.bodies:
                yield from _lifetimes(body)
            yield around
        else:
            yield placed(step)


class _Function:
    def __init__(self, control: Control, define: Define) -> None:
        self.control, steps = control, [*walk([control])]
        self.is_task = isinstance(control, Tasks)
        buffers = [*dict.fromkeys(buffer for step in steps for buffer in _own_places(step))]
        self.names = {b: "lasting" if b is LASTING else f"b{at}" for at, b in enumerate(buffers)}
        inner = {*buffers_written(*steps[1:])}
        inner.update(counter for step in steps for counter in _counters(step))
        results = {LASTING, *buffers_written(control)}
        self.reads = [buffer for buffer in buffers if buffer not in inner and buffer not in results]
        self.writes = [buffer for buffer in buffers if buffer in results]
        self.slots = {buffer: at for at, buffer in enumerate([*self.reads, *self.writes])}
        swapped = {view.buffer for step in steps if isinstance(step, Swap) for view in step.writes}
        unmoved = {LASTING, *swapped, *(results if self.is_task else ())}
        self.local, room = set[Buffer](), _STACK_BYTES
        for buffer in buffers:
            if 0 < buffer.nbytes <= max(8, min(_LOCAL_BYTES, room)) and buffer not in unmoved:
                self.local.add(buffer)
                room -= buffer.nbytes
        self.variables = {buffer for buffer in self.local if math.prod(buffer.shape) == 1}
        self.frame = Frame(define, self.names.__getitem__, self.variables)
        own = {*buffers} - self.local - swapped - self.slots.keys()
        # What is swapped has no lifetime of its own, and a task's arrays outlive its steps.
        touched = [] if self.is_task else _lifetimes([control])
        self.work = memory.reusing([[b for b in some if b in own] for some in touched])
        for buffer in buffers:
            if buffer in swapped or (self.is_task and buffer in own):
                self.work.append(buffer)
        self.marks = 0

    def _variables(self) -> tuple[list[str], list[str]]:
        """Their declarations and first values, and what copies the results out of them."""
        first = {view.buffer for view in self.control.reads}.union(self.reads)
        before, after = [], []
        for buffer, name in self.names.items():
            kind, count = storage(buffer.dtype), math.prod(buffer.shape)
            given = f"(({kind} *)p[{self.slots.get(buffer)}])"
            if buffer in self.variables:
                before.append(f"{kind} {name} = {f'*{given}' if buffer in first else 0};")
                after += [f"*{given} = {name};"] * (buffer in self.writes)
            elif buffer in self.local or buffer in self.work.offsets:
                if buffer in self.local:
                    before.append(f"{kind} {name}[{count}] __attribute__((aligned(32))) = {{0}};")
                else:
                    before.append(f"{kind} *{name} = (void *)(work + {self.work.offsets[buffer]});")
                before += _copy(name, given, buffer) if buffer in first else []
                after += _copy(given, name, buffer) if buffer in self.writes else []
            elif buffer is not LASTING:
                before.append(f"{kind} *const {name} = {given};")
        return before, after

    def routine(self) -> Routine:
        room = self.work.size + -self.work.size % memory.ALIGNMENT
        if isinstance(self.control, Tasks):
            title, count = "band", self.control.reads[0].offset
            lines, entry = self._as_tasks(self.control, room)
        else:
            title, count = "repeat" if isinstance(self.control, Repeat) else "choose", 1
            lines, entry = self._as_one_call()
        text = "\n".join([*lines, "", *block("KERNEL int ${name}(arrays p) {", entry), ""])
        writes = *map(Buffer.whole, self.writes), scratch(max(1, count * room), np.uint8)
        return Routine(title, text, tuple(map(Buffer.whole, self.reads)), writes)

    def _as_tasks(self, tasks: Tasks, room: int) -> tuple[list[str], list[str]]:
        """Its definitions, and the statements that run them. Each worker has `room` of its own."""
        before, _ = self._variables()
        steps = [*before, f"{self.names[tasks.counter]} = task;", *self._lines(tasks.bodies[0])]
        call = f"${{name}}_steps(p, (char *)p[{len(self.slots)}] + worker * {room}, task);"
        lines = [
            *block(
                "INLINE int ${name}_steps(arrays p, char *work, long task) {", [*steps, "return 0;"]
            ),
            "",
            *block("static void ${name}_task(arrays p, long task, long worker) {", [call]),
        ]
        return lines, [f"return RUN(${{name}}_task, {tasks.reads[0].offset}), 0;"]

    def _as_one_call(self) -> tuple[list[str], list[str]]:
        """The same for a loop or a branch, which has arenas and may fail."""
        before, after = self._variables()
        steps = [
            *before,
            f"long fuel = {_FUEL};",
            *self._lines([self.control]),
            *after,
            "return 0;",
        ]
        header = (
            "INLINE int ${name}_steps(arrays p, char *work, gs_arena *lasting, gs_arena *scratch) {"
        )
        lasting = f"*(gs_arena *)p[{self.slots[LASTING]}]" if LASTING in self.slots else ""
        entry = [
            f"gs_arena lasting = {lasting or '{0}'}, scratch = {{0}};",
            f"const int failed = ${{name}}_steps(p, p[{len(self.slots)}], &lasting, &scratch);",
        ]
        if lasting:
            entry.append(f"{lasting} = lasting;")
        if _takes([self.control], "scratch"):
            entry.append("gs_release(&(gs_arena){.first = scratch.first});")
        return block(header, steps), [*entry, "return failed;"]

    def _lines(self, steps: Sequence[Step]) -> list[str]:
        lines = []
        for step in steps:
            if isinstance(step, Repeat):
                lines += self._repeat(step)
            elif isinstance(step, Control):
                lines += block(
                    f"if ({self.frame.element(step.reads[0])}) {{", self._lines(step.bodies[0])
                )
                if step.bodies[1]:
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
        if _is_long(step, work := sum(map(_work, steps)) + 1) and not self.is_task:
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
