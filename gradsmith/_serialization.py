"""`save` and `load`: nested tensors and plain values in one safetensors file.

Each tensor is stored under its dotted path, so a saved `state_dict` is an ordinary safetensors
file to other programs. The nesting goes in the file's metadata as JSON, beside a checksum of each
part. Nothing is pickled, and loading runs no code from the file.
"""

from __future__ import annotations

import base64
import errno
import io
import json
import os
import zlib
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

from gradsmith import _pytorch_files
from gradsmith._drafts import replacing
from runtime.devices import Device, check_device
from runtime.dtypes import DType, public_dtype
from runtime.methods.values import values_of
from runtime.tensor import Parameter, Size, Tensor, wrap

File = str | os.PathLike[str] | IO[bytes]

FORMAT = 1
_FORMAT_KEY, _STRUCTURE_KEY = "gradsmith.format", "gradsmith.structure"
_CHECKSUMS_KEY = "gradsmith.checksums"
_LONGEST_HEADER = 100_000_000  # The limit of safetensors.
_PIECE = 1 << 26

_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "Size": Size}
_TAGS = {kind: tag for tag, kind in (_MAPPINGS | _COLLECTIONS).items()} | {defaultdict: "dict"}

_DTYPES = {"BOOL": "?", "C64": "<c8"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind in "fiu"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}


class _Encoder:
    """Turns a value into JSON, in which every list is `[tag, *contents]`, and named arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._tensors: dict[int, Any] = {}
        self._enclosing: set[int] = set()

    def encode(self, value: Any, path: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if np.isfinite(value) else ["float", repr(value)]
        if kind is complex:
            return ["complex", self.encode(value.real, path), self.encode(value.imag, path)]
        if kind is bytes:
            return ["bytes", base64.b64encode(value).decode()]
        if isinstance(value, Tensor):
            return self._tensor(value, path)
        if kind is np.ndarray or isinstance(value, np.generic):
            return ["ndarray" if kind is np.ndarray else "scalar", self._array(value, path)]
        if kind is DType:
            return ["dtype", value.dtype.name]
        if kind is Device:
            return ["device"]
        if kind in _TAGS:
            return self._container(value, _TAGS[kind], path)
        hint = "its state_dict()" if hasattr(value, "state_dict") else "tensors and plain values"
        raise TypeError(f"cannot save the {kind.__name__} at '{path}' without pickle: save {hint}")

    def _container(self, value: Any, tag: str, path: str) -> Any:
        if id(value) in self._enclosing:
            raise ValueError(f"cannot save the {tag} at '{path}', which contains itself")
        self._enclosing.add(id(value))
        contents = []
        for key, item in value.items() if tag in _MAPPINGS else enumerate(value):
            if tag in _MAPPINGS:
                contents.append(self.encode(key, path))
            contents.append(self.encode(item, f"{path}.{key}" if path else str(key)))
        self._enclosing.remove(id(value))
        return [tag, *contents]

    def _tensor(self, tensor: Tensor, path: str) -> Any:
        if id(tensor) not in self._tensors:
            tag = "Parameter" if isinstance(tensor, Parameter) else "Tensor"
            stored = self._array(np.asarray(values_of(tensor, "save")), path)
            self._tensors[id(tensor)] = [tag, stored, tensor.requires_grad]
        return self._tensors[id(tensor)]

    def _array(self, value: Any, path: str) -> Any:
        array = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        if array.dtype == np.complex128:  # safetensors has no such dtype.
            return ["parts", self._array(array.real, path), self._array(array.imag, f"{path}.imag")]
        if array.dtype not in map(np.dtype, _DTYPES.values()):
            raise TypeError(f"cannot save the array of dtype {array.dtype} at '{path}'")
        name = path.encode(errors="replace").decode() or "tensor"
        while name in self.arrays or name == "__metadata__":
            name += "'"
        self.arrays[name] = array
        return name


def _tensor(array: np.ndarray) -> Tensor:
    public_dtype(array.dtype)
    return wrap(array)


class _Decoder:
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._arrays = arrays
        self._tensors: dict[str, Tensor] = {}
        self.unused = dict(arrays)

    def decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case ["float", str(text)]:
                return float(text)
            case ["complex", real, imag]:
                return complex(self.decode(real), self.decode(imag))
            case ["bytes", str(text)]:
                return base64.b64decode(text)
            case ["dtype", str(name)]:
                return public_dtype(name)
            case ["device"]:
                return Device()
            case ["ndarray", stored]:
                return self._array(stored)
            case ["scalar", stored]:
                return self._array(stored)[()]
            case ["Tensor" | "Parameter" as tag, stored, bool(requires_grad)]:
                tensor = _tensor(self._array(stored))
                tensor = Parameter(tensor, False) if tag == "Parameter" else tensor
                return self._tensors.setdefault(str(stored), tensor.requires_grad_(requires_grad))
            case [str(tag), *contents] if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](map(self.decode, contents))
            case [str(tag), *contents] if tag in _MAPPINGS:
                items = [self.decode(item) for item in contents]
                return _MAPPINGS[tag](dict(zip(items[::2], items[1::2], strict=True)))
        raise ValueError(f"unknown entry {node!r:.60}")

    def _array(self, stored: Any) -> np.ndarray:
        if isinstance(stored, str):
            self.unused.pop(stored, None)
            return self._arrays[stored]
        _, real, imag = stored
        array = self._array(str(real)).astype(np.complex128)
        array.imag = self._array(str(imag))
        return array


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(
        array.reshape(-1).view(np.uint8).data,
        zlib.crc32(f"{array.dtype.str}{list(array.shape)}".encode()),
    )


def _write(file: IO[bytes], data: bytes) -> None:
    """A raw file, a pipe or a socket may take less than it is given."""
    rest: Any = data
    while rest:
        count = file.write(rest)
        if count is None and not isinstance(file, io.RawIOBase):
            return  # A plain object with a `write` method takes it all.
        if not count:
            taken = len(data) - len(rest)
            raise OSError(errno.EIO, f"cannot save: the file took {taken} of {len(data)} bytes")
        rest = memoryview(rest)[count:]


def save(obj: Any, f: File) -> None:
    """Write tensors and plain values, in any nesting of dicts, lists, tuples and sets.

    A path is replaced atomically: it holds the old file or the whole new one, whatever happens.
    """
    encoder = _Encoder()
    structure = json.dumps(encoder.encode(obj, ""), separators=(",", ":"))
    # Hugging Face's loaders require "format", and "pt" describes the layout of these tensors.
    metadata = {"format": "pt", _FORMAT_KEY: str(FORMAT), _STRUCTURE_KEY: structure}
    sums = {name: _checksum(array) for name, array in encoder.arrays.items()}
    metadata[_CHECKSUMS_KEY] = json.dumps(
        [zlib.crc32(structure.encode()), sums], separators=(",", ":")
    )
    try:
        if isinstance(f, str | os.PathLike):
            with replacing(Path(f).resolve()) as draft:
                safetensors.numpy.save_file(encoder.arrays, draft, metadata)
        elif hasattr(f, "write"):
            _write(f, safetensors.numpy.save(encoder.arrays, metadata))
        else:
            raise TypeError(f"save(obj, f) needs a path or a binary file, not {type(f).__name__}")
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot save {f}: {error}") from error


def _as_array(record: dict[str, Any]) -> np.ndarray:
    dtype = record["dtype"]
    if dtype == "BF16":  # The upper half of a float32.
        values = (np.frombuffer(record["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.frombuffer(record["data"], _DTYPES[dtype])
    return np.require(values, requirements=["A", "W"]).reshape(record["shape"])


def _pieces(file: IO[bytes], size: int) -> list[bytes]:
    """Up to `size` bytes. A header may lie about that, so they are not asked for all at once."""
    pieces = []
    while size > 0 and (piece := file.read(min(size, _PIECE))):
        pieces.append(piece)
        size -= len(piece)
    return pieces


def _header(file: IO[bytes], start: bytes) -> bytes:
    length = int.from_bytes(start[:8], "little")
    if start[8:] == b"{":
        if length > _LONGEST_HEADER:
            raise ValueError("it is damaged, or not a safetensors file")
        return b"".join([start, *_pieces(file, length - 1)])
    raise ValueError(
        "it is not a safetensors file, nor one from torch.save"
        if start[8:]
        else "it is empty or truncated"
    )


def _read(file: IO[bytes], start: bytes) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The header is checked before any of the data is read."""
    head = _header(file, start)
    try:
        header = json.loads(head[8:])
        metadata = dict(header.pop("__metadata__", None) or {})
        size = max((int(entry["data_offsets"][1]) for entry in header.values()), default=0)
        dtypes = {name: str(entry["dtype"]) for name, entry in header.items()}
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ValueError(f"it is truncated or damaged ({error!r:.100})") from error
    if metadata.get(_FORMAT_KEY, str(FORMAT)) != str(FORMAT):
        raise ValueError(
            f"it has format {metadata[_FORMAT_KEY]!s:.20}, and this version of gradsmith reads "
            f"format {FORMAT}: upgrade gradsmith, unless the file is damaged"
        )
    for name, dtype in dtypes.items():
        if dtype != "BF16" and dtype not in _DTYPES:
            raise ValueError(f"the tensor '{name}' has the unsupported dtype {dtype}")
    try:  # The one byte more shows whether the file goes on past its end.
        records = dict(safetensors.deserialize(b"".join([head, *_pieces(file, size + 1)])))
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated or damaged ({error})") from error
    return {name: _as_array(records[name]) for name in header}, metadata


def _verify(arrays: dict[str, np.ndarray], structure: str, checksums: str) -> None:
    of_structure, of_arrays = json.loads(checksums)
    if zlib.crc32(structure.encode()) != of_structure:
        raise ValueError("its structure does not match its checksum")
    for name, checksum in dict(of_arrays).items():
        if name not in arrays or _checksum(arrays[name]) != checksum:
            raise ValueError(f"the tensor '{name}' is missing or does not match its checksum")


def _restore(arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> Any:
    if metadata.keys().isdisjoint((_FORMAT_KEY, _STRUCTURE_KEY, _CHECKSUMS_KEY)):
        return {name: _tensor(array) for name, array in arrays.items()}
    decoder = _Decoder(arrays)
    try:
        if _CHECKSUMS_KEY in metadata:
            _verify(arrays, metadata[_STRUCTURE_KEY], metadata[_CHECKSUMS_KEY])
        value = decoder.decode(json.loads(metadata[_STRUCTURE_KEY]))
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"it is damaged, or another program has changed it ({error})") from error
    if decoder.unused:
        if not isinstance(value, dict) or not value.keys().isdisjoint(decoder.unused):
            raise ValueError(
                f"another program has added the tensors {[*decoder.unused][:5]}, which have no "
                f"place in the saved {type(value).__name__}. Read it with safetensors.numpy.load_file"
            )
        for name, array in decoder.unused.items():
            value[name] = _tensor(array)
    return value


def _loaded(file: IO[bytes]) -> Any:
    start = b"".join(_pieces(file, 9))
    if start[8:] != b"{" and start.startswith((b"PK\x03\x04", b"\x80")):
        return _pytorch_files.read(file, start)
    return _restore(*_read(file, start))


def load(f: File, map_location: Any = None, *, weights_only: bool | None = None) -> Any:
    """Read what `save` or `torch.save` wrote, or any safetensors file as a dict of tensors.

    Only data is read from a file, so both values of `weights_only` are met.
    """
    if not callable(map_location):  # There is one device, whatever a function would answer.
        for device in map_location.values() if isinstance(map_location, dict) else [map_location]:
            check_device(device)
    is_path = isinstance(f, str | os.PathLike)
    try:
        if isinstance(f, str | os.PathLike):
            with open(f, "rb") as file:
                return _loaded(file)
        return _loaded(f)
    except ValueError as error:
        raise RuntimeError(f"cannot load {f if is_path else 'the file'}: {error}") from error
