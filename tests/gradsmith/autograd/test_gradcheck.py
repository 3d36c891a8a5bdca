"""The checker must pass right rules and catch planted wrong ones."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith.autograd import Function, GradcheckError, forward_ad, gradcheck, gradgradcheck

MATRIX = gs.tensor([[1.0, 2.0], [3.0, 5.0]]).double()


def leaf(values):
    return gs.tensor(np.array(values), requires_grad=True)


def planted(forward, backward, jvp=None):
    class Planted(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

    Planted.backward = staticmethod(lambda ctx, grad: backward(grad, *ctx.saved_tensors))
    Planted.jvp = staticmethod(lambda ctx, tangent: jvp(tangent, *ctx.saved_tensors))
    return Planted.apply


WRONG = {
    "factor": planted(gs.sin, lambda g, x: 1.01 * g * x.cos()),
    "transpose": planted(lambda x: MATRIX @ x, lambda g, x: MATRIX @ g),
    "ignores its gradient": planted(lambda x: (x * x).sum(), lambda g, x: 2 * x),
    "squares its gradient": planted(lambda x: 2 * x, lambda g, x: 2 * g * g),
    "none": planted(gs.sin, lambda g, x: None),
    "nan": planted(gs.sin, lambda g, x: g * np.nan),
    "detached": lambda x: x.detach().sin(),
    "second output": lambda x: (x.sin(), x * x.detach()),
}


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize("function", WRONG.values(), ids=WRONG)
def test_a_wrong_rule_is_caught(function, fast_mode):
    x = leaf([0.3, 0.8])
    with pytest.raises(GradcheckError, match="mismatch for output"):
        gradcheck(function, x, fast_mode=fast_mode)
    assert gradcheck(function, x, raise_exception=False) is False
    assert (x.tolist(), x.grad) == ([0.3, 0.8], None)


@pytest.mark.parametrize("fast_mode", [False, True])
def test_right_rules_pass(fast_mode):
    def function(x, k, z, empty):
        return (x @ x.T) * k, x.argmax(), (z * z.conj() + z * x[0]).exp(), z.abs(), empty * 2

    inputs = leaf([[0.1, 0.2], [0.3, 0.5]]), 3, leaf([0.2 + 0.5j, -0.3j]), leaf([])
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=fast_mode)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=fast_mode)


def test_a_missing_conjugate_is_caught():
    z = leaf([0.2 + 0.5j])
    assert gradcheck(planted(lambda z: z * z, lambda g, z: 2 * g * z.conj()), z)
    assert not gradcheck(planted(lambda z: z * z, lambda g, z: 2 * g * z), z, raise_exception=False)


def test_a_wrong_tangent_is_caught_only_when_asked_for():
    function = planted(gs.sin, lambda g, x: g * x.cos(), lambda t, x: t * x.sin())
    assert gradcheck(function, leaf([0.3]))
    with pytest.raises(GradcheckError, match="Forward-mode"):
        gradcheck(function, leaf([0.3]), check_forward_ad=True)


def test_a_wrong_second_derivative_is_caught():
    cos = planted(gs.cos, lambda g, x: g * x.sin())
    sin = planted(gs.sin, lambda g, x: g * cos(x))
    assert gradcheck(sin, leaf([0.3]))
    assert not gradgradcheck(sin, leaf([0.3]), raise_exception=False)


def test_a_backward_that_varies_is_caught():
    rng = np.random.default_rng(0)
    noisy = planted(lambda x: x * 1, lambda g, x: g * (1 + 1e-9 * rng.normal()))
    with pytest.raises(GradcheckError, match="not reentrant"):
        gradcheck(noisy, leaf([0.3]))
    assert gradcheck(noisy, leaf([0.3]), nondet_tol=1e-6)


def test_inputs_may_be_reached_through_a_closure():
    layer = gs.nn.Linear(2, 2).double()
    assert gradcheck(lambda *_: layer(MATRIX).tanh(), tuple(layer.parameters()))


def test_a_check_that_could_not_fail_is_refused():
    with pytest.raises(ValueError, match="require grad"):
        gradcheck(gs.sin, MATRIX)
    with pytest.raises(ValueError, match="no floating-point tensor"):
        gradcheck(gs.argmax, leaf([0.3]))
    with forward_ad.dual_level(), pytest.raises(TypeError, match="plain tensor"):
        gradcheck(gs.sin, forward_ad.make_dual(leaf([0.3]), leaf([1.0])))
    with pytest.warns(UserWarning, match="double precision"):
        gradcheck(gs.sin, gs.ones(1, requires_grad=True), eps=1e-2)
