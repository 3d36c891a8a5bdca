"""All that generated code may use of the runtime. docs/command.md describes it.

Users commit generated packs, so within one format nothing here is removed or changes its meaning.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from runtime.dispatch.boxes import detach
from runtime.dispatch.boxes import unbatched_generator as numpy_generator
from runtime.dispatch.formulas import (
    Contiguous,
    blockwise,
    cast,
    each,
    not_implemented,
    opaque,
    opaque_on_arrays,
    stand_in,
    stand_in_tensor,
    sum_terms,
    unless_missing,
)
from runtime.dispatch.gradients import or_zeros
from runtime.dispatch.objects import ObjectOperator
from runtime.dispatch.short_paths import short_path
from runtime.dispatch.views import note_view
from runtime.dispatch.writes import in_place, into
from runtime.dtypes import NOT_COMPLEX, REAL, DType, scalar_type
from runtime.generator import Generator
from runtime.graph.backward_classes import Backward
from runtime.graph.nodes import Node
from runtime.graph.recording import mode, record_several
from runtime.kernels.blocks import LARGE
from runtime.memory.ownership import fresh, fresh_each, read_only
from runtime.memory.snapshots import kept
from runtime.memory.strides import lay_out
from runtime.memory.write_log import addressable
from runtime.operators.arguments import MISSING, Held, are_plain, arrays_of, edges_of, ints
from runtime.operators.operator import Operator, Overloads, by_name, renaming
from runtime.operators.registry import Pack, arrays, ops
from runtime.tensor import Tensor, wrap

Scalar = bool | int | float | complex
Operand: TypeAlias = Any  # A Tensor, an ndarray or a number.
Ints = int | Sequence[int]
REAL_NUMBERS = frozenset((int, float))
Operator.into, Operator.short_path = into, short_path

__all__ = [
    "LARGE",
    "MISSING",
    "REAL",
    "REAL_NUMBERS",
    "Backward",
    "Contiguous",
    "DType",
    "Generator",
    "Held",
    "Ints",
    "Node",
    "ObjectOperator",
    "Operand",
    "Operator",
    "Overloads",
    "Pack",
    "Scalar",
    "Tensor",
    "addressable",
    "arrays",
    "blockwise",
    "by_name",
    "cast",
    "NOT_COMPLEX",
    "arrays_of",
    "edges_of",
    "are_plain",
    "detach",
    "each",
    "fresh",
    "fresh_each",
    "in_place",
    "into",
    "ints",
    "kept",
    "lay_out",
    "mode",
    "not_implemented",
    "note_view",
    "numpy_generator",
    "opaque",
    "opaque_on_arrays",
    "ops",
    "or_zeros",
    "read_only",
    "record_several",
    "renaming",
    "scalar_type",
    "stand_in",
    "stand_in_tensor",
    "sum_terms",
    "unless_missing",
    "wrap",
]
