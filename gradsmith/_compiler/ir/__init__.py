"""The compiler's one representation. Other stages write `ir.Value`, `ir.Call` and so on."""

from gradsmith._compiler.ir.editing import (
    copied,
    free_values,
    in_regions,
    inlined,
    reading,
    renamed,
    replaced,
    spliced,
    split,
    subgraph,
    substituted,
    throughout,
    trimmed,
    uses,
    walk,
    without_dead_code,
)
from gradsmith._compiler.ir.graphs import (
    Array,
    Backend,
    Branch,
    Call,
    Executable,
    Graph,
    Loop,
    Nested,
    Node,
    Origin,
    Program,
    Scan,
    Size,
    Value,
    While,
    constant,
    key_of,
    like,
    mapped,
    sizes_in,
    values_in,
)
from gradsmith._compiler.ir.inference import call, inferred, outputs_for, outputs_of
from gradsmith._compiler.ir.patterns import Pattern, Rules
from gradsmith._compiler.ir.printer import printed
from gradsmith._compiler.ir.stages import shown, stage, watching
from gradsmith._compiler.ir.verifier import Malformed, verify
