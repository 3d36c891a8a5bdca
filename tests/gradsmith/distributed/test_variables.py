import math
from dataclasses import replace

import pytest

from gradsmith.distributed import VarDistributed, VarsDistributed, VarStruct, slice_variable

W = VarStruct("w", (10, 4), "float32")


@pytest.mark.parametrize(
    "shape, servers, smallest, sizes",
    [
        ((100, 100), 4, 8192, [10000]),
        ((10, 4), 3, 1, [16, 16, 8]),
        ((10, 4), 8, 15, [20, 20]),
        ((2, 50), 4, 1, [50, 50]),
        ((), 4, 1, [1]),
        ((3, 0), 4, 1, [0]),
    ],
)
def test_a_variable_is_cut_into_whole_rows(shape, servers, smallest, sizes):
    blocks = slice_variable(shape, servers, smallest)
    assert blocks == [(at, sum(sizes[:at]), size) for at, size in enumerate(sizes)]
    assert sum(block.size for block in blocks) == math.prod(shape)


@pytest.mark.parametrize("arguments", [((4,), 0), ((4,), 2, 0), ((-4,), 2)])
def test_a_senseless_cut_is_refused(arguments):
    with pytest.raises(ValueError):
        slice_variable(*arguments)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "v"},
        {"shape": (4, 10)},
        {"dtype": "float64"},
        {"type": "rows"},
        {"lod_level": 1},
        {"persistable": False},
    ],
)
def test_a_difference_in_any_field_makes_a_slice(change):
    other = replace(W, **change)
    assert VarDistributed.equal(W, replace(W)) and not VarDistributed.equal(W, other)
    assert VarDistributed(W, other).is_slice and not VarDistributed(W, other, False).is_slice


def test_defaults():
    var = VarDistributed(W, W)
    assert (var.is_slice, var.block_id, var.offset) == (False, 0, 0)
    with pytest.raises(ValueError, match="vtype must be one of"):
        VarDistributed(W, W, vtype="param")


def test_lookups():
    registry, moment = VarsDistributed(), replace(W, name="m")
    for at, endpoint in enumerate("ab"):
        part = replace(W, name=f"w.block{at}", shape=(5, 4))
        registry.add_distributed_var(W, part, None, at, 20 * at, "Param", endpoint)
    registry.add_distributed_var(moment, moment, vtype="Optimizer", endpoint="a")
    first, second, third = registry.distributed_vars
    assert registry.get_distributed_var_by_slice("w.block1") is second
    assert registry.get_distributed_var_by_origin_and_ep("w", "b") is second
    assert registry.get_distributed_var_by_slice("w") is None
    assert registry.get_distributed_var_by_origin_and_ep("m", "b") is None
    assert registry.get_distributed_vars_by_vtypes(["Optimizer"]) == [third]
    grouped = registry.get_distributed_vars_by_vtypes(["Param", "Optimizer"], groupby=True)
    assert grouped == {"w": [first, second], "m": [third]}
    assert registry.get_distributed_vars_by_ep("a") == [first, third]
    assert registry.get_distributed_vars_by_ep("a", vtype="Param") == [first]
    lines = registry.overview().splitlines()
    assert len(lines) == 3 and "w.block1" in lines[1] and "offset 20" in lines[1]
