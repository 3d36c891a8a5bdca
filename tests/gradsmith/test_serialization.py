"""`save` and `load`: round trips, bad files, atomic writes and exact resumption."""

import io
import json
import math
import pickle
import subprocess
import sys
from collections import Counter, OrderedDict

import numpy as np
import pytest
import safetensors.numpy

import gradsmith as gs
from gradsmith import nn, optim
from gradsmith._drafts import replacing
from gradsmith.utils.data import DataLoader, TensorDataset


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.pt"


def round_trip(value):
    file = io.BytesIO()
    gs.save(value, file)
    return gs.load(io.BytesIO(file.getvalue()))


def test_plain_values_keep_their_types():
    value = {
        0: (None, True, 1, 1.0, -0.0, 2**80, 0.1, 1 - 2j),
        "0": [math.inf, -math.inf, math.nan, "\N{SNOWMAN}\n", b"\0", ["float", "1"]],
        1.5: gs.device("cpu"),
        (1, "a"): OrderedDict(b=Counter([3, 3]), a={frozenset([1])}),
        None: [np.float32(1.5), np.float64(2), np.arange(3), gs.float16, gs.ones(2).shape, {}],
    }
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]
)
def test_tensors_keep_dtype_shape_and_values_whatever_their_strides(dtype):
    array = (np.arange(12).reshape(3, 4) * (1 + 2j if dtype[0] == "c" else 1)).astype(dtype)
    whole = gs.tensor(array)
    tensors = [whole, whole.t(), whole[::2, 1], whole[1, 1], whole[:0], whole[0].expand(2, 4)]
    for got, tensor in zip(round_trip(tensors), tensors, strict=True):
        np.testing.assert_array_equal(got.numpy(), tensor.numpy(), strict=True)
        got.zero_()


def test_parameters_identity_and_clashing_names_survive():
    p = nn.Parameter(gs.ones(1))
    got = round_trip({"a.b": p, "a": {"b": 2 * p}, "again": p, "__metadata__": gs.zeros(1)})
    assert type(got["a.b"]) is nn.Parameter and got["again"] is got["a.b"]
    assert got["a"]["b"].item() == 2 and got["a"]["b"].requires_grad
    assert got["__metadata__"].item() == 0


def test_state_dicts_are_plain_safetensors_both_ways(path):
    model = nn.Sequential(nn.Linear(2, 3))
    gs.save(model.state_dict(), path)
    arrays = safetensors.numpy.load_file(path)
    assert arrays["0.weight"].tolist() == model[0].weight.tolist()
    safetensors.numpy.save_file({key: 0 * array for key, array in arrays.items()}, path)
    model.load_state_dict(gs.load(str(path), map_location="cpu", weights_only=True))
    assert model[0].bias.tolist() == [0, 0, 0]


def test_bfloat16_loads_exactly_as_float32():
    header = json.dumps({"w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    file = io.BytesIO(len(header).to_bytes(8, "little") + header + bytes.fromhex("c03f20c1"))
    assert gs.load(file)["w"].tolist() == [1.5, -10]


def test_every_truncation_is_an_error():
    gs.save({"w": gs.ones(3)}, file := io.BytesIO())
    for length in range(len(file.getvalue())):
        with pytest.raises(RuntimeError, match="truncated"):
            gs.load(io.BytesIO(file.getvalue()[:length]))


def with_metadata(number, structure):
    metadata = {"gradsmith.format": number, "gradsmith.structure": structure}
    return safetensors.numpy.save({}, metadata)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (pickle.dumps({"a": [1, 2, 3]}), "pickle"),
        (b"PK\x03\x04" + bytes(40), "torch.save"),
        (b"some notes in a text file", "not a safetensors file"),
        (with_metadata("2", "null"), "format 2"),
        (with_metadata("1", '["Tensor", "absent", false]'), "damaged"),
        (with_metadata("1", '["eval", "1"]'), "damaged"),
        (with_metadata("1", "[1"), "damaged"),
    ],
    ids=range(7),
)
def test_foreign_files_are_named(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(RuntimeError, match=f"checkpoint.pt.*{message}"):
        gs.load(path)


def test_failed_saves_leave_the_old_file_and_nothing_else(path, monkeypatch):
    gs.save("old", path)
    with pytest.raises(TypeError, match=r"Linear at 'model'.*state_dict"):
        gs.save({"model": nn.Linear(1, 1)}, path)
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        gs.save(loop, path)

    def fill_the_disk(arrays, draft, metadata):
        draft.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        gs.save("new", path)
    assert gs.load(path) == "old" and list(path.parent.iterdir()) == [path]


def test_saving_follows_links_and_keeps_permissions(path):
    link, ordinary = path.with_name("latest"), path.with_name("ordinary")
    ordinary.touch()
    gs.save(1, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    gs.save(2, link)
    assert link.is_symlink() and gs.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640


class Run:
    """Training that uses every kind of state: shuffles, dropout, running statistics, a schedule."""

    def __init__(self, name, options, seed):
        gs.manual_seed(seed)
        layers = nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Dropout(0.2), nn.Linear(5, 1)
        self.model = nn.Sequential(*layers)
        self.optimizer = getattr(optim, name)(self.model.parameters(), lr=0.05, **options)
        self.scheduler = optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 5)
        self.parts = [self.model, self.optimizer, self.scheduler]

    def epoch(self):
        for (x,) in DataLoader(TensorDataset(gs.arange(36.0).sin().view(12, 3)), 4, shuffle=True):

            def closure(x=x):
                self.optimizer.zero_grad()
                loss = (self.model(x) - x[:, :1] ** 2).square().mean()
                loss.backward()
                return loss

            self.optimizer.step(closure)
        self.scheduler.step()
        return [tensor.numpy().tobytes() for tensor in self.model.state_dict().values()]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "dampening": 0.1}),
        ("AdamW", {"amsgrad": True}),
        ("NAdam", {}),
        ("RMSprop", {"centered": True}),
        ("Adagrad", {"lr_decay": 0.1}),
        ("LBFGS", {"max_iter": 3, "line_search_fn": "strong_wolfe"}),
    ],
)
def test_training_resumes_bit_for_bit(path, name, options):
    whole = Run(name, options, seed=0)
    whole.epoch()
    gs.save({"parts": [p.state_dict() for p in whole.parts], "rng": gs.get_rng_state()}, path)
    expected = [whole.epoch() for _ in range(2)]

    resumed, checkpoint = Run(name, options, seed=1), gs.load(path)
    for part, state in zip(resumed.parts, checkpoint["parts"], strict=True):
        part.load_state_dict(state)
    gs.set_rng_state(checkpoint["rng"])
    assert [resumed.epoch() for _ in range(2)] == expected


def test_any_way_to_say_cpu_is_a_map_location(tmp_path):
    gs.save(gs.ones(1), tmp_path / "one")
    for location in ("cpu", lambda storage, _: storage, {"cuda:0": "cpu"}):
        assert gs.load(tmp_path / "one", map_location=location).item() == 1


class Pipe(io.RawIOBase):
    """Moves at most 50 bytes a call, and `room` bytes in all."""

    def __init__(self, data=b"", room=10**9):
        self.data, self.room = data, room

    def write(self, data):
        taken = bytes(data[: min(50, self.room - len(self.data))])
        self.data += taken
        return len(taken) or None

    def read(self, size):
        piece = self.data[: min(50, size)]
        self.data = self.data[len(piece) :]
        return piece


def test_short_writes_and_reads_are_finished_or_reported():
    pipe = Pipe()
    gs.save(gs.arange(100), pipe)
    assert gs.load(pipe).tolist() == list(range(100))
    with pytest.raises(OSError, match="took 120 of"):
        gs.save(gs.arange(100), Pipe(room=120))


def test_no_flipped_bit_changes_what_is_loaded():
    value, file = {"w": gs.tensor([[1.0, 2.0]]), "n": [gs.tensor(3), 0.25, "x"]}, io.BytesIO()
    gs.save(value, file)
    for bit in range(8 * len(file.getvalue())):
        damaged = bytearray(file.getvalue())
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            loaded = gs.load(io.BytesIO(damaged))
        except RuntimeError:
            continue
        assert repr(loaded) == repr(value), bit


def test_tensors_that_another_program_added_are_not_dropped(path):
    def add_one():
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
        arrays = safetensors.numpy.load_file(path) | {"added": np.ones(1)}
        safetensors.numpy.save_file(arrays, path, metadata)

    gs.save({"w": gs.zeros(1)}, path)
    add_one()
    assert {name: t.item() for name, t in gs.load(path).items()} == {"w": 0, "added": 1}
    gs.save([gs.zeros(1)], path)
    add_one()
    with pytest.raises(RuntimeError, match="added"):
        gs.load(path)


@pytest.mark.parametrize("start", [b"\x89HDF\r\n\x1a\n", b"\xff" * 8 + b"{"])
def test_a_foreign_file_is_refused_by_its_first_bytes(start):
    file = io.BytesIO(start + bytes(1000))
    with pytest.raises(RuntimeError, match="cannot load"):
        gs.load(file)
    assert file.tell() < 16


def test_a_save_removes_the_drafts_of_dead_writers_and_spares_the_living(path):
    program = (
        "import os, pathlib, sys; from gradsmith._drafts import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])) as draft: draft.write_text('half'); os._exit(9)"
    )
    assert subprocess.call([sys.executable, "-c", program, path.with_name("killed")]) == 9
    assert len(list(path.parent.rglob("draft"))) == 1
    with replacing(path.with_name("slow")) as draft:
        gs.save(1, path)
        assert list(path.parent.rglob("draft")) == [draft]
    assert {file.name for file in path.parent.iterdir()} == {path.name, "slow"}
