import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gradsmith as gs
from gradsmith.distributed import DistributedSampler, ProcessMesh, TensorSpec

GRID = ProcessMesh([[4, 1, 2], [3, 0, 5]])


def test_a_mesh_finds_a_rank_and_its_neighbours():
    assert GRID.shape == (2, 3) and GRID.coordinates(0) == (1, 1)
    assert (GRID.ranks_along(0, 0), GRID.ranks_along(1, 0)) == ((1, 0), (3, 0, 5))
    assert GRID == ProcessMesh(GRID.ranks) != ProcessMesh(GRID.ranks.ravel())


@pytest.mark.parametrize(
    "ranks, message",
    [([], "at least one"), (3, "array"), ([0, 1, 1], "1 appears twice"), ([-1, 0], "negative")],
)
def test_a_bad_mesh_is_refused(ranks, message):
    with pytest.raises(ValueError, match=message):
        ProcessMesh(ranks)


@pytest.mark.parametrize(
    "mapping, partial, message",
    [
        ((0,), (), "one entry for each axis"),
        ((0, 2), (), "mesh dimension 2"),
        ((-2, 0), (), "mesh dimension -2"),
        ((1, 1), (), "splits two axes"),
        ((0, -1), (0,), "both"),
        ((0, -1), (5,), "partial names"),
    ],
)
def test_a_bad_mapping_is_refused(mapping, partial, message):
    with pytest.raises(ValueError, match=message):
        TensorSpec((4, 4), mapping, GRID, partial)


@pytest.mark.parametrize("shape", [(6, 4), (4, 5), (1, 1), (0, 3)])
def test_the_parts_cover_a_tensor_exactly_once(shape):
    spec, covered = TensorSpec(shape, (1, 0), GRID), np.zeros(shape)
    for rank in range(6):
        covered[spec.region(rank)] += 1
    assert (covered == 1).all()


def test_a_plain_tensor_is_whole():
    x = gs.ones(2)
    assert x.spec is None and x.to_local() is x and x.full_tensor() is x


def test_without_mpi_layouts_work_and_the_rest_says_what_to_install():
    program = """
import sys
sys.modules["mpi4py"] = None
import gradsmith as gs
from gradsmith import distributed as dist
mesh = dist.ProcessMesh(range(4))
print(dist.complete_layouts(gs.sum, {"x": dist.TensorSpec([8], [0], mesh)}).communication[0])
dist.shard_tensor(gs.ones(8), mesh, [0])
"""
    root = Path(__file__).parents[3]
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=root)
    assert run.stdout == "all_reduce over mesh dimension 0, 4 bytes\n"
    assert "ImportError" in run.stderr and "pip install mpi4py" in run.stderr


@pytest.mark.parametrize("size, drop_last, each", [(10, False, 3), (10, True, 2), (1, False, 1)])
def test_samplers_deal_equal_shares_of_one_order(size, drop_last, each):
    samplers = [DistributedSampler(range(size), 4, rank, drop_last=drop_last) for rank in range(4)]
    shares = [list(sampler) for sampler in samplers]
    assert {*map(len, shares), *map(len, samplers)} == {each}
    assert len({index for share in shares for index in share}) == min(size, 4 * each)


def test_a_sampler_shuffles_by_seed_and_epoch():
    sampler = DistributedSampler(range(40), 2, 1)
    first = list(sampler)
    assert list(sampler) == first != list(DistributedSampler(range(40), 2, 1, seed=1))
    sampler.set_epoch(1)
    assert list(sampler) != first
    assert list(DistributedSampler(range(5), 2, 1, shuffle=False)) == [1, 3, 0]
    with pytest.raises(ValueError, match="rank 2"):
        DistributedSampler(range(4), 2, 2)
