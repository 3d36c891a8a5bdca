"""The built-in operators in PyTorch, whose schemas ours follow."""

from codegen.emit.targets.numpy import ARITHMETIC
from codegen.lower.portable import Target
from codegen.parse.imports import Import

_UNARY = """
    abs sign exp exp2 expm1 log log2 log10 log1p sqrt rsqrt square reciprocal sin cos tan sinh cosh
    tanh asin acos atan asinh acosh atanh sinc floor ceil trunc round conj real angle isnan isinf
    isfinite logical_not sigmoid relu erf erfc erfinv lgamma digamma clone t trace
"""
_BINARY = "maximum minimum hypot logaddexp copysign remainder fmod atan2 logical_and logical_or"
_ARGUMENTS = {
    **dict.fromkeys(_UNARY.split(), "self"),
    **dict.fromkeys(_BINARY.split(), "self, other"),
    **dict.fromkeys(("sum", "mean"), "self, dim or None, keepdim, dtype=dtype"),
    **dict.fromkeys(("amax", "amin"), "self, dim or (), keepdim"),
    **dict.fromkeys(("zeros", "ones"), "size, dtype=dtype"),
    **dict.fromkeys(("zeros_like", "ones_like"), "self, dtype=dtype"),
    **dict.fromkeys(("diag", "tril", "triu"), "self, diagonal"),
    **dict.fromkeys(("diagonal", "diag_embed"), "self, offset, dim1, dim2"),
    **dict.fromkeys(("cumsum", "softmax"), "self, dim, dtype=dtype"),
    **dict.fromkeys(("cat", "stack"), "list(map(rt.tensor, tensors)), dim"),
    **dict.fromkeys(("unsqueeze", "unbind"), "self, dim"),
    **dict.fromkeys(("permute", "flip"), "self, dims"),
    "logsumexp": "self, dim or tuple(range(self.ndim)), keepdim",
    "where": "condition, self, other",
    "clamp": "self, min, max",
    "full_like": "self, fill_value, dtype=dtype",
    "eye": "n, n if m is None else m, dtype=dtype",
    "reshape": "self, shape",
    "movedim": "self, source, destination",
    "transpose": "self, dim0, dim1",
    "roll": "self, shifts, dims or ()",
    "select": "self, dim, index",
    "narrow": "self, dim, start, length",
    "outer": "self, vec2",
}
_SPECIAL = ("ndtr", "log_ndtr", "i0e", "i1e")
_VOCABULARY = {
    **{name: f"torch.{name}({arguments})" for name, arguments in _ARGUMENTS.items()},
    **{f"special_{name}": f"torch.special.{name}(self)" for name in _SPECIAL},
    **ARITHMETIC,
    "imag": "self.imag if self.is_complex() else torch.zeros_like(self)",
    "masked_fill": "torch.where(mask, value, self)",
    "new_zeros": "self.new_zeros(size, dtype=dtype)",
    "arange.end": "torch.arange(end, dtype=dtype)",
    "arange.start": "torch.arange(start, end, step, dtype=dtype)",
    "view": "self.reshape(size)",
    "expand": "self.expand(size)",
    "squeeze": "self.squeeze() if dim is None else self.squeeze(dim)",
    "T": "self.permute(tuple(reversed(range(self.ndim))))",
    "mT": "self.mT",
    "_einsum": "torch.einsum(equation, *map(rt.tensor, operands))",
    "linalg_inv": "torch.linalg.inv(self)",
    "linalg_det": "torch.linalg.det(self)",
    "linalg_solve": "torch.linalg.solve(A, B, left=left)",
}
TARGET = Target(
    "torch", (Import("torch", "torch"),), _VOCABULARY, decorator="rt.operator", needs_tensors=True
)
