"""The tracer's one rewrite: integer arithmetic on tensors with no axes, as arithmetic on sizes.

`x[i + 1]` adds tensors. If the sum turns out to be an index, it is made again from the size `i`, so
that its bounds are known and equal indices are one.
"""

from __future__ import annotations

from typing import Any

from gradsmith._compiler import ir

Formula = tuple[Any, str, Any]  # Each side is a traced box, a symbol or an int.

FORMULAS = ir.Rules[Formula]()
FORMULAS.on("clone(a)", "_cast(a)", "full(_, a)")(lambda _, a: (a, "+", 0))
FORMULAS.on("pow(a, 2)")(lambda _, a: (a, "*", a))
FORMULAS.on("neg(a)")(lambda _, a: (0, "-", a))
FORMULAS.on("rsub.Scalar(a, b, 1)")(lambda _, a, b: (b, "-", a))
for _pattern, _sign in {
    "add(a, b, 1)": "+",
    "sub(a, b, 1)": "-",
    "mul(a, b)": "*",
    "floor_divide(a, b)": "//",
    "remainder(a, b)": "%",
    "minimum(a, b)": "min",
    "maximum(a, b)": "max",
}.items():
    FORMULAS.on(_pattern)(lambda _, a, b, sign=_sign: (a, sign, b))
