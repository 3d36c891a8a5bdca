"""Tensors, dtypes and operators: the part of `gradsmith` that its subpackages stand on.

They import this module, and `gradsmith` imports them, so there is no cycle.
"""

import typing as _typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from gradsmith import _namespace, _numpy_dispatch  # noqa: F401
from gradsmith._dtypes import can_cast as can_cast
from gradsmith._dtypes import finfo as finfo
from gradsmith._dtypes import iinfo as iinfo
from gradsmith._dtypes import promote_types as promote_types
from gradsmith._dtypes import result_type as result_type
from gradsmith._factories import arange as arange
from gradsmith._factories import empty as empty
from gradsmith._factories import empty_like as empty_like
from gradsmith._factories import eye as eye
from gradsmith._factories import full as full
from gradsmith._factories import full_like as full_like
from gradsmith._factories import linspace as linspace
from gradsmith._factories import logspace as logspace
from gradsmith._factories import normal as normal
from gradsmith._factories import ones as ones
from gradsmith._factories import ones_like as ones_like
from gradsmith._factories import rand as rand
from gradsmith._factories import rand_like as rand_like
from gradsmith._factories import randint as randint
from gradsmith._factories import randint_like as randint_like
from gradsmith._factories import randn as randn
from gradsmith._factories import randn_like as randn_like
from gradsmith._factories import randperm as randperm
from gradsmith._factories import scalar_tensor as scalar_tensor
from gradsmith._factories import tril_indices as tril_indices
from gradsmith._factories import triu_indices as triu_indices
from gradsmith._factories import zeros as zeros
from gradsmith._factories import zeros_like as zeros_like
from gradsmith._grad_mode import enable_grad as enable_grad
from gradsmith._grad_mode import inference_mode as inference_mode
from gradsmith._grad_mode import is_grad_enabled as is_grad_enabled
from gradsmith._grad_mode import no_grad as no_grad
from gradsmith._grad_mode import set_grad_enabled as set_grad_enabled
from gradsmith._tensors import BoolTensor as BoolTensor
from gradsmith._tensors import ByteTensor as ByteTensor
from gradsmith._tensors import DoubleTensor as DoubleTensor
from gradsmith._tensors import FloatTensor as FloatTensor
from gradsmith._tensors import IntTensor as IntTensor
from gradsmith._tensors import LongTensor as LongTensor
from gradsmith._tensors import broadcast_shapes as broadcast_shapes
from gradsmith._tensors import detach as detach
from gradsmith._tensors import is_complex as is_complex
from gradsmith._tensors import is_floating_point as is_floating_point
from gradsmith._tensors import is_tensor as is_tensor
from gradsmith._tensors import numel as numel
from gradsmith._variadic import atleast_1d as atleast_1d
from gradsmith._variadic import atleast_2d as atleast_2d
from gradsmith._variadic import atleast_3d as atleast_3d
from gradsmith._variadic import block_diag as block_diag
from gradsmith._variadic import broadcast_tensors as broadcast_tensors
from gradsmith._variadic import cartesian_prod as cartesian_prod
from gradsmith._variadic import meshgrid as meshgrid
from gradsmith.random import get_rng_state as get_rng_state
from gradsmith.random import initial_seed as initial_seed
from gradsmith.random import manual_seed as manual_seed
from gradsmith.random import seed as seed
from gradsmith.random import set_rng_state as set_rng_state
from runtime import devices as _devices
from runtime.dtypes import DType as _DType
from runtime.dtypes import get_default_dtype as get_default_dtype
from runtime.dtypes import public_dtype as _dtype
from runtime.dtypes import set_default_dtype as set_default_dtype
from runtime.generator import Generator as Generator
from runtime.methods.creation import as_tensor as as_tensor
from runtime.methods.creation import from_dlpack as from_dlpack
from runtime.methods.creation import from_numpy as from_numpy
from runtime.methods.creation import tensor as tensor
from runtime.methods.printing import set_printoptions as set_printoptions
from runtime.tensor import Size as Size
from runtime.tensor import Tensor as Tensor

device = _devices.Device
dtype = _DType
contiguous_format = _devices.CONTIGUOUS_FORMAT
preserve_format = _devices.PRESERVE_FORMAT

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


def __getattr__(name: str) -> _typing.Any:
    value = globals()[name] = _namespace.operator(name)
    return value
