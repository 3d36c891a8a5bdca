"""`np.nditer`, element by element. NumPy walks over positions, and so decides on the order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradsmith.frontend import nests
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts, refuses
from gradsmith.frontend.shadows import seen
from gradsmith.numpy._array import coerce, ndarray

_FLAGS = frozenset({"c_index", "f_index", "multi_index", "refs_ok", "zerosize_ok"})


class _Walk:
    def __init__(
        self, d: Dispatcher, operands: list[Any], flags: Sequence[Any], order: Any
    ) -> None:
        self._dispatcher, self.operands = d, tuple(map(coerce, operands))
        places = []
        for array in self.operands:
            like = array._outline() if isinstance(array, ndarray) else array
            # Axes that run backwards in memory are walked backwards.
            turned: Any = (
                *(slice(None, None, -1 if step < 0 else 1) for step in like.strides),
                ...,
            )
            places.append(np.empty_like(like, np.intp)[turned])
            places[-1][...] = np.arange(like.size).reshape(like.shape)
        self._walk = np.nditer(places, flags, order=order)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._walk, name)

    def __getitem__(self, at: int) -> Any:
        array = seen(self.operands[at])
        return array[(*map(int, np.unravel_index(self._walk[at], array.shape)), ...)]

    def __setitem__(self, at: int, value: object) -> None:
        self._dispatcher.set_item(value, self[at], ...)

    @property
    def value(self) -> Any:
        elements = tuple(map(self.__getitem__, range(len(self.operands))))
        return elements if len(elements) > 1 else elements[0]

    def __iter__(self) -> Iterator[Any]:
        return (self.value for _ in self._walk)

    def __enter__(self) -> _Walk:
        return self

    def __exit__(self, *error: object) -> None:
        self._walk.close()


@adapts(np.nditer)
def _nditer(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    options = dict(zip(("op", "flags", "op_flags", "op_dtypes"), given, strict=False)) | named
    operands, flags = options.pop("op", None), options.pop("flags", None) or []
    operands = list(operands) if isinstance(operands, list | tuple) else [operands]
    writes, order = "write" in str(options.pop("op_flags", "")), options.pop("order", "K")
    if options or not _FLAGS.issuperset(flags) or any(array is None for array in operands):
        return None
    return partial(_Walk, d, operands, flags, order) if writes or nests.holds(operands) else None


refuses(
    np.nditer, "with these options it walks over memory. Go element by element, or use `.flat`."
)
