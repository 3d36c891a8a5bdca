"""Autograd for NumPy with PyTorch's API: `import gradsmith as torch`."""

import typing as _typing
from math import e, inf, nan, pi

from gradsmith import _shadowing  # noqa: F401

# isort: split
from gradsmith import _namespace, _numpy_dispatch  # noqa: F401
from gradsmith._dtypes import can_cast, finfo, iinfo, promote_types, result_type
from gradsmith._factories import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    logspace,
    normal,
    ones,
    ones_like,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
    scalar_tensor,
    tril_indices,
    triu_indices,
    zeros,
    zeros_like,
)
from gradsmith._grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from gradsmith._tensors import (
    BoolTensor,
    ByteTensor,
    DoubleTensor,
    FloatTensor,
    IntTensor,
    LongTensor,
    broadcast_shapes,
    detach,
    is_complex,
    is_floating_point,
    is_tensor,
    numel,
)
from gradsmith._variadic import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    block_diag,
    broadcast_tensors,
    cartesian_prod,
    meshgrid,
)
from gradsmith.random import get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from runtime.devices import CONTIGUOUS_FORMAT as contiguous_format
from runtime.devices import PRESERVE_FORMAT as preserve_format
from runtime.devices import Device as device
from runtime.dtypes import DType as dtype
from runtime.dtypes import get_default_dtype, set_default_dtype
from runtime.dtypes import public_dtype as _dtype
from runtime.generator import Generator
from runtime.methods.creation import as_tensor, from_dlpack, from_numpy, tensor
from runtime.methods.printing import set_printoptions
from runtime.tensor import Size, Tensor

__version__ = "0.1.0"

bool = _dtype("bool")
uint8 = _dtype("uint8")
uint16 = _dtype("uint16")
uint32 = _dtype("uint32")
uint64 = _dtype("uint64")
int8 = _dtype("int8")
int16 = short = _dtype("int16")
int32 = int = _dtype("int32")
int64 = long = _dtype("int64")
float16 = half = _dtype("float16")
float32 = float = _dtype("float32")
float64 = double = _dtype("float64")
complex64 = cfloat = _dtype("complex64")
complex128 = cdouble = _dtype("complex128")
newaxis = None

allclose = Tensor.allclose
clone = Tensor.clone
equal = Tensor.equal
nonzero = Tensor.nonzero
tensor_split = Tensor.tensor_split
unique = Tensor.unique
unique_consecutive = Tensor.unique_consecutive

if _typing.TYPE_CHECKING:  # Where an operator has the name of a wrapper above, the wrapper stays.
    from generated import *  # type: ignore[assignment]  # noqa: F403
    from gradsmith import autograd as autograd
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
    from gradsmith.func._vmap import vmap as vmap

__all__ = [
    "Tensor",
    "Size",
    "Generator",
    "device",
    "dtype",
    "contiguous_format",
    "preserve_format",
    "BoolTensor",
    "ByteTensor",
    "DoubleTensor",
    "FloatTensor",
    "IntTensor",
    "LongTensor",
    "bool",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "short",
    "int",
    "long",
    "half",
    "float",
    "double",
    "cfloat",
    "cdouble",
    "can_cast",
    "finfo",
    "iinfo",
    "promote_types",
    "result_type",
    "get_default_dtype",
    "set_default_dtype",
    "set_printoptions",
    "e",
    "inf",
    "nan",
    "newaxis",
    "pi",
    "enable_grad",
    "inference_mode",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
    "as_tensor",
    "from_dlpack",
    "from_numpy",
    "tensor",
    "broadcast_shapes",
    "detach",
    "is_complex",
    "is_floating_point",
    "is_tensor",
    "numel",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
    "allclose",
    "clone",
    "equal",
    "nonzero",
    "tensor_split",
    "unique",
    "unique_consecutive",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block_diag",
    "broadcast_tensors",
    "cartesian_prod",
    "meshgrid",
    "arange",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "linspace",
    "logspace",
    "normal",
    "ones",
    "ones_like",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "scalar_tensor",
    "tril_indices",
    "triu_indices",
    "zeros",
    "zeros_like",
]
# `import *` must not hide the modules of these names that a program has imported.
__all__ += sorted(_namespace.lazy_names().difference(__all__, ("numpy", "random", "scipy")))


def __getattr__(name: str) -> _typing.Any:
    value = globals()[name] = _namespace.resolve(name)
    return value


def __dir__() -> list[str]:
    return sorted({*__all__, *_namespace.SUBMODULES})
