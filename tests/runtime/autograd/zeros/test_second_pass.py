"""The pass that follows exact zeros: through fused kernels, past users' code, and at what cost."""

import weakref

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd
from gradsmith.nn import functional as F
from runtime.autograd import engine, trail
from runtime.kernels import buffers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WEIGHT = gs.tensor([[1.0, 2.0, 3.0], [0.5, -1.0, 2.0], [2.0, 0.0, 1.0]]).double()
ROWWISE = {
    "sqrt": lambda x, w: x.sqrt() * w[0],
    "matmul": lambda x, w: (x @ w) * (x @ w),
    "linear": lambda x, w: F.gelu(F.linear(x, w, w[0])),
    "convolution": lambda x, w: F.conv1d(x[:, None], w[:, None, :2], w[0]).sigmoid(),
    "softmax": lambda x, w: (x * w[0]).softmax(1),
    "log_softmax": lambda x, w: (x * w[0]).log_softmax(1),
    "cross_entropy": lambda x, w: F.cross_entropy(x @ w, gs.zeros(len(x)).long(), reduction="none"),
    "logsumexp": lambda x, w: (x * w[0]).logsumexp(1),
    "layer_norm": lambda x, w: F.layer_norm(x, (3,), w[0], w[1], eps=0.0),
    "attention": lambda x, w: F.scaled_dot_product_attention(x[:, None], w[None], w[None]),
    "std": lambda x, w: (x + w[2]).std(1),
    "unit": lambda x, w: x / x.norm(dim=1, keepdim=True) * w[0],
    "prod": lambda x, w: (x * w[0]).prod(1),
    "cumprod": lambda x, w: (x * w[0]).cumprod(1),
    "cdist": gs.cdist,
    "logdet": lambda x, w: gs.diag_embed(x * w[0]).logdet(),
    "amax": lambda x, w: (x * w[0]).amax(1),
    "hardtanh": lambda x, w: F.hardtanh(x.log() * w[0] / 4),
    "fft": lambda x, w: gs.fft.fft(x.log() * w[0]).abs(),
}


def leaf(values):
    return gs.tensor(np.array(values, float), requires_grad=True)


@pytest.mark.parametrize("bad", [0.0, np.nan, np.inf])
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("function", ROWWISE.values(), ids=ROWWISE)
def test_a_row_that_the_loss_ignores_gets_zero_and_spoils_no_weight(function, create_graph, bad):
    w, good = WEIGHT.clone().requires_grad_(), leaf([[1.0, 2.0, 4.0]])
    expected = autograd.grad((function(good, w) ** 2).sum(), [good, w])
    x = leaf([[1.0, 2.0, 4.0], [bad] * 3])
    found = autograd.grad((function(x, w)[0] ** 2).sum(), [x, w], create_graph=create_graph)
    np.testing.assert_allclose(found[0].detach(), [expected[0][0].tolist(), [0, 0, 0]], atol=1e-12)
    np.testing.assert_allclose(found[1].detach(), expected[1], atol=1e-12)


@pytest.mark.parametrize("name", ["sqrt", "matmul", "softmax", "std", "prod", "convolution"])
def test_a_nan_that_the_loss_depends_on_stays(name):
    x = leaf([[1.0, 2.0, 4.0], [np.nan] * 3, [np.nan] * 3])
    ROWWISE[name](x, WEIGHT)[:2].square().sum().backward()
    assert x.grad[1].isnan().all()
    assert x.grad[2].tolist() == [0, 0, 0]


def test_under_strong_zero_a_computed_zero_is_exact_too():
    x = leaf([0.0, 4.0])
    with autograd.strong_zero():
        for function in (lambda x: x.sqrt() ** 2, lambda x: (x * x).sqrt()):
            assert autograd.grad(function(x).sum(), x)[0].tolist() == [0, 1]
            assert autograd.grad(gs.compile(function)(x).sum(), x)[0].tolist() == [0, 1]


def test_under_strong_zero_a_computed_zero_keeps_its_second_derivative():
    x = leaf([0.0, -1.0])
    with autograd.strong_zero():
        loss = x[0].sin() ** 2 + x.sqrt()[:0].sum()
        (slope,) = autograd.grad(loss, x, create_graph=True)
        assert autograd.grad(slope[0], x)[0].tolist() == [2, 0]


@pytest.mark.parametrize("create_graph", [False, True])
def test_users_code_runs_once_and_sees_no_needless_nan(create_graph):
    seen = []

    class Double(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            seen.append(("function", grad.tolist()))
            return 2 * grad

    x, w = leaf([-1.0, 4.0]), leaf(1.0)
    shifted = x + 0
    roots = shifted.sqrt()
    roots.retain_grad()
    roots.register_hook(lambda grad: seen.append(("roots", grad.tolist())) or 3 * grad)
    roots.grad_fn.register_prehook(lambda grads: seen.append(("before", grads[0].tolist())))
    roots.grad_fn.register_hook(lambda grads, _: seen.append(("after", grads[0].tolist())))
    shifted.register_hook(lambda grad: seen.append(("shifted", grad.tolist())))
    w.register_post_accumulate_grad_hook(lambda w: seen.append(("w", w.grad.item())))
    (Double.apply(gs.where(x > 0, roots, 0)).sum() * w).backward(create_graph=create_graph)
    assert seen == [
        ("w", 4),
        ("function", [1, 1]),
        ("roots", [0, 2]),
        ("before", [0, 6]),
        ("after", [0, 1.5]),
        ("shifted", [0, 1.5]),
    ]
    assert (x.grad.tolist(), roots.grad.tolist(), w.grad.item()) == ([0, 1.5], [0, 6], 4)


def test_anomaly_detection_passes_over_the_branch_not_taken():
    x = leaf([-1.0, 4.0])
    with autograd.detect_anomaly():
        gs.where(x > 0, x.sqrt(), 0).sum().backward()
        with pytest.raises(RuntimeError, match="SqrtBackward0"):
            x.sqrt().sum().backward()
    assert x.grad.tolist() == [0, 0.25]


def test_a_checkpoint_and_sorted_accumulation_keep_exact_zeros():
    from gradsmith.utils.checkpoint import checkpoint

    x = leaf([-1.0, 4.0])
    with autograd.sorted_accumulation():
        checkpoint(lambda x: gs.where(x > 0, x.sqrt() * x, x), x).sum().backward()
    assert x.grad.tolist() == [1, 3]


def test_large_arrays_keep_exact_zeros():
    x = leaf(np.tile([-1.0, 4.0], 1 << 19))
    F.relu(x.sqrt().nan_to_num() * 2 - 1).sum().backward()
    np.testing.assert_array_equal(x.grad.reshape(-1, 2).unique(dim=0), [[0, 0.5]])


def test_saved_values_are_freed_as_gradients_pile_up(monkeypatch):
    monkeypatch.setattr(engine, "PILED", 0)
    monkeypatch.setattr(trail, "PILED", 0)
    x, weights = leaf([-1.0, 4.0]), [leaf([1.0, 1.0]) for _ in range(3)]
    y = gs.where(x > 0, x.sqrt(), 1)
    for w in weights:
        last = weakref.ref(y._array)
        y = y * w
    alive = []
    weights[0].register_hook(lambda _: alive.append(last() is not None))
    y.sum().backward()
    assert alive == [False]
    assert x.grad.tolist() == [0, 0.25] and all(w.grad.tolist() == [1, 2] for w in weights)


def test_they_are_kept_while_they_explain_a_zero(monkeypatch):
    monkeypatch.setattr(engine, "PILED", 0)
    monkeypatch.setattr(trail, "PILED", 0)
    x, w = leaf([0.0, 0.0, 4.0]), leaf([1.0, 1.0, 1.0])
    ((x.sqrt() * w * w)[1:] ** 2).sum().backward()
    np.testing.assert_array_equal(x.grad, [0, np.nan, 1])


def test_the_second_pass_over_a_loop_makes_no_whole_array_on_each_turn(monkeypatch):
    x = leaf(np.ones((60, 4)))
    u = gs.where(x > 2, (x - 2).sqrt(), x)
    for i in range(59):
        u[i + 1] = u[i].sin()
    whole = []
    for name in ("zeros", "copy"):

        def counted(*arguments, allocate=getattr(buffers, name)):  # noqa: B008
            array = allocate(*arguments)
            whole.append(array.shape == x.shape)
            return array

        monkeypatch.setattr(buffers, name, counted)
    u[-1].sum().backward()
    assert x.grad.isfinite().all() and 1 <= sum(whole) <= 12


class Root(autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(root := x.abs().sqrt())
        return root

    @staticmethod
    def backward(ctx, grad):
        return grad / (2 * ctx.saved_tensors[0])


def test_a_function_makes_no_nan_of_an_exact_zero_and_keeps_any_other():
    x = gs.tensor([0.0, 4.0], requires_grad=True)
    assert autograd.grad(gs.where(x > 0, Root.apply(x), 0).sum(), x)[0].tolist() == [0, 0.25]
    assert gs.func.jacrev(Root.apply)(x).tolist() == [[np.inf, 0], [0, 0.25]]
    assert autograd.grad((Root.apply(x) ** 2).sum(), x)[0][0].isnan()


def test_a_zero_of_the_data_stays_exact_through_a_long_chain():
    def loss(rate):
        u = rate * np.array([0.0, 1, 4])
        for _ in range(140):
            u = np.roll(u[::-1], 1)
        return np.sqrt(u).sum()

    assert gs.func.grad(loss)(1.0) == 1.5
