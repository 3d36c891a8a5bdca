"""Optimizers against their formulas, and step for step against PyTorch."""

import copy

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import nn, optim

CONFIGURATIONS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "maximize": True}),
    ("Adamax", {"weight_decay": 0.1}),
    ("NAdam", {"lr": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1, "eps": 0.01}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {"weight_decay": 0.1}),
]


def descend(lib, name, options, arrays):
    """Ten steps on given gradients. The last parameter often has none."""
    rng = np.random.default_rng(1)
    params = [lib.from_numpy(a.copy(order="K")).requires_grad_() for a in arrays]
    groups = [{"params": params[:1], "lr": 0.03}, {"params": params[1:]}]
    optimizer = getattr(lib.optim, name)(groups, **options)
    for step in range(10):
        optimizer.zero_grad()
        for p, a in list(zip(params, arrays, strict=True))[: None if step % 3 else -1]:
            p.grad = lib.tensor(np.asarray(a * rng.normal(size=a.shape), dtype=a.dtype))
        optimizer.step()
    return params, optimizer.state_dict()


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS)
def test_steps_and_state_agree_with_pytorch(name, options):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    arrays = [
        rng.normal(size=(130, 101)),
        rng.normal(size=(101, 130)).T,
        np.array(0.7),
        rng.normal(size=3) + 1j * rng.normal(size=3),
        rng.normal(size=(2, 3)),
    ]
    (ours, our_state), (theirs, their_state) = (
        descend(lib, name, options, arrays) for lib in (gs, torch)
    )
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), rtol=1e-9, atol=1e-12)
    assert our_state["param_groups"] == their_state["param_groups"]
    assert our_state["state"].keys() == their_state["state"].keys()
    for number, state in their_state["state"].items():
        assert our_state["state"][number].keys() == state.keys()
        for key, value in state.items():
            got = our_state["state"][number][key].numpy()
            np.testing.assert_allclose(got, value.numpy(), rtol=1e-8, atol=1e-12, strict=True)


def rosenbrock(lib, steps, start=(-1.2, 1.0, -0.5, 2.0), **options):
    x = lib.tensor(start, dtype=lib.float64, requires_grad=True)
    optimizer, visited = lib.optim.LBFGS([x], **options), []

    def closure():
        optimizer.zero_grad()
        loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        visited.append(x.tolist())
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return [*visited, x.tolist()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 4},
        {"max_iter": 5, "history_size": 3, "line_search_fn": "strong_wolfe"},
        {"lr": 1e-3, "max_iter": 3, "max_eval": 30, "line_search_fn": "strong_wolfe"},
        {"lr": 50, "max_iter": 3, "max_eval": 30, "line_search_fn": "strong_wolfe"},
        {"lr": 1e-3, "max_iter": 1, "line_search_fn": "strong_wolfe"},
        {"lr": 50, "max_iter": 2, "max_eval": 3, "line_search_fn": "strong_wolfe"},
    ],
)
def test_lbfgs_visits_the_points_that_pytorch_does(options, seed):
    torch = pytest.importorskip("torch")
    start = np.random.default_rng(seed).normal(size=4).tolist()
    ours, theirs = (rosenbrock(lib, 4, start, **options) for lib in (gs, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)


def test_lbfgs_finds_the_bottom_of_rosenbrocks_valley():
    end = rosenbrock(gs, 5, (-1.2, 1.0), line_search_fn="strong_wolfe")[-1]
    assert end == pytest.approx([1, 1], abs=1e-4)


def test_line_search_backs_away_from_nan():
    x = gs.tensor([3.0], dtype=gs.float64, requires_grad=True)
    optimizer = optim.LBFGS([x], lr=20, max_eval=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (x - x.log()).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-3)


def test_first_adam_step_is_lr_times_the_sign_in_every_block():
    grad = gs.randn(300, 200).t()
    p = nn.Parameter(gs.zeros(200, 300))
    p.grad, before = grad, grad.clone()
    optim.Adam([p], lr=np.float64(0.5), eps=0).step()
    np.testing.assert_allclose(p.detach().numpy(), -0.5 * np.sign(before.numpy()), rtol=1e-5)
    assert p.dtype == gs.float32 and gs.equal(p.grad, before)


def test_momentum_sums_a_geometric_series_and_hooks_surround_each_step():
    p, seen = nn.Parameter(gs.zeros(1)), []
    optimizer = optim.SGD([p], lr=1, momentum=0.5)
    optimizer.register_step_pre_hook(lambda *_: seen.append("before"))
    optimizer.register_step_post_hook(lambda *_: seen.append(p.item()))
    p.grad = gs.ones(1)
    for _ in range(3):
        assert optimizer.step(gs.is_grad_enabled) is True
    assert seen == ["before", -1, "before", -2.5, "before", -4.25]


def test_a_step_is_a_write_that_backward_notices():
    p = nn.Parameter(gs.ones(2))
    loss = (p * p).sum()
    loss.backward(retain_graph=True)
    optim.SGD([p], lr=0.1).step()
    with pytest.raises(RuntimeError, match="version"):
        loss.backward()


def test_loaded_state_is_a_copy_and_a_wrong_one_changes_nothing():
    p = nn.Parameter(gs.ones(2))
    p.grad = gs.ones(2)
    source, target = optim.Adam([p], lr=0.5), optim.Adam([p])
    source.step()
    state = source.state_dict()
    misfit = copy.deepcopy(state)
    misfit["state"][0]["exp_avg"] = gs.ones(3)
    for wrong, message in [
        (misfit, r"'exp_avg' has shape \(3,\)"),
        (optim.SGD([p]).state_dict(), "another kind"),
        (optim.Adam([p, nn.Parameter(gs.ones(1))]).state_dict(), "sizes"),
    ]:
        with pytest.raises(ValueError, match=message):
            target.load_state_dict(wrong)
    assert not target.state and target.param_groups[0]["lr"] == 1e-3
    target.load_state_dict(state)
    target.step()
    assert (source.state[p]["step"].item(), target.state[p]["step"].item()) == (1, 2)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: optim.SGD([]), ValueError, "empty"),
        (lambda p: optim.SGD(p), TypeError, "iterable"),
        (lambda p: optim.SGD({p}), TypeError, "order"),
        (lambda p: optim.SGD([p * 2]), ValueError, "non-leaf"),
        (lambda p: optim.SGD([{"params": p}, {"params": p}]), ValueError, "more than one"),
        (lambda p: optim.SGD([{"params": p, "lr": -1}]), ValueError, "lr"),
        (lambda p: optim.Optimizer([p], {"lr": optim.optimizer.required}), ValueError, "required"),
        (lambda p: optim.SGD([p], nesterov=True), ValueError, "Nesterov"),
        (lambda p: optim.Adam([p], betas=(0.9, 1)), ValueError, "betas"),
        (lambda p: optim.Adam([p], differentiable=True), NotImplementedError, "differentiable"),
        (lambda p: optim.LBFGS([p], line_search_fn="armijo"), ValueError, "strong_wolfe"),
        (lambda p: optim.LBFGS([p]).step(), TypeError, "closure"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make(nn.Parameter(gs.ones(1)))


def test_adding_groups_reads_each_group_a_few_times():
    class Counted(dict):
        reads = 0

        def __getitem__(self, key):
            Counted.reads += key == "params"
            return super().__getitem__(key)

    params = [gs.zeros(1, requires_grad=True) for _ in range(300)]
    optimizer = gs.optim.SGD([Counted(params=[p]) for p in params], lr=0.1)
    assert Counted.reads < 5 * len(params)
    with pytest.raises(ValueError, match="more than one"):
        optimizer.add_param_group({"params": params[7]})
    optimizer.param_groups[7]["params"].clear()
    optimizer.add_param_group({"params": params[7]})
    with pytest.raises(ValueError, match="more than one"):
        optimizer.add_param_group({"params": params[7]})
