"""The C of a fused loop.

Long sums accumulate in double precision. A large loop is cut into tasks along one axis, and each task
has sums of its own, which are added in order afterwards.
"""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradsmith._compiler.backends.c import orders, sizes
from gradsmith._compiler.backends.c.elements import C_TYPES, DType, literal
from gradsmith._compiler.backends.c.sizes import Int, Symbol, usual
from gradsmith._compiler.backends.c.stages import Statement, staged
from gradsmith._compiler.backends.c.steps import INTEGERS, Buffer, Loop, Map, Routine, View

_WORK_OF_TASK = 1 << 18  # Operations on elements.
TASKS = range(1, 33)
_SHARED_FROM = 1 << 14  # Elements. Fewer are soon fetched from the cache of another core.
_WIDE_FROM = 64  # Elements of a row, from which the widest vectors leave little over.
_SHORT_RUN = 128  # Terms of a row that may be added in their own precision, as NumPy adds them.
_FEW_ROWS = 32  # And rows that may be added into the result itself.
_CACHE_LINE = 16  # Elements, at least.
_BLOCK = 256  # Elements, for the stages of a long body.
_NUMBER = re.compile(r"(?:\(-)?(\d[\d.]*(?:e[+-]\d+)?)\)?")


class _Reduction(NamedTuple):
    start: str
    form: str  # Of a total and one more term.
    clause: str  # OpenMP's name for it.


REDUCTIONS = {
    "sum": _Reduction("0", "{} + {}", "+"),
    "max": _Reduction("-INFINITY", "LARGEST({}, {})", "largest"),  # See c/elementary.h.
    "min": _Reduction("INFINITY", "SMALLEST({}, {})", "smallest"),
    "any": _Reduction("0", "{} | {}", "|"),
    "all": _Reduction("1", "{} & {}", "&"),
}


def tasks_for(work: int, pieces: int) -> int:
    """Into how many tasks to cut work that comes in some number of pieces."""
    wanted = 1 << max(0, (work // _WORK_OF_TASK).bit_length() - 1)
    return min(wanted, TASKS[-1], pieces)


def is_literal(view: View) -> bool:
    is_constant = view.buffer.constant is not None or view.buffer is INTEGERS
    return is_constant and not any(view.strides) and not isinstance(view.offset, Symbol)


def literal_of(view: View) -> str:
    if view.buffer is INTEGERS:
        return literal(np.int64(view.offset))
    return literal(view.buffer.constant.flat[view.offset])


def storage(dtype: DType) -> str:
    return "uint8_t" if dtype.kind == "b" else C_TYPES[dtype]


def cost_of(loop: Loop) -> int:
    """Operations for each element."""
    forms = [line.form for step in loop.maps for line in step.formula.lines]
    streams = sum(not is_literal(view) for view in {*loop.reads, *loop.writes})
    return 2 * streams + sum(10 if form.endswith("})") else 1 for form in forms)


def _faster(
    form: str, dtype: DType, operands: Sequence[str], is_vector: bool, has_masks: bool
) -> str:
    """The same result by other instructions. See c/control.h."""
    if dtype != np.float64:
        return form
    if form == "{0} ? {1} : {2}" and (has_masks or not is_vector):
        return "(gs_blended({0}, {1}, {2}))" if is_vector else "gs_chosen({0}, {1}, {2})"
    if form == "{0} / {1}" and is_vector and (found := _NUMBER.fullmatch(operands[1])):
        fraction, exponent = math.frexp(float(found[1]))
        if fraction > 0.5 and abs(exponent) < 100:  # The compiler sees to powers of two.
            return "(gs_divided({0}, {1}))"
    return form


def statements(
    loop: Loop,
    element: Callable[[View], str],
    accumulate: Callable[[Map, str], str],
    is_vector: bool,
) -> list[Statement]:
    """The work on one element. Equal expressions are computed once, and a view is stored once."""
    lines: list[Statement] = []
    known: dict[tuple[str, str], str] = {}
    texts: dict[str, str] = {}
    held: dict[View, str] = {}
    stored = set(loop.writes)
    has_masks = any(view.dtype.kind == "b" and any(view.strides) for view in loop.reads)
    last = {view: step for step in loop.maps for view in step.writes if view in stored}

    def named(dtype: DType, expression: str, is_fleeting: bool = False) -> str:
        key = C_TYPES[dtype], expression
        if key not in known:
            known[key] = f"v{len(known)}"
            texts[known[key]] = expression
            lines.append(Statement(expression, key[0], known[key], is_fleeting))
        return known[key]

    def read(view: View) -> str:
        if is_literal(view):
            return literal_of(view)
        return held.get(view) or named(view.dtype, element(view), view in stored)

    for step in loop.maps:
        names = [read(view) for view in step.reads]
        dtypes = [view.dtype for view in step.reads]
        for dtype, form, operands in step.formula.lines:
            given = [names[at] for at in operands]
            faster = _faster(
                form, dtype, [texts.get(name, name) for name in given], is_vector, has_masks
            )
            names.append(named(dtype, faster.format(*given)))
            dtypes.append(dtype)
        for view, at in zip(step.writes, step.formula.results, strict=True):
            if step.reduction:
                lines.append(Statement(accumulate(step, names[at])))
                continue
            held[view] = names[at] if dtypes[at] == view.dtype else named(view.dtype, names[at])
            if last.get(view) is step:
                lines.append(Statement(f"{element(view)} = {held[view]};"))
    return lines


def unrolled(loop: Loop, element: Callable[[View], str]) -> list[str]:
    """A block of statements for each element."""
    lines = []
    for index in itertools.product(*map(range, loop.shape)):

        def own(view: View, index: tuple[int, ...] = index) -> str:
            return element(view.at(*index))

        def accumulate(step: Map, name: str, index: tuple[int, ...] = index) -> str:
            is_later = any(i and not s for i, s in zip(index, step.writes[0].strides, strict=True))
            total = own(step.writes[0])
            return f"{total} = {_combined(step, total if is_later else _start(step), name)};"

        lines += block("{", [*map(str, statements(loop, own, accumulate, False))])
    return lines


def is_large(loop: Loop) -> bool:
    """Whether it repays threads by itself."""
    size = math.prod(map(sizes.most, loop.shape))
    return size < sizes.BOUNDED and tasks_for(size * cost_of(loop), 2) > 1


def routine(loop: Loop, is_inlined: bool = False, tasks: range = TASKS) -> Routine:
    """`tasks` says into how many it may be cut, if it is not small."""
    return _Nest(loop, tasks).routine(is_inlined)


class _Nest:
    def __init__(self, loop: Loop, tasks: range) -> None:
        self.loop = loop
        self.reductions = [step for step in loop.maps if step.reduction]
        reads = [view for view in loop.reads if not is_literal(view) and view not in loop.writes]
        self.reads = [view for view in reads if view.buffer is not INTEGERS]
        self.views = [*self.reads, *loop.writes]
        self.numbers: dict[Int, str] = {}
        shape, walked = loop.shape, [*reads, *loop.writes]
        order = orders.axis_order(shape, walked)
        axes = orders.merged(shape, walked, order)
        self.extents = [extent for extent, _ in axes]
        self.is_static = Symbol not in map(type, self.extents)
        self.strides = {v: [strides[at] for _, strides in axes] for at, v in enumerate(walked)}
        self.inner = len(self.extents) - 1
        long = [axis for axis, extent in enumerate(self.extents) if usual(extent) >= orders.SHORT]
        # An axis that was outermost is cut even so, for its pieces are near each other in memory.
        self.cut = self.inner if order[-1] == 0 else long[0] if long else 0
        self.piece, self.tasks = self._pieces(tasks)
        self.pooled = [step for step in self.reductions if not self._is_direct(step)]
        rows = [view for view in loop.writes if self.strides[view][self.inner] == 1]
        is_long = usual(self.extents[self.inner]) >= _CACHE_LINE * 2
        self.cold = [view for view in rows if view.buffer.is_cold and is_long]

    def _number(self, x: Int) -> str:
        return (
            self.numbers.setdefault(x, f"n{len(self.numbers)}") if isinstance(x, Symbol) else str(x)
        )

    def _pieces(self, allowed: range) -> tuple[Int, int]:
        size, extent = math.prod(map(sizes.most, self.extents)), self.extents[self.cut]
        if not 0 < size < sizes.BOUNDED:
            return extent, 1
        most = [size // (4 * _most(step)) for step in self.reductions if self._is_shared(step)]
        work = max(size * cost_of(self.loop), allowed[0] * _WORK_OF_TASK * (size >= _SHARED_FROM))
        work *= 2 if work >= 2 * _WORK_OF_TASK else 1  # Smaller tasks are more often found cached.
        tasks = tasks_for(work, max(1, min([sizes.most(extent), allowed[-1], *most])))
        unit = _CACHE_LINE if self.cut == self.inner else 1
        piece = sizes.quotient(extent + tasks * unit - 1, tasks * unit) * unit
        return piece, (
            -(-extent // piece) if isinstance(extent, int) and isinstance(piece, int) else tasks
        )

    def _is_shared(self, step: Map) -> bool:
        return not self.strides[step.writes[0]][self.cut]

    def _copies(self, step: Map) -> int:
        return self.tasks if self._is_shared(step) else 1

    def _index(self, view: View) -> str:
        steps = enumerate(self.strides[view])
        terms = (f"i{a}" if s == 1 else f"i{a} * {self._number(s)}" for a, s in steps if s)
        return " + ".join(terms) or "0"

    def _element(self, view: View) -> str:
        if view.buffer is INTEGERS:
            return f"{self._number(view.offset)} + {self._index(view)}"
        at = self.views.index(view)
        if view in self.cold:
            return f"a{at}_block[i{self.inner} - start]"
        return f"a{at}" if self._is_uniform(view) else f"a{at}[{self._index(view)}]"

    def _is_uniform(self, view: View) -> bool:
        return not any(view.strides) and view in self.reads

    def _addressed(self) -> list[View]:
        """The views that a task touches."""
        return [view for view in self.views if all(view not in s.writes for s in self.pooled)]

    def _rows_of(self, step: Map) -> list[int]:
        """The outer axes that a reduction runs over."""
        return [axis for axis in range(self.inner) if not self.strides[step.writes[0]][axis]]

    def _is_direct(self, step: Map) -> bool:
        """Whether it needs no memory for sums but the result's own."""
        rows = math.prod(sizes.most(self.extents[axis]) for axis in self._rows_of(step))
        is_wide = step.writes[0].dtype.itemsize == 8 or _most(step) >= sizes.BOUNDED
        return self._copies(step) == 1 and (rows <= _FEW_ROWS or is_wide)

    def _is_preset(self, step: Map) -> bool:
        """Whether its results start before the loop. Otherwise the first row starts them."""
        rows = math.prod(self.extents[axis] for axis in self._rows_of(step))
        return step in self.pooled or not isinstance(rows, int) or rows > _FEW_ROWS

    def _is_running(self, step: Map) -> bool:
        return not self.strides[step.writes[0]][self.inner]

    def _running_type(self, step: Map) -> str:
        is_long = step.reduction == "sum" and sizes.most(self.extents[self.inner]) > _SHORT_RUN
        return _wide(step) if is_long else storage(step.writes[0].dtype)

    def _into_total(self, step: Map, term: str) -> str:
        total, later = self._element(step.writes[0]), [f"i{a}" for a in self._rows_of(step)]
        if step in self.pooled:
            total = f"totals{self.pooled.index(step)}[{self._index(step.writes[0])}]"
        before = f"({' | '.join(later)} ? {total} : {_start(step)})" if later else _start(step)
        return f"{total} = {_combined(step, total if self._is_preset(step) else before, term)};"

    def _accumulate(self, step: Map, name: str) -> str:
        if not self._is_running(step):
            return self._into_total(step, name)
        running = f"running{self.reductions.index(step)}"
        return f"{running} = {_combined(step, running, name)};"

    def _bounds(self, axis: int) -> tuple[str, str]:
        is_cut = axis == self.cut and self.tasks > 1
        return ("first", "last") if is_cut else ("0", self._number(self.extents[axis]))

    def _innermost(self, running: Mapping[str, Map]) -> list[str]:
        start, end = self._bounds(self.inner)
        longest = max(1, sizes.most(self.extents[self.inner]))
        is_blocked = longest > _BLOCK or bool(self.cold)
        body = statements(self.loop, self._element, self._accumulate, True)
        index = f"i{self.inner}" + " - start" * is_blocked
        lines, stages = staged(body, min(_BLOCK, longest), index)
        is_blocked = is_blocked and (len(stages) > 1 or bool(self.cold))
        streams = [view for view in self._addressed() if self.strides[view][self.inner] == 1]
        fetched = [view for view in streams if view not in self.cold and is_blocked and stages[1:]]
        header = _header(self.inner, *(("start", "end") if is_blocked else (start, end)))
        for at, stage in enumerate(stages):
            lines += map(self._prefetch, fetched[at :: len(stages)])
            if streams or running or any(" / " in line or "(v" in line for line in stage):
                lines.append(_simd(stage, running, longest, streams))
            lines += block(header, stage)
        return self._in_blocks(lines, start, end) if is_blocked else lines

    def _prefetch(self, view: View) -> str:
        """Memory would otherwise be idle during the stages that only compute."""
        i, ahead = f"i{self.inner}", f"__builtin_prefetch(&{self._element(view)} + {_BLOCK});"
        return f"for (long {i} = start; {i} < end; {i} += {64 // view.dtype.itemsize}) {ahead}"

    def _in_blocks(self, lines: list[str], start: str, end: str) -> list[str]:
        """A cold result is made in a small array, and then copied past the caches."""
        for view in self.cold:
            name = f"a{self.views.index(view)}"
            first = self._index(view).replace(f"i{self.inner}", "start")
            room = f"{storage(view.dtype)} {name}_block[{_BLOCK}] __attribute__((aligned(64)));"
            copy = f"gs_stream({name} + {first}, {name}_block, (end - start) * sizeof *{name});"
            lines = [room, *lines, copy]
        header = f"for (long start = {start}; start < {end}; start += {_BLOCK}) {{"
        return block(header, [f"const long end = MIN(start + {_BLOCK}, {end});", *lines])

    def _task(self) -> list[str]:
        lines = []
        for at, view in enumerate(self.views):
            kind = "const " * (at < len(self.reads)) + storage(view.dtype)
            if self._is_uniform(view):
                lines.append(f"{kind} a{at} = *({kind} *)p[{at}];")
            elif view in self._addressed():
                lines.append(f"{kind} *restrict a{at} = p[{at}];")
        for at, step in enumerate(self.pooled):
            own = f" + task * {_padded(step)}" * (self._copies(step) > 1)
            place = f"({_wide(step)} *)p[{len(self.views) + at}]{own}"
            lines.append(f"{_wide(step)} *restrict totals{at} = {place};")
        if self.tasks > 1:
            piece, extent = map(self._number, (self.piece, self.extents[self.cut]))
            lines.append(
                f"const long first = task * {piece}, last = MIN(first + {piece}, {extent});"
            )
        running = {f"running{at}": s for at, s in enumerate(self.reductions) if self._is_running(s)}
        nest = [f"{self._running_type(s)} {name} = {_start(s)};" for name, s in running.items()]
        nest += self._innermost(running)
        nest += [self._into_total(step, name) for name, step in running.items()]
        for axis in reversed(range(self.inner)):
            nest = block(_header(axis, *self._bounds(axis)), nest)
        return lines + nest + ["gs_streamed();"] * bool(self.cold)

    def _with_numbers(self, lines: list[str]) -> list[str]:
        """The lines, after those numbers of the call that they use."""
        first, text = len(self.views) + len(self.pooled), "\n".join(lines)
        names = [(at, name) for at, name in enumerate(self.numbers.values()) if name in text]
        return [*[f"const long {name} = (long)p[{first + at}];" for at, name in names], *lines]

    def _around_tasks(self) -> tuple[list[str], list[str], list[View]]:
        """What starts the totals, what adds up those of the tasks, and the memory for them."""
        before, after, scratch = [], [], []
        for step in filter(self._is_preset, self.reductions):
            result = f"(({storage(step.writes[0].dtype)} *)p[{self.views.index(step.writes[0])}])"
            each = ["#pragma omp simd", f"for (long i = 0; i < {self._number(_count(step))}; i++)"]
            if step not in self.pooled:
                before += [*each, f"    {result}[i] = {_start(step)};"]
                continue
            at, length = self.pooled.index(step), self._copies(step) * _padded(step)
            scratch.append(Buffer((length,), np.dtype(np.float64)).whole())
            before.append(f"{_wide(step)} *totals{at} = p[{len(self.views) + at}];")
            before.append(f"for (long i = 0; i < {length}; i++) totals{at}[i] = {_start(step)};")
            if self._copies(step) > 1:
                later = f"for (long j = {_padded(step)}; j < {length}; j += {_padded(step)}) {{"
                merge = _combined(step, f"totals{at}[i]", f"totals{at}[i + j]")
                after += block(later, [*each, f"    totals{at}[i] = {merge};"])
            after += [*each, f"    {result}[i] = totals{at}[i];"]
        return before, after, scratch

    def routine(self, is_inlined: bool) -> Routine:
        task = self._task()
        before, after, scratch = self._around_tasks()
        run, size = "${name}_task(p, 0, 0);", math.prod(self.extents)
        if self.tasks > 1:
            run = f"gs_parallel(${{name}}_task, p, {self.tasks});"
        if self.tasks > 1 and not self.is_static:
            alone = f"for (long task = 0; task < {self.tasks}; task++) ${{name}}_task(p, task, 0);"
            run = f"if ({self._number(size)} < {2 * _WORK_OF_TASK // cost_of(self.loop)}) {alone}\n    else {run}"
        linkage = "INLINE" if is_inlined and self.tasks == 1 else "KERNEL"
        header = f"{'INLINE' if self.tasks == 1 else 'KERNEL'} void ${{name}}_task(arrays p, long task, long worker) {{"
        lines = [
            *block(header, self._with_numbers(task)),
            "",
            *block(
                f"{linkage} int ${{name}}(arrays p) {{",
                self._with_numbers([*before, run, *after, "return 0;"]),
            ),
            "",
        ]
        writes = (*self.loop.writes, *scratch)
        return Routine("loop", "\n".join(lines), tuple(self.reads), writes, tuple(self.numbers))


def _simd(
    stage: Sequence[str], running: Mapping[str, Map], longest: int, streams: Sequence[View]
) -> str:
    clauses = [
        f" reduction({REDUCTIONS[str(step.reduction)].clause} : {name})"
        for name, step in running.items()
        if any(line.startswith(f"{name} ") for line in stage)
    ]
    if longest < _WIDE_FROM and longest % 8 and {view.dtype.itemsize for view in streams} == {8}:
        clauses.append(" simdlen(4)")
    return "#pragma omp simd" + "".join(clauses)


def _header(axis: int, start: str, end: str) -> str:
    return f"for (long i{axis} = {start}; i{axis} < {end}; i{axis}++) {{"


def block(header: str, lines: Sequence[str]) -> list[str]:
    return [header, *[f"    {line}" for line in lines], "}"]


def _count(step: Map) -> Int:
    return step.writes[0].without_repeats().size


def _most(step: Map) -> int:
    return max(1, sizes.most(_count(step)))


def _padded(step: Map) -> int:
    """Tasks do not share a cache line."""
    return -(-_most(step) // 8) * 8


def _wide(step: Map) -> str:
    return "double" if step.writes[0].dtype.kind == "f" else "int64_t"


def _start(step: Map) -> str:
    return REDUCTIONS[str(step.reduction)].start


def _combined(step: Map, total: str, term: str) -> str:
    return REDUCTIONS[str(step.reduction)].form.format(total, term)
