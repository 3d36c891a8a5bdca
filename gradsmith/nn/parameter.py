"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from runtime.tensor import Parameter, Tensor, set_payload

__all__ = ["Buffer", "Parameter"]


class Buffer(Tensor):
    """Assigning one is the same as `register_buffer`. It shares memory with `data`."""

    persistent = True

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Buffer: expected a Tensor, got {type(data).__name__}")
        data = Tensor() if data is None else data
        set_payload(self, data.detach()._payload)
        self._edge, self.persistent = None, persistent
        self.requires_grad_(data.requires_grad)
