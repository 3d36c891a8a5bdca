"""A pack that was generated in an earlier format keeps working as it is."""

from pathlib import Path

import numpy as np
import pytest

import codegen
import gradsmith as gs
from runtime import pack as rt

FOLDER = Path(__file__).with_name("format1")
FORMAT_1_NAMES = (
    """LARGE MISSING REAL REAL_NUMBERS DType Generator Ints Node Operand Operator Overloads Pack
Scalar Tensor addressable arrays blockwise cast NOT_COMPLEX arrays_of edges_of are_plain detach
each fresh fresh_each in_place into ints kept mode not_implemented note_view numpy_generator
opaque opaque_on_arrays ops or_zeros read_only record_several renaming scalar_type stand_in
stand_in_tensor sum_terms unless_missing wrap
""".split()
)


@pytest.fixture
def pack(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return __import__("first_pack")


def test_the_runtime_keeps_every_name_of_format_1():
    assert [name for name in FORMAT_1_NAMES if not hasattr(rt, name)] == []


def test_a_stored_table_still_loads():
    assert len(codegen.load_derivatives(FOLDER / "ops.yaml").operators) == 6


def test_a_stored_pack_has_every_mode(pack):
    def function(x):
        h = pack.wave_(x * 1, x, 2.0)
        pack.backwards(h)[0].mul_(pack.both(x).logarithm[1])
        return pack.total([pack.gram(h), pack.both(x).twice])

    x = gs.tensor([0.4, 1.3, 2.0], dtype=gs.float64, requires_grad=True)
    assert gs.autograd.gradcheck(function, (x,), check_forward_ad=True)
    assert gs.autograd.gradgradcheck(function, (x,))
    assert gs.autograd.gradcheck(pack.airy_ai, (x,))
    compiled = gs.autograd.grad(gs.compile(function, fullgraph=True)(x), x)[0]
    np.testing.assert_allclose(compiled.numpy(), gs.autograd.grad(function(x), x)[0].numpy())
