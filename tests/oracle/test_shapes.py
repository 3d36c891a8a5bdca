"""Shape operators and factories against PyTorch."""

import pytest

SHAPES = """
    H T mH mT atleast_1d atleast_2d atleast_3d block_diag broadcast_tensors broadcast_to
    cartesian_prod cat chunk clone column_stack contiguous diag diag_embed diagflat diagonal double
    dsplit dstack expand expand_as flatten flip fliplr flipud float hsplit hstack long meshgrid
    movedim narrow permute ravel repeat repeat_interleave reshape reshape_as roll rot90 select split
    split_with_sizes squeeze stack t tensor_split tile transpose tril triu unbind unflatten unfold
    unsqueeze view view_as vsplit vstack
""".split()
FACTORIES = """
    arange eye full full_like linspace logspace new_full new_ones new_zeros ones ones_like
    scalar_tensor tril_indices triu_indices zeros zeros_like
""".split()
DTYPES = ("float64", "float32", "complex64", "int64", "bool")


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.sweep
def test_shape_operator_agrees_with_pytorch(oracle, name):
    oracle.check(name, dtypes=DTYPES, variants=name not in ("H", "T", "mH", "mT"))


@pytest.mark.parametrize("name", FACTORIES)
def test_factory_agrees_with_pytorch(oracle, name):
    oracle.check(name, dtypes=DTYPES, variants=False)
