"""Reads what `torch.save` writes: a pickle of views, and the bytes of the storages behind them.

The usual file is a zip archive with a member for each. The older kind is a row of pickles, and then
the storages one after another.
"""

from __future__ import annotations

import io
import operator
import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from gradsmith._pickles import Reader, Refused
from runtime.devices import Device
from runtime.dtypes import PUBLIC, DType, public_dtype
from runtime.tensor import Parameter, Size, Tensor, wrap

_MAGIC = 0x1950A86A20F9469CFC6C  # The first pickle of the older kind.
_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_BFLOAT16 = "bfloat16"

Source = Callable[[str, int], np.ndarray]  # The bytes of a storage, from its key and their number.


@dataclass
class _Storage:
    data: np.ndarray
    dtype: str
    is_little: bool
    _forms: dict[tuple[str, bool, bool], np.ndarray] = field(default_factory=dict)

    def values(self, dtype: str, conj: bool = False, neg: bool = False) -> np.ndarray:
        """Its elements. Each form is made once, so that its views go on sharing memory."""
        if (key := (dtype, conj, neg)) not in self._forms:
            stored = np.dtype("uint16" if dtype == _BFLOAT16 else dtype)
            array = self.data.view(stored.newbyteorder("<" if self.is_little else ">"))
            array = array.astype(stored, copy=False).view(stored)
            if dtype == _BFLOAT16:  # The upper half of a float32.
                array = (array.astype(np.uint32) << 16).view(np.float32)
            array = array.conj() if conj else array
            self._forms[key] = -array if neg else array
        return self._forms[key]


def _view(values: np.ndarray, offset: int, shape: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    is_shape = isinstance(shape, tuple) and isinstance(steps, tuple)
    if not is_shape or not all(type(n) is int and 0 <= n < 2**63 for n in (offset, *shape, *steps)):
        raise ValueError("a tensor has a malformed shape")
    if 0 in shape:
        return np.empty(shape, values.dtype)
    axes = list(zip(shape, steps, strict=True))
    if offset + sum((size - 1) * step for size, step in axes) >= len(values):
        raise ValueError("a tensor reaches beyond its storage")
    strides = [min(step, len(values)) * values.itemsize for step in steps]
    view = np.ndarray(shape, values.dtype, values, offset * values.itemsize, strides)
    view.flags.writeable = all(step or size == 1 for size, step in axes)  # As after `expand`.
    return view


def _tensor(
    storage: _Storage,
    offset: int,
    shape: tuple[int, ...],
    steps: tuple[int, ...],
    requires_grad: bool = False,
    hooks: object = None,
    flags: dict[str, bool] | None = None,
    dtype: DType | None = None,
) -> Tensor:
    conj, neg = (bool(flags and flags.get(name)) for name in ("conj", "neg"))
    values = storage.values(storage.dtype if dtype is None else dtype.dtype.name, conj, neg)
    return wrap(_view(values, offset, shape, steps)).requires_grad_(bool(requires_grad))


def _typed_tensor(*arguments: Any) -> Tensor:
    """The dtypes that have no class of storage come after the hooks."""
    if arguments[6] is _NAMES["torch.bfloat16"]:  # It and float32 both have such a class.
        raise Refused("it is in a newer format than this version of gradsmith reads")
    return _tensor(*arguments[:6], *arguments[7:], dtype=arguments[6])  # type: ignore[misc]


def _with_attributes(tensor: Tensor, attributes: dict[str, object] | None) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise ValueError("it sets attributes of something other than a tensor")
    for name, value in (attributes or {}).items():
        if hasattr(Tensor, name) or name in vars(tensor):
            raise Refused(f"it sets the attribute {name!r:.40} of a tensor")
        setattr(tensor, name, value)
    return tensor


def _parameter(data: Tensor, requires_grad: bool, hooks: object, state: Any = None) -> Tensor:
    return _with_attributes(Parameter(_with_attributes(data, None), bool(requires_grad)), state)


_NAMES: dict[str, object] = {
    **{f"torch.{prefix}Storage": dtype for prefix, dtype in _STORAGES.items()},
    **{f"torch.{dtype.name}": public for dtype, public in PUBLIC.items()},
    "torch.bfloat16": public_dtype("float32"),
    "torch.storage.UntypedStorage": "uint8",
    "torch.Size": lambda sizes: Size(map(operator.index, tuple.__iter__(sizes))),
    "torch.device": lambda *place: Device(),
    "torch.Tensor": None,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _typed_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
}


def _unpickled(file: IO[bytes], size: int, source: Source, is_little: bool) -> Any:
    storages: dict[str, _Storage] = {}

    def storage(identity: tuple[Any, ...]) -> _Storage:
        _, dtype, key, _, count, *view = identity[:6]
        if any(view) or dtype not in _STORAGES.values() or type(key) is not str:
            raise ValueError("it names a malformed storage")
        if key not in storages:
            width = 2 if dtype == _BFLOAT16 else np.dtype(dtype).itemsize
            storages[key] = _Storage(source(key, operator.index(count) * width), dtype, is_little)
        return storages[key]

    def with_attributes(maker: Any, kind: object, arguments: Any, state: Any) -> Tensor:
        return _with_attributes(reader.call(maker, arguments), state)

    reader: Reader = Reader(
        _NAMES | {"torch._tensor._rebuild_from_type_v2": with_attributes}, storage, size
    )
    return reader.read(file)


def _bytes(file: IO[bytes], count: int, end: int) -> np.ndarray:
    """Nothing is allocated for more than the file holds."""
    if not 0 <= count <= end - file.tell():
        raise ValueError("it is shorter than it says")
    data = np.empty(count, np.uint8)
    for start in range(0, count, 1 << 24):
        piece = data[start : start + (1 << 24)]
        piece[:] = np.frombuffer(file.read(len(piece)), np.uint8).reshape(piece.shape)
    return data


def _from_archive(file: IO[bytes], end: int) -> Any:
    members = {info.filename.partition("/")[2]: info for info in zipfile.ZipFile(file).infolist()}
    if "data.pkl" not in members:
        raise Refused("it is a zip archive that torch.save did not write")
    if "constants.pkl" in members:
        raise Refused("it is a TorchScript program. Save the state_dict() with torch.save")
    if any(info.compress_type != zipfile.ZIP_STORED for info in members.values()):
        raise Refused("it has been compressed since torch.save wrote it")
    if sum(info.file_size for info in members.values()) > end:
        raise ValueError("it is shorter than it says")
    # PyTorch can be told to leave the checksums at 0, and zipfile would not read such a member.
    has_checksums = members["data.pkl"].CRC != 0

    def member(name: str, size: int | None = None) -> np.ndarray:
        info = members[name]
        file.seek(info.header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)  # A name, and padding.
        data = _bytes(file, info.file_size, end)
        if size not in (None, len(data)) or (has_checksums and zlib.crc32(data.data) != info.CRC):
            raise ValueError(f"{name:.40} does not match its size or its checksum")
        return data

    order = member("byteorder").tobytes() if "byteorder" in members else b"little"
    pickle = member("data.pkl").tobytes()
    return _unpickled(
        io.BytesIO(pickle),
        len(pickle),
        lambda key, size: member(f"data/{key}", size),
        {b"little": True, b"big": False}[order],
    )


def _from_row(file: IO[bytes], end: int) -> Any:
    plain = Reader({}, lambda identity: None, end)
    if plain.read(file) != _MAGIC:
        raise Refused("it is a pickle that torch.save did not write")
    plain.read(file), plain.read(file)  # Its version, and the sizes of C's types.
    start, room, sizes = file.tell(), end, {}

    def measured(key: str, size: int) -> np.ndarray:
        nonlocal room
        sizes[key], room = size, room - size
        if room < 0:
            raise ValueError("it is shorter than it says")
        return np.zeros(size, np.uint8)

    # Only the pickle says how long the storages after it are, so it is read twice.
    _unpickled(file, end, measured, True)
    data = {}
    for key in plain.read(file):
        file.seek(8, io.SEEK_CUR)  # The number of its elements.
        data[key] = _bytes(file, sizes[key], end)
    stop = file.tell()
    file.seek(start)
    value = _unpickled(file, end, lambda key, size: data[key], True)
    file.seek(stop)
    return value


def read(file: IO[bytes], start: bytes) -> Any:
    """The value in a file, of which `start` has been read."""
    if hasattr(file, "seekable") and file.seekable():
        origin = file.tell() - len(start)
    else:
        file, origin = io.BytesIO(start + file.read()), 0
    end = file.seek(0, io.SEEK_END)
    file.seek(origin)
    try:
        return (_from_archive if start.startswith(b"PK") else _from_row)(file, end)
    except Refused:
        raise
    except MemoryError as error:
        raise ValueError("it is damaged, or too large for this machine's memory") from error
    except Exception as error:
        raise ValueError(f"it is damaged, or not from torch.save ({error!s:.100})") from error
