import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith import nn
from gradsmith.nn.utils import parametrizations, parametrize


class Doubled(nn.Module):
    def forward(self, free):
        return 2 * free

    def right_inverse(self, weight):
        return weight / 2


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.power = nn.Parameter(gs.tensor([1.0, 2.0])), 1

    def forward(self, x):
        return (self.weight * x**self.power).sum()


@pytest.mark.parametrize(
    ("layer", "sizes", "name", "options"),
    [
        ("Linear", (3, 4), "weight_norm", {}),
        ("Conv1d", (3, 4, 2), "weight_norm", {"dim": None}),
        ("Linear", (3, 4), "spectral_norm", {"n_power_iterations": 2}),
        ("Linear", (3, 4), "spectral_norm", {"name": "bias"}),
        ("ConvTranspose1d", (3, 4, 2), "spectral_norm", {}),
        ("Linear", (3, 3), "orthogonal", {}),
        ("Linear", (3, 5), "orthogonal", {}),
        ("Linear", (3, 2), "orthogonal", {}),
        ("Linear", (3, 5), "orthogonal", {"orthogonal_map": "cayley"}),
        ("Linear", (3, 2), "orthogonal", {"orthogonal_map": "matrix_exp"}),
        ("Conv1d", (3, 4, 2), "orthogonal", {}),
    ],
)
def test_training_from_pytorchs_state_follows_pytorch(layer, sizes, name, options):
    torch = pytest.importorskip("torch")
    ours, theirs = (
        getattr(x.nn.utils.parametrizations, name)(getattr(x.nn, layer)(*sizes).double(), **options)
        for x in (gs, torch)
    )
    ours.load_state_dict({k: gs.tensor(v.numpy()) for k, v in theirs.state_dict().items()})
    data = np.random.default_rng(0).normal(size=(2, 3, 3))
    for library, module in ((gs, ours), (torch, theirs)):
        optimizer = library.optim.SGD(module.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            module(library.tensor(data)).sin().sum().backward()
            optimizer.step()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, expected in theirs.state_dict().items():
        assert_allclose(ours.state_dict()[key], expected, atol=1e-10)


def test_each_norm_starts_from_the_weight_that_was_there():
    gs.manual_seed(0)
    layer = nn.Linear(3, 5)
    weight = layer.weight.detach().clone()
    assert gs.allclose(parametrizations.weight_norm(copy.deepcopy(layer)).weight, weight)
    scaled = parametrizations.spectral_norm(copy.deepcopy(layer)).weight
    assert gs.allclose(scaled, weight / gs.linalg.matrix_norm(weight, 2), atol=1e-3)
    q = parametrizations.orthogonal(layer).weight.detach()
    assert gs.allclose(q.T @ q, gs.eye(3), atol=1e-6)
    layer.weight = -q
    assert gs.allclose(layer.weight, -q, atol=1e-6)


def test_the_state_of_the_older_weight_norm_loads():
    old, new = nn.utils.weight_norm(nn.Linear(2, 2)), parametrizations.weight_norm(nn.Linear(2, 2))
    nn.Sequential(new).load_state_dict(nn.Sequential(old).state_dict())
    assert gs.equal(new.weight, old.weight)


@pytest.mark.parametrize(("leave", "expected"), [(True, [8, 4]), (False, [2, 1])])
def test_a_parameter_keeps_its_identity_from_registration_to_removal(leave, expected):
    module = Own()
    parameter = module.weight
    for _ in range(2):
        parametrize.register_parametrization(module, "weight", Doubled())
    assert isinstance(module, Own) and parametrize.type_before_parametrizations(module) is Own
    assert [*module.parameters()][0] is parameter and module.weight.tolist() == [2, 4]
    module.weight = gs.tensor([8.0, 4.0])
    with pytest.raises(ValueError, match="right_inverse must give"):
        module.weight = gs.ones(3)
    parametrize.remove_parametrizations(module, "weight", leave)
    assert type(module) is Own and module.weight is parameter and parameter.tolist() == expected


def test_a_refused_parametrization_changes_nothing():
    module = Own()
    with pytest.raises(ValueError, match="forward must give"):
        parametrize.register_parametrization(module, "weight", nn.Linear(2, 3))
    with pytest.raises(ValueError, match="no parameter or buffer 'power'"):
        parametrize.register_parametrization(module, "power", Doubled())
    assert type(module) is Own and module.weight.tolist() == [1, 2]


def test_copies_are_independent():
    module = parametrize.register_parametrization(Own(), "weight", Doubled())
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        twin.weight = gs.zeros(2)
        parametrize.remove_parametrizations(twin, "weight")
        assert twin.weight.tolist() == [0, 0] and module.weight.tolist() == [1, 2]


def test_a_cached_weight_is_computed_once_and_keeps_its_gradient():
    module = parametrize.register_parametrization(Own(), "weight", Doubled())
    with parametrize.cached():
        with gs.no_grad():
            assert not module.weight.requires_grad
        assert module.weight is module.weight and module.weight.requires_grad
    assert module.weight is not module.weight


def test_a_parametrised_module_compiles_and_takes_other_parameters():
    module = parametrize.register_parametrization(Own(), "weight", Doubled())
    compiled, x = gs.compile(module, fullgraph=True), gs.tensor([1.0, 3.0])
    compiled(x).backward()
    assert module.parametrizations.weight.original.grad.tolist() == [2, 6]
    module.power = 2
    assert compiled(x) == 19
    parametrize.register_parametrization(module, "weight", Doubled())
    assert compiled(x) == 38
    assert gs.func.functional_call(module, {"parametrizations.weight.original": x}, x) == 112


def test_a_compiled_spectral_norm_goes_on_iterating():
    eager = parametrizations.spectral_norm(nn.Linear(4, 4))
    eager.weight = gs.arange(16.0).reshape(4, 4).sin()
    compiled = gs.compile(copy.deepcopy(eager), fullgraph=True)
    for _ in range(3):
        assert gs.allclose(compiled(gs.ones(4)), eager(gs.ones(4)), atol=1e-5)
