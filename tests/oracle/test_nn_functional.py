"""`nn.functional` beside PyTorch's, on the inputs of PyTorch's own operator tests and on ours."""

import re

import numpy as np
import pytest

import gradsmith as gs
import gradsmith.nn.functional as F

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

UNSAMPLED = "affine_grid fold gumbel_softmax leaky_relu_ relu_ rrelu sigmoid tanh".split()
SAMPLED = [
    name for name in F.__all__ if name not in UNSAMPLED and not re.search("dropout|lp_pool", name)
]
PIECEWISE = "celu elu hardshrink hardtanh relu6 selu softshrink".split()
NO_DERIVATIVE = {
    "there is no slope at NaN": lambda m: m.stage != "value" and np.isnan(m.case.args[0]),
    "there is no curvature at a kink": lambda m: m.stage == "second gradient"
    and m.case.args[0] == 0,
}


def is_overwritten(mismatch):
    indices = mismatch.case.args[1]
    return (
        mismatch.stage != "value" and len(np.unique(indices)) < indices.size and mismatch.ours == 0
    )


OVERWRITTEN = {"of the values written to one index, only the last has a gradient": is_overwritten}
BETTER = dict.fromkeys(PIECEWISE, NO_DERIVATIVE) | {f"max_unpool{n}d": OVERWRITTEN for n in "123"}
BETTER["prelu"] = {
    "at the kink, both modes take one side": lambda m: m.stage == "tangent" and m.case.args[0] == 0
}
# PyTorch rounds a constant of the first two's slopes to float32. Attention's samples saturate the
# softmax, whose second derivative then cancels.
SLACK = {"celu": 10, "hardsigmoid": 10, "scaled_dot_product_attention": 5}


def converted(lib, value, leaves):
    """A copy of `value` for `lib`. Tensors keep the order of their axes in memory."""
    if isinstance(value, torch.Tensor):
        array = value.detach().numpy().copy("K")
        tensor = lib.from_numpy(array).requires_grad_(value.requires_grad)
        if value.requires_grad:
            leaves.append(tensor)
        return tensor
    if isinstance(value, torch.dtype):
        return getattr(lib, str(value).removeprefix("torch."))
    if isinstance(value, dict):
        return {key: converted(lib, item, leaves) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [converted(lib, item, leaves) for item in value]
    return value


def pulled_back(lib, outputs, leaves, create_graph):
    rng = np.random.default_rng(0)
    seeds = [lib.tensor(np.asarray(rng.normal(size=tuple(y.shape)))).to(y.dtype) for y in outputs]
    pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad]
    grads = [None] * len(leaves)
    if pairs:
        roots, seeds = zip(*pairs, strict=True)
        grads = lib.autograd.grad(
            roots, leaves, seeds, retain_graph=True, create_graph=create_graph, allow_unused=True
        )
    return [
        lib.zeros_like(x) if grad is None else grad for grad, x in zip(grads, leaves, strict=True)
    ]


def results(lib, name, args, kwargs, order):
    leaves = []
    args, kwargs = converted(lib, (args, kwargs), leaves)
    if kwargs.get("inplace"):
        args[0] = args[0].clone()
    outputs = getattr(lib.nn.functional, name)(*args, **kwargs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    # Running statistics and renormalised embeddings are results too.
    stages = {"value": outputs, "arguments": [x for x in args if isinstance(x, lib.Tensor)]}
    if leaves and order >= 1:
        stages["gradient"] = pulled_back(lib, outputs, leaves, False)
    if leaves and order >= 2:
        stages["recorded gradient"] = pulled_back(lib, outputs, leaves, True)
        stages["second gradient"] = pulled_back(lib, stages["recorded gradient"], leaves, False)
    return {
        key: [np.array(t.detach().clone().numpy()) for t in tensors]
        for key, tensors in stages.items()
    }


def assert_same(got, expected, label):
    single = any(a.dtype == np.float32 for arrays in expected.values() for a in arrays)
    tolerance = 1e-3 if single else 1e-7
    for stage, arrays in expected.items():
        for ours, theirs in zip(got[stage], arrays, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"{stage} of {label}"
            finite = np.isfinite(theirs)
            if "gradient" in stage:  # Where PyTorch's is not finite, ours may be better.
                ours, theirs = ours[finite], theirs[finite]
            scale = max(1, np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            np.testing.assert_allclose(
                ours, theirs, tolerance, tolerance * scale / 10, err_msg=f"{stage} of {label}"
            )


def agree(name, *args, order=2, **kwargs):
    expected = results(torch, name, args, kwargs, order)
    assert_same(results(gs, name, args, kwargs, order), expected, f"{name} with {kwargs}")


def leaf(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape), requires_grad=True)


def call_of(name):
    def call(lib, first, *args, **kwargs):
        if name in ("embedding", "embedding_bag"):  # Their samples list the weight first.
            first, args = args[0], (first, *args[1:])
        if kwargs.get("inplace"):
            first = first.clone()
        if name == "ctc_loss":  # PyTorch's gradient is right only behind a log_softmax.
            first = first.log_softmax(-1)
        if "distance_function" in kwargs:
            kwargs["distance_function"] = lambda a, b: (a - b).abs().sum(-1)
        return getattr(lib.nn.functional, name)(first, *args, **kwargs)

    return call


def is_left_out(name, case):
    return case.kwargs.get("dropout_p") or (
        name == "grid_sample" and case.kwargs["mode"] == "bicubic"
    )


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.sweep
def test_agrees_with_pytorch(oracle, name):
    oracle.check(
        name if name in ("softmax", "log_softmax") else f"nn.functional.{name}",
        call=call_of(name),
        leave_out=lambda case: is_left_out(name, case),
        dtypes=["int64"] if name == "one_hot" else ["float64", "float32"],
        better=BETTER.get(name),
        slack=SLACK.get(name, 1),
    )


ACTIVATIONS = "relu relu6 leaky_relu elu selu celu silu mish hardtanh hardsigmoid hardswish".split()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_in_place_and_at_their_kinks(name):
    x = torch.tensor([-7.0, -3, -1, 0, 0.5, 1, 3, 6, 7], requires_grad=True)
    agree(name, x, order=1)
    agree(name, x, order=1, inplace=True)


@pytest.mark.parametrize(
    "name", [*ACTIVATIONS, "softplus", "logsigmoid", "softsign", "softshrink", "hardshrink"]
)
def test_activations_of_infinities_and_nan(name):
    agree(name, torch.tensor([-np.inf, -1e30, np.nan, 1e30, np.inf]), order=0)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
@pytest.mark.parametrize("factor", [0.3, 1.05, 1.7, 2.05])
def test_interpolate_by_factors_that_do_not_give_whole_sizes(mode, factor):
    # Where the size stays the same, PyTorch's gradient is not the transpose of its own value.
    options = {"scale_factor": factor, "mode": mode, "order": int(factor != 1.05)}
    agree("interpolate", leaf(1, 2, 7, 10), **options)
    if mode.startswith("bi"):
        agree("interpolate", leaf(1, 2, 7, 10), antialias=True, **options)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy_with_smoothing_weights_and_ignored_pixels(reduction):
    labels, weight = torch.tensor([[0, 2], [1, 2], [3, 0]]), leaf(4).detach().exp()
    options = {"reduction": reduction, "label_smoothing": 0.2}
    agree("cross_entropy", leaf(3, 4, 2), labels, weight, ignore_index=2, **options)
    agree("cross_entropy", leaf(3, 4, 2), leaf(3, 4, 2, seed=1), weight, **options)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("linear", [leaf(0, 3), leaf(2, 3), leaf(2)]),
        ("linear", [leaf(2, 0), leaf(2, 0), leaf(2)]),
        ("conv2d", [leaf(0, 2, 4, 4), leaf(3, 2, 2, 2), leaf(3)]),
        ("conv_transpose1d", [leaf(0, 2, 4), leaf(2, 3, 2)]),
        ("max_pool2d", [leaf(0, 2, 4, 4), 2]),
        ("avg_pool2d", [leaf(0, 2, 4, 4), 2]),
        ("adaptive_avg_pool1d", [leaf(0, 2, 5), 3]),
        ("layer_norm", [leaf(0, 3), [3], leaf(3), leaf(3)]),
        ("gelu", [leaf(0, 3)]),
        ("softmax", [leaf(3, 0), 1]),
        ("embedding", [torch.zeros(0, dtype=torch.int64), leaf(3, 2)]),
        ("cross_entropy", [leaf(0, 3), torch.zeros(0, dtype=torch.int64)]),
        ("cross_entropy", [leaf(2, 3), torch.tensor([-100, -100])]),
        ("scaled_dot_product_attention", [leaf(2, 3, 4), leaf(2, 0, 4), leaf(2, 0, 4)]),
        ("scaled_dot_product_attention", [leaf(0, 3, 4), leaf(0, 2, 4), leaf(0, 2, 4)]),
    ],
)
def test_empty_inputs(name, args):
    agree(name, *args, order=1)


def test_attention_with_a_learnt_bias_shared_keys_and_a_query_that_sees_nothing():
    bias = leaf(3, 5).detach()
    bias[1] = -np.inf
    operands = leaf(2, 2, 3, 4), leaf(2, 1, 5, 4, seed=1), leaf(1, 5, 6, seed=2)
    agree("scaled_dot_product_attention", *operands, bias.requires_grad_())


def test_complex_linear_and_convolution():
    def wave(*shape):
        return torch.complex(leaf(*shape), leaf(*shape, seed=1)).detach().requires_grad_()

    agree("linear", wave(2, 2, 3), wave(4, 3), wave(4))
    agree("conv1d", wave(2, 2, 5), wave(3, 2, 2), wave(3))
    agree("conv_transpose1d", wave(2, 3, 5), wave(3, 2, 2), stride=2)


def test_functions_without_pytorch_samples():
    agree("lp_pool2d", leaf(1, 2, 5, 5), 2, 2, ceil_mode=True)
    agree("linear", leaf(2, 3), leaf(4, 3), leaf(1))
    agree("fold", leaf(2, 8, 6), (3, 4), 2)
    agree("dropout1d", leaf(2, 3, 4), training=False)
    agree("rrelu", leaf(5))
    for align_corners in (False, True):
        agree("affine_grid", leaf(2, 2, 3), (2, 1, 3, 4), align_corners)
        agree("affine_grid", leaf(1, 3, 4), (1, 1, 2, 3, 4), align_corners)
