"""Data sets, samplers, collation and the loader."""

import os
import subprocess
import sys
import time
from collections import namedtuple

import numpy as np
import pytest

import gradsmith as gs
from gradsmith.utils import data

Point = namedtuple("Point", "x y")


def squares(count=10):
    return data.TensorDataset(gs.arange(count), gs.arange(count) ** 2)


def firsts(loader):
    return [batch[0].tolist() for batch in loader]


class Noisy(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index, gs.rand(()), np.random.rand(), data.get_worker_info().id


class Stream(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(5) if info is None else range(10 * info.id, 11 * info.id + 2))


def refuse(batch):
    raise KeyError("a bad sample")


def crash(batch):
    os._exit(1)


def dawdle(batch):
    time.sleep(600)


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_come_in_order_and_the_short_one_can_be_dropped(workers):
    loader = data.DataLoader(squares(), 4, num_workers=workers)
    assert firsts(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] and len(loader) == 3
    loader = data.DataLoader(squares(), 4, drop_last=True, num_workers=workers)
    assert len(firsts(loader)) == len(loader) == 2


def test_shuffles_cover_the_data_differ_by_epoch_and_follow_the_seed():
    loader = data.DataLoader(squares(30), 30, shuffle=True)
    gs.manual_seed(0)
    (first,), (second,) = firsts(loader), firsts(loader)
    assert sorted(first) == list(range(30)) and first != second
    gs.manual_seed(0)
    ((x, y),) = loader
    assert x.tolist() == first and gs.equal(y, x**2)


def test_a_generator_of_its_own_leaves_the_global_one_alone():
    state = gs.get_rng_state()
    a, b = (
        firsts(data.DataLoader(squares(), 3, True, generator=gs.Generator().manual_seed(1)))
        for _ in range(2)
    )
    assert a == b and gs.equal(gs.get_rng_state(), state)


@pytest.mark.parametrize(("lengths", "sizes"), [([7, 3], [7, 3]), ([0.35, 0.35, 0.3], [4, 3, 3])])
def test_random_split_is_a_partition(lengths, sizes):
    parts = data.random_split(squares(), lengths)
    assert [len(part) for part in parts] == sizes
    assert sorted(x.item() for x, _ in data.ConcatDataset(parts)) == list(range(10))
    nested = data.Subset(parts[0], [2, 0])
    assert firsts(data.DataLoader(nested, 2)) == [[nested[0][0].item(), nested[1][0].item()]]


def test_collation_keeps_structure_and_dtypes():
    sample = {"p": Point(1, 2.5), "more": (np.ones(2, "f4"), np.int32(3), True), "name": "a"}
    batch = data.default_collate([sample, sample])
    assert (batch["p"].x.dtype, batch["p"].y.dtype) == (gs.int64, gs.float64)
    assert [t.dtype for t in batch["more"]] == [gs.float32, gs.int32, gs.bool]
    assert batch["more"][0].shape == (2, 2) and batch["name"] == ["a", "a"]
    (alone,) = data.DataLoader([sample], batch_size=None)
    assert alone["p"] == (1, 2.5) and isinstance(alone["more"][0], gs.Tensor)


def test_samplers_draw_what_they_should():
    gs.manual_seed(0)
    assert set(data.WeightedRandomSampler([0, 1, 0, 5], 100)) == {1, 3}
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert set(data.RandomSampler(range(3), True, 100)) == {0, 1, 2}
    assert firsts(data.DataLoader(squares(), batch_sampler=[[3], [1, 0]])) == [[3], [1, 0]]


def test_streams_are_batched_in_each_worker():
    assert [b.tolist() for b in data.DataLoader(Stream(), 2)] == [[0, 1], [2, 3], [4]]
    loader = data.DataLoader(Stream(), 2, num_workers=2, persistent_workers=True)
    for _ in range(2):
        assert [b.tolist() for b in loader] == [[0, 1], [10, 11], [12]]


def test_workers_have_distinct_reproducible_random_numbers():
    runs = []
    for _ in range(2):
        gs.manual_seed(0)
        runs.append([[t.item() for t in row] for row in data.DataLoader(Noisy(), num_workers=2)])
    indices, ours, numpys, workers = zip(*runs[0], strict=True)
    assert runs[0] == runs[1] and (indices, workers) == (tuple(range(6)), (0, 1) * 3)
    assert len(set(ours)) == len(set(numpys)) == 6


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"collate_fn": refuse, "num_workers": 1}, KeyError, "a bad sample"),
        ({"worker_init_fn": refuse, "num_workers": 1}, KeyError, "a bad sample"),
        ({"collate_fn": dawdle, "num_workers": 1, "timeout": 0.05}, RuntimeError, "timed out"),
        ({"collate_fn": crash, "num_workers": 1}, RuntimeError, "terminated abruptly"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"shuffle": True, "sampler": [0]}, ValueError, "mutually exclusive"),
        ({"persistent_workers": True}, ValueError, "num_workers"),
    ],
)
def test_faults_reach_the_caller(options, error, message):
    with pytest.raises(error, match=message):
        list(data.DataLoader(squares(1), **options))


def test_workers_end_when_their_parent_is_killed():
    script = "import os, gradsmith as gs\n"
    script += "for _ in gs.utils.data.DataLoader(range(9), num_workers=2): os._exit(7)"
    # The workers inherit the output's pipe, so this returns only once they are gone.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.returncode == 7


def test_bad_data_is_named():
    with pytest.raises(ValueError, match=r"\[2, 3\]"):
        data.TensorDataset(gs.ones(2), gs.ones(3))
    with pytest.raises(ValueError, match="10 samples"):
        data.random_split(squares(), [5, 4])
    with pytest.raises(TypeError, match="NoneType"):
        data.default_collate([None])
