"""Probability distributions, under the names of `torch.distributions`."""

import sys as _sys

from gradsmith._exports import publish as _publish
from gradsmith.distributions import (
    _binary,
    _bounded,
    _categorical,
    _compound,
    _distribution,
    _location_scale,
    _multivariate,
    _parameters,
    _positive,
    constraints,
    transforms,
)
from gradsmith.distributions._binary import (
    Bernoulli,
    Binomial,
    ContinuousBernoulli,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from gradsmith.distributions._bounded import Beta, Kumaraswamy, Uniform, VonMises
from gradsmith.distributions._categorical import (
    Categorical,
    Dirichlet,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from gradsmith.distributions._compound import (
    Independent,
    LogisticNormal,
    LogNormal,
    MixtureSameFamily,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
    TransformedDistribution,
)
from gradsmith.distributions._distribution import Distribution, ExponentialFamily
from gradsmith.distributions._location_scale import (
    Cauchy,
    GeneralizedPareto,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    Laplace,
    Normal,
    StudentT,
)
from gradsmith.distributions._multivariate import (
    LKJCholesky,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Wishart,
)
from gradsmith.distributions._positive import (
    Chi2,
    Exponential,
    FisherSnedecor,
    Gamma,
    InverseGamma,
    Pareto,
    Weibull,
)
from gradsmith.distributions.constraint_registry import biject_to, transform_to
from gradsmith.distributions.kl import kl_divergence, register_kl
from gradsmith.distributions.transforms import *

_publish(globals(), also=["constraints", "transforms", *transforms.__all__])

# PyTorch has a module for each family, and programs import from those.
_MODULES = {
    _binary: "bernoulli binomial continuous_bernoulli geometric negative_binomial poisson",
    _categorical: "categorical dirichlet multinomial one_hot_categorical",
    _compound: "independent log_normal logistic_normal mixture_same_family relaxed_bernoulli "
    "relaxed_categorical transformed_distribution",
    _bounded: "beta kumaraswamy uniform von_mises",
    _positive: "chi2 exponential fishersnedecor gamma inverse_gamma pareto weibull",
    _distribution: "distribution exp_family",
    _location_scale: "cauchy generalized_pareto gumbel half_cauchy half_normal laplace normal studentT",
    _multivariate: "lkj_cholesky lowrank_multivariate_normal multivariate_normal wishart",
    _parameters: "utils",
}
for _module, _names in _MODULES.items():
    for _name in _names.split():
        globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = _module
