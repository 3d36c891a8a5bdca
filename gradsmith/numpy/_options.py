"""The types of the options that many of NumPy's functions share."""

from collections.abc import Sequence
from typing import Literal

Axes = int | Sequence[int]
ShapeLike = int | Sequence[int]
Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
SortKind = Literal["quicksort", "mergesort", "heapsort", "stable"]
