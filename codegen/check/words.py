"""What the formula language has besides operators, and what to say of what it lacks."""

from __future__ import annotations

import ast

from codegen.check import kinds
from codegen.check.kinds import BOOL, DTYPE, INT, INTS, Kind

BUILTINS = (
    "abs",
    "all",
    "any",
    "bool",
    "complex",
    "dict",
    "divmod",
    "enumerate",
    "filter",
    "float",
    "int",
    "isinstance",
    "len",
    "list",
    "map",
    "max",
    "min",
    "next",
    "pow",
    "range",
    "repr",
    "reversed",
    "round",
    "set",
    "slice",
    "sorted",
    "str",
    "sum",
    "tuple",
    "zip",
    "Ellipsis",
)
ERRORS = ("IndexError", "NotImplementedError", "RuntimeError", "TypeError", "ValueError")
METADATA: dict[str, tuple[str, Kind]] = {
    "shape": ("x.shape", INTS),
    "dtype": ("x.dtype", DTYPE),
    "ndim": ("len(x.shape)", INT),
}
METADATA_CALLS: dict[str, tuple[str, Kind]] = {
    **dict.fromkeys(("size", "sizes", "sym_sizes"), METADATA["shape"]),
    **dict.fromkeys(("numel", "sym_numel", "nelement"), ("math.prod(x.shape)", INT)),
    **dict.fromkeys(("dim", "ndimension"), METADATA["ndim"]),
    "scalar_type": METADATA["dtype"],
    "is_complex": ("x.dtype.kind == 'c'", BOOL),
    "is_floating_point": ("x.dtype.kind == 'f'", BOOL),
    "element_size": ("x.dtype.itemsize", INT),
}
DTYPE_TESTS = {"is_complex": "dtype.kind == 'c'", "is_floating_point": "dtype.kind == 'f'"}
PROPERTIES = {
    "T": ("T",),
    "mT": ("mT",),
    "H": ("T", "conj"),
    "mH": ("mT", "conj"),
    "real": ("real",),
    "imag": ("imag",),
}
CASTS = {
    **dict.fromkeys(("to", "type", "type_as")),
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "long": "int64",
    "bool": "bool_",
}
INSTEAD = {
    "true": "True",
    "false": "False",
    "nullopt": "None",
    "nullptr": "None",
    "M_PI": "math.pi",
    "pi": "math.pi",
    "INFINITY": "math.inf",
    "NAN": "math.nan",
    "defined": "x is not None",
    "has_value": "x is not None",
    "options": "dtype=x.dtype",
    "maybe_multiply": "a * b",
    "handle_r_to_c": "the gradient alone",
    "astype": "x.to(dtype)",
    "copy": "x.clone()",
    "conjugate": "x.conj()",
    "value_or": "a if x is None else x",
    "at": "operator(x)",
    "torch": "operator(x)",
    "F": "operator(x)",
    "auto_element_wise": "kind: pointwise",
    "auto_linear": "kind: linear",
    "tensor": "np.array(...)",
    "Tensor": "None",
}
NO_BRANCHING = (
    "use `where(condition, a, b)`, or move the branch to the `forward` of a private operator"
)
LANGUAGE = "formulas have assignments, `if`, `for`, `return` and comprehensions"
# A value of each kind that is not a tensor, by which its attributes are checked.
EXAMPLES = {INT: 0, kinds.FLOAT: 0.0, kinds.NUMBER: 0.0, BOOL: True, INTS: (), kinds.STR: ""}
VISIBLE = "formulas see arguments, outputs, operators and `imports`"
ALONE = {"non_differentiable": "non_differentiable", "not_implemented": 'not_implemented("why")'}
LACKING = {
    ast.Lambda: "`lambda`",
    ast.NamedExpr: "`:=`",
    ast.Await: "`await`",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield`",
}
