"""The examples that differentiate through SciPy's solvers."""

import numpy as np
import pytest

from examples import equilibrium, topology


def test_the_beam_grows_stiffer_with_the_same_material(tmp_path):
    assert np.sum(np.linalg.eigvalsh(topology.STIFFNESS) < 1e-12) == 3  # It has 3 rigid motions.
    design, history = topology.optimise((16, 8), 8)
    assert history[-1] < 0.6 * history[0]
    assert design.mean() == pytest.approx(topology.SHARE)
    pytest.importorskip("matplotlib")
    topology.plot(tmp_path / "beam.png", design)
    assert (tmp_path / "beam.png").read_bytes().startswith(b"\x89PNG")


def test_the_revelle_factor_is_the_ratio_of_two_small_changes(tmp_path):
    low, high = (equilibrium.carbon(p, equilibrium.acidity(p)).sum() for p in (419.9, 420.1))
    expected = np.log(420.1 / 419.9) / np.log(high / low)
    assert equilibrium.revelle_factor(420.0) == pytest.approx(expected, rel=1e-5)
    pytest.importorskip("matplotlib")
    equilibrium.plot(tmp_path / "ocean.png")
    assert (tmp_path / "ocean.png").read_bytes().startswith(b"\x89PNG")
