"""The machine's C compiler, and the flags that keep IEEE arithmetic while loops vectorise."""

import ctypes
import functools
import itertools
import os
import platform
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# No reassociation and no fused multiply-add but where the source asks, so that arithmetic rounds as
# NumPy's does. Nothing reads errno or the exception flags. Arenas are reused for other types.
_FLAGS = (
    "-std=gnu11 -O2 -shared -fPIC -pthread -fopenmp-simd -ffp-contract=off -fno-math-errno "
    "-fno-trapping-math -fwrapv -fno-strict-aliasing"
).split()
# GCC's first three would put branches back into loops, and it has no vector form of `sincos`.
_GCC_FLAGS = (
    "-fno-tree-sink -fno-tree-pre -fno-thread-jumps -fno-tree-slp-vectorize "
    "-fno-builtin-sin -fno-builtin-sinf -fno-plt"
).split()
_UNARY = "exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc cbrt"
_BINARY = "pow atan2 hypot"
_SECONDS = 600


class BuildError(RuntimeError):
    """There is no C compiler, or it did not make a library."""


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    libraries: tuple[str, ...]
    identity: str  # With the source, all that decides the machine code.
    vector_declarations: str

    def compile(self, source: Path, library: Path) -> None:
        done = _run(*self.command, str(source), "-o", str(library), *self.libraries)
        if done.returncode:
            raise BuildError(f"{self.command[0]} failed:\n{done.stderr[-2000:]}")


def find() -> Toolchain:
    """The compiler that `CC` names, with any flags that it gives, or else the usual one."""
    return _named(os.environ.get("CC") or next(filter(shutil.which, ("cc", "gcc", "clang")), ""))


@functools.cache
def _named(name: str) -> Toolchain:
    if not name.strip() or os.name != "posix":
        raise BuildError("no C compiler was found; install GCC or Clang, or name one in CC")
    try:
        words = shlex.split(name)
    except ValueError as error:
        raise BuildError(f"CC is not a command: {error}") from None
    # Our flags follow a launcher such as ccache, and the user's own follow ours.
    program = [*itertools.takewhile(lambda word: not word.startswith("-"), words)]
    chosen = words[len(program) :]
    for target in (["-march=native"], ["-mcpu=native"], []):
        # The predefined macros tell the compiler's version and each feature of this CPU.
        macros = _run(*program, *target, *chosen, "-dM", "-E", "-x", "c", os.devnull)
        if not macros.returncode:
            break
    else:
        raise BuildError(f"{name} does not work as a C compiler:\n{macros.stderr[-2000:]}")
    is_gcc = "__clang__" not in macros.stdout
    flags = [*_FLAGS, *target, *(_GCC_FLAGS if is_gcc else ())]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    declarations = _vector_declarations() if is_gcc else ""
    command = (*program, *flags, *chosen)
    facts = [*command, *platform.libc_ver(), *sorted(macros.stdout.splitlines())]
    libraries = ("-lmvec", "-lm") if declarations else ("-lm",)
    return Toolchain(command, libraries, "\n".join(facts), declarations)


def _vector_declarations() -> str:
    """glibc declares its vector functions only under -ffast-math, though they do not need it."""
    try:
        library = ctypes.CDLL("libmvec.so.1")
    except OSError:
        return ""
    lines = []
    for names, count in ((_UNARY, 1), (_BINARY, 2)):
        for name in names.split():
            if hasattr(library, f"_ZGVdN4{'v' * count}_{name}"):
                wide, narrow = (", ".join([kind] * count) for kind in ("double", "float"))
                lines.append(f"VECTOR double {name}({wide}); VECTOR float {name}f({narrow});\n")
    return "".join(lines)


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"the C compiler {command[0]} did not run: {error}") from None
