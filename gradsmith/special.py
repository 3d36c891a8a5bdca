"""Special functions, under the names of `torch.special`. SciPy loads when one first needs it."""

from typing import TYPE_CHECKING, Any

import generated

if TYPE_CHECKING:
    from generated import (
        digamma,
        erf,
        erfc,
        erfinv,
        exp2,
        expm1,
        i0,
        log1p,
        log_softmax,
        logit,
        logsumexp,
        polygamma,
        round,
        sinc,
        softmax,
        xlogy,
    )
    from generated import digamma as psi
    from generated import igamma as gammainc
    from generated import igammac as gammaincc
    from generated import lgamma as gammaln
    from generated import mvlgamma as multigammaln
    from generated import sigmoid as expit
    from generated import special_entr as entr
    from generated import special_erfcx as erfcx
    from generated import special_i0e as i0e
    from generated import special_i1 as i1
    from generated import special_i1e as i1e
    from generated import special_log_ndtr as log_ndtr
    from generated import special_ndtr as ndtr
    from generated import special_ndtri as ndtri
    from generated import special_xlog1py as xlog1py

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
]

_OPERATORS = {
    "entr": "special_entr",
    "erfcx": "special_erfcx",
    "expit": "sigmoid",
    "gammainc": "igamma",
    "gammaincc": "igammac",
    "gammaln": "lgamma",
    "i0e": "special_i0e",
    "i1": "special_i1",
    "i1e": "special_i1e",
    "log_ndtr": "special_log_ndtr",
    "multigammaln": "mvlgamma",
    "ndtr": "special_ndtr",
    "ndtri": "special_ndtri",
    "psi": "digamma",
    "xlog1py": "special_xlog1py",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    function = globals()[name] = getattr(generated, _OPERATORS.get(name, name))
    return function


def __dir__() -> list[str]:
    return list(__all__)
