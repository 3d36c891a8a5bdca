"""The C of a fused loop.

Long sums accumulate in double precision. A large loop is cut into tasks along one axis, and each task
has sums of its own, which are added in order afterwards.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from gradsmith._compiler.backends.c import orders
from gradsmith._compiler.backends.c.elements import C_TYPES, DType, literal
from gradsmith._compiler.backends.c.fusion import Loop
from gradsmith._compiler.backends.c.stages import Statement, staged
from gradsmith._compiler.backends.c.steps import Buffer, Map, Routine, View

_WORK_OF_TASK = 1 << 18  # Operations on elements.
_MOST_TASKS = 32
_SHORT_RUN = 128  # Terms of a row that may be added in their own precision, as NumPy adds them.
_FEW_ROWS = 32  # And rows that may be added into the result itself.
_CACHE_LINE = 16  # Elements, at least.
_BLOCK = 256  # Elements, for the stages of a long body.
_CLAUSES = {"sum": "+", "max": "largest", "min": "smallest"}  # See elementary.h.
_STARTS = {"sum": "0", "max": "-INFINITY", "min": "INFINITY"}


def tasks_for(work: int, pieces: int) -> int:
    """Into how many tasks to cut work that comes in some number of pieces."""
    wanted = 1 << max(0, (work // _WORK_OF_TASK).bit_length() - 1)
    return min(wanted, _MOST_TASKS, pieces)


def is_literal(view: View) -> bool:
    return view.buffer.constant is not None and not any(view.strides)


def storage(dtype: DType) -> str:
    return "uint8_t" if dtype.kind == "b" else C_TYPES[dtype]


def statements(
    loop: Loop, element: Callable[[View], str], accumulate: Callable[[Map, str], str]
) -> list[Statement]:
    """The work on one element. Equal expressions are computed once."""
    lines: list[Statement] = []
    known: dict[tuple[str, str], str] = {}
    held: dict[View, str] = {}
    stored = set(loop.writes)

    def named(dtype: DType, expression: str) -> str:
        key = C_TYPES[dtype], expression
        if key not in known:
            known[key] = f"v{len(known)}"
            lines.append(Statement(expression, key[0], known[key]))
        return known[key]

    def read(view: View) -> str:
        if is_literal(view):
            return literal(view.buffer.constant.flat[view.offset])
        return held.get(view) or named(view.dtype, element(view))

    for step in loop.maps:
        names = [read(view) for view in step.reads]
        for dtype, form, operands in step.formula.lines:
            names.append(named(dtype, form.format(*[names[at] for at in operands])))
        for view, at in zip(step.writes, step.formula.results, strict=True):
            held[view] = names[at]
            if step.reduction:
                lines.append(Statement(accumulate(step, names[at])))
            elif view in stored:
                lines.append(Statement(f"{element(view)} = {names[at]};"))
    return lines


def scalar_statements(loop: Loop, address: Callable[[View], str]) -> list[str]:
    def element(view: View) -> str:
        return f"*({storage(view.dtype)} *)({address(view)})"

    def accumulate(step: Map, name: str) -> str:
        return f"{element(step.writes[0])} = {'0 + ' * (step.reduction == 'sum')}{name};"

    return [*map(str, statements(loop, element, accumulate))]


def routine(loop: Loop) -> Routine:
    return _Nest(loop).routine()


class _Nest:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.reductions = [step for step in loop.maps if step.reduction]
        self.reads = [view for view in loop.reads if not is_literal(view)]
        self.reads = [view for view in self.reads if view not in loop.writes]
        self.views = [*self.reads, *loop.writes]
        shape = loop.maps[0].shape
        order = orders.axis_order(shape, self.views)
        axes = orders.merged(shape, self.views, order)
        self.extents = [extent for extent, _ in axes]
        self.strides = {v: [strides[at] for _, strides in axes] for at, v in enumerate(self.views)}
        self.inner = len(self.extents) - 1
        long = [axis for axis, extent in enumerate(self.extents) if extent >= orders.SHORT]
        # An axis that was outermost is cut even so, for its pieces are near each other in memory.
        self.cut = self.inner if order[-1] == 0 else long[0] if long else 0
        self.piece, self.tasks = self._pieces()
        self.pooled = [step for step in self.reductions if not self._is_direct(step)]

    def _pieces(self) -> tuple[int, int]:
        size, extent = math.prod(self.extents), self.extents[self.cut]
        forms = [line.form for step in self.loop.maps for line in step.formula.lines]
        cost = 2 * len(self.views) + sum(10 if form.endswith("})") else 1 for form in forms)
        most = [size // (4 * _count(step)) for step in self.reductions if self._is_shared(step)]
        tasks = tasks_for(size * cost, max(1, min([extent, *most])))
        unit = _CACHE_LINE if self.cut == self.inner else 1
        piece = -(-extent // (tasks * unit)) * unit
        return piece, -(-extent // piece)

    def _is_shared(self, step: Map) -> bool:
        return not self.strides[step.writes[0]][self.cut]

    def _copies(self, step: Map) -> int:
        return self.tasks if self._is_shared(step) else 1

    def _index(self, view: View) -> str:
        steps = enumerate(self.strides[view])
        return " + ".join(f"i{a}" if s == 1 else f"i{a} * {s}" for a, s in steps if s) or "0"

    def _element(self, view: View) -> str:
        return f"a{self.views.index(view)}[{self._index(view)}]"

    def _rows_of(self, step: Map) -> list[int]:
        """The outer axes that a reduction runs over."""
        return [axis for axis in range(self.inner) if not self.strides[step.writes[0]][axis]]

    def _is_direct(self, step: Map) -> bool:
        """Whether it needs no memory for sums but the result's own."""
        rows = math.prod(self.extents[axis] for axis in self._rows_of(step))
        return rows <= _FEW_ROWS and self._copies(step) == 1

    def _is_running(self, step: Map) -> bool:
        return not self.strides[step.writes[0]][self.inner]

    def _running_type(self, step: Map) -> str:
        is_long = step.reduction == "sum" and self.extents[self.inner] > _SHORT_RUN
        return _wide(step) if is_long else C_TYPES[step.writes[0].dtype]

    def _into_total(self, step: Map, term: str) -> str:
        if step in self.pooled:
            total = f"totals{self.pooled.index(step)}[{self._index(step.writes[0])}]"
            return f"{total} = {_combined(step, total, term)};"
        total, later = self._element(step.writes[0]), [f"i{a}" for a in self._rows_of(step)]
        before = f"({' | '.join(later)} ? {total} : {_start(step)})" if later else _start(step)
        return f"{total} = {_combined(step, before, term)};"

    def _accumulate(self, step: Map, name: str) -> str:
        if not self._is_running(step):
            return self._into_total(step, name)
        running = f"running{self.reductions.index(step)}"
        return f"{running} = {_combined(step, running, name)};"

    def _bounds(self, axis: int) -> tuple[str, str]:
        is_cut = axis == self.cut and self.tasks > 1
        return ("first", "last") if is_cut else ("0", str(self.extents[axis]))

    def _innermost(self, running: Mapping[str, Map]) -> list[str]:
        start, end = self._bounds(self.inner)
        is_blocked = self.extents[self.inner] > _BLOCK
        body = statements(self.loop, self._element, self._accumulate)
        index = f"i{self.inner}" + " - start" * is_blocked
        lines, stages = staged(body, min(_BLOCK, self.extents[self.inner]), index)
        is_blocked = is_blocked and len(stages) > 1
        streams = [view for view in self.views if self.strides[view][self.inner] == 1]
        for at, stage in enumerate(stages):
            # Memory would otherwise be idle during the stages that only compute.
            for view in streams[at :: len(stages)] if is_blocked else ():
                step = f"i{self.inner} += {64 // view.dtype.itemsize}"
                ahead = f"__builtin_prefetch(&{self._element(view)} + {_BLOCK});"
                lines.append(
                    f"for (long i{self.inner} = start; i{self.inner} < end; {step}) {ahead}"
                )
            clauses = [
                f" reduction({_CLAUSES[str(step.reduction)]} : {name})"
                for name, step in running.items()
                if any(line.startswith(f"{name} ") for line in stage)
            ]
            lines.append("#pragma omp simd" + "".join(clauses))
            lines += _block(
                _header(self.inner, *(("start", "end") if is_blocked else (start, end))), stage
            )
        if not is_blocked:
            return lines
        header = f"for (long start = {start}; start < {end}; start += {_BLOCK}) {{"
        return _block(header, [f"const long end = MIN(start + {_BLOCK}, {end});", *lines])

    def _task(self) -> list[str]:
        lines = []
        for at, view in enumerate(self.views):
            qualifier = "const " * (at < len(self.reads))
            lines.append(f"{qualifier}{storage(view.dtype)} *restrict a{at} = p[{at}];")
        for at, step in enumerate(self.pooled):
            own = f" + task * {_padded(step)}" * (self._copies(step) > 1)
            place = f"({_wide(step)} *)p[{len(self.views) + at}]{own}"
            lines.append(f"{_wide(step)} *restrict totals{at} = {place};")
        if self.tasks > 1:
            last = f"MIN(first + {self.piece}, {self.extents[self.cut]})"
            lines.append(f"const long first = task * {self.piece}, last = {last};")
        running = {f"running{at}": s for at, s in enumerate(self.reductions) if self._is_running(s)}
        nest = [f"{self._running_type(s)} {name} = {_start(s)};" for name, s in running.items()]
        nest += self._innermost(running)
        nest += [self._into_total(step, name) for name, step in running.items()]
        for axis in reversed(range(self.inner)):
            nest = _block(_header(axis, *self._bounds(axis)), nest)
        return _block("INLINE void ${name}_task(arrays p, long task, long worker) {", lines + nest)

    def routine(self) -> Routine:
        before, after, scratch = [], [], []
        for at, step in enumerate(self.pooled):
            wide, length = _wide(step), self._copies(step) * _padded(step)
            scratch.append(Buffer((length,), np.dtype(np.float64)).whole())
            before.append(f"{wide} *totals{at} = p[{len(self.views) + at}];")
            before.append(f"for (long i = 0; i < {length}; i++) totals{at}[i] = {_start(step)};")
            each = ["#pragma omp simd", f"for (long i = 0; i < {_count(step)}; i++)"]
            if self._copies(step) > 1:
                later = f"for (long j = {_padded(step)}; j < {length}; j += {_padded(step)}) {{"
                merge = _combined(step, f"totals{at}[i]", f"totals{at}[i + j]")
                after += _block(later, [*each, f"    totals{at}[i] = {merge};"])
            result = f"({storage(step.writes[0].dtype)} *)p[{self.views.index(step.writes[0])}]"
            after += [*each, f"    ({result})[i] = totals{at}[i];"]
        run = "${name}_task(p, 0, 0);"
        if self.tasks > 1:
            run = f"gs_parallel(${{name}}_task, p, {self.tasks});"
        entry = _block("KERNEL int ${name}(arrays p) {", [*before, run, *after, "return 0;"])
        text = "\n".join([*self._task(), "", *entry, ""])
        return Routine("loop", text, tuple(self.reads), (*self.loop.writes, *scratch))


def _header(axis: int, start: str, end: str) -> str:
    return f"for (long i{axis} = {start}; i{axis} < {end}; i{axis}++) {{"


def _block(header: str, lines: Sequence[str]) -> list[str]:
    return [header, *[f"    {line}" for line in lines], "}"]


def _count(step: Map) -> int:
    return math.prod(step.writes[0].buffer.shape)


def _padded(step: Map) -> int:
    """Tasks do not share a cache line."""
    return -(-_count(step) // 8) * 8


def _wide(step: Map) -> str:
    return "double" if step.writes[0].dtype.kind == "f" else "int64_t"


def _start(step: Map) -> str:
    return _STARTS[str(step.reduction)]


def _combined(step: Map, total: str, term: str) -> str:
    if step.reduction == "sum":
        return f"{total} + {term}"
    return f"{_CLAUSES[str(step.reduction)].upper()}({total}, {term})"
