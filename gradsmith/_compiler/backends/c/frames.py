"""The statements of a C function, given where that function finds each buffer."""

from collections.abc import Callable, Collection

import numpy as np

from gradsmith._compiler.backends.c import loops, sizes
from gradsmith._compiler.backends.c.loops import storage
from gradsmith._compiler.backends.c.sizes import Int
from gradsmith._compiler.backends.c.steps import (
    INTEGERS,
    Buffer,
    Instruction,
    Loop,
    Routine,
    Step,
    View,
    buffers_read,
    buffers_written,
)

Define = Callable[[str, str], str]  # Adds a routine's title and text to the file, and names it.

# The state of the arena that lives as long as the residuals. It is a gs_arena of c/control.h.
LASTING = Buffer((4,), np.dtype(np.int64))


def placed(step: Step) -> list[Buffer]:
    """The buffers whose places a step's own statements need."""
    views = (*step.reads, *step.writes)
    if isinstance(step, Loop | Instruction):
        views = tuple(view for view in views if not loops.is_literal(view))
    buffers = [view.buffer for view in views] + buffers_read(step)[len(step.reads) :]
    if isinstance(step, Instruction) and "{lasting}" in step.text:
        buffers.append(LASTING)
    return [buffer for buffer in dict.fromkeys(buffers) if buffer.needs_place]


class Frame:
    def __init__(
        self,
        define: Define,
        place: Callable[[Buffer], str],
        variables: Collection[Buffer] = (),
    ) -> None:
        """`place` gives a pointer to a buffer's elements.

        For those among `variables`, it gives the one element instead.
        """
        self.define, self.place, self.variables = define, place, variables

    def number(self, x: Int) -> str:
        return sizes.in_c(x, lambda cell: self.element(cell.whole()))

    def _pointer(self, buffer: Buffer) -> str:
        if buffer.address is None:
            return self.place(buffer)
        return f"(({storage(buffer.dtype)} *){self.number(buffer.address)})"

    def element(self, view: View) -> str:
        """Its first."""
        if loops.is_literal(view):
            return loops.literal_of(view)
        if view.buffer is INTEGERS:
            return self.number(view.offset)
        if view.buffer in self.variables:
            return self.place(view.buffer)
        return f"{self._pointer(view.buffer)}[{self.number(view.offset)}]"

    def address(self, view: View, is_written: bool) -> str:
        if view.buffer not in self.variables:
            pointer = self._pointer(view.buffer)
            return f"{pointer} + {self.number(view.offset)}" if view.offset != 0 else pointer
        # A copy's address leaves the variable free to stay in a register.
        name = self.place(view.buffer)
        return f"&{name}" if is_written else f"&({storage(view.dtype)}){{{name}}}"

    def statements(self, step: Step) -> list[str]:
        if isinstance(step, Loop):
            return loops.unrolled(step, self.element)
        if isinstance(step, Instruction):
            arenas = {"scratch": "scratch", "lasting": ""}
            if "{lasting}" in step.text:
                arenas["lasting"] = f"(gs_arena *){self.place(LASTING)}"
            elements = map(self.element, (*step.reads, *step.writes))
            return step.text.format(*elements, **arenas).splitlines()
        assert isinstance(step, Routine)
        written = buffers_written(step)
        given = [self.address(view, view.buffer in written) for view in (*step.reads, *step.writes)]
        given += [f"(void *){self.number(number)}" for number in step.numbers]
        name = self.define(step.title, step.text)
        return [f"if ({name}((void *[]){{{', '.join(given)}}})) return 1;"]
