"""A pack's operator is batched, and has a pattern, by the axes that its entry states."""

import numpy as np
import pytest

import gradsmith as gs

ENTRY = """
    - name: energy(Tensor self) -> Tensor
      forward: |
        print("called")
        return np.sum(self**2, axis=-1)
      self: 2 * grad[..., None] * self
"""


@pytest.mark.parametrize(("axes", "calls"), [("      axes: ... (n) -> ...\n", 1), ("", 5)])
def test_one_call_serves_the_batch_if_the_axes_are_stated(project, capsys, axes, calls):
    pack, x = project.build(ENTRY + axes), np.arange(30.0).reshape(5, 2, 3)
    capsys.readouterr()
    np.testing.assert_array_equal(gs.vmap(pack.energy)(gs.tensor(x)).numpy(), (x**2).sum(-1))
    assert capsys.readouterr().out.count("called") == calls
    assert gs.func.sparse_jacobian(pack.energy)(gs.tensor(x)).nnz == x.size


def test_forward_mode_goes_by_the_result_formula_of_a_pointwise_entry(project):
    pack = project.build("""
    - name: twice(Tensor self) -> Tensor
      forward: 2 * self
      self: 2 * grad
      result: 3 * self_t
      kind: pointwise
    """)
    x = gs.ones(9)
    assert gs.func.jvp(lambda x: pack.twice(x * 1.0), (x,), (x,))[1].tolist() == [3] * 9
    assert gs.func.jacfwd(pack.twice)(x).equal(3 * gs.eye(9))
