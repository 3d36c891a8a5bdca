"""A pack's function takes whatever its schema allows, whichever short path it has."""

import itertools

import numpy as np
import pytest

import gradsmith as gs

RULES = ("common", "float", "real", "same", "none", "float64", "complex128", "float32(other)")
BODY = """
  forward: np.exp(self) * other * scale
  self: grad * result.conj()
  other: grad * exp(self.conj()) * scale
  complex: true
"""
SHAPES = {
    "Tensor self, Tensor other, float scale=2.0": BODY,
    "Tensor self, Tensor other, Scalar scale=2": BODY + "  kind: pointwise\n",
    "Tensor self, Tensor other": BODY.replace(" * scale", "")
    + "  kind: pointwise\n  copies: [other]\n",
    "Tensor other, Tensor self": BODY.replace(" * scale", "") + "  kind: pointwise\n",
}
DTYPES = (gs.float32, gs.float64, gs.int32, gs.complex128)


def outcome(function, tensors):
    try:
        result = function(*tensors)
    except TypeError as error:
        return str(error)
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    grads = gs.autograd.grad(result, wanted, gs.ones_like(result)) if wanted else ()
    return [(each.dtype, each.tolist()) for each in (result, *grads)]


@pytest.mark.parametrize("private", ["", "_"])
def test_each_rule_of_promotion_holds_as_on_the_general_path(project, private):
    entries = [*itertools.product(SHAPES, RULES)]
    pack = project.build(
        "".join(
            f"- name: {private}f{at}({arguments}) -> Tensor{SHAPES[arguments]}  promote: {rule}\n"
            for at, (arguments, rule) in enumerate(entries)
        )
    )
    for at, dtypes in itertools.product(range(len(entries)), itertools.product(DTYPES, repeat=2)):
        (record,) = pack.__pack__.operators(f"{private}f{at}")
        tensors = [gs.tensor([1, 2], dtype=d, requires_grad=d != gs.int32) for d in dtypes]

        def general(*tensors, record=record):
            return record.dispatch(*record.bind(*tensors))

        assert outcome(record.function, tensors) == outcome(general, tensors), (entries[at], dtypes)


def test_a_tensor_may_be_called_dim(project):
    pack = project.build("""
        - name: _twice(Tensor dim) -> Tensor
          forward: 2 * dim
          dim: 2 * grad
          kind: pointwise
        """)
    np.testing.assert_array_equal(pack._twice(gs.ones(2)).numpy(), [2, 2])
