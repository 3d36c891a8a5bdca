"""The built-in operators in NumPy. JAX spells most of them in the same way."""

from codegen.lower.portable.formulas import Target

_SAME = """
    abs sign exp exp2 expm1 log log2 log10 log1p sqrt square reciprocal sin cos tan sinh cosh tanh
    sinc floor ceil trunc round conj real imag angle isnan isinf isfinite logical_not
    isposinf isneginf signbit deg2rad rad2deg ravel
"""
_RENAMED = {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_BINARY = """
    maximum minimum fmax fmin hypot logaddexp logaddexp2 copysign remainder fmod floor_divide
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
"""
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# These are Python's operators, and so the same in every framework.
ARITHMETIC = {
    **{name: f"self {sign} other" for name, sign in _COMPARISONS.items()},
    "add": "self + other if alpha == 1 else self + alpha * other",
    "sub": "self - other if alpha == 1 else self - alpha * other",
    "mul": "self * other",
    "div": "self / other",
    "pow": "self ** exponent",
    "neg": "-self",
    "matmul": "self @ other",
    "mm": "self @ mat2",
    "bmm": "self @ mat2",
    "mv": "self @ vec",
    "dot": "self @ other",
    "_cast": "rt.cast(self, dtype)",
}
_REDUCED = "(self, dim if dim and self.ndim else None, keepdims=keepdim"
_LAST = "slice(None),) * (dim % self.ndim)"
VOCABULARY = {
    **{name: f"xp.{name}(self)" for name in _SAME.split()},
    **{name: f"xp.{theirs}(self)" for name, theirs in _RENAMED.items()},
    **{name: f"xp.{name}(self, other)" for name in _BINARY.split()},
    **{name: f"xp.{name}{_REDUCED}, dtype=dtype)" for name in ("sum", "mean", "prod")},
    **{name: f"xp.{name}{_REDUCED})" for name in ("amax", "amin")},
    **{f: f"xp.{f}(self, dim if self.ndim else None, keepdims=keepdim)" for f in ("any", "all")},
    **{f: f"xp.{f}(self, dim, keepdims=keepdim)" for f in ("argmax", "argmin")},
    **{f: f"xp.{f}(self, dim, dtype).reshape(self.shape)" for f in ("cumsum", "cumprod")},
    **{name: f"xp.{name}(size, dtype or xp.float32)" for name in ("zeros", "ones")},
    **{name: f"xp.{name}(self, dtype)" for name in ("zeros_like", "ones_like")},
    **{name: f"xp.{name}(self, diagonal)" for name in ("diag", "tril", "triu")},
    **ARITHMETIC,
    "atan2": "xp.arctan2(self, other)",
    "rsqrt": "1 / xp.sqrt(self)",
    "sigmoid": "xp.exp(-xp.logaddexp(0, -self))",
    "relu": "xp.maximum(self, 0)",
    "where": "xp.where(condition, self, other)",
    "masked_fill": "xp.where(mask, value, self)",
    "clamp": "xp.clip(self, min, max)",
    "clone": "xp.array(self)",
    "var": f"xp.var{_REDUCED}, ddof=int(unbiased is not False) if correction is None else correction)",
    "full": "xp.full(size, fill_value, dtype)",
    "linspace": "xp.linspace(start, end, steps, dtype=dtype)",
    "flatten": "self.reshape(*self.shape[:start_dim], math.prod(self.shape[start_dim:end_dim + 1 or None]),"
    " *self.shape[end_dim + 1 or self.ndim:])",
    "split_with_sizes": "xp.split(self, np.cumsum(split_sizes)[:-1], dim)",
    "index_select": "xp.take(self, index.reshape(-1), dim) if self.ndim else self",
    "linalg_cross": "xp.cross(self, other, axis=dim)",
    **{
        f"fft_{f}": f"xp.fft.{f}(self, n, dim, norm)"
        for f in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    },
    "full_like": "xp.full_like(self, fill_value, dtype)",
    "new_zeros": "xp.zeros(size, dtype or self.dtype)",
    "eye": "xp.eye(n, m, dtype=dtype or xp.float32)",
    "arange.end": "xp.arange(end, dtype=dtype)",
    "arange.start": "xp.arange(start, end, step, dtype=dtype)",
    "reshape": "xp.reshape(self, shape)",
    "view": "xp.reshape(self, size)",
    "expand": "xp.broadcast_to(self, [self.shape[at - len(size)] if n == -1 else n"
    " for at, n in enumerate(size)])",
    "unsqueeze": "xp.expand_dims(self, dim)",
    "squeeze": "xp.squeeze(self, dim and tuple(d for d in dim if self.shape[d:][:1] == (1,)))",
    "permute": "xp.transpose(self, dims)",
    "movedim": "xp.moveaxis(self, source, destination)",
    "transpose": "xp.swapaxes(self, dim0, dim1)",
    "t": "self.T",
    "T": "self.T",
    "mT": "xp.swapaxes(self, -1, -2)",
    "flip": "xp.flip(self, dims)",
    "roll": "xp.roll(self, shifts, dims or None)",
    "select": f"self[({_LAST} + (index,)]",
    "narrow": f"self[({_LAST} + (slice(start, start + length or (None if start else 0)),)]",
    "unbind": "list(xp.moveaxis(self, dim, 0))",
    "cat": "xp.concatenate([x for x in tensors if x.shape != (0,)] or tensors, dim)",
    "stack": "xp.stack(tensors, dim)",
    "diagonal": "xp.diagonal(self, offset, dim1, dim2)",
    "outer": "xp.outer(self, vec2)",
    "trace": "xp.trace(self)",
    "_einsum": "xp.einsum(equation, *operands)",
    "linalg_inv": "xp.linalg.inv(self)",
    "linalg_det": "xp.linalg.det(self)",
    # B is a stack of vectors if it has the shape of A less its last axis.
    "linalg_solve": "xp.linalg.solve(A.mT, B.mT).mT if not left"
    " else xp.linalg.solve(A, B[..., None])[..., 0] if B.shape == A.shape[:-1]"
    " else xp.linalg.solve(A, B)",
}
_FROM_MATH = {
    name: f"np.vectorize(math.{name}, otypes=[np.result_type(self, 1.0)])(self)"
    for name in ("erf", "erfc")
}
TARGET = Target(
    "numpy",
    (),
    {name: text.replace("xp.", "np.") for name, text in VOCABULARY.items()} | _FROM_MATH,
    is_host=True,
)
