"""The slopes and curvatures of scipy.special's ufuncs where their textbook formulas fail."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose

import gradsmith as gs


def box_cox(x, power):
    return mp.log(x) if power == 0 else mp.expm1(power * mp.log(x)) / power


def voigt(x, sigma, gamma):
    if sigma == 0:
        return gamma / (mp.pi * (x * x + gamma * gamma))
    z = mp.mpc(x, gamma) / (abs(sigma) * mp.sqrt(2))
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (abs(sigma) * mp.sqrt(2 * mp.pi))


CASES = {
    "exprel": (sp.exprel, lambda x: mp.hyp1f1(1, 2, x), [0, 1e-9, -1, 40, -500]),
    "boxcox": (lambda p: sp.boxcox(3.0, p), lambda p: box_cox(3, p), [0, 1e-10, 1, -1]),
    "boxcox of 0": (lambda p: sp.boxcox(0.0, p), lambda p: -1 / p, [0.5]),
    "boxcox1p": (lambda p: sp.boxcox1p(p + 1, p), lambda p: box_cox(p + 2, p), [0, 1]),
    "inv_boxcox1p": (
        lambda p: sp.inv_boxcox1p(0.7, p),
        lambda p: mp.expm1(0.7 * mp.hyp2f1(1, 1, 2, -0.7 * p)),
        [0, 1, -1],
    ),
    "poch": (lambda z: sp.poch(z, 3), lambda z: z * (z + 1) * (z + 2), [0, -1, -2, -3, -5, 50]),
    "poch of a fraction": (lambda z: sp.poch(z, 0.5), lambda z: mp.rf(z, 0.5), [0, -1, 1]),
    "binom in n": (lambda n: sp.binom(n, 2), lambda n: n * (n - 1) / 2, [0, 1, 2, 300]),
    "binom in k": (lambda k: sp.binom(3, k), lambda k: mp.binomial(3, k), [-2, -1, 0, 3, 4, 6]),
    "zetac": (sp.zetac, lambda s: mp.zeta(s) - 1, [-6, -1, 0, 0.5, 2, 30]),
    "spence": (sp.spence, lambda x: mp.polylog(2, 1 - x).real, [1, 0.5, 3]),
    "si": (lambda x: sp.sici(x)[0], mp.si, [0, 1]),
    "shi": (lambda x: sp.shichi(x)[0], mp.shi, [0, 1]),
    "dawsn": (sp.dawsn, lambda x: x * mp.hyp1f1(1, 1.5, -x * x), [0, 1, -30, 1e4]),
    "voigt in x": (lambda x: sp.voigt_profile(x, 1, 0.5), lambda x: voigt(x, 1, 0.5), [0, 9, 1e3]),
    "voigt in sigma": (lambda s: sp.voigt_profile(1, s, 0.5), lambda s: voigt(1, s, 0.5), [0, 1]),
    "ellipk": (sp.ellipk, mp.ellipk, [0, 1e-9, -1, -50, 0.999]),
    "ellipe": (sp.ellipe, mp.ellipe, [0, -1, -50, 0.999]),
    "ellipkinc": (lambda m: sp.ellipkinc(2, m), lambda m: mp.ellipf(2, m), [0, 0.04, 0.06, -1]),
    "ellipeinc": (lambda m: sp.ellipeinc(1, m), lambda m: mp.ellipe(1, m), [0, 0.06, -1]),
    "legendre": (lambda x: sp.eval_legendre(5, x), lambda x: mp.legendre(5, x), [0, 1, -1]),
    "chebyt": (lambda x: sp.eval_chebyt(2, x), lambda x: 2 * x * x - 1, [0, 1, -1]),
    "lpmv": (lambda x: sp.lpmv(2, 3, x), lambda x: 15 * x * (1 - x * x), [0, 1, -1]),
    "struve": (lambda x: sp.struve(0, x), lambda x: mp.struveh(0, x), [1, 30]),
    "huber": (lambda r: sp.huber(1.0, r), lambda r: r * r / 2, [0]),
    "pseudo_huber": (lambda r: sp.pseudo_huber(2.0, r), lambda r: 4 * mp.hypot(1, r / 2) - 4, [0]),
    "gammaincinv": (lambda q: sp.gammaincinv(1.0, q), lambda q: -mp.log1p(-q), [0.5, 1e-30]),
    "stdtrit": (lambda q: sp.stdtrit(1.0, q), lambda q: -mp.cot(mp.pi * q), [0.5, 0.01]),
    "gammasgn": (lambda x: x * sp.gammasgn(x), lambda x: -x, [-0.5]),
}


@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_agree_with_mpmath(name):
    ours, exact, points = CASES[name]
    slope = gs.func.grad(lambda x: ours(x).sum())
    at = np.array(points, float)
    with mp.workdps(60):
        step = mp.mpf(10) ** -18
        for order, found in enumerate([slope, gs.func.grad(lambda x: slope(x).sum())], 1):
            expected = [float(mp.diff(exact, mp.mpf(x), order, h=step)) for x in points]
            assert_allclose(found(at), expected, rtol=1e-8, atol=1e-14 if 0 in expected else 1e-18)
