"""A small hierarchical model built from scipy.stats densities, in eager mode, beside PyTorch."""

import numpy as np
from scipy import stats
from turns import compare

GROUPS = 8
RANDOM = np.random.default_rng(0)
GROUP = RANDOM.integers(GROUPS, size=200)
HEIGHTS = RANDOM.normal(GROUP / 4, 1.0)
COUNTS = RANDOM.poisson(3, GROUPS).astype(float)
START = RANDOM.normal(0, 0.3, GROUPS + 3)


def log_posterior(theta):
    mean, spread, noise, effects = theta[0], np.exp(theta[1]), np.exp(theta[2]), theta[3:]
    total = stats.norm.logpdf(mean, 0, 5) + stats.halfcauchy.logpdf(spread, scale=5)
    total += stats.gamma.logpdf(noise, 2) + stats.norm(mean, spread).logpdf(effects).sum()
    total += stats.t.logpdf(HEIGHTS, 4, effects[GROUP], noise).sum()
    return total + stats.poisson.logpmf(COUNTS, np.exp(effects)).sum()


def ours():
    import gradsmith as gs

    gradient = gs.func.grad(log_posterior)
    return lambda: [gradient(START)]


def pytorch():
    import torch
    from torch import distributions as d

    torch.set_default_dtype(torch.float64)
    group, heights, counts = map(torch.from_numpy, (GROUP, HEIGHTS, COUNTS))

    def step():
        theta = torch.tensor(START, requires_grad=True)
        mean, spread, noise, effects = theta[0], theta[1].exp(), theta[2].exp(), theta[3:]
        total = d.Normal(0, 5).log_prob(mean) + d.HalfCauchy(5).log_prob(spread)
        total += d.Gamma(2, 1).log_prob(noise) + d.Normal(mean, spread).log_prob(effects).sum()
        total += d.StudentT(4, effects[group], noise).log_prob(heights).sum()
        return torch.autograd.grad(total + d.Poisson(effects.exp()).log_prob(counts).sum(), theta)

    return step


def steps(library):
    yield "hierarchical model", {"gradsmith": ours, "torch": pytorch}[library]()


if __name__ == "__main__":
    for name, times in compare(["gradsmith", "torch"], steps).items():
        ratio = times["gradsmith"] / times["torch"]
        print(f"{name}: {times['gradsmith'] * 1e6:.0f} µs, {ratio:.2f} of PyTorch's time")
