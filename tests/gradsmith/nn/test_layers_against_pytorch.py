"""Every layer has PyTorch's signature, keys, initial distribution, values and gradients."""

import inspect
import re
import warnings

import numpy as np
import pytest

import gradsmith as gs

torch = pytest.importorskip("torch")

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape)


def unit(*shape):
    return rng.uniform(0.1, 0.9, size=shape)


class Case:
    def __init__(self, name, *args, **options):
        self.name, self.args, self.options = name, args, options

    def on(self, *inputs, **named):
        self.inputs, self.named = inputs, named
        return self

    def build(self, lib):
        args, options = convert(lib, (self.args, self.options), None)
        return getattr(lib.nn, self.name)(*args, **options)


class Fixed:
    """An input that is not differentiated."""

    def __init__(self, array):
        self.array = array


def convert(lib, value, leaves):
    if isinstance(value, Fixed):
        return lib.tensor(value.array)
    if isinstance(value, np.ndarray):
        tensor = lib.tensor(value)
        if leaves is not None and value.dtype.kind == "f":
            leaves.append(tensor.requires_grad_())
        return tensor
    if isinstance(value, tuple):
        return tuple(convert(lib, item, leaves) for item in value)
    if isinstance(value, dict):
        return {key: convert(lib, item, leaves) for key, item in value.items()}
    return value


def flat(value):
    if isinstance(value, tuple):
        return [leaf for item in value for leaf in flat(item)]
    return [] if value is None else [value]


def observe(lib, case, layer):
    """Outputs in training, gradients, the state that is left, and outputs in inference."""
    leaves, cotangents = [], np.random.default_rng(1)
    inputs, named = convert(lib, (case.inputs, case.named), leaves)
    outputs = flat(layer(*inputs, **named))
    floats = [y for y in outputs if y.requires_grad]
    sum((y * lib.tensor(cotangents.normal(size=tuple(y.shape)))).sum() for y in floats).backward()
    grads = [t.grad for t in (*leaves, *layer.parameters())]
    with lib.no_grad():
        later = flat(layer.eval()(*inputs, **named))
    return [t.detach().numpy() for t in (*outputs, *grads, *layer.state_dict().values(), *later)]


ROWS, LINES, IMAGES, VOLUMES = (
    normal(5, 4),
    normal(3, 4, 7),
    normal(2, 4, 6, 7),
    normal(2, 4, 4, 5, 4),
)
BY_AXES = {1: LINES, 2: IMAGES, 3: VOLUMES}
LABELS, SIGNS = np.array([0, 3, 1, 1, 2]), Fixed(np.array([1.0, -1, -1, 1, -1]))
SOURCE, TARGET = normal(5, 3, 8), normal(4, 3, 8)
PADDING = np.arange(5) >= np.array([[5], [2], [4]])
CAUSAL = np.triu(np.ones((5, 5), dtype=bool), 1)
BAGS = np.array([[0, 2, 2], [4, 1, 0]])

PLAIN = "ReLU ReLU6 LeakyReLU ELU CELU SELU GELU SiLU Mish GLU Sigmoid LogSigmoid Tanh Softplus "
PLAIN += "Softsign Hardsigmoid Hardswish Hardtanh Hardshrink Softshrink Tanhshrink Softmax2d PReLU "
PLAIN += "Identity Flatten"

CASES = [
    *(Case(name).on(3 * IMAGES[..., :6]) for name in PLAIN.split()),
    *(Case(name, dim=1).on(LINES) for name in ("Softmax", "Softmin", "LogSoftmax")),
    *(Case(name, 0.0).on(LINES) for name in ("Dropout", "Dropout1d", "AlphaDropout")),
    Case("Dropout2d", 1.0).on(IMAGES),
    Case("Dropout3d", 0.0).on(VOLUMES),
    Case("FeatureAlphaDropout", 0.0).on(IMAGES),
    Case("RReLU", 0.2, 0.2).on(ROWS),
    Case("LeakyReLU", 0.3).on(ROWS),
    Case("GELU", "tanh").on(ROWS),
    Case("Softplus", 2, 1).on(ROWS),
    Case("Threshold", 0.1, 5).on(ROWS),
    Case("PReLU", 4, 0.1).on(IMAGES),
    Case("Unflatten", 1, (2, -1)).on(ROWS),
    Case("PixelShuffle", 2).on(IMAGES),
    Case("PixelUnshuffle", 2).on(IMAGES[..., :6]),
    Case("Unfold", 2, 1, 1, 2).on(IMAGES),
    Case("Fold", (2, 8), 2).on(LINES),
    Case("Upsample", scale_factor=2).on(IMAGES),
    Case("Upsample", (5, 9), mode="bilinear").on(IMAGES),
    Case("UpsamplingNearest2d", scale_factor=2).on(IMAGES),
    Case("UpsamplingBilinear2d", (8, 9)).on(IMAGES),
    Case("ZeroPad2d", (1, 0, 2, 1)).on(IMAGES),
    Case("Linear", 7, 3).on(LINES),
    Case("Linear", 4, 3, bias=False).on(ROWS),
    Case("Bilinear", 4, 2, 3).on(ROWS, normal(5, 2)),
    Case("Embedding", 5, 3, padding_idx=-1).on(BAGS),
    Case("Embedding", 5, 3, max_norm=1.0, scale_grad_by_freq=True).on(BAGS),
    Case("EmbeddingBag", 5, 3).on(BAGS),
    Case("EmbeddingBag", 5, 3, mode="sum", padding_idx=2).on(BAGS.ravel(), np.array([0, 2])),
    Case("Conv1d", 4, 2, 4, padding="same", padding_mode="circular").on(LINES[0]),
    Case("Conv2d", 4, 2, (2, 3), padding="same", dilation=(1, 2)).on(IMAGES),
    Case("Conv2d", 4, 2, 3, padding=(1, 2), padding_mode="reflect", bias=False).on(IMAGES),
    Case("Conv2d", 4, 2, 3, padding="valid", padding_mode="replicate").on(IMAGES),
    Case("ConvTranspose2d", 4, 2, 3, 3, 1).on(IMAGES, output_size=(2, 2, 18, 20)),
    Case("MaxPool2d", 3, 2, 1, return_indices=True, ceil_mode=True).on(IMAGES),
    Case("MaxUnpool1d", 2).on(normal(1, 1, 2), np.array([[[1, 2]]]), output_size=(5,)),
    Case("MaxUnpool2d", 2).on(normal(1, 1, 1, 2), np.array([[[[4, 3]]]])),
    Case("AvgPool2d", 3, 2, 1, True, False).on(IMAGES),
    Case("AvgPool2d", 2, divisor_override=3).on(IMAGES),
    Case("LPPool1d", 2, 3).on(LINES),
    Case("LPPool2d", 2, 3, 2).on(IMAGES),
    Case("BatchNorm1d", 4, momentum=None).on(ROWS),
    Case("BatchNorm2d", 4, affine=False, track_running_stats=False).on(IMAGES),
    Case("BatchNorm2d", 4, bias=False).on(IMAGES),
    Case("InstanceNorm2d", 4, affine=True, track_running_stats=True).on(IMAGES),
    Case("InstanceNorm1d", 4).on(LINES[0]),
    Case("LayerNorm", 7).on(LINES),
    Case("LayerNorm", [4, 7], 0.1, bias=False).on(LINES),
    Case("RMSNorm", 7).on(LINES),
    Case("GroupNorm", 2, 4).on(IMAGES),
    Case("LocalResponseNorm", 3, 0.1).on(IMAGES),
    *(Case(f"{name}Loss").on(ROWS, unit(5, 4)) for name in ("L1", "MSE", "SmoothL1", "Huber")),
    Case("MSELoss", False).on(ROWS, unit(5, 4)),
    Case("L1Loss", reduce=False).on(input=ROWS, target=unit(5, 4)),
    Case("CrossEntropyLoss", unit(4), ignore_index=1, label_smoothing=0.1).on(ROWS, LABELS),
    Case("NLLLoss", reduction="none").on(ROWS, LABELS),
    Case("BCELoss", unit(4)).on(unit(5, 4), Fixed(unit(5, 4))),
    Case("BCEWithLogitsLoss", pos_weight=unit(4)).on(ROWS, Fixed(unit(5, 4))),
    Case("KLDivLoss", reduction="batchmean").on(ROWS, unit(5, 4)),
    Case("PoissonNLLLoss").on(ROWS, unit(5, 4)),
    Case("GaussianNLLLoss", full=True).on(ROWS, normal(5, 4), unit(5, 4)),
    Case("MarginRankingLoss", 0.5).on(normal(5), normal(5), SIGNS),
    Case("HingeEmbeddingLoss").on(normal(5), SIGNS),
    Case("CosineEmbeddingLoss").on(ROWS, normal(5, 4), SIGNS),
    Case("TripletMarginLoss", swap=True).on(ROWS, normal(5, 4), normal(5, 4)),
    Case("SoftMarginLoss").on(normal(5), SIGNS),
    Case("MultiMarginLoss", 2).on(ROWS, LABELS),
    Case("MultiLabelSoftMarginLoss").on(ROWS, Fixed(unit(5, 4).round())),
    Case("CosineSimilarity").on(ROWS, normal(5, 4)),
    Case("PairwiseDistance", 3).on(ROWS, normal(5, 4)),
    Case("RNNCell", 4, 3, nonlinearity="relu").on(ROWS, normal(5, 3)),
    Case("GRUCell", 4, 3, bias=False).on(ROWS[0]),
    Case("LSTMCell", 4, 3).on(ROWS, (normal(5, 3), normal(5, 3))),
    Case("RNN", 7, 3, 2, "relu", False, True).on(LINES),
    Case("RNN", 4, 3, bidirectional=True).on(ROWS, normal(2, 3)),
    Case("GRU", 7, 3, 2, bidirectional=True, batch_first=True).on(LINES, normal(4, 3, 3)),
    Case("LSTM", 7, 3, 2).on(LINES),
    Case("LSTM", 7, 3, 2, dropout=1.0).on(LINES),
    Case("LSTM", 7, 3, 2, bidirectional=True, proj_size=2).on(
        LINES, (normal(4, 4, 2), normal(4, 4, 3))
    ),
    Case("MultiheadAttention", 8, 2).on(TARGET, SOURCE, SOURCE, PADDING),
    Case("MultiheadAttention", 8, 4, bias=False).on(
        SOURCE[:, 0], SOURCE[:, 1], SOURCE[:, 2], PADDING[1], True, CAUSAL, False
    ),
    Case("MultiheadAttention", 8, 2, add_bias_kv=True, add_zero_attn=True, kdim=3, vdim=2).on(
        TARGET, normal(5, 3, 3), normal(5, 3, 2), attn_mask=normal(6, 4, 5)
    ),
    Case("MultiheadAttention", 8, 2, batch_first=True).on(
        TARGET, TARGET, TARGET, need_weights=False
    ),
    Case("TransformerEncoderLayer", 8, 2, 6, 0.0).on(SOURCE, CAUSAL, is_causal=True),
    Case("TransformerEncoderLayer", 8, 2, 6, 0.0, "gelu", norm_first=True).on(
        SOURCE, CAUSAL, PADDING
    ),
    Case("TransformerDecoderLayer", 8, 2, 6, 0.0, norm_first=True, bias=False).on(
        SOURCE, TARGET, CAUSAL, tgt_key_padding_mask=PADDING
    ),
    Case("Transformer", 8, 2, 2, 2, 6, 0.0).on(TARGET, SOURCE, tgt_mask=CAUSAL),
    # The decoder sees the encoder's padded positions, which PyTorch zeroes in some inference.
    *(
        Case("Transformer", 8, heads, 2, 1, 6, 0.0, batch_first=True).on(
            SOURCE.swapaxes(0, 1).copy(), TARGET.swapaxes(0, 1).copy(), src_key_padding_mask=mask
        )
        for heads, mask in [(2, PADDING), (1, PADDING), (2, PADDING[:, ::-1].copy())]
    ),
]
for axes, x in BY_AXES.items():
    CASES += [
        Case(f"Conv{axes}d", 4, 6, 2, 2, 1, 2, 2).on(x),
        Case(f"ConvTranspose{axes}d", 4, 6, 3, 2, 1, 1, 2, True, 2).on(x),
        Case(f"ConstantPad{axes}d", 1, 2.5).on(x),
        *(Case(f"{kind}Norm{axes}d", 4).on(x) for kind in ("Batch", "Instance")),
        *(
            Case(f"{kind}{axes}d", 2).on(x)
            for kind in ("MaxPool", "AvgPool", "AdaptiveAvgPool", "AdaptiveMaxPool")
        ),
        *(
            Case(f"{kind}Pad{axes}d", 2).on(x)
            for kind in ("Zero", "Reflection", "Replication", "Circular")
        ),
    ]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_gradients_and_state_agree(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs, ours = case.build(torch).double(), case.build(gs).double()
        assert list(ours.state_dict()) == list(theirs.state_dict())
        assert [n for n, _ in ours.named_modules()] == [n for n, _ in theirs.named_modules()]
        values = np.random.default_rng(2)
        for parameter in theirs.parameters():
            parameter.data = torch.tensor(values.normal(0, 0.5, parameter.shape))
        ours.load_state_dict({k: gs.tensor(t.numpy()) for k, t in theirs.state_dict().items()})
        expected = observe(torch, case, theirs)
        got = observe(gs, case, ours)
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-9, strict=True)


WEIGHTED = r"Linear|Bilinear|Conv|(Batch|Instance|Layer|Group|RMS)Norm|RNN|LSTM|GRU|Embedding$"


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if re.match(WEIGHTED, case.name)],
    ids=lambda case: case.name,
)
def test_layers_with_weights_print_alike(case):
    assert repr(case.build(gs)) == repr(case.build(torch))


def public_classes():
    for namespace in ("nn", "optim", "optim.lr_scheduler"):
        ours, theirs = gs, torch
        for part in namespace.split("."):
            ours, theirs = getattr(ours, part), getattr(theirs, part)
        for name in ours.__all__:
            variadic = name in ("Module", "Parameter", "RNN", "LSTM", "GRU", "RNNCellBase")
            if inspect.isclass(getattr(ours, name)) and not variadic:
                yield pytest.param(getattr(ours, name), getattr(theirs, name), id=name)


def arguments(cls):
    return [
        (p.name, p.kind, getattr(p.default, "__name__", p.default))
        for p in inspect.signature(cls).parameters.values()
        if p.name not in ("args", "kwargs", "min_value", "max_value")
    ]


@pytest.mark.parametrize(("ours", "theirs"), list(public_classes()))
def test_arguments_have_the_same_names_order_and_defaults(ours, theirs):
    assert arguments(ours) == arguments(theirs)


def assert_same_distribution(ours, theirs, name):
    """The two-sample Kolmogorov-Smirnov test, at a level of about 1e-6."""
    a, b = np.sort(ours.detach().numpy().ravel()), np.sort(theirs.detach().numpy().ravel())
    points = np.concatenate([a, b])
    gap = np.abs(np.searchsorted(a, points, "right") - np.searchsorted(b, points, "right")).max()
    assert gap <= 3.8 * np.sqrt(a.size), name
    assert (a.std() == 0) == (b.std() == 0), name
    assert a.std() == pytest.approx(b.std(), rel=6 / np.sqrt(a.size)), name


@pytest.mark.parametrize(
    "case",
    [
        Case("Linear", 30, 900),
        Case("Bilinear", 9, 4, 900),
        Case("Embedding", 10, 900, padding_idx=3),
        Case("Conv2d", 12, 900, 3, groups=3),
        Case("ConvTranspose1d", 12, 900, 3, groups=3),
        Case("BatchNorm1d", 900),
        Case("LayerNorm", 900),
        Case("PReLU", 900),
        Case("GRUCell", 9, 300),
        Case("LSTM", 9, 200, proj_size=20),
        Case("MultiheadAttention", 300, 2, add_bias_kv=True, kdim=20),
        Case("TransformerEncoderLayer", 200, 2, 400),
        Case("Transformer", 200, 2, 1, 1, 400),
    ],
    ids=lambda case: case.name,
)
@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_layers_start_from_the_same_distributions(case):
    gs.manual_seed(0)
    torch.manual_seed(1)
    ours, theirs = case.build(gs).state_dict(), case.build(torch).state_dict()
    for name, tensor in theirs.items():
        assert ours[name].numpy().dtype == tensor.numpy().dtype
        assert_same_distribution(ours[name], tensor, name)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform_", (-1, 3)),
        ("normal_", (1, 2)),
        ("trunc_normal_", (0.5, 2, -1, 3)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (5**0.5,)),
        ("kaiming_normal_", (0, "fan_out", "tanh")),
        ("orthogonal_", (3,)),
        ("dirac_", (2,)),
    ],
)
def test_initialisers_draw_from_the_same_distributions(name, args):
    gs.manual_seed(0)
    torch.manual_seed(1)
    drawn = [getattr(lib.nn.init, name)(lib.empty(60, 20, 3, 4), *args) for lib in (gs, torch)]
    assert_same_distribution(*drawn, name)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_packed_sequences_agree(kind):
    weights = getattr(torch.nn, kind)(7, 3, 2, bidirectional=True).double().state_dict()
    first, results = normal(4, 3, 3), []
    for lib in (gs, torch):
        layer, rnn = getattr(lib.nn, kind)(7, 3, 2, bidirectional=True).double(), lib.nn.utils.rnn
        layer.load_state_dict({key: lib.tensor(w.numpy()) for key, w in weights.items()})
        x, h = lib.tensor(LINES, requires_grad=True), lib.tensor(first)
        packed = rnn.pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
        output, last = layer(packed, (h, 2 * h) if kind == "LSTM" else h)
        padded, lengths = rnn.pad_packed_sequence(output, True, -1.0, total_length=5)
        (padded.sin().sum() + last[0].cos().sum()).backward()
        results.append(
            [*packed, padded, lengths, last[0], last[1], x.grad, layer.weight_hh_l1.grad]
        )
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), atol=1e-12, strict=True)


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize(
    "case",
    [Case("Linear", 4, 3).on(ROWS), Case("ConvTranspose1d", 4, 2, 3).on(LINES)],
    ids=lambda case: case.name,
)
def test_normalised_weights_agree(name, case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ours, theirs = (
            getattr(lib.nn.utils, name)(case.build(lib)).double() for lib in (gs, torch)
        )
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({k: gs.tensor(t.numpy()) for k, t in theirs.state_dict().items()})
    for a, b in zip(observe(gs, case, ours), observe(torch, case, theirs), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-12)
