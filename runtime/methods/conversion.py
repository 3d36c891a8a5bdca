# mypy: disable-error-code="misc"
"""From a tensor to Python numbers, text and ndarrays."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from runtime.errors import BadType, BadValue, GradientCut, describe
from runtime.graph import escapes
from runtime.graph.recording import mode
from runtime.memory import sharing, write_log
from runtime.methods import printing
from runtime.methods.values import is_differentiated, note_unseen, values_of
from runtime.tensor import Tensor, wrap


def _only_value(tensor: Tensor, purpose: str) -> Any:
    values = values_of(tensor, purpose)
    if values.size != 1:
        raise BadValue(f"{purpose} needs a tensor with one element, got {describe(tensor)}")
    return values.item()


def _cut(tensor: Tensor, purpose: str) -> Any:
    escapes.note(tensor)
    if not is_differentiated(tensor):
        return _only_value(tensor, purpose)
    message = (
        f"{purpose} of a tensor that requires grad gives a constant, which has no gradient. Use "
        "gradsmith's functions in place of `math`'s, or detach() if you want the constant."
    )
    if mode.transforms:
        raise GradientCut(message)
    value = _only_value(tensor, purpose)
    warnings.warn(message, UserWarning, stacklevel=3)
    return value


def _as_ndarray(tensor: Tensor, force: bool) -> np.ndarray:
    escapes.note(tensor)
    if not force and is_differentiated(tensor):
        raise RuntimeError(
            "a tensor that requires grad cannot become an ndarray, which has no gradient. Write "
            "tensor.detach().numpy() for its values, or gradsmith.stack to join tensors."
        )
    if tensor._box is None:
        note_unseen(tensor, "numpy()")
        return write_log.addressable(tensor)
    return np.asarray(tensor._box.concrete("numpy()"))


class Conversion:
    def item(self: Tensor) -> Any:
        """The only element, as a Python number."""
        escapes.note(self)
        return _only_value(self, "item()")

    def tolist(self: Tensor) -> Any:
        """The elements, as nested lists of Python numbers."""
        escapes.note(self)
        return values_of(self, "tolist()").tolist()

    def numpy(self: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
        """An ndarray that shares this tensor's memory."""
        return sharing.share(_as_ndarray(self, force), may_be_saved=True)

    def __array__(
        self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> np.ndarray[Any, Any]:
        return np.array(_as_ndarray(self, False) if copy else self.numpy(), dtype, copy=copy)

    def __dlpack__(self: Tensor, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self: Tensor) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def _constant(self: Tensor, purpose: str) -> Tensor:
        """A plain tensor of these values, for a place that takes no gradient."""
        escapes.note(self)
        if is_differentiated(self):
            raise RuntimeError(
                f"a tensor that requires grad was given where {purpose} is expected, which would "
                "cut its gradient. Use it in tensor arithmetic, or pass tensor.detach()."
            )
        return wrap(values_of(self, purpose))

    def __float__(self: Tensor) -> float:
        return float(_cut(self, "float()"))

    def __complex__(self: Tensor) -> complex:
        return complex(_cut(self, "complex()"))

    def __int__(self: Tensor) -> int:
        return int(_only_value(self, "int()"))

    def __index__(self: Tensor) -> int:
        if self._payload.dtype.kind not in "bui" or self.numel() != 1:
            raise BadType(f"only a tensor of one integer can be an index, got {describe(self)}")
        return int(_only_value(self, "an index"))

    def __bool__(self: Tensor) -> bool:
        values = values_of(self, "bool()")
        if values.size != 1:
            raise BadValue(f"the truth of {describe(self)} is ambiguous. Use any() or all().")
        return bool(values)

    def is_nonzero(self: Tensor) -> bool:
        return bool(self)

    def __format__(self: Tensor, spec: str) -> str:
        return format(str(self) if self.ndim and not spec else _only_value(self, "format()"), spec)

    def __repr__(self: Tensor) -> str:
        return printing.tensor_text(self)
