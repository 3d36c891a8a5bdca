"""Points of the plane, as two real arrays or one complex one."""

import numpy as np

from runtime.kernels import reduction


def as_real(z: np.ndarray) -> np.ndarray:
    if z.dtype.kind != "c":
        raise TypeError(f"expected a complex tensor, got {z.dtype}")
    return np.asarray(z)[..., None].view(z.real.dtype)


def as_complex(x: np.ndarray) -> np.ndarray:
    dtype = _complex_dtype(x.dtype)
    if x.shape[-1:] != (2,):
        raise ValueError(f"the last dimension must have size 2, got shape {x.shape}")
    if x.size and x.strides[-1] != x.itemsize:
        raise ValueError("the last dimension must have stride 1; call .contiguous() first")
    return x.view(dtype)[..., 0]


def from_parts(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    """Unlike `real + 1j * imag`, this lets no infinity turn the other part into NaN."""
    z = np.empty(np.broadcast(real, imag).shape, _complex_dtype(np.result_type(real, imag)))
    z.real, z.imag = real, imag
    return z


def _complex_dtype(dtype: np.dtype) -> np.dtype:
    if dtype not in (np.float32, np.float64):
        raise TypeError(f"the parts of a complex tensor are float32 or float64, not {dtype}")
    return np.promote_types(dtype, np.complex64)


def over_radius(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`x / hypot(x, y)`, and 0 at the origin."""
    x, squared_radius, _ = _rescaled(x, y)
    return x / np.sqrt(squared_radius)


def over_squared_radius(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`x / hypot(x, y) ** 2`, and 0 at the origin."""
    x, squared_radius, scale = _rescaled(x, y)
    return x / squared_radius / scale


@np.errstate(all="ignore")
def _rescaled(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | int]:
    """`x` and `x * x + y * y` in a unit that keeps the squares in range, and that unit."""
    squared = np.add(x * x, y * y)
    has_values = isinstance(squared, np.ndarray | np.generic)  # A symbolic element has none.
    if has_values and reduction.is_in_range(squared):
        return x, squared, 1
    scale = np.maximum(abs(x), abs(y))
    origin = scale == 0
    scale = np.where(origin, 1, scale)
    x, y = (np.where(abs(v) == scale, np.copysign(scale != 0, v), v / scale) for v in (x, y))
    return x.astype(squared.dtype), (x * x + y * y + origin).astype(squared.dtype), scale
