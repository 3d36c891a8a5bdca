import math

import pytest

import gradsmith as gs

N = 20_000
DRAWS = {  # Each with its mean and its variance.
    "rand": (lambda **g: gs.rand(N, **g), 1 / 2, 1 / 12),
    "randn": (lambda **g: gs.randn(N, **g), 0, 1),
    "complex": (lambda **g: gs.randn(N, dtype=gs.cfloat, **g).imag, 0, 1 / 2),
    "randint": (lambda **g: gs.randint(1, 7, (N,), **g), 3.5, 35 / 12),
    "randperm": (lambda **g: gs.randperm(N, **g) / N, 1 / 2, 1 / 12),
    "normal": (lambda **g: gs.normal(gs.full((N,), 3.0), 2.0, **g), 3, 4),
    "normal of numbers": (lambda **g: gs.normal(3, 2, (N,), **g), 3, 4),
    "bernoulli": (lambda **g: gs.bernoulli(gs.full((N,), 0.3), **g), 0.3, 0.21),
    "poisson": (lambda **g: gs.poisson(gs.full((N,), 4.0), **g), 4, 4),
    "multinomial": (lambda **g: gs.tensor([1.0, 0, 3]).multinomial(N, True, **g), 1.5, 0.75),
    "one of many": (lambda **g: gs.tensor([[1.0, 0, 3]] * N).multinomial(1, **g), 1.5, 0.75),
    "second": (lambda **g: gs.tensor([[1.0, 0, 3]] * N).multinomial(2, **g)[:, 1], 0.5, 0.75),
    "uniform_": (lambda **g: gs.empty(N).uniform_(-1, 5, **g), 2, 3),
    "normal_": (lambda **g: gs.empty(N).normal_(-1, 3, **g), -1, 9),
    "log_normal_": (lambda **g: gs.empty(N).log_normal_(-1, 3, **g).log(), -1, 9),
    "exponential_": (lambda **g: gs.empty(N).exponential_(2, **g), 1 / 2, 1 / 4),
    "cauchy_": (lambda **g: (gs.empty(N).cauchy_(1, 2, **g) < 3), 3 / 4, 3 / 16),
    "geometric_": (lambda **g: gs.empty(N).geometric_(0.25, **g), 4, 12),
    "bernoulli_": (lambda **g: gs.empty(N, dtype=gs.bool).bernoulli_(0.3, **g), 0.3, 0.21),
    "random_": (lambda **g: gs.empty(N).random_(6, **g), 2.5, 35 / 12),
}


@pytest.mark.parametrize("name", DRAWS)
def test_moments_are_those_of_the_distribution(name):
    draw, mean, variance = DRAWS[name]
    gs.manual_seed(0)
    values = draw().double().numpy()
    assert abs(values.mean() - mean) < 4 * math.sqrt(variance / N)
    assert values.var() == pytest.approx(variance, rel=0.08)


@pytest.mark.parametrize("name", DRAWS)
def test_a_generator_repeats_itself_and_leaves_the_default_alone(name):
    draw, state = DRAWS[name][0], gs.get_rng_state()
    first, again, other = (draw(generator=gs.Generator().manual_seed(s)) for s in (1, 1, 2))
    assert first.equal(again) and not first.equal(other) and gs.get_rng_state().equal(state)


def test_a_saved_state_replays():
    with gs.random.fork_rng():
        first = gs.randn(3)
    assert gs.randn(3).equal(first) and not gs.randn(3).equal(first)


def test_rounding_never_reaches_the_upper_bound():
    gs.manual_seed(0)
    assert gs.rand(N, dtype=gs.float16).numpy().max() < 1
    assert gs.empty(N).uniform_(1e6, 1e6 + 1).numpy().max() < 1e6 + 1


def test_normal_passes_the_gradient_of_its_sample():
    mean, std = gs.zeros(3, requires_grad=True), gs.ones(3, requires_grad=True)
    sample = gs.normal(mean, std)
    sample.sum().backward()
    assert mean.grad.tolist() == [1, 1, 1] and std.grad.equal(sample)


@pytest.mark.parametrize(
    "call",
    [
        lambda: gs.rand(2, dtype=gs.long),
        lambda: gs.randint(3, 3, (2,)),
        lambda: gs.randint(300, (2,), dtype=gs.uint8),
        lambda: gs.randperm(300, dtype=gs.uint8),
        lambda: gs.normal(gs.zeros(2), gs.tensor([1.0, -1.0])),
        lambda: gs.bernoulli(gs.tensor([1.5])),
        lambda: gs.bernoulli(gs.tensor([math.nan])),
        lambda: gs.multinomial(gs.tensor([1.0, 0.0]), 2),
        lambda: gs.multinomial(gs.tensor([1.0, -1.0]), 1),
        lambda: gs.multinomial(gs.zeros(2), 1),
        lambda: gs.empty(2).uniform_(1, 0),
        lambda: gs.ones(2, requires_grad=True).normal_(),
    ],
)
def test_bad_parameters_are_errors(call):
    with pytest.raises(RuntimeError):
        call()
