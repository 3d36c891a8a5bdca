"""The examples recover the parameters that made their data."""

import numpy as np
import pytest

from examples import fit_ode, gaussian_process


def test_the_epidemics_parameters_lie_within_their_standard_errors(tmp_path):
    truth = np.log(list(fit_ode.TRUTH.values()))
    counts = np.random.default_rng(1).poisson(fit_ode.simulate(truth))
    best, covariance = fit_ode.fit(counts)
    errors = np.sqrt(np.diag(covariance))
    assert np.all(abs(best - truth) < 4 * errors) and np.all(errors < 0.1)
    pytest.importorskip("matplotlib")
    fit_ode.plot(tmp_path / "fit.png", counts, best, covariance)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_the_gaussian_process_finds_the_noise_and_the_idle_input():
    rng = np.random.default_rng(1)
    inputs = rng.uniform(-2, 2, (80, 3))
    outputs = gaussian_process.truth(inputs) + gaussian_process.NOISE * rng.normal(size=80)
    _, noise, *lengths = np.exp(gaussian_process.fit(inputs, outputs))
    assert noise == pytest.approx(gaussian_process.NOISE, rel=0.3)
    assert lengths[2] > 5 * max(lengths[:2])
