"""Fills the registry of a parameter-server job: which server holds which block."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gradsmith.distributed._parameter_server.variables import (
    VarDistributed,
    VarsDistributed,
    VarStruct,
    slice_variable,
)

PLACEMENTS = ("round_robin", "hash")
HELD = ("Param", "RemotePrefetch")


def placed(
    variables: Mapping[VarStruct, str],
    states: Mapping[str, Collection[str]],
    servers: Sequence[int],
    placement: str,
    min_block_size: int,
) -> VarsDistributed:
    """`variables` gives each one's vtype, and `states` its optimizer's buffers, which follow it."""
    registry, turn = VarsDistributed(), itertools.count()
    for origin, vtype in variables.items():
        blocks = slice_variable(origin.shape, len(servers), min_block_size)
        for block in blocks:
            suffix, shape = "", origin.shape
            if len(blocks) > 1:
                suffix = f".block{block.block_id}"
                shape = (block.size // math.prod(shape[1:]), *shape[1:])
            at = next(turn) if placement == "round_robin" else _stable_hash(origin.name + suffix)
            names = {origin.name: vtype} | {
                f"{origin.name}.{key}": "Optimizer" for key in states[origin.name]
            }
            for name, kind in names.items():
                registry.add_distributed_var(
                    replace(origin, name=name),
                    replace(origin, name=name + suffix, shape=shape),
                    block_id=block.block_id,
                    offset=block.offset,
                    vtype=kind,
                    endpoint=servers[at % len(servers)],
                )
    return registry


def _stable_hash(name: str) -> int:
    """Python's own `hash` of a string differs from one process to the next."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")


def elements(var: VarDistributed) -> slice:
    """Where a block lies in its flattened origin."""
    return slice(var.offset, var.offset + math.prod(var.slice.shape))


def rows(var: VarDistributed) -> range:
    first = var.offset // math.prod(var.origin.shape[1:])
    return range(first, first + var.slice.shape[0])
