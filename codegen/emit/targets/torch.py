"""The built-in operators in PyTorch, whose schemas ours follow."""

import re

from codegen.emit.targets.numpy import ARITHMETIC
from codegen.lower.portable.formulas import Target
from codegen.parse.imports import Import

# These take the arguments that ours do.
_SAME = """
    abs sign sgn exp exp2 expm1 log log2 log10 log1p sqrt rsqrt square reciprocal sin cos tan sinh
    cosh tanh asin acos atan asinh acosh atanh sinc floor ceil trunc round frac conj real angle
    isnan isinf isfinite isposinf isneginf signbit logical_not deg2rad rad2deg sigmoid logit relu
    erf erfc erfinv lgamma digamma i0 clone t trace ravel nan_to_num maximum minimum fmax fmin
    hypot logaddexp logaddexp2 copysign remainder fmod atan2 xlogy logical_and
    logical_or logical_xor bitwise_and bitwise_or bitwise_xor zeros ones full linspace zeros_like
    ones_like full_like diag tril triu diagonal diag_embed cumsum cumprod logcumsumexp cummax
    cummin cat stack unsqueeze unbind split_with_sizes permute flip flatten tile clamp reshape movedim transpose
    select narrow gather index_select take_along_dim argmax argmin topk outer complex
    lerp isclose linalg_inv linalg_det linalg_slogdet linalg_solve linalg_solve_triangular
    linalg_cholesky linalg_cross linalg_eigvalsh linalg_svdvals linalg_matrix_exp
    linalg_vector_norm special_ndtr special_log_ndtr special_ndtri special_erfcx special_entr
    special_xlog1py special_i0e special_i1 special_i1e fft_fft fft_ifft fft_rfft fft_irfft
    fft_hfft fft_ihfft
"""
_ARGUMENTS = {
    **dict.fromkeys(("sum", "mean"), "self, dim or None, keepdim, dtype=dtype"),
    **dict.fromkeys(("amax", "amin"), "self, dim or (), keepdim"),
    **dict.fromkeys(("softmax", "log_softmax"), "self, dim, dtype=dtype"),
    **dict.fromkeys(("any", "all"), "self, dim, keepdim"),
    **dict.fromkeys(
        ("var", "std"),
        "self, dim or None, keepdim=keepdim,"
        " correction=int(unbiased is not False) if correction is None else correction",
    ),
    "logsumexp": "self, dim or tuple(range(self.ndim)), keepdim",
    "where": "condition, self, other",
    "eye": "n, n if m is None else m, dtype=dtype",
    "roll": "self, shifts, dims or ()",
    "polygamma": "n, self",
    "sort": "self, dim=dim, descending=descending, stable=stable is not False",
}
_DOTTED = r"\1."
_VOCABULARY = {
    **{f: f"torch.{re.sub('^(linalg|special|fft)_', _DOTTED, f)}(...)" for f in _SAME.split()},
    **{name: f"torch.{name}({arguments})" for name, arguments in _ARGUMENTS.items()},
    **{f: f"torch.nn.functional.{f}(...)" for f in ("silu", "softplus", "leaky_relu", "softsign")},
    **ARITHMETIC,
    "imag": "self.imag if self.is_complex() else torch.zeros_like(self)",
    "masked_fill": "torch.where(mask, value, self)",
    "new_zeros": "self.new_zeros(size, dtype=dtype)",
    "arange.end": "torch.arange(end, dtype=dtype)",
    "arange.start": "torch.arange(start, end, step, dtype=dtype)",
    "floor_divide": "torch.div(self, other, rounding_mode='floor')",
    "view": "self.reshape(size)",
    "expand": "self.expand(size)",
    "squeeze": "self.squeeze() if dim is None else self.squeeze(dim)",
    "T": "self.permute(tuple(reversed(range(self.ndim))))",
    "mT": "self.mT",
    "_einsum": "torch.einsum(equation, *operands)",
    "prod": "rt.product(self, dim, keepdim, dtype)",
}
TARGET = Target(
    "torch", (Import("torch", "torch"),), _VOCABULARY, decorator="rt.whole", needs_tensors=True
)
