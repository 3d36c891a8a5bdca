"""Cuts a long loop body into stages, which each run over a block that stays in the first cache.

An element's work is one chain of dependent instructions. The CPU overlaps iterations only if they
are short, and a call of the vector library spills every register.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

_VARIABLE = re.compile(r"\bv\d+\b")
_LONG_CALL = re.compile(r"(?!fabs|copysign|floor|ceil|trunc|rint)\w+\(")


class Statement(NamedTuple):
    """The definition of a variable, or with no name a statement that stores."""

    text: str
    kind: str = ""
    name: str = ""
    is_fleeting: bool = False  # Whether it loads what the body overwrites.

    def __str__(self) -> str:
        return f"{self.kind} {self.name} = {self.text};" if self.name else self.text

    @property
    def is_long(self) -> bool:
        return bool(self.name and _LONG_CALL.match(self.text))


def staged(body: Sequence[Statement], block: int, index: str) -> tuple[list[str], list[list[str]]]:
    """Declarations of arrays for the values that cross stages, and the lines of each stage."""
    stages: list[list[str]] = [[]]
    homes: dict[str, tuple[Statement, list[str]]] = {}
    arrays: dict[str, str] = {}
    present: set[str] = set()
    remaining = sum(statement.is_long for statement in body)
    for statement in body:
        operands = _VARIABLE.findall(statement.text)
        # A load or a constant is repeated where it is wanted.
        if statement.name and not operands and not statement.is_fleeting:
            homes[statement.name] = statement, []
            continue
        for name in dict.fromkeys(name for name in operands if name not in present):
            source, home = homes[name]
            if home:
                if name not in arrays:
                    kind = "int32_t" if source.kind == "_Bool" else source.kind
                    arrays[name] = f"{kind} {name}_block[{block}];"
                    home.append(f"{name}_block[{index}] = {name};")
                source = source._replace(text=f"{name}_block[{index}]")
            stages[-1].append(str(source))
        stages[-1].append(str(statement))
        homes[statement.name] = statement, stages[-1]
        present.update(operands, [statement.name])
        remaining -= statement.is_long
        if statement.is_long and (remaining or statement not in body[-3:]):
            stages.append([])
            present = set()
    return list(arrays.values()), [stage for stage in stages if stage]
