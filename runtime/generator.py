"""Random number generators, and the default one."""

from __future__ import annotations

import operator
import secrets
from typing import Any

import numpy as np

from runtime.tensor import Tensor, wrap

_FIELD_BYTES = 16
_FIELDS = 5


class Generator:
    """A stream of random numbers (PCG64). The numbers are not PyTorch's; the distributions are."""

    def __init__(self, device: object = "cpu") -> None:
        if str(device) != "cpu":
            raise RuntimeError(f"Generator: the only device is 'cpu', got {device!r}")
        self._numpy = np.random.default_rng(0)
        self._seed = 0

    def manual_seed(self, seed: int) -> Generator:
        self._seed = operator.index(seed) % 2**64
        self._numpy.bit_generator.state = np.random.PCG64(self._seed).state
        return self

    def seed(self) -> int:
        """Start from a seed that the system picks, and return it."""
        return self.manual_seed(secrets.randbits(63))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        state: Any = self._numpy.bit_generator.state
        fields = (*state["state"].values(), state["has_uint32"], state["uinteger"], self._seed)
        data = b"".join(field.to_bytes(_FIELD_BYTES, "little") for field in fields)
        return wrap(np.frombuffer(data, np.uint8).copy())

    def set_state(self, state: Tensor) -> Generator:
        data = np.asarray(state)
        if data.dtype != np.uint8 or data.shape != (_FIELDS * _FIELD_BYTES,):
            raise ValueError(f"set_state: {data.dtype}{list(data.shape)} is not from get_state()")
        rows = data.reshape(_FIELDS, _FIELD_BYTES)
        at, step, has_half, half, self._seed = (int.from_bytes(bytes(r), "little") for r in rows)
        self._numpy.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": at, "inc": step},
            "has_uint32": has_half,
            "uinteger": half,
        }
        return self


_default: list[Generator] = []  # Made on first use, since importing numpy.random takes 15 ms.


def default_generator() -> Generator:
    if not _default:
        generator = Generator()
        generator.seed()
        _default.append(generator)
    return _default[0]


def numpy_generator(value: object) -> Any:
    """What a `forward` gets for a `Generator?` argument."""
    value = default_generator() if value is None else value
    if isinstance(value, Generator):
        return value._numpy
    if isinstance(value, np.random.Generator):
        return value
    raise TypeError(f"expected a Generator, got {type(value).__name__}")
