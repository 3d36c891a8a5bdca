"""Pointwise operators and plain reductions agree with PyTorch, except where we say why not."""

import functools

import numpy as np
import pytest

POINTWISE = """
abs acos acosh add addcdiv addcmul angle asin asinh atan atan2 atanh ceil clamp clamp_max clamp_min
copysign cos cosh deg2rad div exp exp2 expm1 float_power floor floor_divide fmax fmin fmod frac
hypot ldexp lerp log log10 log1p log2 logaddexp logaddexp2 logit masked_fill maximum minimum mul
nan_to_num neg positive pow rad2deg reciprocal remainder round rsqrt rsub sgn sigmoid sign sin sinc
sinh sqrt square sub tan tanh true_divide trunc where xlogy
__radd__ __rdiv__ __rmod__ __rmul__ __rpow__ __rsub__
complex conj conj_physical imag polar real view_as_complex view_as_real
""".split()

SPECIAL = """
digamma erf erfc erfinv i0 igamma igammac lgamma mvlgamma special.entr special.erfcx special.i0e
special.i1 special.i1e special.log_ndtr special.ndtr special.ndtri special.polygamma
special.xlog1py
""".split()

PREDICATES = """
eq ne lt le gt ge isclose isfinite isinf isnan isneginf isposinf isreal signbit logical_and
logical_not logical_or logical_xor bitwise_and bitwise_left_shift bitwise_not bitwise_or
bitwise_right_shift bitwise_xor gcd lcm
""".split()

REDUCTIONS = """
all amax amin aminmax any argmax argmin count_nonzero cummax cummin cumprod cumsum dist
linalg.vector_norm logcumsumexp logsumexp max mean min nanmean nansum norm prod std std_mean sum
sum_to_size trace var var_mean
""".split()

CALLS = {
    "where": lambda lib, x, condition, other: lib.where(condition, x, other),
    "special.polygamma": lambda lib, x, n: lib.special.polygamma(n, x),
    "__rdiv__": lambda lib, x, other: x.__rtruediv__(other),
}


def operands(mismatch):
    """The arguments, as arrays that broadcast against the tensor that differs."""
    given = [np.asarray(value) for value in mismatch.case.args]
    fits = np.broadcast_shapes(*(a.shape for a in given)) == np.shape(mismatch.ours)
    return given if fits else [np.ones(())] * len(given)


def at(condition, *stages):
    """Excuses the elements whose operands meet `condition`, in these stages."""
    return lambda mismatch: mismatch.stage in stages and condition(*operands(mismatch))


def is_pole(x):
    return (x <= 0) & (x == np.floor(x))


SLOPES = ("gradient", "second gradient", "tangent")

ONE_POLICY = {
    "at ties and NaN, PyTorch's forward mode contradicts its own reverse mode": lambda m: (
        m.stage == "tangent"
        and len(m.case.arrays) == 2
        and at(lambda x, y: (x == y) | np.isnan(x) | np.isnan(y), "tangent")(m)
    )
}
NAN_STAYS = {"the slope at NaN is not a number": at(np.isnan, *SLOPES)}
NAN_IN_NAN_OUT = {"NaN in gives NaN out": at(lambda x, y: np.isnan(x + y), "value")}
MIXED = "the mixed derivative of x ** p at p = 0 is 1 / x"

BETTER = {
    **dict.fromkeys(["clamp_max", "clamp_min", "fmax", "fmin"], ONE_POLICY),
    **dict.fromkeys(["max", "maximum", "min", "minimum"], ONE_POLICY),
    **dict.fromkeys(["i0", "special.i1", "special.i1e"], NAN_STAYS),
    **dict.fromkeys(["igamma", "igammac"], NAN_IN_NAN_OUT),
    "clamp": {
        "at NaN, PyTorch's forward mode contradicts its own reverse mode": lambda m: m.stage
        == "tangent"
        and functools.reduce(np.logical_or, map(np.isnan, m.case.arrays))
    },
    "digamma": {"the slope at a pole is infinite": at(is_pole, *SLOPES)},
    "lgamma": {"the curvature at a pole is infinite": at(is_pole, "second gradient")},
    "mvlgamma": {
        "below its domain, rounding beside a pole decides": lambda m: m.stage in SLOPES
        and m.case.args[0] < 0
    },
    "ldexp": {
        "a complex product may overflow just below the limit": lambda m: abs(m.theirs) > 1e307
    },
    "logcumsumexp": {
        "PyTorch's tangent loses half its digits": lambda m: m.stage == "tangent"
        and np.isclose(m.ours, m.theirs, 1e-4, 1e-4)
    },
    "polar": {"a negative magnitude does not flip the slope": at(lambda r, _: r <= 0, *SLOPES)},
    "pow": {
        MIXED: at(lambda x, p: p == 0, "second gradient"),
        "where a tangent's two terms cancel, their last bits decide": lambda m: m.stage == "tangent"
        and abs(m.ours - m.theirs) < 3e-7 * abs(np.power(*operands(m), dtype=complex)),
    },
    "float_power": {MIXED: at(lambda x, p: p == 0, "second gradient")},
    "__rpow__": {MIXED: at(lambda p, x: p == 0, "second gradient")},
    "sigmoid": {
        "exp(-z) need not overflow": at(lambda z: np.real(z) < -80, "value"),
        "complex infinities have no curvature": at(
            lambda z: np.iscomplexobj(z) & ~np.isfinite(z), "second gradient"
        ),
    },
    "special.i0e": {
        "the curvature at its kink is one-sided": at(lambda x: x == 0, "second gradient")
    },
    "special.erfcx": {"no cancellation in the tail": at(lambda x: x > 100, *SLOPES)},
    "special.log_ndtr": {"no cancellation in the tail": at(lambda x: x < -100, *SLOPES)},
}


@pytest.mark.parametrize("name", [*POINTWISE, *SPECIAL, *PREDICATES, *REDUCTIONS])
@pytest.mark.sweep
def test_agrees_with_pytorch(oracle, name):
    oracle.check(name, call=CALLS.get(name), better=BETTER.get(name))
