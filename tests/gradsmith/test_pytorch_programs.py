"""Whole programs in PyTorch's idiom give its losses with only the import changed.

Each program takes the library and `data`, a source of fixed numbers, and yields its losses.
"""

import copy
import math
from collections import OrderedDict

import numpy as np
import pytest

import gradsmith as gs

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


class Data:
    """The same numbers for both libraries, whose own generators differ."""

    def __init__(self, lib):
        self.lib, self.rng = lib, np.random.default_rng(0)

    def normal(self, *shape):
        return self.lib.tensor(self.rng.normal(size=shape))

    def integers(self, high, *shape):
        return self.lib.tensor(self.rng.integers(high, size=shape))

    def fill(self, model):
        for parameter in model.double().parameters():
            parameter.data.copy_(0.4 * self.normal(*parameter.shape))
        return model


def descend(optimizer, loss_of, steps=4, scheduler=None):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
        yield loss.item()


@program
def residual_network_with_a_loader(torch, data):
    nn, F = torch.nn, torch.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(2, 4, 3, stride=2, padding=1, bias=False)
            self.bn, self.skip = nn.BatchNorm2d(4), nn.Conv2d(2, 4, 1, stride=2)

        def forward(self, x):
            out = self.bn(self.conv(x))
            out += self.skip(x)
            return F.relu(out, inplace=True)

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    layers = OrderedDict(body=Block(), pool=nn.AdaptiveAvgPool2d((1, 1)), flat=nn.Flatten())
    model = data.fill(nn.Sequential(layers).append(nn.Linear(4, 3))).to(device)
    dataset = torch.utils.data.TensorDataset(data.normal(10, 2, 6, 6), data.integers(3, 10))
    loader = torch.utils.data.DataLoader(dataset, batch_size=4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, epochs=3, steps_per_epoch=3)
    for x, y in [*loader] * 2:
        x, y = x.to(device), y.to(device, non_blocking=True)
        yield from descend(optimizer, lambda x=x, y=y: F.cross_entropy(model(x), y), 1, scheduler)
    model.eval()
    with torch.inference_mode():
        _, predicted = torch.max(model(x).data, 1)
        yield predicted.eq(y.view_as(predicted)).sum().item() + model(x).std().item()


@program
def language_model_with_tied_weights(torch, data):
    nn, F = torch.nn, torch.nn.functional

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 9, bias=False)
            self.head.weight = self.embed.weight
            self.qkv, self.norm = nn.Linear(8, 24), nn.RMSNorm(8)
            self.register_buffer("mask", torch.tril(torch.ones(6, 6)).view(1, 1, 6, 6))
            angles = torch.outer(torch.arange(6.0).double(), 0.1 ** torch.arange(2.0).double())
            self.turns = torch.polar(torch.ones_like(angles), angles)

        def rotate(self, x):
            pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2).contiguous())
            return torch.view_as_real(pairs * self.turns[: x.size(2)]).flatten(3).type_as(x)

        def forward(self, tokens):
            (b, t), x = tokens.size(), self.embed(tokens)
            q, k, v = self.qkv(self.norm(x)).view(b, t, 3, 2, 4).permute(2, 0, 3, 1, 4)
            scores = self.rotate(q) @ self.rotate(k).transpose(-2, -1) * (1 / math.sqrt(4))
            scores = scores.masked_fill(self.mask[:, :, :t, :t] == 0, float("-inf"))
            mixed = (F.softmax(scores, dim=-1) @ v).transpose(1, 2).contiguous().view(b, t, 8)
            return self.head(x + F.silu(mixed))

    model, tokens = data.fill(Model()), data.integers(9, 3, 6)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.02, betas=(0.9, 0.95))
    warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 3))

    def loss():
        logits = model(tokens[:, :-1])
        return F.cross_entropy(logits.view(-1, 9), tokens[:, 1:].reshape(-1), ignore_index=0)

    yield from descend(optimizer, loss, scheduler=warm_up)
    with torch.no_grad():
        logits = model(tokens)[:, [-1], :].squeeze(1)
        logits[logits < torch.topk(logits, 3).values[:, [-1]]] = -float("inf")
        yield logits.softmax(-1).max().item()


@program
def translator_with_padding_masks(torch, data):
    nn = torch.nn
    core = nn.Transformer(8, 2, 1, 1, 12, dropout=0.0, batch_first=True)
    model = data.fill(nn.ModuleDict({"embed": nn.Embedding(7, 8, 0), "core": core}))
    source, target = data.integers(6, 2, 5) + 1, data.integers(7, 2, 4)
    source[1, 3:] = 0
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1, ignore_index=0)
    causal = nn.Transformer.generate_square_subsequent_mask(4, dtype=torch.float64)

    def loss():
        masks = {"src_key_padding_mask": source == 0, "memory_key_padding_mask": source.eq(0)}
        out = core(model.embed(source), model.embed(target), tgt_mask=causal, **masks)
        return criterion((out @ model.embed.weight.T).transpose(1, 2), target.roll(-1, 1))

    yield from descend(torch.optim.Adam(model.parameters(), 0.01, eps=1e-6), loss)


@program
def variational_autoencoder(torch, data):
    nn, F = torch.nn, torch.nn.functional
    encode = nn.Sequential(nn.Conv2d(1, 2, 4, 2, 1), nn.ELU(), nn.Flatten(), nn.Linear(18, 4))
    decode = nn.Sequential(
        nn.Linear(2, 18),
        nn.Unflatten(1, (2, 3, 3)),
        nn.ConvTranspose2d(2, 1, 4, 2, 1),
        nn.Sigmoid(),
    )
    model, x = data.fill(nn.ModuleList([encode, decode])), (data.normal(3, 1, 6, 6) > 0).double()

    def loss():
        mu, logvar = encode(x).chunk(2, dim=1)
        z = data.normal(3, 2).mul(logvar.mul(0.5).exp_()).add_(mu)
        divergence = -0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())
        return F.binary_cross_entropy(decode(z), x, reduction="sum") + divergence

    yield from descend(torch.optim.RMSprop(model.parameters(), 1e-3, momentum=0.5), loss)


@program
def adversarial_pair_with_a_gradient_penalty(torch, data):
    nn = torch.nn
    maker = data.fill(nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8, affine=False), nn.Tanh()))
    critic = nn.Sequential(nn.Conv1d(1, 2, 3), nn.GroupNorm(1, 2), nn.LeakyReLU(0.2, True))
    critic = data.fill(
        critic + nn.Sequential(nn.MaxPool1d(2), nn.Flatten(), nn.Linear(6, 1, False))
    )
    for_maker, for_critic = (
        torch.optim.Adam(m.parameters(), 0.01, eps=1e-4) for m in (maker, critic)
    )

    def critic_loss():
        real, fake = data.normal(4, 1, 8), maker(data.normal(4, 2)).unsqueeze(1).detach()
        between = torch.lerp(real, fake, 0.3).requires_grad_(True)
        score = critic(between)
        (slope,) = torch.autograd.grad(
            outputs=score,
            inputs=between,
            grad_outputs=score.new_ones(score.size()),
            create_graph=True,
        )
        penalty = ((slope.view(4, -1).norm(2, dim=1) - 1) ** 2).mean()
        return critic(fake).mean() - critic(real).mean() + 10 * penalty

    for _ in range(2):
        yield from descend(for_critic, critic_loss, 2)
        yield from descend(for_maker, lambda: -critic(maker(data.normal(4, 2))[:, None]).mean(), 1)


@program
def sequence_to_sequence_with_attention(torch, data):
    nn, rnn = torch.nn, torch.nn.utils.rnn
    encoder, decoder = nn.GRU(3, 2, bidirectional=True, batch_first=True), nn.LSTMCell(4, 4)
    model = data.fill(nn.ModuleList([encoder, decoder]))
    sequences, target = [data.normal(n, 3) for n in (2, 5, 3)], data.normal(3, 3, 4)

    def loss():
        memory, last = encoder(rnn.pack_sequence(sequences, enforce_sorted=False))
        memory, lengths = rnn.pad_packed_sequence(memory, batch_first=True)
        h, c = torch.cat((last[-2], last[-1]), dim=1), memory.new_zeros(3, 4)
        outputs = torch.zeros_like(target)
        for t in range(3):
            scores = torch.bmm(memory, h.unsqueeze(2)).squeeze(-1)
            scores.masked_fill_(torch.arange(5)[None, :] >= lengths[:, None], -1e9)
            h, c = decoder(torch.einsum("bt,btd->bd", scores.softmax(1), memory), (h, c))
            outputs[:, t] = h
        return nn.SmoothL1Loss()(outputs, target)

    yield from descend(torch.optim.Adadelta(model.parameters()), loss)


@program
def segmentation_network(torch, data):
    nn, F = torch.nn, torch.nn.functional
    down = nn.Sequential(nn.AvgPool2d(2), nn.ReflectionPad2d(1), nn.Conv2d(1, 2, 3, bias=False))
    up = nn.Sequential(
        nn.InstanceNorm2d(2), nn.PReLU(), nn.Upsample(scale_factor=2, mode="bilinear")
    )
    model = data.fill(nn.ModuleList([down, up, nn.Conv2d(3, 3, 3, padding="same")]))
    x, labels = data.normal(2, 1, 6, 6), data.integers(3, 2, 6, 6)

    def loss():
        logits = model[-1](torch.cat([x, up(down(x))], dim=1))
        p, truth = logits.softmax(dim=1), F.one_hot(labels, 3).permute(0, 3, 1, 2).to(x.dtype)
        dice = 2 * (p * truth).sum(dim=(0, 2, 3)) / (p + truth).sum(dim=[0, 2, 3]).clamp_min(1e-6)
        return F.cross_entropy(logits, labels, x.new_tensor([1, 2, 0.5])) + 1 - dice.mean()

    yield from descend(torch.optim.NAdam(model.parameters(), 0.01), loss)


@program
def q_learning_with_a_target_network(torch, data):
    nn = torch.nn
    policy = data.fill(nn.Sequential(nn.Linear(3, 6), nn.Mish(), nn.Linear(6, 2)))
    target = copy.deepcopy(policy).requires_grad_(False)
    optimizer = torch.optim.AdamW(policy.parameters(), lr=0.01, amsgrad=True)
    for _ in range(4):
        states, actions, alive = data.normal(5, 3), data.integers(2, 5, 1), data.normal(5) > -1
        future = torch.zeros(5, dtype=torch.double)
        future[alive] = target(states[alive].flip(0)).max(1).values
        loss = nn.HuberLoss()(policy(states).gather(1, actions), (0.9 * future + 1).unsqueeze(1))
        optimizer.zero_grad(set_to_none=False)
        loss.backward()
        nn.utils.clip_grad_value_(policy.parameters(), 0.1)
        optimizer.step()
        for slow, fast in zip(target.parameters(), policy.parameters(), strict=True):
            slow.data.mul_(0.9).add_(fast.data, alpha=0.1)
        yield loss.item()


@program
def graph_network_with_a_contrastive_loss(torch, data):
    nn, F = torch.nn, torch.nn.functional
    weights = data.fill(nn.ParameterList(nn.Parameter(torch.Tensor(4, 4)) for _ in range(2)))
    nodes, (source, sink) = data.normal(6, 4), data.integers(6, 2, 14)

    def loss():
        h, degree = nodes, torch.bincount(sink, minlength=6).clamp(min=1).unsqueeze(-1)
        for weight in weights:
            h = h + torch.zeros_like(h).index_add_(0, sink, torch.mm(h, weight)[source]) / degree
        z = F.normalize(h, dim=1)
        similar = (z @ z.t() / 0.5).masked_fill(torch.eye(6, dtype=torch.bool), -9e15)
        return (
            F.cross_entropy(similar, torch.arange(6).roll(3)) + 0.01 * torch.cdist(z, nodes).mean()
        )

    yield from descend(torch.optim.Adagrad(weights.parameters(), 0.1), loss)


@program
def gaussian_process_by_lbfgs(torch, data):
    x = data.normal(8, 1)
    y, logs = x.sin() + 0.2 * data.normal(8, 1), torch.zeros(3, dtype=x.dtype, requires_grad=True)
    optimizer = torch.optim.LBFGS([logs], max_iter=3, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        length, signal, noise = logs.exp()
        kernel = signal * torch.exp(-0.5 * (x - x.T) ** 2 / length**2) + noise * torch.eye(8).to(x)
        factor = torch.linalg.cholesky(kernel)
        loss = 0.5 * (y.T @ torch.cholesky_solve(y, factor)).squeeze() + factor.diag().log().sum()
        loss.backward()
        return loss

    for _ in range(3):
        yield optimizer.step(closure).item()


@program
def fourier_operator_with_complex_weights(torch, data):
    lift, x = data.fill(torch.nn.Conv1d(1, 2, 1)), data.normal(3, 1, 8)
    weight = torch.nn.Parameter(torch.complex(data.normal(2, 2, 3), data.normal(2, 2, 3)))

    def loss():
        spectrum = torch.zeros(3, 2, 5, dtype=torch.cdouble, device=x.device)
        spectrum[..., :3] = torch.einsum("bix,iox->box", torch.fft.rfft(lift(x))[:, :, :3], weight)
        return torch.norm(torch.fft.irfft(spectrum, n=8).sum(1, keepdim=True) - x.cumsum(-1))

    yield from descend(torch.optim.Adam([weight, *lift.parameters()], 0.05, eps=1e-4), loss)


@program
def custom_function_and_optimizer(torch, data):
    class Round(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, grad):
            grad = grad.clone()
            grad[ctx.saved_tensors[0].abs() > 1] = 0
            return grad

    class Lion(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    if len(state) == 0:
                        state["m"] = torch.zeros_like(p, memory_format=torch.preserve_format)
                    p.add_(state["m"].clone().lerp_(p.grad, 0.1).sign_(), alpha=-group["lr"])
                    state["m"].mul_(0.99).addcmul_(p.grad, p.grad.abs(), value=0.01)

    layer, x = data.fill(torch.nn.Linear(3, 2)), data.normal(6, 3)
    layer.register_forward_hook(lambda module, inputs, output: output + Round.apply(output))
    optimizer = Lion(layer.parameters(), 0.05)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    yield from descend(optimizer, lambda: (layer(x) - x[:, :2]).abs().mean(), 4, scheduler)


@pytest.mark.parametrize("run", PROGRAMS)
def test_losses_agree_with_pytorch(run):
    torch = pytest.importorskip("torch")
    np.testing.assert_allclose(list(run(gs, Data(gs))), list(run(torch, Data(torch))), rtol=1e-7)


@pytest.mark.parametrize(
    "call",
    [
        lambda library, z: library.nn.functional.softsign(z),
        lambda library, z: library.nn.functional.rms_norm(z, (2,)),
        lambda library, z: library.softmax(z, 0, dtype=library.float64),
        lambda library, z: library.log_softmax(z, 0, dtype=library.float64),
    ],
    ids=["softsign", "rms_norm", "softmax", "log_softmax"],
)
@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_layers_take_complex_inputs_as_pytorchs_do(call):
    found = []
    for library in (gs, pytest.importorskip("torch")):
        z = library.tensor([1 + 2j, 0.5 - 1j], dtype=library.complex128, requires_grad=True)
        y = call(library, z)
        (y * library.tensor([1 - 1j, 3 + 2j])).real.sum().backward()
        found.append([*y.tolist(), *z.grad.tolist()])
    assert found[0] == pytest.approx(found[1])
