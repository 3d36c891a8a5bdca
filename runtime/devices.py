"""Devices and memory formats. There is one of each, but programs name them."""

from __future__ import annotations

from runtime.errors import BadType, BadValue

CONTIGUOUS_FORMAT = "contiguous_format"
PRESERVE_FORMAT = "preserve_format"


class Device:
    """Where a tensor lives. Only "cpu" can be made."""

    __slots__ = ()
    type = "cpu"
    index = None

    def __init__(self, type: str | Device = "cpu", index: int | None = None) -> None:
        check_device(type)
        if index not in (None, 0):
            raise BadValue(f"the only device is 'cpu', got index {index!r}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device)

    def __hash__(self) -> int:
        return hash(self.type)

    def __str__(self) -> str:
        return self.type

    def __repr__(self) -> str:
        return "device(type='cpu')"


DeviceLike = Device | str | int | None


def check_device(device: object) -> None:
    if device is None or isinstance(device, Device):
        return
    if not isinstance(device, str | int):
        raise BadType(f"expected a device, got {device!r}")
    if device not in ("cpu", "cpu:0"):
        raise BadValue(f"the only device is 'cpu', got {device!r}")


def check_memory_format(memory_format: str | None) -> None:
    if memory_format not in (None, CONTIGUOUS_FORMAT, PRESERVE_FORMAT):
        raise BadValue(f"the memory format {memory_format!r} is not supported")


CPU = Device()
