"""PyTorch's `utils` namespace: loading data, and recomputing activations."""

from gradsmith.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
