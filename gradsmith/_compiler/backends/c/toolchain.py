"""The machine's C compiler, and the flags that keep IEEE arithmetic while loops vectorise."""

import functools
import itertools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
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
    if "__AVX512VL__" in macros.stdout:  # At half the width, GCC 12 cannot vectorise a stored mask.
        flags.append("-mprefer-vector-width=512")
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    command = (*program, *flags, *chosen)
    declarations = _vector_declarations(command) if is_gcc else ""
    facts = [*command, *platform.libc_ver(), declarations, *sorted(macros.stdout.splitlines())]
    libraries = ("-lmvec", "-lm") if declarations else ("-lm",)
    return Toolchain(command, libraries, "\n".join(facts), declarations)


def _vector_declarations(command: tuple[str, ...]) -> str:
    """glibc declares its vector functions only under -ffast-math, though they do not need it.

    Which of them there are depends on the library that this compiler links, so it is asked.
    """
    declarations = {}
    for names, count in ((_UNARY, 1), (_BINARY, 2)):
        wide, narrow = (", ".join([kind] * count) for kind in ("double", "float"))
        for name in names.split():
            line = f"VECTOR double {name}({wide}); VECTOR float {name}f({narrow});\n"
            declarations[f"_ZGVdN4{'v' * count}_{name}"] = line
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "probe.c"), Path(folder, "probe.so")
        while declarations:
            source.write_text(
                "".join(f"void {s}(void); void *use{s} = {s};\n" for s in declarations)
            )
            done = _run(*command, str(source), "-o", str(library), "-Wl,-z,defs", "-lmvec", "-lm")
            if not done.returncode:
                return "".join(declarations.values())
            missing = declarations.keys() & set(re.findall(r"\w+", done.stderr))
            declarations = {
                s: line for s, line in declarations.items() if missing and s not in missing
            }
    return ""


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"the C compiler {command[0]} did not run: {error}") from None
