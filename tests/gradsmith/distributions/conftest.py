import numpy as np
import pytest

import gradsmith as gs

# Each is evaluated with the names of one library's `distributions`, and with `Maker`'s methods.
FAMILIES = """
Normal(real(3), pos(2, 1))
Laplace(real(3), pos(3))
Cauchy(real(3), pos(3))
Gumbel(real(3), pos(3))
StudentT(pos(3) + 7, real(3), pos(3))
GeneralizedPareto(real(3), pos(3), unit(3) / 4 - 0.15)
HalfNormal(pos(3))
HalfCauchy(pos(3))
Uniform(unit(3) / 4, 1 - unit(3) / 4)
Exponential(pos(3))
Gamma(pos(3), pos(2, 1))
Chi2(pos(3))
InverseGamma(pos(3) + 7, pos(3))
FisherSnedecor(pos(3) + 2, pos(3) + 14)
Pareto(pos(3), pos(3) + 9)
Weibull(pos(3), pos(3) + 1)
Beta(pos(3) + 1, pos(3))
Kumaraswamy(pos(3) + 1, pos(3) + 1)
VonMises(real(3), pos(3))
Bernoulli(unit(3))
Bernoulli(logits=real(3))
Geometric(unit(3))
Geometric(logits=real(3))
Binomial(6, unit(3))
Binomial(6, logits=real(3))
NegativeBinomial(pos(3), unit(3))
NegativeBinomial(4, logits=real(3))
ContinuousBernoulli(unit(3))
ContinuousBernoulli(logits=real(3))
Poisson(pos(3))
Categorical(pos(3, 4))
Categorical(logits=real(3, 4))
OneHotCategorical(logits=real(3, 4))
OneHotCategoricalStraightThrough(pos(3, 4))
Multinomial(5, pos(3, 4))
Dirichlet(pos(3, 4) + 1)
MultivariateNormal(real(3, 2), definite(2))
MultivariateNormal(real(2), precision_matrix=definite(3, 2))
MultivariateNormal(real(2, 1, 2), scale_tril=lower(3, 2))
LowRankMultivariateNormal(real(3, 2), real(2, 1), pos(3, 2))
Wishart(pos(3) + 4, definite(2))
LKJCholesky(4, pos(3))
LogNormal(real(3), unit(3) / 2)
LogisticNormal(real(3, 2), pos(2))
RelaxedBernoulli(pos(), unit(3))
RelaxedOneHotCategorical(pos(), logits=real(3, 4))
Independent(Normal(real(3, 2), pos(2)), 1)
MixtureSameFamily(Categorical(pos(3, 2)), Normal(real(3, 2), pos(2)))
MixtureSameFamily(Categorical(logits=real(4)), MultivariateNormal(real(4, 2), definite(4, 2)))
TransformedDistribution(Normal(real(), pos()), [AffineTransform(real(3), -pos(3)), SigmoidTransform()])
TransformedDistribution(Gamma(pos(3, 2), 1.0), AffineTransform(real(2), pos(2), event_dim=1))
""".strip().splitlines()


class Maker:
    """Makes the same leaves, in double precision, in either library."""

    def __init__(self, library=gs, seed=0):
        self.library, self.rng, self.leaves = library, np.random.default_rng(seed), []

    def leaf(self, values):
        self.leaves.append(self.library.tensor(np.asarray(values), requires_grad=True))
        return self.leaves[-1]

    def real(self, *shape):
        return self.leaf(self.rng.normal(size=shape))

    def pos(self, *shape):
        return self.leaf(self.rng.uniform(0.6, 2.5, shape))

    def unit(self, *shape):
        return self.leaf(self.rng.uniform(0.15, 0.85, shape))

    def lower(self, *shape):
        return self.pos(*shape, shape[-1]).tril()

    def definite(self, *shape):
        factor = self.lower(*shape)
        return factor @ factor.mT

    @staticmethod
    def builder(text):
        """A function from the leaves to the distribution, which a trace can follow."""
        scope = vars(gs.distributions).copy()
        scope["__name__"] = __name__
        make = eval(f"lambda real, pos, unit, lower, definite: {text}", scope)

        def build(leaves):
            waiting = list(leaves)

            def leaf(*shape):
                return waiting.pop(0)

            def definite(*shape):
                factor = leaf().tril()
                return factor @ factor.mT

            return make(leaf, leaf, leaf, lambda *shape: leaf().tril(), definite)

        return build

    def __call__(self, text):
        own = {name: getattr(self, name) for name in "real pos unit lower definite".split()}
        return eval(text, vars(self.library.distributions) | own)


@pytest.fixture
def maker():
    gs.manual_seed(0)
    return Maker


def pytest_generate_tests(metafunc):
    if "family" in metafunc.fixturenames:
        metafunc.parametrize("family", FAMILIES)
