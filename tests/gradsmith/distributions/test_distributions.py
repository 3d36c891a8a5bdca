"""Draws, shapes, checks and edges, with expected values from the mathematics."""

import copy
import math
import pickle

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith import distributions as D
from gradsmith.distributions import constraints

COUNT = 4000


def near(draws, expected):
    """Whether the mean is within five standard errors."""
    draws = draws.detach().double()
    error = (draws.mean(0) - expected.detach()).abs()
    return bool((error <= 5 * draws.std(0) / math.sqrt(len(draws)) + 1e-9).all())


def test_draws_have_the_moments_of_the_density(family, maker):
    make = maker()
    d = make(family)
    draws = d.sample((COUNT,))
    assert not draws.requires_grad and d.support.check(draws).all()
    if "VonMises" in family:
        assert near((draws - d.mean).cos(), 1 - d.variance)
    elif not isinstance(d, D.Categorical | D.Cauchy | D.HalfCauchy):
        try:
            assert near(draws, d.mean) and near((draws - d.mean).square(), d.variance)
        except NotImplementedError:
            pass
    if isinstance(d, D.Uniform | D.Pareto | D.GeneralizedPareto) or "(Gamma" in family:
        return  # Their supports move with their parameters.
    # The score has a mean of 0 only under the distribution itself.
    direction = [gs.randn_like(leaf) for leaf in make.leaves]
    _, score = gs.func.jvp(
        lambda *leaves: maker.builder(family)(leaves).log_prob(draws),
        tuple(leaf.detach() for leaf in make.leaves),
        tuple(direction),
    )
    assert near(score, gs.tensor(0.0))


def test_reparameterised_draws_have_the_slope_of_the_mean(family, maker):
    make = maker()
    d = make(family)
    if not d.has_rsample or "Cauchy" in family or type(d).mean is D.Distribution.mean:
        return
    leaves = tuple(leaf.detach() for leaf in make.leaves)
    direction = tuple(map(gs.randn_like, leaves))

    def slope(ask):
        return gs.func.jvp(lambda *given: ask(maker.builder(family)(given)), leaves, direction)[1]

    assert near(slope(lambda d: d.rsample((500,))), slope(lambda d: d.mean))


def test_an_expanded_batch_has_the_same_density_and_draws_of_its_own(family, maker):
    d = maker()(family)
    wide = d.expand((20, *d.batch_shape))
    draws = wide.sample()
    assert type(wide) is type(d) and draws.shape == (20, *d.batch_shape, *d.event_shape)
    assert (draws != draws[0]).any() and wide.sample((0,)).shape == (0, *draws.shape)
    expected = d.log_prob(draws[0]).expand(wide.batch_shape)
    assert gs.allclose(wide.log_prob(draws[0]), expected)
    assert type(d).__name__ in repr(d)


def test_a_family_compiles_whole_and_maps_over_a_batch(family, maker):
    make = maker()
    make(family)

    build = maker.builder(family)

    def loss(*leaves):
        d = build(leaves)
        return d.log_prob(d.rsample() if d.has_rsample else d.sample()).sum()

    results = []
    for function in (loss, gs.compile(loss, fullgraph=True)):
        gs.manual_seed(3)
        value = function(*make.leaves)
        results.append([value, *gs.autograd.grad(value, make.leaves, materialize_grads=True)])
    for eager, compiled in zip(*results, strict=True):
        assert gs.allclose(eager, compiled)

    pairs = [gs.stack([leaf, leaf * 1.0001]).detach() for leaf in make.leaves]

    def drawn(*leaves):
        d = maker.builder(family)(leaves)
        draw = d.sample()
        return draw, d.log_prob(draw)

    for *leaves, draw, found in zip(
        *pairs, *gs.vmap(drawn, randomness="different")(*pairs), strict=True
    ):
        assert gs.allclose(maker.builder(family)(leaves).log_prob(draw), found)


@pytest.mark.parametrize(
    "wrapper", [lambda f: f, gs.compile, gs.vmap], ids=["eager", "compile", "vmap"]
)
def test_bad_parameters_and_values_are_named(wrapper):
    density = wrapper(lambda rate, x: D.Exponential(rate).log_prob(x))
    good, bad = gs.ones(2), gs.tensor([1.0, -1.0])
    assert density(good, good).tolist() == [-1, -1]
    with pytest.raises(ValueError, match="`rate` of Exponential"):
        density(bad, good)
    with pytest.raises(ValueError, match="`value` of Exponential"):
        density(good, bad)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Bernoulli()", "exactly one"),
        ("Bernoulli(0.5, 0.0)", "exactly one"),
        ("Geometric(0.0)", "probs"),
        ("Categorical(real())", "1 or more axes"),
        ("Categorical(-pos(3))", "simplex"),
        ("Categorical(pos(3)).log_prob(3)", "value"),
        ("Uniform(1.0, 0.0)", "low"),
        ("Normal(real(3), 1.0).log_prob(real(2))", "does not fit"),
        ("Dirichlet(pos(3)).log_prob(unit(1))", "does not fit"),
        ("MultivariateNormal(real(2), -definite(2))", "positive_definite"),
        ("MultivariateNormal(real(2), lower(2))", "positive_definite"),
        ("MultivariateNormal(real(3), definite(2))", "2 rows"),
        ("Wishart(0.5, definite(2))", "df"),
        ("Independent(Normal(real(3), 1.0), 2)", "2 axes"),
        ("MixtureSameFamily(Categorical(pos(2)), Normal(real(3), 1.0))", "2 weights"),
    ],
)
def test_bad_arguments_are_named(text, message, maker):
    with pytest.raises(ValueError, match=message):
        maker()(text)


def test_checks_can_be_turned_off():
    assert D.Normal(0.0, -1.0, validate_args=False).scale == -1
    D.Distribution.set_default_validate_args(False)
    try:
        assert D.Uniform(0.0, 1.0).log_prob(2.0) == -math.inf
    finally:
        D.Distribution.set_default_validate_args(True)


def test_gamma_draws_have_the_derivatives_of_their_quantiles():
    def draw(a):
        gs.manual_seed(0)
        return D.Gamma(a, 1.0).rsample((6,)).log()

    for a in (0.02, 0.7, 30.0):
        at, step = gs.tensor(a, dtype=gs.float64), a * 1e-3
        shares = scipy.special.gammainc(a, draw(at).exp().numpy())
        low, mid, high = (
            np.log(scipy.special.gammaincinv(a + k * step, shares)) for k in (-1, 0, 1)
        )
        assert_allclose(gs.func.jacrev(draw)(at), (high - low) / (2 * step), 1e-5)
        curvature = gs.func.jacrev(gs.func.jacrev(draw))(at)
        assert_allclose(curvature, (high - 2 * mid + low) / step**2, 1e-4)


@pytest.mark.parametrize("make", [lambda a: D.Dirichlet(a), lambda a: D.Beta(a[0], a[1])])
def test_tiny_concentrations_give_corners_and_finite_gradients(make):
    gs.manual_seed(0)
    a = gs.tensor([1e-4, 3e-4], requires_grad=True)
    d = make(a)
    draws = d.rsample((COUNT,))
    d.log_prob(draws).mean().backward()
    assert near(draws, d.mean) and near((draws - d.mean).square(), d.variance)
    assert d.log_prob(draws).isfinite().all() and a.grad.isfinite().all()


def test_masked_categories_have_no_mass_and_spoil_no_gradient():
    scores = gs.tensor([0.0, 1.0, 5.0], requires_grad=True)
    masked = D.Categorical(logits=scores.masked_fill(gs.tensor([False, False, True]), -math.inf))
    short = D.Categorical(logits=scores[:2])
    assert masked.sample((200,)).max() == 1 and masked.log_prob(2) == -math.inf
    uniform, zero = D.Categorical(gs.ones(3)), D.Categorical(gs.tensor([1.0, 1.0, 0.0]))
    for found, expected in [
        (masked.entropy(), short.entropy()),
        (D.kl_divergence(masked, uniform), math.log(3) - short.entropy()),
        (D.kl_divergence(masked, zero), math.log(2) - short.entropy()),
        (D.kl_divergence(masked, masked), 0 * short.entropy()),
    ]:
        slopes = [gs.autograd.grad(v, scores, retain_graph=True)[0] for v in (found, expected)]
        assert gs.allclose(found, expected, atol=1e-6) and gs.allclose(*slopes, atol=1e-6)
    assert D.kl_divergence(uniform, masked) == D.kl_divergence(uniform, zero) == math.inf


def test_small_probabilities_are_exact_and_saturated_ones_stay_finite():
    probs = gs.tensor([1e-20, 0.0, 1.0], requires_grad=True)
    found = D.Bernoulli(probs).log_prob(gs.tensor([1.0, 0.0, 1.0]))
    found.sum().backward()
    assert_allclose(found.detach(), [math.log(1e-20), 0, 0], 1e-6)
    assert_allclose(probs.grad, [1e20, -1, 1], 1e-6)
    assert D.Bernoulli(probs).log_prob(gs.tensor([0.0, 1.0, 0.0])).isfinite().all()
    certain = D.Bernoulli(logits=gs.tensor([math.inf, -math.inf]))
    assert certain.log_prob(gs.tensor([1.0, 0.0])).tolist() == certain.entropy().tolist() == [0, 0]


def test_densities_are_smooth_where_their_formulas_divide_by_zero():
    zero, x = gs.zeros((), dtype=gs.float64), gs.tensor(0.8, dtype=gs.float64)
    tilted = gs.func.hessian(lambda t: D.ContinuousBernoulli(logits=t).log_prob(x))(zero)
    assert_allclose(tilted, -1 / 12)  # The variance of a uniform variable.
    slope = gs.func.grad(lambda c: D.GeneralizedPareto(0.0, 1.0, c).log_prob(x))(zero)
    assert_allclose(slope, x * x / 2 - x)
    curvature = gs.func.hessian(lambda m: D.kl_divergence(D.Laplace(m, 1.0), D.Laplace(0.0, 1.0)))
    assert_allclose(curvature(zero), 1)


@pytest.mark.parametrize(
    ("text", "frozen"),
    [
        ("Gamma(two, 3.0)", scipy.stats.gamma(2, scale=1 / 3)),
        ("InverseGamma(two, 3.0)", scipy.stats.invgamma(2, scale=3)),
        ("Beta(two, 3.0)", scipy.stats.beta(2, 3)),
        ("StudentT(two, 1.0, 3.0)", scipy.stats.t(2, 1, 3)),
    ],
)
def test_quantiles_that_pytorch_lacks_are_scipys(text, frozen):
    d = eval(text, vars(D) | {"two": gs.tensor(2.0, dtype=gs.float64)})
    assert_allclose([d.cdf(0.3), d.icdf(0.3)], [frozen.cdf(0.3), frozen.ppf(0.3)])


def test_kumaraswamys_mode_is_where_its_density_peaks():
    d = D.Kumaraswamy(gs.tensor(2.0, dtype=gs.float64), 3.0)
    assert abs(gs.func.grad(d.log_prob)(d.mode)) < 1e-12


def test_divergences_are_the_means_of_log_ratios(maker):
    texts = (
        "Beta(pos() + 1, pos() + 1); ContinuousBernoulli(unit()); Exponential(pos() + 1);"
        "Gamma(pos() + 1, pos()); Gumbel(real(), pos() + 1); Laplace(real(), pos());"
        "Normal(real(), pos()); Pareto(unit(), 9.0); Uniform(unit() / 4, unit() + 0.2); Uniform(2.0, pos() + 2)"
    ).split(";")
    members = [maker(seed=seed)(text.strip()) for seed, text in enumerate(texts)]
    known = 0
    for p in members:
        draws = p.sample((COUNT,))
        for q in members:
            try:
                found = D.kl_divergence(p, q)
            except NotImplementedError:
                continue
            known += 1
            if q.support.check(draws).all():
                assert near(p.log_prob(draws) - q.log_prob(draws), found), (p, q)
            else:
                assert found == math.inf, (p, q)
    assert known >= 85


def test_a_cached_transform_survives_saturation_and_keeps_its_gradient():
    gs.manual_seed(0)
    squashed = D.TransformedDistribution(D.Normal(20.0, 1.0), D.TanhTransform(cache_size=1))
    assert squashed.log_prob(squashed.rsample()).isfinite()
    assert squashed.log_prob(squashed.sample()).isfinite()
    loc = gs.tensor(1.0, requires_grad=True)
    shifted = D.TransformedDistribution(
        D.Normal(0.0, 1.0), D.AffineTransform(loc, 1.0, cache_size=1)
    )
    draw = shifted.sample()
    shifted.log_prob(draw).backward()
    assert gs.allclose(loc.grad, draw - 1)


@pytest.mark.parametrize("wrapper", [lambda f: f, gs.vmap, lambda f: gs.compile(f, fullgraph=True)])
def test_a_cached_transform_notices_a_write(wrapper):
    def halved(x):
        transform = D.ExpTransform(cache_size=1)
        return transform.inv(transform(x).div_(2))

    assert_allclose(wrapper(halved)(gs.zeros(1, 1)), -math.log(2), 1e-6)


class Wait(D.ExponentialFamily):
    """An exponential distribution, written as a user of PyTorch would."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    _mean_carrier_measure = 0

    def __init__(self, rate):
        (self.rate,) = D.utils.broadcast_all(rate)
        super().__init__(self.rate.shape)

    @property
    def _natural_params(self):
        return (-self.rate,)

    def _log_normalizer(self, x):
        return -(-x).log()


def test_a_family_of_the_users_gets_checks_entropy_and_divergence():
    rate = gs.tensor([0.5, 2.0], requires_grad=True)
    found = D.kl_divergence(Wait(rate), Wait(3.0)) + Wait(rate).entropy()
    assert gs.allclose(found, 3 / rate - math.log(3))
    assert gs.allclose(gs.autograd.grad(found.sum(), rate)[0], -3 / rate**2)
    with pytest.raises(ValueError, match="`rate` of Wait"):
        Wait(-1.0)
    with pytest.raises(NotImplementedError, match="no expand"):
        Wait(rate).expand((3, 2))


def test_equal_transforms_that_may_move_apart_have_no_divergence():
    p, q = (
        D.TransformedDistribution(
            D.Normal(m, 1.0), D.AffineTransform(gs.zeros((), requires_grad=True), 1)
        )
        for m in (0.0, 1.0)
    )
    with pytest.raises(NotImplementedError, match="same bijective transforms"):
        D.kl_divergence(p, q)


def test_the_most_specific_registered_divergence_wins_and_is_never_stale():
    class Wide(D.Normal):
        pass

    weight = [1.0]
    D.register_kl(Wide, D.Normal)(lambda p, q: p.scale * weight[0])
    compiled = gs.compile(lambda s: D.kl_divergence(Wide(0.0, s), D.Normal(0.0, 1.0)))
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert compiled(gs.tensor(7.0)) == 7
    weight[0] = 2.0
    assert compiled(gs.tensor(7.0)) == 14
    assert D.kl_divergence(D.Normal(0.0, 1.0), Wide(0.0, 1.0)) == 0


def test_a_captured_distribution_follows_its_parameters_when_compiled():
    logit = gs.nn.Parameter(gs.zeros(()))
    d = D.Independent(D.Bernoulli(logits=logit), 0)
    compiled = gs.compile(lambda x: d.log_prob(x) + d.mean, fullgraph=True)
    for value in (0.0, 2.0):
        logit.data.fill_(value)
        assert gs.allclose(compiled(gs.ones(())), logit.sigmoid().log() + logit.sigmoid())


def test_distributions_can_be_copied_and_pickled():
    d = D.TransformedDistribution(D.Dirichlet(gs.ones(3)), D.StickBreakingTransform().inv)
    x = d.sample()
    for twin in (copy.deepcopy(d), pickle.loads(pickle.dumps(d))):
        assert twin.log_prob(x) == d.log_prob(x)


def test_a_family_can_be_imported_from_the_module_that_pytorch_has_for_it():
    from gradsmith.distributions.categorical import Categorical
    from gradsmith.distributions.multivariate_normal import MultivariateNormal

    assert (Categorical, MultivariateNormal) == (D.Categorical, D.MultivariateNormal)
