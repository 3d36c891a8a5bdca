"""The Python around the C: it allocates arrays, and alternates C calls with NumPy's regions."""

import ast
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import cache, failures, fusion, memory, support
from gradsmith._compiler.backends.c.elements import DType
from gradsmith._compiler.backends.c.emission import BANNER, Source, arrays_of
from gradsmith._compiler.backends.c.frames import LASTING, placed
from gradsmith._compiler.backends.c.fusion import Phase
from gradsmith._compiler.backends.c.memory import Arena
from gradsmith._compiler.backends.c.steps import (
    Buffer,
    Foreign,
    Procedure,
    View,
    buffers_read,
    buffers_written,
)
from gradsmith._compiler.backends.c.toolchain import Toolchain
from gradsmith._compiler.backends.python import building as numpy_backend
from runtime.kernels import buffers

_OWN_ARRAY_BYTES = 1 << 20  # Larger buffers stay out of the arenas, which must fit the pool.
_BYTE = np.dtype(np.uint8)


def executable(procedures: Sequence[Procedure], toolchain: Toolchain) -> ir.Executable:
    support.library(toolchain)
    writer = _Writer(procedures)
    python = "\n\n".join(writer.function(at) for at in range(len(procedures)))
    c = writer.source.text(toolchain.vector_declarations)
    scope = {**writer.scope, "failure": failures.failure}
    if writer.entries:
        library = cache.load(c, toolchain)
        for name in writer.entries:
            scope[name] = getattr(library, name)
            scope[name].argtypes = [ctypes.py_object]
    exec(compile(python, "<gradsmith: calls of C>", "exec"), scope)
    # The headers are the same for every function, and are not shown.
    shown = "\n".join([BANNER, *writer.source.definitions, f"/*\n{python}*/\n"])
    return ir.Executable(scope["forward"], scope.get("backward"), shown)


class _Lasting:
    """An arena that C takes memory from. That waits for other calls once this object is gone."""

    __slots__ = ("release", "state")

    def __init__(self) -> None:
        self.release, self.state = _releaser(), np.zeros(LASTING.shape, LASTING.dtype)

    def __del__(self) -> None:
        self.release(self.state.tobytes())

    def __reduce__(self) -> NoReturn:
        raise TypeError("the tape of a compiled loop cannot be copied")


@functools.cache
def _releaser() -> Callable[[bytes], object]:
    """If two compilers have built the library, all code uses the first."""
    return ctypes.CDLL(None).gs_release


def _dense(given: ArrayLike, shape: tuple[int, ...], dtype: DType) -> ir.Array:
    """C trusts the shape and the dtype, so those of NumPy's results are checked."""
    array = np.asarray(given)
    if array.shape != shape or array.dtype != dtype:
        raise RuntimeError(
            f"an operator gave {array.dtype} of shape {array.shape}, "
            f"but {dtype} of shape {shape} when it was traced"
        )
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else buffers.copy(array)


def _unshared(residual: object, visible: tuple[ir.Array, ...]) -> object:
    """A write to an input or an output must not reach a residual unnoticed."""
    if isinstance(residual, np.ndarray) and any(np.may_share_memory(residual, a) for a in visible):
        return residual.copy()
    return residual


class _Writer:
    def __init__(self, procedures: Sequence[Procedure]) -> None:
        self.procedures, self.source = procedures, Source()
        self.entries: list[str] = []
        self.names: dict[Buffer, str] = {}
        self.scope: dict[str, Any] = {
            "Lasting": _Lasting,
            "asarray": np.asarray,
            "copy": buffers.copy,
            "dense": _dense,
            "empty": np.empty,
            "ndarray": np.ndarray,
            "nothing": np.empty(0, _BYTE),
            "pooled": buffers.empty,
            "unshared": _unshared,
        }
        self.schedules = [
            [Phase(p.is_foreign, tuple(map(self.source.prepared, p.steps))) for p in phases]
            for phases in fusion.scheduled(procedures)
        ]
        self.steps = [[s for phase in phases for s in phase.steps] for phases in self.schedules]
        self.arrays = {view.buffer for procedure in procedures for view in procedure.outputs}
        for phase in (phase for phases in self.schedules for phase in phases if phase.is_foreign):
            self.arrays.update(arrays_of(phase.steps))
        kept = []
        if len(procedures) > 1:
            known = {*procedures[0].inputs, *arrays_of(self.steps[0])}
            read = [*arrays_of(self.steps[1]), *[view.buffer for view in procedures[1].outputs]]
            kept = [b for b in dict.fromkeys(read) if b in known and b.constant is None]
            kept = [buffer for buffer in kept if buffer is not LASTING]
        self.arrays.update(b for b in kept if not b.is_computed or b.nbytes > _OWN_ARRAY_BYTES)
        self.residuals = [buffer for buffer in kept if buffer in self.arrays]
        self.tape = memory.lasting(buffer for buffer in kept if buffer not in self.arrays)

    def function(self, at: int) -> str:
        procedure, title = self.procedures[at], ("forward", "backward")[at]
        tape = ["tape"] * bool(self.tape.size)
        if len(self.procedures) > 1 and LASTING in arrays_of(self.steps[0]):
            tape.append("records" if at else "lasting")  # The backward only needs them to live.
        parameters = [*map(self._name, self.residuals), *tape] if at else []
        parameters += map(self._name, procedure.inputs)
        self.lines: list[str] = []
        self.ready = {buffer for buffer in self.residuals if at and buffer.is_computed}
        elsewhere = {*self.arrays, *self.tape.offsets, LASTING}
        touched = [
            [b for b in placed(s) if b.is_computed and b not in elsewhere] for s in self.steps[at]
        ]
        work = memory.reusing(touched, _OWN_ARRAY_BYTES)
        for name, arena in (("tape", Arena() if at else self.tape), ("work", work)):
            if arena.size:
                self._allocate(name, Buffer((arena.size + memory.ALIGNMENT,), _BYTE))
        if LASTING in arrays_of(self.steps[at]):
            self.lines.append("lasting = Lasting()")
        needed = self._needed_by_phase(at)
        for number, phase in enumerate(self.schedules[at]):
            if phase.is_foreign:
                self._numpy(f"{title}_{number}", phase, needed[number])
            else:
                self._c(f"{title}_{number}", phase, work)
        results = [*map(self._output, procedure.outputs)]
        if not at:
            results += [*map(self._residual, self.residuals), *tape]
        self.lines.append(f"return ({_listed(results)})")
        body = "".join(f"    {line}\n" for line in _releasing(self.lines))
        return f"def {title}({', '.join(parameters)}):\n{body}"

    def _needed_by_phase(self, at: int) -> list[set[Buffer]]:
        """For each of NumPy's phases, those of its results that are read after it."""
        later = {*self.residuals, *[view.buffer for view in self.procedures[at].outputs]}
        needed = []
        for phase in reversed(self.schedules[at]):
            needed.append(later.intersection(buffers_written(*phase.steps)))
            later.update(buffer for step in phase.steps for buffer in buffers_read(step))
        return needed[::-1]

    def _name(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            is_constant = buffer.constant is not None
            self.names[buffer] = f"{'constant' if is_constant else 'a'}{len(self.names)}"
            if is_constant:
                self.scope[self.names[buffer]] = buffer.constant
        return self.names[buffer]

    def _dtype(self, buffer: Buffer) -> str:
        self.scope[f"{buffer.dtype.name}_"] = buffer.dtype
        return f"{buffer.dtype.name}_"

    def _allocate(self, name: str, buffer: Buffer) -> None:
        maker = "pooled" if buffer.nbytes >= buffers.SMALLEST else "empty"
        self.lines.append(f"{name} = {maker}({buffer.shape}, {self._dtype(buffer)})")

    def _memory(self, buffer: Buffer) -> str:
        """The name of an array in C order, which is made when it is first wanted."""
        if buffer is LASTING:
            return "lasting.state"
        name = self._name(buffer)
        own = f"{name}_dense" if buffer.given else name
        if buffer not in self.ready and buffer.constant is None:
            self.ready.add(buffer)
            if buffer.given is None:
                self._allocate(name, buffer)
            elif buffer.nbytes < buffers.SMALLEST and self._is_input(buffer):
                self.lines.append(f'{own} = asarray({name}, None, "C")')
            else:
                self.lines.append(f"{own} = dense({name}, {buffer.shape}, {self._dtype(buffer)})")
        return own

    def _is_input(self, buffer: Buffer) -> bool:
        return any(buffer in procedure.inputs for procedure in self.procedures)

    def _array(self, view: View) -> str:
        buffer, item = view.buffer, view.dtype.itemsize
        if view == buffer.whole():  # No step has made it yet if it is empty.
            return self._memory(buffer) if buffer.is_computed else self._name(buffer)
        strides = tuple(stride * item for stride in view.strides)
        where = f"{self._memory(buffer)}, {view.offset * item}, {strides}"
        return f"ndarray({view.shape}, {self._dtype(buffer)}, {where})"

    def _argument(self, value: ir.Value, view: View) -> str:
        is_number = type(value) is ir.Size and view.buffer.given is not value
        return self._array(view) + ".item()" * is_number

    def _output(self, view: View) -> str:
        if view.buffer.is_computed:
            return self._memory(view.buffer)
        return f"copy(asarray({self._array(view)}))"

    def _residual(self, buffer: Buffer) -> str:
        if buffer.is_computed or self._is_input(buffer):
            return self._array(buffer.whole())
        forward = self.procedures[0]
        visible = [*forward.inputs, *[v.buffer for v in forward.outputs if v.buffer.is_computed]]
        return f"unshared({self._name(buffer)}, ({_listed([*map(self._name, visible)])}))"

    def _c(self, name: str, phase: Phase, work: Arena) -> None:
        in_arenas = self.tape.offsets.keys() | work.offsets.keys()
        arrays = [buffer for buffer in arrays_of(phase.steps) if buffer not in in_arenas]
        slots = {buffer: at for at, buffer in enumerate(arrays)}
        function = self.source.function(phase.steps, slots, self.tape, work)
        self.source.export(name, function, len(arrays))
        self.entries.append(name)
        arenas = ["tape" if self.tape.size else "nothing", "work" if work.size else "nothing"]
        arguments = [*[self._memory(work.outside.get(b, b)) for b in arrays], *arenas]
        self.lines.append(f"if {name}(({_listed(arguments)})): raise failure()")

    def _numpy(self, name: str, phase: Phase, needed: set[Buffer]) -> None:
        steps = [step for step in phase.steps if isinstance(step, Foreign)]
        views = {v: w for step in steps for v, w in zip(step.values, step.reads, strict=True)}
        results = [buffer for buffer in buffers_written(*steps) if buffer in needed]
        graph = ir.subgraph([step.node for step in steps], [b.given for b in results if b.given])
        self.scope[f"numpy_{name}"] = np.errstate(all="ignore")(numpy_backend.function(graph))
        arguments = ", ".join([self._argument(value, views[value]) for value in graph.inputs])
        self.lines.append(f"({_listed([*map(self._name, results)])}) = numpy_{name}({arguments})")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) + "," * (len(names) == 1)


def _releasing(lines: Sequence[str]) -> list[str]:
    """The lines, with each array deleted after the last call that needs it."""
    last, assigned = {}, set()
    for at, line in enumerate(lines):
        for node in ast.walk(ast.parse(line)):
            if isinstance(node, ast.Name):
                last[node.id] = at
                if isinstance(node.ctx, ast.Store):
                    assigned.add(node.id)
    dying: list[list[str]] = [[] for _ in lines]
    for name in sorted(assigned):
        dying[last[name]].append(name)
    result = []
    for at, line in enumerate(lines):
        result.append(line)
        if dying[at] and at < len(lines) - 2:
            result.append(f"del {', '.join(dying[at])}")
    return result
