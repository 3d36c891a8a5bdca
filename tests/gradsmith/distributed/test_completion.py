import tracemalloc

import numpy as np
import pytest

import gradsmith as gs
import gradsmith.nn.functional as F
from gradsmith import nn
from gradsmith.distributed import ProcessMesh, TensorSpec, complete_layouts, reshard

MESH = ProcessMesh(np.arange(8).reshape(2, 4))


def mlp(x, w1, w2):
    return F.gelu(x @ w1) @ w2


def mappings(plan):
    return {name: spec.dims_mapping for name, spec in plan.inputs.items()}


def test_a_layout_spreads_forward_to_later_weights():
    x, w1 = TensorSpec((6, 8), (0, -1), MESH), TensorSpec((8, 32), (-1, 1), MESH)
    plan = complete_layouts(mlp, {"x": x, "w1": w1, "w2": (32, 8)})
    assert mappings(plan)["w2"] == (1, -1) and plan.outputs == [x]
    assert plan.communication == [("all_reduce", 1, 3 * 8 * 4)]
    assert "all_reduce over mesh dimension 1, 96 bytes" in str(plan)
    assert "w2 = inferred: float32[32, 8] [1, -1], 256 bytes a rank" in str(plan)


def test_a_layout_spreads_backward_from_a_weight_and_from_the_output():
    inputs = {"x": (6, 8), "w1": (8, 32), "w2": TensorSpec((32, 8), (1, -1), MESH)}
    plan = complete_layouts(mlp, inputs, [(0, -1)])
    assert mappings(plan) == {"x": (0, -1), "w1": (-1, 1), "w2": (1, -1)}


def test_a_reshard_in_the_function_is_a_given_layout():
    plan = complete_layouts(lambda x: reshard(x.exp(), [-1, 1]).cumsum(1), {"x": (8, 8)}, mesh=MESH)
    assert mappings(plan) == {"x": (-1, 1)} and plan.communication == [("all_gather", 1, 256)]


def test_a_module_has_its_parameters_inferred_and_is_left_as_it_was():
    model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 8))
    before, stream = {k: v.clone() for k, v in model.state_dict().items()}, gs.get_rng_state()
    plan = complete_layouts(model, {"x": (6, 8), "0.weight": TensorSpec((32, 8), (1, -1), MESH)})
    found = mappings(plan)
    assert (found["0.bias"], found["1.weight"], found["3.weight"]) == ((1,), (1,), (-1, 1))
    assert all(gs.equal(value, before[name]) for name, value in model.state_dict().items())
    assert gs.equal(gs.get_rng_state(), stream)


def test_a_thousand_ranks_are_planned_in_little_memory():
    batch, length, width, heads, words = 512, 4096, 16384, 128, 200_000

    def model(ids, table, qkv, out):
        x = F.layer_norm(F.embedding(ids, table), [width])
        q, k, v = (x @ qkv).view(batch, length, heads, 3, -1).transpose(1, 2).unbind(3)
        scores = (q @ k.mT).masked_fill(gs.ones(length, length).triu(1) > 0, -gs.inf)
        mixed = (F.dropout(scores.softmax(-1)) @ v).transpose(1, 2).flatten(2)
        x += mixed @ out
        return F.cross_entropy((x @ table.T).flatten(0, 1), ids.flatten())

    mesh = ProcessMesh(np.arange(1024).reshape(64, 16))
    inputs = {"ids": TensorSpec((batch, length), (0, -1), mesh), "table": (words, width)}
    inputs |= {"qkv": TensorSpec((width, 3 * width), (-1, 1), mesh), "out": (width, width)}
    tracemalloc.start()
    try:
        plan = complete_layouts(model, inputs, dtypes={"ids": gs.int64})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6 and mappings(plan)["out"] == (1, -1)
    activation = ("all_reduce", 1, batch // 64 * length * width * 4)
    assert plan.communication == [activation, ("all_reduce", 0, 8), ("all_reduce", 0, 4)]


@pytest.mark.parametrize("function", [lambda x: x[x > 0], lambda x: x * x.sum().item()])
def test_a_function_that_needs_values_is_refused(function):
    with pytest.raises(RuntimeError, match="needs values"):
        complete_layouts(function, {"x": TensorSpec((8,), (0,), MESH)})


def test_mistakes_are_named():
    x = {"x": TensorSpec((8,), (0,), MESH)}
    with pytest.raises(ValueError, match="one mesh, got 0"):
        complete_layouts(gs.sin, {"x": (8,)})
    with pytest.raises(ValueError, match="2 layouts for 1 outputs"):
        complete_layouts(gs.sin, x, [None, None])
    with pytest.raises(ValueError, match="dtypes names 'y'"):
        complete_layouts(gs.sin, x, dtypes={"y": gs.int64})
