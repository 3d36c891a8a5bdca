"""Lets a program that configures its accelerators find that there are none."""

from types import SimpleNamespace

from gradsmith.cuda import is_available as _is_available

__all__ = ["cudnn", "mps"]

# As in PyTorch without a GPU, these settings can be made and nothing reads them.
cudnn = SimpleNamespace(is_available=_is_available, benchmark=False, deterministic=False)
mps = SimpleNamespace(is_available=_is_available)
