"""The twin of what has no faithful copy: any use of it ends the trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from gradsmith._compiler.ir.origins import Untraceable

_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor".split()
_SPECIAL = (
    *(side + name for name in _ARITHMETIC for side in ("", "r")),
    *"abs bool call complex contains delattr delitem enter eq exit float format fspath ge".split(),
    *"get getitem gt hash index instancecheck int invert iter le len lt ne neg next pos".split(),
    *"repr reversed round setattr setitem str subclasscheck".split(),
)


class Sealed:
    """The twin of something that cannot be guarded. It may be passed around, and nothing else."""

    def __init__(self, reason: str, kind: Callable[[], type]) -> None:
        object.__setattr__(self, "_reason", reason)
        object.__setattr__(self, "_kind", kind)

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":  # `isinstance` must not say no.
            kind = object.__getattribute__(self, "_kind")()
            return kind if issubclass(type(kind), type) else Sealed
        if name == "__dict__":  # The front end looks there for arrays.
            raise AttributeError(name)
        _refuse(self)


def _refuse(sealed: Sealed, *arguments: object, **keywords: object) -> NoReturn:
    raise Untraceable(object.__getattribute__(sealed, "_reason"))


for _name in _SPECIAL:
    setattr(Sealed, f"__{_name}__", _refuse)
