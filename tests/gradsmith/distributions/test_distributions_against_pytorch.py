"""Values, shapes and gradients, with PyTorch as the oracle."""

import itertools
import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def doubles():
    """PyTorch computes some constants in its default dtype."""
    torch.set_default_dtype(torch.float64)
    with warnings.catch_warnings(action="ignore"):
        yield
    torch.set_default_dtype(torch.float32)


def agree(ours, theirs, makers, what="", rtol=1e-7):
    assert ours.shape == theirs.shape, what
    expected = theirs.detach().numpy()
    assert_allclose(ours.detach().numpy(), expected, rtol, rtol / 100, err_msg=what)
    if not theirs.requires_grad or not np.isfinite(expected).all():
        return
    weights = np.random.default_rng(1).normal(size=expected.shape)
    found = []
    for result, make in zip((ours, theirs), makers, strict=True):
        grads = [None] * len(make.leaves)
        if result.requires_grad:
            total = (result * make.library.tensor(weights)).sum()
            grads = make.library.autograd.grad(
                total, make.leaves, retain_graph=True, allow_unused=True
            )
        found.append([0 if grad is None else grad.numpy() for grad in grads])
    for one, other in zip(*found, strict=True):
        assert_allclose(one, other, 10 * rtol, 10 * rtol, err_msg=f"the gradient of {what}")


def test_a_family_has_pytorchs_values_and_gradients(family, maker):
    makers = maker(gs), maker(torch)
    ours, theirs = (make(family) for make in makers)
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    assert ours.has_rsample == theirs.has_rsample
    assert ours.has_enumerate_support == theirs.has_enumerate_support
    assert ours.support.event_dim == theirs.support.event_dim
    assert ours.support.is_discrete == theirs.support.is_discrete
    draws, model = ours.sample((4,)), theirs.sample((4,))
    assert (draws.shape, str(draws.dtype).split(".")[1]) == (model.shape, str(model.dtype)[6:])
    is_free = ours.has_rsample and not ours.support.is_discrete and not ours.support.event_dim
    points = [
        make.leaf(draws.numpy()) if is_free else make.library.tensor(draws.numpy())
        for make in makers
    ]
    shares = [make.unit(*draws.shape) for make in makers]
    questions = {
        "log_prob": lambda d, at: d.log_prob(points[at]),
        "cdf": lambda d, at: d.cdf(points[at]),
        "icdf": lambda d, at: d.icdf(shares[at]),
        "entropy": lambda d, at: d.entropy(),
        "enumerate_support": lambda d, at: d.enumerate_support(),
        "unexpanded support": lambda d, at: d.enumerate_support(False),
    }
    for name in ("mean", "mode", "variance", "stddev", *theirs.arg_constraints):
        questions[name] = lambda d, at, name=name: getattr(d, name)
    for name, ask in questions.items():
        try:
            expected = ask(theirs, 1)
        except NotImplementedError:
            continue
        if name == "cdf" and re.search("Gamma|Chi2", family):
            expected = expected.detach()  # PyTorch's has no derivative in the concentration.
        if name == "mode" and "Kumaraswamy" in family:
            continue  # PyTorch's is not where the density peaks.
        # PyTorch's Bessel functions are short polynomials.
        agree(ask(ours, 0), expected, makers, name, 1e-5 if "VonMises" in family else 1e-7)


SCALARS = """
Beta(pos(3), pos(3)); ContinuousBernoulli(unit(3)); Exponential(pos(3)); Gamma(pos(3), pos(3));
Gumbel(real(3), pos(3)); Laplace(real(3), pos(3)); Normal(real(3), pos(3));
Pareto(pos(3), pos(3) + 2); Uniform(unit(3) / 4, 1 - unit(3) / 4); Uniform(-pos(3), pos(3) + 1);
Uniform(pos(3) + 2, pos(3) + 5)
"""
KINDRED = [
    SCALARS,
    "Bernoulli(unit(3)); Bernoulli(logits=real(3)); Poisson(pos(3))",
    "Binomial(5, unit(3)); Binomial(3, logits=real(3))",
    "Geometric(unit(3)); Geometric(logits=real(3))",
    "Categorical(pos(3, 4)); Categorical(logits=real(4))",
    "OneHotCategorical(pos(3, 4))",
    "Cauchy(real(3), pos(3))",
    "HalfNormal(pos(3))",
    "Dirichlet(pos(3, 4))",
    "LogNormal(real(3), pos(3))",
    "InverseGamma(pos(3), pos(3))",
    "Independent(Normal(real(3, 2), pos(2)), 1)",
    "MultivariateNormal(real(3), definite(2, 3)); MultivariateNormal(real(2, 3), scale_tril=lower(3));"
    "LowRankMultivariateNormal(real(3), real(2, 3, 2), pos(3))",
]


@pytest.mark.parametrize("kin", KINDRED, ids=lambda kin: kin.split("(")[0].strip())
def test_divergences_have_pytorchs_values_and_gradients(kin, maker):
    compared = 0
    for pair in itertools.product([text.strip() for text in kin.split(";")], repeat=2):
        makers = maker(gs), maker(torch)
        text = "kl_divergence({}, {})".format(*pair)
        try:
            expected = makers[1](text)
        except NotImplementedError:
            continue
        ours = makers[0](text)
        agree(ours, expected.expand(tuple(ours.shape)), makers, text)
        compared += 1
    assert compared


TRANSFORMS = """
ExpTransform(), real(3)
SigmoidTransform(), real(3)
TanhTransform(), real(3)
SoftplusTransform(), real(3)
AbsTransform(), real(3)
PowerTransform(-pos(3)), pos(2, 3)
AffineTransform(real(3), real(3), event_dim=1), real(2, 3)
AffineTransform(1.0, -2.0).inv, real(3)
SoftmaxTransform(), real(2, 3)
StickBreakingTransform(), real(2, 3)
CorrCholeskyTransform(), real(2, 6)
LowerCholeskyTransform(), real(2, 3, 3)
PositiveDefiniteTransform(), real(2, 3, 3)
ReshapeTransform((2, 3), (6,)), real(4, 2, 3)
CumulativeDistributionTransform(Normal(real(3), pos(3))), real(2, 3)
IndependentTransform(ExpTransform(), 1), real(2, 3)
ComposeTransform([TanhTransform(), StickBreakingTransform(), ExpTransform().inv]), real(2, 3)
CatTransform([ExpTransform(), TanhTransform()], -1, [1, 2]), real(2, 3)
StackTransform([ExpTransform(), TanhTransform()], 0), real(2, 3)
biject_to(constraints.interval(-pos(3), pos(3))), real(3)
biject_to(constraints.less_than(real(3))), real(3)
biject_to(constraints.independent(constraints.positive, 1)), real(2, 3)
biject_to(constraints.simplex), real(3)
biject_to(constraints.real_vector), real(2, 3)
transform_to(constraints.simplex), real(3)
transform_to(constraints.positive_definite), real(3, 3)
""".strip().splitlines()


@pytest.mark.parametrize("text", TRANSFORMS)
def test_transforms_have_pytorchs_values_and_gradients(text, maker):
    makers = maker(gs), maker(torch)
    (ours, x), (theirs, z) = (make(text) for make in makers)
    y = ours(x)
    agree(y, theirs(z), makers)
    agree(ours.inv(y), theirs.inv(theirs(z)), makers, "the inverse")
    assert ours.codomain.check(y).all() and ours.bijective == theirs.bijective
    assert ours.domain.event_dim == theirs.domain.event_dim
    assert ours.codomain.event_dim == theirs.codomain.event_dim
    assert ours.forward_shape(x.shape) == y.shape and ours.inverse_shape(y.shape) == x.shape
    if ours.bijective:
        expected = theirs.log_abs_det_jacobian(z, theirs(z))
        agree(ours.log_abs_det_jacobian(x, y), expected, makers, "the Jacobian")


def test_a_gamma_draw_has_pytorchs_slope():
    shapes = gs.tensor([0.05, 0.5, 1.0, 3.0, 40.0] * 4, dtype=gs.float64, requires_grad=True)
    draws = gs.distributions.Gamma(shapes, 1.0).rsample()
    draws.sum().backward()
    points = [torch.tensor(value.tolist()) for value in (shapes, draws)]
    # PyTorch's is a rational approximation.
    assert_allclose(shapes.grad, torch._standard_gamma_grad(*points), rtol=2e-3)


def test_every_name_of_pytorchs_is_there():
    for module in ("", ".constraints", ".transforms"):
        ours, theirs = (eval(f"{name}.distributions{module}") for name in ("gs", "torch"))
        assert [name for name in theirs.__all__ if not hasattr(ours, name)] == []
