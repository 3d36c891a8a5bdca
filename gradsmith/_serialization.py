"""`save` and `load`: nested tensors and plain values in one safetensors file.

Each tensor is stored under its dotted path, so a saved `state_dict` is an ordinary safetensors
file to other programs. The nesting goes in the file's metadata as JSON. Nothing is pickled, and
loading runs no code from the file.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import secrets
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
import safetensors.numpy

import gradsmith as gs
from runtime.devices import Device, check_device
from runtime.dtypes import DType, public_dtype
from runtime.tensor import Parameter, Size, Tensor

File = str | os.PathLike[str] | IO[bytes]

FORMAT = 1
_FORMAT_KEY, _STRUCTURE_KEY = "gradsmith.format", "gradsmith.structure"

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
            stored = self._array(tensor.detach().numpy(), path)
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


class _Decoder:
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._arrays = arrays
        self._tensors: dict[str, Tensor] = {}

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
                tensor = gs.from_numpy(self._array(stored))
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
            return self._arrays[stored]
        _, real, imag = stored
        array = self._arrays[real].astype(np.complex128)
        array.imag = self._arrays[imag]
        return array


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A new file that takes the place of `path` once it is whole and on the disk."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: the folder {path.parent} does not exist")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot save {path}: it exists and is not a regular file")
    draft = path.with_name(f".{path.name[:40]}.{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(exist_ok=False)
        # The library may replace the draft by a file that only its owner can read.
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save(obj: Any, f: File) -> None:
    """Write tensors and plain values, in any nesting of dicts, lists, tuples and sets.

    A path is replaced atomically: it holds the old file or the whole new one, whatever happens.
    """
    encoder = _Encoder()
    structure = json.dumps(encoder.encode(obj, ""), separators=(",", ":"))
    # Hugging Face's loaders require "format", and "pt" describes the layout of these tensors.
    metadata = {"format": "pt", _FORMAT_KEY: str(FORMAT), _STRUCTURE_KEY: structure}
    try:
        if isinstance(f, str | os.PathLike):
            with _replacing(Path(f).resolve()) as draft:
                safetensors.numpy.save_file(encoder.arrays, draft, metadata)
        elif hasattr(f, "write"):
            f.write(safetensors.numpy.save(encoder.arrays, metadata))
        else:
            raise TypeError(f"save(obj, f) needs a path or a binary file, not {type(f).__name__}")
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot save {f}: {error}") from error


def _as_array(name: str, record: dict[str, Any]) -> np.ndarray:
    dtype = record["dtype"]
    if dtype == "BF16":  # The upper half of a float32.
        values = (np.frombuffer(record["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif dtype in _DTYPES:
        values = np.frombuffer(record["data"], _DTYPES[dtype])
    else:
        raise ValueError(f"the tensor '{name}' has the unsupported dtype {dtype}")
    return np.require(values, requirements=["A", "W"]).reshape(record["shape"])


def _parse(data: bytes) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    try:
        records = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError as error:
        if data[8:9] == b"{":
            raise ValueError(f"it is truncated or damaged ({error})") from error
        if data.startswith((b"PK\x03\x04", b"\x80")):
            raise ValueError(
                "it is a zip archive or a pickle, as torch.save writes, and pickles are never "
                "loaded. Convert it with safetensors.torch.save_file"
            ) from error
        reason = "it is not a safetensors file" if len(data) > 8 else "it is empty or truncated"
        raise ValueError(reason) from error
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    arrays = {name: _as_array(name, records[name]) for name in header if name in records}
    return arrays, header.get("__metadata__") or {}


def _restore(arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> Any:
    if _FORMAT_KEY not in metadata:
        return {name: gs.from_numpy(array) for name, array in arrays.items()}
    if metadata[_FORMAT_KEY] != str(FORMAT):
        raise ValueError(
            f"it has format {metadata[_FORMAT_KEY]:.20}, and this version of gradsmith reads "
            f"format {FORMAT}: upgrade gradsmith"
        )
    try:
        return _Decoder(arrays).decode(json.loads(metadata[_STRUCTURE_KEY]))
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"its structure is damaged ({error!r})") from error


def load(f: File, map_location: Any = None, *, weights_only: bool | None = None) -> Any:
    """Read what `save` wrote, or any safetensors file as a dict of tensors.

    A file holds only data, so both values of `weights_only` are met.
    """
    if not callable(map_location):  # There is one device, whatever a function would answer.
        for device in map_location.values() if isinstance(map_location, dict) else [map_location]:
            check_device(device)
    is_path = isinstance(f, str | os.PathLike)
    data = Path(f).read_bytes() if isinstance(f, str | os.PathLike) else f.read()
    try:
        return _restore(*_parse(data))
    except ValueError as error:
        raise RuntimeError(f"cannot load {f if is_path else 'the file'}: {error}") from error
