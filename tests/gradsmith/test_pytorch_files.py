"""Loading what `torch.save` writes."""

import io
import pickle
import zipfile
from collections import Counter, OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradsmith as gs

FORMATS = {"zip": {}, "old": {"_use_new_zipfile_serialization": False}, "4": {"pickle_protocol": 4}}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=FORMATS.values(), ids=FORMATS)
def saved(request, torch):
    def save(value):
        file = io.BytesIO()
        torch.save(value, file, **request.param)
        return file.getvalue()

    return save


def load(data):
    return gs.load(io.BytesIO(data))


def archive(pickled, **storages):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as members:
        members.writestr("x/data.pkl", pickled)
        for key, data in storages.items():
            members.writestr(f"x/data/{key}", data)
    return file.getvalue()


def test_every_dtype_that_we_have_loads(saved, torch):
    names = (
        "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 "
        "complex128"
    ).split()
    tensors = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in names}
    half = torch.tensor([1.5, -3e30], dtype=torch.bfloat16)
    found = load(saved(tensors | {"half": half}))
    for name in names:
        assert_array_equal(found[name].numpy(), tensors[name].numpy(), strict=True)
    assert_array_equal(found["half"].numpy(), half.float().numpy(), strict=True)


def test_views_keep_their_values_and_share_their_memory(saved, torch):
    base, z = torch.arange(12.0).reshape(3, 4), torch.tensor([1 + 2j])
    views = [base, base.T, base[1:, ::2], base[2, 3], base[:0], base[0].expand(5, 4), base]
    views += [z.conj(), z.clone().conj().imag]
    found = load(saved(views))
    assert [(t.shape, t.tolist()) for t in found] == [(t.shape, t.tolist()) for t in views]
    assert found[0] is found[6] and found[1].stride() == (1, 4)
    weight = gs.ones((), requires_grad=True)
    product = (found[1] * weight).sum()
    found[0].add_(100)
    assert found[1][0, 0] == 100 and found[3] == 111
    with pytest.raises(RuntimeError, match="in.?place"):
        product.backward()
    with pytest.raises((RuntimeError, ValueError)):
        found[5].add_(1)


def test_plain_values_load(saved, torch):
    plain = [None, True, -(2**70), 0.5, 1j, "é", b"\xff", b"", (1, (2,)), {3}, {(1, 2): [4]}]
    plain += [Counter(a=2), OrderedDict(b=1), frozenset("c"), np.float32(2), np.int64(3)]
    array = np.arange(6.0).reshape(2, 3).T
    parameter = torch.nn.Parameter(torch.ones(2))
    parameter.role = "scale"
    tagged = torch.ones(1)
    tagged.role = "mask"
    rest = [array, torch.Size([2]), torch.int8, torch.device("cpu"), parameter, tagged]
    found, others = load(saved([plain, rest]))
    assert found == plain and [*map(type, found)] == [*map(type, plain)]
    assert_array_equal(others[0], array, strict=True)
    assert others[1:4] == [gs.Size([2]), gs.int8, gs.device("cpu")]
    assert isinstance(others[4], gs.nn.Parameter) and others[4].requires_grad
    assert [tensor.role for tensor in others[4:]] == ["scale", "mask"]


def test_training_goes_on_from_a_checkpoint_as_it_does_in_pytorch(tmp_path, torch):
    def make(library):
        nn = library.nn
        model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.BatchNorm1d(3), nn.Linear(3, 1))
        return model.double(), library.optim.AdamW(model.parameters(), 0.1)

    def step(library, model, optimizer):
        optimizer.zero_grad()
        x = library.tensor(np.random.default_rng(0).normal(size=(5, 2)))
        (model(x) - x[:, :1]).square().sum().backward()
        optimizer.step()

    theirs, ours = make(torch), make(gs)
    step(torch, *theirs)
    torch.save({"states": [part.state_dict() for part in theirs]}, tmp_path / "run.pt")
    for part, state in zip(ours, gs.load(tmp_path / "run.pt")["states"], strict=True):
        part.load_state_dict(state)
    step(torch, *theirs), step(gs, *ours)
    for name, expected in theirs[0].state_dict().items():
        assert_allclose(ours[0].state_dict()[name], expected, 1e-9)


def test_a_file_without_checksums_loads_from_a_pipe(torch):
    class Pipe:
        read = (file := io.BytesIO()).read

    torch.serialization.set_crc32_options(False)
    try:
        torch.save(torch.ones(2), Pipe.file)
    finally:
        torch.serialization.set_crc32_options(True)
    Pipe.file.seek(0)
    assert gs.load(Pipe()).tolist() == [1, 1]


def test_what_we_lack_is_named(saved, torch):
    for value, name in [
        (torch.nn.Linear(1, 1), "Linear.*state_dict"),
        (torch.ones(2).to(torch.float8_e4m3fn), "float8_e4m3fn"),
        (torch.eye(2).to_sparse(), "sparse"),
        (np.array([None]), "dtype 'O8'"),
    ]:
        with pytest.raises(RuntimeError, match=name):
            load(saved(value))


def test_a_truncated_file_is_refused(saved, torch):
    data = saved({"a": torch.ones(50)})
    for length in range(0, len(data), 23):
        with pytest.raises(RuntimeError, match="cannot load"):
            load(data[:length])


def test_a_changed_byte_is_noticed_or_harmless(torch):
    file = io.BytesIO()
    torch.save({"a": torch.arange(50.0)}, file)
    for at in range(0, file.tell(), 7):
        data = bytearray(file.getvalue())
        data[at] ^= 0x81
        try:
            assert load(data)["a"].tolist() == list(range(50))
        except RuntimeError as error:
            assert "cannot load" in str(error)


def test_nothing_that_a_file_names_is_called(tmp_path):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(RuntimeError, match="pickled .*open"):
        load(archive(pickle.dumps(Opens(), 2)))
    assert not (tmp_path / "made").exists()


def tensor_pickle(count, offset, shape, strides):
    def pushed(*values):
        return b"".join(pickle.dumps(value, 2)[2:-1] for value in values)

    storage = b"(" + pushed("storage") + b"ctorch\nFloatStorage\n" + pushed("a", "cuda:0", count)
    view = pushed(offset, shape, strides, False, None)
    return b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"tQ" + view + b"tR."


def test_a_tensor_from_a_gpu_loads_without_pytorch():
    data = archive(tensor_pickle(3, 1, (2,), (1,)), a=np.arange(3, dtype="<f4").tobytes())
    assert load(data).tolist() == [1, 2]


@pytest.mark.parametrize(
    "pickled",
    [
        tensor_pickle(2**50, 0, (2**50,), (1,)),
        tensor_pickle(3, 2, (2,), (1,)),
        tensor_pickle(3, 2, (2,), (-1,)),
        tensor_pickle(3, 0, (5,), (2**62,)),
        b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"),
        b"\x80\x02c__builtin__\nbytearray\n\x8a\x06\0\0\0\0\0\x01\x85R.",
        b"\x80\x02})" + b"\x85" * 10_000 + b"Ns.",
        b"\x80\x02})" + b"q\0h\0\x86" * 60 + b"Ns.",
        b"\x80\x02ctorch\nfloat32\n}X\x05\0\0\0dtypeNsb.",
    ],
    ids=range(9),
)
def test_a_file_that_claims_more_than_it_holds_is_refused(pickled):
    with pytest.raises(RuntimeError, match="cannot load"):
        load(archive(pickled, a=bytes(12)))
