"""A tensor that a Function uses without being given it never loses its derivative in silence."""

import pytest

import gradsmith as gs
from gradsmith import autograd
from gradsmith.autograd import forward_ad


def function_of(forward, backward=lambda grad: grad):
    methods = {
        "forward": staticmethod(lambda ctx, x: forward(x)),
        "backward": staticmethod(lambda ctx, grad: backward(grad)),
        "jvp": staticmethod(lambda ctx, tangent: tangent),
    }
    return type("Mine", (autograd.Function,), methods).apply


def assigned(x, w):
    result = x.clone()
    result[...] = w
    return result


def recorded(x, w):
    with gs.enable_grad():
        return x.detach() * w


USES = {
    "compiled": lambda x, w: gs.compile(gs.mul)(x, w),
    "operator": lambda x, w: x * w,
    "promoted": lambda x, w: x.double() + w,
    "view": lambda x, w: x + w[:1],
    "list": lambda x, w: gs.stack([x, w]).sum(0),
    "several": lambda x, w: x + w.sort().values,
    "in place": lambda x, w: x.clone().add_(w),
    "assigned": assigned,
    "recorded": recorded,
    "returned": lambda x, w: w,
    "nested": lambda x, w: x + function_of(lambda y: y * 2)(w),
}


@pytest.mark.parametrize("x_needs_grad", [True, False])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_wanted_gradient_is_an_error(use, x_needs_grad):
    x, w = gs.ones(2, requires_grad=x_needs_grad), gs.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="Mine.forward uses .* not one of its arguments"):
        (function_of(lambda x: use(x, w))(x) + w).sum().backward()


def test_a_gradient_that_is_not_wanted_or_is_cut_is_no_error():
    x, w = gs.ones(2, requires_grad=True), gs.full((2,), 3.0, requires_grad=True)
    y = function_of(lambda x: x * w, lambda grad: grad * w)(x)
    assert autograd.grad(y.sum(), x)[0].tolist() == [3, 3]
    function_of(lambda x: x * w.detach() * len(w))(x).sum().backward()
    assert w.grad is None


def test_a_backward_may_add_the_gradient_by_itself():
    x, w = gs.full((2,), 2.0, requires_grad=True), gs.ones(2, requires_grad=True)

    def backward(grad):
        with gs.enable_grad():
            (x.detach() * w).backward(grad)
        return grad * w

    scaled = function_of(lambda x: x * w, backward)
    for total in (2, 4):
        scaled(x).sum().backward()
        assert w.grad.tolist() == [total, total]
    with pytest.raises(RuntimeError, match="arguments"):
        autograd.grad((scaled(x) + w).sum(), w)


def test_a_tangent_is_an_error():
    with forward_ad.dual_level():
        x, w = (forward_ad.make_dual(gs.ones(2), gs.ones(2)) for _ in range(2))
        for argument in (x, gs.ones(2)):
            with pytest.raises(RuntimeError, match="has a tangent"):
                function_of(lambda x: x * w)(argument)


@pytest.mark.filterwarnings("ignore:.*eager")
@pytest.mark.parametrize("wrap", [lambda f: f, gs.compile], ids=["eager", "compiled"])
def test_a_transform_s_variable_is_an_error(wrap):
    def loss(w):
        return (function_of(lambda x: x * w)(gs.ones(2)) + w).sum()

    with pytest.raises(RuntimeError, match="arguments"):
        gs.func.grad(wrap(loss))(gs.ones(2))
