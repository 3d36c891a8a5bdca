"""Derivatives that users write by hand: right, or an error."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd, func
from gradsmith.autograd import Function
from gradsmith.autograd.function import once_differentiable


def leaf(values):
    return gs.tensor(np.array(values, float), requires_grad=True)


def function(forward, backward=None, **others):
    methods = {"forward": forward, "backward": backward, **others}
    return type("Mine", (Function,), {k: staticmethod(v) for k, v in methods.items() if v}).apply


class ExpTimes(Function):
    """exp(x) * y * scale, exp(x), the largest index, and a word."""

    @staticmethod
    def forward(x, y, scale=2.0):
        return x.exp() * y * scale, x.exp(), x.argmax(), "word"

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[1], None, output[1])
        ctx.save_for_forward(inputs[1], output[1])
        ctx.scale = inputs[2]

    @staticmethod
    def backward(ctx, product, plain, index, word):
        y, _, exp = ctx.saved_tensors
        return (product * y * ctx.scale + plain) * exp, product * exp * ctx.scale, None

    @staticmethod
    def jvp(ctx, x_t, y_t, _):
        y, exp = ctx.saved_tensors
        return (x_t * y + y_t) * exp * ctx.scale, x_t * exp, None, None


def test_inputs_and_outputs_that_are_saved_give_every_order_in_every_mode():
    inputs = leaf([0.1, 0.5]), leaf(3.0)
    assert autograd.gradcheck(ExpTimes.apply, inputs, check_forward_ad=True)
    assert autograd.gradgradcheck(ExpTimes.apply, inputs, check_fwd_over_rev=True)
    one = gs.tensor(1.0).double()

    def slope(x):
        return func.jvp(lambda x: ExpTimes.apply(x, x, scale=1.0)[0], (x,), (one,))[1]

    assert func.jvp(slope, (one,), (one,))[1].item() == pytest.approx(3 * np.e)
    assert func.grad(slope)(one).item() == pytest.approx(3 * np.e)


def test_the_node_is_named_for_the_function():
    product, _, index, word = ExpTimes.apply(leaf([0.0]), leaf(3.0))
    assert (product.grad_fn.name(), index.requires_grad, word) == (
        "ExpTimesBackward",
        False,
        "word",
    )
    assert product.grad_fn.saved_tensors[0].item() == 3


def test_ctx_takes_any_attribute_and_tells_what_is_needed():
    def forward(ctx, a, b, c):
        assert not gs.is_grad_enabled()
        ctx.shape, ctx.dtype, ctx.saved, ctx.seen = a.shape, a.dtype, "mine", c
        return a.sum() + b

    def backward(ctx, grad):
        ctx.seen.append((ctx.needs_input_grad, ctx.saved))
        return grad.expand(ctx.shape), None, None

    seen = []
    function(forward, backward)(leaf([1.0, 2.0]), gs.tensor(1.0), seen).backward()
    assert seen == [((True, False, False), "mine")]


@pytest.mark.parametrize("materialize", [True, False])
def test_missing_gradients_are_zeros_or_none(materialize):
    def forward(ctx, x):
        outputs = x * 2, x.float(), x * 4
        ctx.mark_non_differentiable(outputs[2])
        ctx.set_materialize_grads(materialize)
        return outputs

    seen = []
    outputs = function(forward, lambda ctx, g, *rest: seen.extend(rest) or 2 * g)(leaf(1.0))
    outputs[0].backward()
    assert not outputs[2].requires_grad
    expected = [(0, gs.float32), (0, gs.float64)] if materialize else [None, None]
    assert [g if g is None else (g.item(), g.dtype) for g in seen] == expected


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: g, "each of the 2 arguments"),
        (lambda ctx, g: (g, None, g), "each of the 2 arguments"),
        (lambda ctx, g: (g, g), "not a tensor"),
        (lambda ctx, g: (g[0], None), r"float64\[2, 3\], got float64\[3\]"),
        (lambda ctx, g: (g.T, None), "invalid gradient"),
        (lambda ctx, g: (g.long(), None), "int64"),
        (lambda ctx, g: (g * 1j, None), "complex128"),
        (lambda ctx, g: (g.numpy(), None), "ndarray"),
        (None, "has no backward"),
    ],
)
def test_returned_gradients_are_checked(backward, message):
    y = function(lambda ctx, x, k: x * k, backward)(leaf(np.ones((2, 3))), 2)
    with pytest.raises(RuntimeError, match=message):
        y.sum().backward()


def test_backward_may_write_to_its_gradient_and_reuse_its_buffer():
    buffer = gs.zeros(2).double()
    double = function(lambda ctx, x: x * 2, lambda ctx, grad: buffer.copy_(grad.mul_(2)))
    a, b, c = leaf([1.0, 1.0]), leaf([1.0, 1.0]), leaf([1.0, 1.0])
    early_a, early_b = a * 1, b * 1
    (c + double(early_a) + 3 * double(early_b)).backward(gs.ones(2))
    assert [t.grad[0].item() for t in (a, b, c)] == [2, 6, 1]


def square_in_place(ctx, x):
    ctx.mark_dirty(x)
    ctx.save_for_backward(x.mul_(x))
    return x


@pytest.mark.parametrize("part", [lambda t: t, lambda t: t[1:]])
def test_a_dirty_input_takes_the_function_s_history(part):
    square = function(
        square_in_place,
        lambda ctx, grad: 2 * grad * ctx.saved_tensors[0].sqrt(),
        jvp=lambda ctx, tangent: tangent.mul_(2 * ctx.saved_tensors[0].sqrt()),
    )

    def program(x):
        base = x * 1
        last, target = base[-1], part(base)
        assert square(target) is target
        return base, last

    assert autograd.gradcheck(program, leaf([1.0, 2.0, 3.0]), check_forward_ad=True)
    assert autograd.gradgradcheck(program, leaf([1.0, 2.0, 3.0]))


def test_a_dirty_leaf_or_an_unmarked_write_is_an_error():
    with pytest.raises(RuntimeError, match="leaf"):
        function(square_in_place)(leaf([2.0]))
    with pytest.raises(RuntimeError, match="mark_dirty"):
        function(lambda ctx, x: x.mul_(2))(leaf([2.0]) * 1)


def test_an_input_that_is_returned_does_not_become_an_untracked_alias():
    x = leaf([1.0, 2.0])
    hidden = x * 1
    same = function(lambda ctx, x: x.view_as(x), lambda ctx, grad: -grad)(hidden)
    same.mul_(5)
    assert hidden.tolist() == [1, 2]
    assert autograd.grad((same + hidden).sum(), x)[0].tolist() == [-4, -4]


def saving(compute):
    return lambda ctx, x: ctx.save_for_backward(compute(x)) or x**3


def stashing(compute):
    return lambda ctx, x: setattr(ctx, "kept", compute(x)) or x**3


def slope(ctx, grad):
    return 3 * grad * ctx.saved_tensors[0] ** 2


def through_numpy(ctx, grad):
    return grad * gs.tensor(3 * ctx.saved_tensors[0].detach().numpy() ** 2)


OUTSIDE_THE_GRAPH = {
    "saved": (saving(lambda x: 3 * x * x), lambda ctx, g: g * ctx.saved_tensors[0]),
    "stashed": (stashing(lambda x: 3 * x * x), lambda ctx, g: g * ctx.kept),
    "in a list": (stashing(lambda x: [3 * x * x]), lambda ctx, g: g * ctx.kept[0]),
    "ndarray": (stashing(lambda x: 3 * x.detach().numpy() ** 2), lambda ctx, g: g * ctx.kept),
    "float": (stashing(lambda x: (3 * x * x).item()), lambda ctx, g: g * ctx.kept),
    "numpy": (saving(lambda x: x), through_numpy),
    "item": (saving(lambda x: x), lambda ctx, g: g * 3 * ctx.saved_tensors[0].item() ** 2),
    "no_grad": (saving(lambda x: x), gs.no_grad()(slope)),
    "once": (saving(lambda x: x), once_differentiable(slope)),
}


@pytest.mark.parametrize("methods", OUTSIDE_THE_GRAPH.values(), ids=OUTSIDE_THE_GRAPH)
def test_what_was_computed_outside_the_graph_refuses_a_second_derivative(methods):
    x = leaf(2.0)
    (first,) = autograd.grad(function(*methods)(x) + x * x, x, create_graph=True)
    assert first.item() == 16
    with pytest.raises(RuntimeError, match="cannot be differentiated twice"):
        autograd.grad(first, x)
    cube = function(*methods, jvp=lambda ctx, tangent: tangent * 12)
    with pytest.raises(RuntimeError, match="cannot be differentiated twice"):
        func.jvp(func.grad(cube), (x,), (gs.ones_like(x),))


def test_a_stashed_input_or_output_keeps_its_history_and_is_guarded():
    def exp(ctx, x):
        ctx.result = x.exp()
        return ctx.result

    assert autograd.gradgradcheck(function(exp, lambda ctx, g: g * ctx.result), leaf([0.3]))
    cube = function(stashing(lambda x: x), lambda ctx, g: 3 * g * ctx.kept**2)
    assert autograd.gradgradcheck(cube, leaf([0.3]))
    hidden = leaf([1.0]) * 1
    y = cube(hidden)
    hidden.add_(1)
    with pytest.raises(RuntimeError, match="in-place"):
        y.backward()


@pytest.mark.parametrize("keep", ["stash", "save"])
def test_a_forward_may_keep_a_graph_of_its_own(keep):
    def forward(ctx, x):
        with gs.enable_grad():
            inner = x.detach().requires_grad_()
            cube = inner**3
        if keep == "save":
            ctx.save_for_backward(inner, cube)
        else:
            ctx.inner, ctx.cube = inner, cube
        return cube.detach()

    def backward(ctx, grad):
        inner, cube = ctx.saved_tensors or (ctx.inner, ctx.cube)
        cube.backward(grad, create_graph=True)
        return inner.grad

    x = leaf(2.0)
    (first,) = autograd.grad(function(forward, backward)(x) + x * x, x, create_graph=True)
    assert first.item() == 16
    with pytest.raises(RuntimeError, match="cannot be differentiated twice"):
        autograd.grad(first, x)


def test_a_saved_leaf_comes_back_as_itself():
    x, seen = leaf([2.0]), []
    function(saving(lambda x: x), lambda ctx, grad: seen.extend(ctx.saved_tensors))(x).backward()
    assert seen[0] is x


def test_a_mask_from_a_saved_input_is_differentiable_twice():
    def backward(ctx, grad):
        grad = grad.clone()
        grad[ctx.saved_tensors[0] < 0] = 0
        return grad

    relu = function(lambda ctx, x: ctx.save_for_backward(x) or x.clamp(min=0), backward)
    assert autograd.gradgradcheck(lambda x: relu(x) ** 3, leaf([-1.0, 2.0]))


def test_saved_tensors_are_freed_and_pass_through_hooks():
    packed = []
    with autograd.graph.saved_tensors_hooks(lambda t: packed.append(t) or t, lambda t: t):
        y = function(saving(lambda x: x), slope)(leaf(2.0))
    y.backward()
    assert len(packed) == 1
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_no_derivative_is_dropped_in_silence():
    x = leaf([1.0])
    with pytest.raises(NotImplementedError, match="no jvp"):
        func.jvp(function(lambda ctx, x: x * 2), (x,), (x,))
    with pytest.raises(TypeError, match="argument of its own"):
        function(lambda ctx, xs: xs[0] * 2)([x])
    with pytest.raises(TypeError, match="tensor or a tuple"):
        function(lambda ctx, x: [x * 2])(x)


def test_a_function_serves_numpy_code():
    cube = function(saving(lambda x: x), slope)
    np.testing.assert_allclose(func.grad(lambda x: cube(x).std())(np.array([1.0, 2.0])), [-1.5, 6])
