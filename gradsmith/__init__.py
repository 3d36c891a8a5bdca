"""Autograd for NumPy with PyTorch's API: `import gradsmith as torch`."""

import typing as _typing

from gradsmith import _shadowing  # noqa: F401

# isort: split
from gradsmith import _namespace
from gradsmith._core import *  # noqa: F403

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from gradsmith import autograd as autograd
    from gradsmith import distributions as distributions
    from gradsmith import fft as fft
    from gradsmith import func as func
    from gradsmith import linalg as linalg
    from gradsmith import nn as nn
    from gradsmith import optim as optim
    from gradsmith import special as special
    from gradsmith._compiler.api import compile as compile
    from gradsmith._compiler.backends.export.exporting import export as export
    from gradsmith._contractions import einsum as einsum
    from gradsmith._contractions import tensordot as tensordot
    from gradsmith._serialization import load as load
    from gradsmith._serialization import save as save
    from gradsmith._short_time import bartlett_window as bartlett_window
    from gradsmith._short_time import blackman_window as blackman_window
    from gradsmith._short_time import hamming_window as hamming_window
    from gradsmith._short_time import hann_window as hann_window
    from gradsmith._short_time import istft as istft
    from gradsmith._short_time import kaiser_window as kaiser_window
    from gradsmith._short_time import stft as stft
    from gradsmith._threads import get_num_threads as get_num_threads
    from gradsmith._threads import set_num_threads as set_num_threads
    from gradsmith._transforms._vmap import vmap as vmap
else:
    # `import *` must not hide the modules of these names that a program has imported.
    __all__ = sorted(
        {name for name in globals() if name[0] != "_"}.union(_namespace.lazy_names())
        - {"numpy", "random", "scipy"}
    )


def __getattr__(name: str) -> _typing.Any:
    value = globals()[name] = _namespace.resolve(name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals()["__all__"], *_namespace.SUBMODULES})
