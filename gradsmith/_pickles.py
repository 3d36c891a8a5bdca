"""Reads a pickle as data. Nothing that it names is imported or called.

Python's own unpickler would also let a file set attributes on whatever it can reach, and take
memory or time out of all proportion to its size.
"""

from __future__ import annotations

import pickletools
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

_LITERALS = frozenset(
    "BININT BININT1 BININT2 INT LONG LONG1 LONG4 BINFLOAT BINUNICODE SHORT_BINUNICODE BINUNICODE8 "
    "BINSTRING SHORT_BINSTRING BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8".split()
)
_FRESH: dict[str, Callable[[], object]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
}
_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_MODULES = {"__builtin__": "builtins", "numpy.core.multiarray": "numpy._core.multiarray"}
_DEEPEST_KEY = 20


class Refused(ValueError):
    """The file is whole, but holds something that is not read."""


@dataclass(frozen=True)
class _Maker:
    """What stands for a function or a class of the file's. Only `REDUCE` calls it."""

    make: Callable[..., object]


@dataclass
class _ArrayType:
    dtype: np.dtype


def _array_type(code: str, *flags: object) -> _ArrayType:
    if code[0] not in "biufc" or not code[1:].isdecimal():
        raise Refused(f"it holds NumPy values of the unsupported dtype {code!r:.20}")
    return _ArrayType(np.dtype(code))


class Reader:
    """`names` gives the meaning of further dotted names: a value, or a function that makes one."""

    def __init__(
        self, names: Mapping[str, object], persistent: Callable[[Any], object], size: int
    ) -> None:
        self._persistent, self._budget = persistent, 8 * size + 1000
        self._names = {
            "builtins.bytes": lambda: b"",
            "builtins.bytearray": lambda data=b"": bytearray(memoryview(data)),
            "builtins.complex": lambda real, imag: complex(real, imag),
            "builtins.set": lambda items=(): set(self._keys(items)),
            "builtins.frozenset": lambda items=(): frozenset(self._keys(items)),
            "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
            "collections.OrderedDict": lambda pairs=(): self._filled(OrderedDict(), pairs),
            "collections.Counter": lambda counts: self._filled(Counter(), counts.items()),
            "numpy.dtype": _array_type,
            "numpy.ndarray": lambda: None,
            "numpy._core.multiarray._reconstruct": lambda *blank: np.empty(0),
            "numpy._core.multiarray.scalar": lambda kind, data: np.frombuffer(data, kind.dtype)[0],
            **names,
        }

    def _spend(self, work: int) -> None:
        """A pickle can use one large value many times, so work is counted against its size."""
        self._budget -= work
        if self._budget < 0:
            raise ValueError("it repeats its contents far beyond its own size")

    def _keys(self, items: Iterable[Any], depth: int = 0) -> list[Any]:
        """Hashing goes through the whole of a tuple, and has no limit on its recursion."""
        if depth > _DEEPEST_KEY or not isinstance(items, list | tuple | set | frozenset):
            raise ValueError("it has a malformed key")
        self._spend(len(items))
        for item in items:
            if isinstance(item, tuple | frozenset):
                self._keys(item, depth + 1)
            elif isinstance(item, int) and item.bit_length() > 64:
                raise Refused("it has an integer of more than 64 bits for a key")
        return list(items)

    def _filled(self, mapping: dict[Any, Any], pairs: Iterable[Any]) -> dict[Any, Any]:
        if type(mapping) not in (dict, OrderedDict, Counter):
            raise ValueError(f"it sets items of a {type(mapping).__name__}")
        for key, value in pairs:
            self._keys([key])
            mapping[key] = value
        return mapping

    def _named(self, module: str, name: str) -> object:
        dotted = f"{_MODULES.get(module, module)}.{name}"
        if dotted not in self._names:
            raise Refused(
                f"it holds a pickled {dotted:.100}, which is not read. Save only plain values and "
                "dense tensors of the dtypes that gradsmith has, such as a model's state_dict()"
            )
        meaning = self._names[dotted]
        return _Maker(meaning) if callable(meaning) else meaning

    def _charge(self, values: tuple[Any, ...]) -> None:
        if type(values) is not tuple:
            raise ValueError("it has malformed arguments")
        sized = (str, bytes, bytearray, list, tuple, dict)
        self._spend(len(values) + sum(len(v) for v in values if isinstance(v, sized)))

    def call(self, maker: _Maker, arguments: tuple[Any, ...]) -> Any:
        self._charge(arguments)
        return maker.make(*arguments)

    def _build(self, target: object, state: Any) -> None:
        if isinstance(target, _ArrayType):
            target.dtype = target.dtype.newbyteorder(state[1])
        elif type(target) is np.ndarray and not target.size:
            self._charge(state)
            _, shape, kind, is_fortran, data = state
            np.frombuffer(data, kind.dtype).reshape(shape)  # The data must fill the shape.
            target.__setstate__((1, shape, kind.dtype, is_fortran, data))
        elif type(target) is not OrderedDict or list(state) != ["_metadata"]:
            # That one holds only the version numbers of a state dict's modules.
            raise Refused(f"it sets attributes of a {type(target).__name__}")

    def read(self, file: IO[bytes]) -> Any:
        """The value of the pickle that starts here. A damaged one may raise any error."""
        stack: list[Any] = []
        outer: list[list[Any]] = []  # The stacks below each mark.
        memo: dict[object, Any] = {}
        argument: Any
        for opcode, argument, _ in pickletools.genops(file):
            name, items = opcode.name, []
            if name in _COUNTS:
                items = [stack.pop() for _ in range(_COUNTS[name])][::-1]
            elif pickletools.markobject in opcode.stack_before:
                items, stack = stack, outer.pop()
            match name:
                case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                    memo[len(memo) if argument is None else argument] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument])
                case _ if name in _LITERALS:
                    stack.append(argument)
                case _ if name in _FRESH:
                    stack.append(_FRESH[name]())
                case "MARK":
                    outer.append(stack)
                    stack = []
                case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(items))
                case "FROZENSET":
                    stack.append(frozenset(self._keys(items)))
                case "APPEND" | "APPENDS":
                    list.extend(stack[-1], items)
                case "ADDITEMS":
                    set.update(stack[-1], self._keys(items))
                case "SETITEM" | "SETITEMS":
                    self._filled(stack[-1], zip(items[::2], items[1::2], strict=True))
                case "GLOBAL":
                    stack.append(self._named(*argument.split(" ", 1)))
                case "STACK_GLOBAL":
                    self._charge(parts := tuple(map(str.__str__, stack[-2:])))
                    stack[-2:] = [self._named(*parts)]
                case "BINPERSID":
                    stack.append(self._persistent(stack.pop()))
                case "REDUCE":
                    stack[-2:] = [self.call(*stack[-2:])]
                case "BUILD":
                    state = stack.pop()
                    self._build(stack[-1], state)
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case _:
                    raise Refused(f"its pickle has the instruction {name}, which is not read")
        (value,) = stack
        return value
