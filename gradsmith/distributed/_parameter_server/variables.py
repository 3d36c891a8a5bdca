"""How a parameter server cuts variables into blocks, and its record of where each one lives."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradsmith.distributed._layouts import integers

VTYPES = ("Param", "Optimizer", "RemotePrefetch")


class Block(NamedTuple):
    """Whole rows of a variable. `offset` and `size` count elements."""

    block_id: int
    offset: int
    size: int


def slice_variable(shape: Sequence[int], servers: int, min_block_size: int = 8192) -> list[Block]:
    """At most `servers` blocks of whole rows, and fewer where they would be too small to pay."""
    shape = integers("shape", shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"shape {shape} has a negative size")
    for name, value in (("servers", servers), ("min_block_size", min_block_size)):
        if operator.index(value) < 1:
            raise ValueError(f"{name} must be at least 1, got {value}")
    total, row = math.prod(shape), math.prod(shape[1:])
    if not total:
        return [Block(0, 0, 0)]
    parts = min(servers, max(1, total // min_block_size))
    step = -(-total // (parts * row)) * row
    starts = range(0, total, step)
    return [Block(number, at, min(step, total - at)) for number, at in enumerate(starts)]


@dataclass(frozen=True)
class VarStruct:
    """What is known of a variable without its values."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    type: Any = "dense"
    lod_level: int = 0
    persistable: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", integers("shape", self.shape))

    def __str__(self) -> str:
        return (
            f"{self.name} {self.dtype}{list(self.shape)} ({self.type}, lod_level {self.lod_level}, "
            f"{'persistable' if self.persistable else 'transient'})"
        )


def _struct(var: VarStruct) -> VarStruct:
    """Anything with the six fields will do for a variable."""
    try:
        return VarStruct(var.name, var.shape, var.dtype, var.type, var.lod_level, var.persistable)
    except AttributeError as error:
        raise TypeError(f"expected a VarStruct, or an object with its fields: {error}") from None


def _checked(vtype: str | None) -> str | None:
    if vtype is not None and vtype not in VTYPES:
        raise ValueError(f"vtype must be one of {', '.join(VTYPES)}, got {vtype!r}")
    return vtype


class VarDistributed:
    """A slice of a variable: where it starts in its origin, in elements, and who holds it."""

    def __init__(
        self,
        origin_var: VarStruct,
        slice_var: VarStruct,
        is_slice: bool | None = None,
        block_id: int | None = None,
        offset: int | None = None,
        vtype: str | None = None,
        endpoint: Any = None,
    ) -> None:
        self.origin, self.slice = _struct(origin_var), _struct(slice_var)
        self.is_slice = self.origin != self.slice if is_slice is None else is_slice
        self.block_id, self.offset = block_id or 0, offset or 0
        self.vtype, self.endpoint = _checked(vtype), endpoint

    @staticmethod
    def equal(var1: VarStruct, var2: VarStruct) -> bool:
        """Whether two variables agree in all six fields."""
        return _struct(var1) == _struct(var2)

    def __repr__(self) -> str:
        part = f"block {self.block_id} at offset {self.offset}" if self.is_slice else "all"
        return f"{self.vtype} on {self.endpoint}: {self.slice} is {part} of {self.origin}"


class VarsDistributed:
    """Every slice of a job's variables, in the order in which they were added."""

    def __init__(self) -> None:
        self.distributed_vars: list[VarDistributed] = []

    def add_distributed_var(
        self,
        origin_var: VarStruct,
        slice_var: VarStruct,
        is_slice: bool | None = None,
        block_id: int | None = None,
        offset: int | None = None,
        vtype: str | None = None,
        endpoint: Any = None,
    ) -> None:
        self.distributed_vars.append(
            VarDistributed(origin_var, slice_var, is_slice, block_id, offset, vtype, endpoint)
        )

    def get_distributed_var_by_slice(self, var_name: str) -> VarDistributed | None:
        return next((var for var in self.distributed_vars if var.slice.name == var_name), None)

    def get_distributed_var_by_origin_and_ep(
        self, origin_var_name: str, endpoint: Any
    ) -> VarDistributed | None:
        held = self.get_distributed_vars_by_ep(endpoint)
        return next((var for var in held if var.origin.name == origin_var_name), None)

    def get_distributed_vars_by_vtypes(self, vtypes: Iterable[str], groupby: bool = False) -> Any:
        """A list, or with `groupby` a dict of lists by the origin's name."""
        wanted = set(map(_checked, [vtypes] if isinstance(vtypes, str) else vtypes))
        found = [var for var in self.distributed_vars if var.vtype in wanted]
        if not groupby:
            return found
        groups: dict[str, list[VarDistributed]] = {}
        for var in found:
            groups.setdefault(var.origin.name, []).append(var)
        return groups

    def get_distributed_vars_by_ep(
        self, endpoint: Any, vtype: str | None = None
    ) -> list[VarDistributed]:
        held = [var for var in self.distributed_vars if var.endpoint == endpoint]
        return held if _checked(vtype) is None else [var for var in held if var.vtype == vtype]

    equal = staticmethod(VarDistributed.equal)

    def overview(self) -> str:
        """A line for each slice."""
        return "\n".join(map(repr, self.distributed_vars))
