"""The built-in operators in JAX."""

from codegen.emit.targets import numpy
from codegen.lower.portable import Target
from codegen.parse.imports import Import

_SPECIAL = ("ndtr", "log_ndtr", "i0e", "i1e")
_VOCABULARY = {
    **{name: text.replace("xp.", "jnp.") for name, text in numpy.VOCABULARY.items()},
    **{name: f"special.{name}(self)" for name in ("erf", "erfc", "erfinv", "digamma")},
    **{f"special_{name}": f"special.{name}(self)" for name in _SPECIAL},
    # JAX's own take another slope than the table's at their kinks.
    "abs": "jnp.abs(self) if jnp.iscomplexobj(self) else self * jnp.sign(self)",
    "clamp": "jnp.where((clipped := jnp.clip(self, min, max)) == self, self, clipped)",
    "relu": "jax.nn.relu(self)",
    "sigmoid": "jax.nn.sigmoid(self)",
    "lgamma": "special.gammaln(self)",
    "logsumexp": "special.logsumexp(self, dim or None, keepdims=keepdim)",
    "softmax": "jax.nn.softmax(jnp.asarray(self, dtype), dim)",
}
TARGET = Target(
    "jax",
    (
        Import("jax", "jax"),
        Import("jnp", "jax.numpy", aliased=True),
        Import("special", "jax.scipy", "special"),
    ),
    _VOCABULARY,
)
