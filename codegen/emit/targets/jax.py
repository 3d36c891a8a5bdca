"""The built-in operators in JAX."""

from codegen.emit.targets import numpy
from codegen.lower.portable.formulas import Target
from codegen.parse.imports import Import

_SPECIAL = ("ndtr", "log_ndtr", "ndtri", "entr", "i0e", "i1", "i1e", "xlog1py")
_VOCABULARY = {
    **{name: text.replace("xp.", "jnp.") for name, text in numpy.VOCABULARY.items()},
    **{name: f"special.{name}(...)" for name in "erf erfc erfinv digamma i0 xlogy".split()},
    **{f"special_{name}": f"special.{name}(...)" for name in _SPECIAL},
    # JAX's own take another slope than the table's at their kinks.
    "abs": "jnp.abs(self) if jnp.iscomplexobj(self) else self * jnp.sign(self)",
    "clamp": "jnp.where((clipped := jnp.clip(self, min, max)) == self, self, clipped)",
    "relu": "jax.nn.relu(self)",
    "sigmoid": "jax.nn.sigmoid(self)",
    "lgamma": "special.gammaln(self)",
    "logsumexp": "special.logsumexp(self, dim or None, keepdims=keepdim)",
    **{f: f"jax.nn.{f}(jnp.asarray(self, dtype), dim)" for f in ("softmax", "log_softmax")},
    "polygamma": "special.polygamma(n, self)",
    "sort": "tuple(f(self, dim, descending=descending, stable=stable is not False)"
    " for f in (jnp.sort, jnp.argsort))",
    "silu": "jax.nn.silu(self)",
    "log_sigmoid": "jax.nn.log_sigmoid(self)",
    "linalg_matrix_exp": "jax.scipy.linalg.expm(self)",
    "linalg_solve_triangular": "jax.scipy.linalg.solve_triangular(self, B, 0, not upper, unitriangular)"
    " if left else jax.scipy.linalg.solve_triangular(self.mT, B.mT, 0, upper, unitriangular).mT",
    # JAX reads the mean of the two triangles, and the table only one.
    "linalg_cholesky": "jnp.linalg.cholesky(self + jax.lax.stop_gradient("
    "(jnp.triu if upper else jnp.tril)(self - self.mT.conj())), upper=upper)",
    "linalg_slogdet": "jnp.linalg.slogdet(self)",
}
TARGET = Target(
    "jax",
    (
        Import("jax", "jax"),
        Import("jnp", "jax.numpy", aliased=True),
        Import("special", "jax.scipy", "special"),
    ),
    _VOCABULARY,
    is_static=True,
    brings=("scipy",),
)
