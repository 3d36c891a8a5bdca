"""The compiler's one representation. Other stages write `ir.Value`, `ir.Call` and so on."""

from gradsmith._compiler.ir.editing import (
    copied,
    free_values,
    fresh,
    in_regions,
    inlined,
    makers_in,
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
    contents_of,
    key_of,
    like,
    mapped,
    sizes_in,
    values_in,
)
from gradsmith._compiler.ir.inference import (
    Builder,
    call,
    call_giving,
    inferred,
    outputs_for,
    outputs_of,
)
from gradsmith._compiler.ir.kinds import (
    bases_in,
    counts,
    is_update,
    is_view,
    moves,
    repeats,
    subscripts,
)
from gradsmith._compiler.ir.patterns import Pattern, Rewriting, Rules, rewritten
from gradsmith._compiler.ir.printer import printed
from gradsmith._compiler.ir.stages import shown, stage, watching
from gradsmith._compiler.ir.verifier import Malformed, verify
