"""Module's tree, state, casts and hooks, and the containers."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(gs.ones(2))
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("count", gs.tensor(3))
        self.scratch = nn.Buffer(gs.ones(2), persistent=False)

    def forward(self, x):
        return self.second(self.first(x * self.scale))


def values(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


def doubling():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, 2)
    return layer


def test_shared_weight_is_one_parameter_and_two_keys():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == ["scale", "first.weight", "first.bias"]
    assert list(values(model)) == ["scale", "count", "first.weight", "first.bias", "second.weight"]
    assert [name for name, _ in model.named_buffers()] == ["count", "scratch"]
    assert model.get_parameter("second.weight") is model.get_submodule("first").weight


def test_assignments_that_would_lose_a_member_are_refused():
    model = Tied()
    with pytest.raises(TypeError, match="as parameter 'scale'"):
        model.scale = gs.ones(2)
    with pytest.raises(TypeError, match="as module 'first'"):
        model.first = 3
    with pytest.raises(KeyError, match="already exists"):
        model.register_buffer("scale", gs.ones(1))
    with pytest.raises(KeyError, match="contain"):
        model.add_module("a.b", nn.ReLU())
    model.scale = None
    del model.first
    assert list(values(model)) == ["count", "second.weight"]


def test_forgetting_init_or_forward_is_named():
    class Careless(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"before Module.__init__"):
        Careless()
    with pytest.raises(NotImplementedError, match="ModuleList does not define a `forward`"):
        nn.ModuleList()(1)


def test_cast_keeps_parameters_sharing_gradients_and_integers():
    model = Tied()
    weight = model.first.weight
    model(gs.ones(2)).sum().backward()
    assert model.double() is model
    assert model.second.weight is weight and weight.requires_grad
    assert (weight.dtype, weight.grad.dtype, model.scratch.dtype) == (gs.float64,) * 3
    assert model.count.dtype == gs.int64
    assert model.to("cpu", gs.float32).cpu().scale.dtype == gs.float32
    with pytest.raises(TypeError, match="floating"):
        model.to(gs.int64)


@pytest.mark.parametrize(
    "use",
    [
        lambda: nn.ReLU().to("cuda"),
        lambda: nn.Linear(1, 1).cuda(),
        lambda: nn.Linear(1, 1, device="cuda:0"),
        lambda: nn.InstanceNorm1d(1, device="cuda"),
    ],
)
def test_other_devices_are_refused(use):
    with pytest.raises((RuntimeError, ValueError), match="cuda"):
        use()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent_and_stay_tied(clone):
    model = nn.Sequential(Tied(), nn.LeakyReLU(0.5))
    twin, before = clone(model), values(model)
    assert values(twin) == before and twin[1].negative_slope == 0.5
    assert twin[0].first.weight is twin[0].second.weight
    nn.init.zeros_(twin[0].first.weight)
    assert values(model) == before


def test_failed_load_names_every_fault_and_changes_nothing():
    model, state = Tied(), Tied().state_dict()
    before = values(model)
    state.update(stray=state.pop("count"), scale=gs.ones(3))
    with pytest.raises(RuntimeError, match=r'(?s)Missing.*"count".*Unexpected.*"stray".*scale'):
        model.load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"size mismatch for scale.*\(3,\)"):
        model.load_state_dict(state, strict=False)
    with pytest.raises(RuntimeError, match="complex in the checkpoint"):
        model.load_state_dict({"scale": gs.zeros(2), "first.bias": gs.ones(2) * 1j}, strict=False)
    assert values(model) == before
    del state["scale"]
    assert model.load_state_dict(state, strict=False) == (["scale", "count"], ["stray"])
    assert model.first.bias.tolist() == state["first.bias"].tolist()


def test_load_copies_and_assign_adopts():
    model, weight = doubling(), gs.ones(1, 1, dtype=gs.float64)
    old = model.weight
    model.load_state_dict({"weight": weight})
    assert model.weight is old and (old.dtype, old.item()) == (gs.float32, 1)
    model.load_state_dict({"weight": weight}, assign=True)
    assert model.weight.dtype == gs.float64 and model.weight.requires_grad


def test_extra_state_and_state_hooks():
    class Noted(nn.Module):
        def get_extra_state(self):
            return self.note

        def set_extra_state(self, state):
            self.note = state

    source, target = nn.Sequential(Noted()), nn.Sequential(Noted())
    source[0].note = "kept"
    source.register_state_dict_post_hook(lambda module, state, *_: state.update(version=2))
    target.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.clear())
    assert source.state_dict() == {"0._extra_state": "kept", "version": 2}
    target.load_state_dict(source.state_dict())
    assert target[0].note == "kept"


def test_forward_hooks_change_inputs_and_outputs_until_removed():
    layer, x = doubling(), gs.ones(1)
    before = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, y: y + 100)
    with layer.register_forward_hook(lambda module, args, y: y * 10, prepend=True):
        assert layer(x).item() == 140
    before.remove()
    assert layer(x).item() == 102


def test_hooks_see_keywords_and_may_run_after_an_error():
    layer, seen = doubling(), []
    layer.register_forward_pre_hook(lambda m, args, kw: ((), {"input": kw["x"]}), with_kwargs=True)
    layer.register_forward_hook(lambda m, args, y: seen.append(y is None), always_call=True)
    assert layer(x=gs.ones(1)).item() == 2
    with pytest.raises(KeyError):
        layer(gs.ones(1))
    assert seen == [False, True]


@pytest.mark.parametrize("input_grad", [True, False])
def test_backward_hooks_see_and_change_gradients(input_grad):
    layer, x, seen = doubling(), gs.ones(1, requires_grad=input_grad), []

    def after(module, grad_input, grad_output):
        seen.append([None if g is None else g.item() for g in (*grad_input, *grad_output)])
        return (grad_input[0] + 1,) if input_grad else None

    layer.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 10,))
    layer.register_full_backward_hook(after)
    (3 * layer(x)).sum().backward()
    assert seen == [[60 if input_grad else None, 30]]
    assert layer.weight.grad.item() == 30
    assert x.grad.item() == 61 if input_grad else x.grad is None


def test_modes_reach_every_child():
    model = nn.Sequential(nn.Sequential(nn.Dropout(1.0)), doubling())
    assert model(gs.ones(1)).item() == 0
    model.eval()(gs.ones(1)).sum().backward()
    model.zero_grad(set_to_none=False)
    assert model[1].weight.grad.item() == 0
    assert not model.requires_grad_(False)(gs.ones(1)).requires_grad


def test_repr_shows_the_tree():
    model = nn.Sequential(nn.Conv1d(1, 2, 3, padding=1), nn.ModuleList([nn.ReLU(), nn.ReLU()]))
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Conv1d(1, 2, kernel_size=(3,), stride=(1,), padding=(1,))",
        "  (1): ModuleList(",
        "    (0-1): 2 x ReLU()",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("make", [lambda items: nn.Sequential(*items), nn.ModuleList])
def test_sequences_behave_like_lists(make):
    a, b, c, d = (nn.Tanh() for _ in range(4))
    modules = make([a, b])
    modules.append(c).insert(1, d)
    assert modules.pop(0) is a
    modules[-1] = a
    assert list(modules) == [d, b, a] and list(modules[1:].append(c)) == [b, a, c]
    assert [name for name, _ in modules.named_children()] == ["0", "1", "2"]
    with pytest.raises(IndexError):
        modules[3]


def test_named_containers_register_their_items():
    model = nn.ModuleDict({"z": nn.Sequential(OrderedDict(fc=doubling()))})
    model["list"] = nn.ParameterList([gs.ones(1), gs.ones(2)])
    model["dict"] = nn.ParameterDict({"b": gs.ones(1), "a": gs.ones(1)})
    names = [name for name, _ in model.named_parameters()]
    assert names == ["z.fc.weight", "list.0", "list.1", "dict.a", "dict.b"]
    assert model["dict"].pop("a").requires_grad and list(model["dict"]) == ["b"]
    with pytest.raises(KeyError, match="already exists"):
        model["keys"] = nn.ReLU()


def test_thin_layers_read_their_options_at_each_call_and_can_be_subclassed():
    class Halved(nn.MSELoss):
        def __init__(self):
            super().__init__(reduction="sum")

        def forward(self, x, y):
            return super().forward(x, y) / 2

    loss = Halved()
    assert loss(gs.ones(4), gs.zeros(4)).item() == 2
    loss.reduction = "mean"
    assert loss(gs.ones(4), gs.zeros(4)).item() == 0.5
    assert nn.NLLLoss(gs.ones(2)).double().weight.dtype == gs.float64


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: nn.ReLU(slope=1), TypeError, "slope"),
        (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1"),
        (lambda: nn.Embedding(3, 2, sparse=True), NotImplementedError, "sparse"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), ValueError, "padding_idx"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ValueError, "in_channels"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), ValueError, "strided"),
        (lambda: nn.ConvTranspose1d(1, 1, 1, 2)(gs.ones(1, 3), [9]), ValueError, "5 to 6"),
        (lambda: nn.BatchNorm2d(2)(gs.ones(3, 2)), ValueError, "4D input"),
        (lambda: nn.GRU(2, 3, proj_size=1), ValueError, "only supported for LSTM"),
        (lambda: nn.GRU(2, 3)(gs.ones(4, 5, 2), gs.ones(1, 1, 3)), RuntimeError, r"\(1, 5, 3\)"),
        (lambda: nn.LSTM(2, 3)(gs.ones(4, 2), gs.ones(1, 3)), RuntimeError, "pair"),
        (lambda: nn.MultiheadAttention(6, 4), ValueError, "divisible"),
        (
            lambda: nn.TransformerEncoderLayer(2, 1, 2)(gs.ones(3, 1, 2), gs.zeros(1, 3)),
            RuntimeError,
            "attn_mask has shape",
        ),
    ],
)
def test_bad_arguments_are_named(use, error, message):
    with pytest.raises(error, match=message):
        use()


def test_lstm_follows_its_equations():
    layer, x = nn.LSTM(2, 3).double(), np.random.default_rng(0).normal(size=(4, 2))
    w, u, b, c = (p.detach().numpy() for p in layer.parameters())
    hidden = cell = np.zeros(3)
    for row in x:
        gates = (w @ row + u @ hidden + b + c).reshape(4, 3)
        admit, forget, _, emit = 1 / (1 + np.exp(-gates))
        cell = forget * cell + admit * np.tanh(gates[2])
        hidden = emit * np.tanh(cell)
    np.testing.assert_allclose(layer(gs.tensor(x))[0][-1].detach().numpy(), hidden)


def test_causal_attention_does_not_see_the_future():
    gs.manual_seed(0)
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, 0.0), gs.randn(5, 1, 4, requires_grad=True)
    layer(x, nn.Transformer.generate_square_subsequent_mask(5))[2, 0, 0].backward()
    assert (x.grad.abs().sum((1, 2)) > 0).tolist() == [True, True, True, False, False]


@pytest.mark.parametrize(
    "make", [nn.LSTM, nn.GRU, lambda *sizes: nn.LSTM(*sizes, proj_size=1, bidirectional=True)]
)
def test_recurrent_layers_have_second_derivatives(make):
    gs.manual_seed(0)
    layer, x = make(1, 2).double(), gs.randn(3, 2, 1, dtype=gs.float64, requires_grad=True)
    assert gs.autograd.gradgradcheck(lambda x: layer(x)[0], (x,))


def test_recurrent_outputs_can_be_overwritten_and_batches_can_be_empty():
    cell, layer = nn.GRUCell(2, 3), nn.LSTM(2, 3)
    (cell(gs.ones(4, 2)).relu_().sum() + layer(gs.ones(4, 2))[0].relu_().sum()).backward()
    layer.zero_grad()
    layer(gs.ones(4, 0, 2))[0].sum().backward()
    assert layer.weight_hh_l0.grad.abs().sum().item() == 0
