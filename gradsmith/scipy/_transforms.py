"""`scipy.fft`."""

from functools import partial
from typing import Any

import numpy as np
import scipy.fft
import scipy.fftpack
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from gradsmith.frontend import rewritten
from gradsmith.frontend.registry import Callee, implements
from gradsmith.numpy._array import Array, inexact, unwrap, wrap
from gradsmith.numpy._options import Axes, ShapeLike
from gradsmith.numpy._promotion import at_least
from gradsmith.numpy._values import plain
from gradsmith.scipy._routing import with_options_of
from runtime.operators.registry import ops


def _line(name: str, x: ArrayLike, n: int | None, axis: int, norm: str | None) -> Array:
    return getattr(np.fft, name)(inexact(x), n, axis, norm)


def _grid_axes(x: Array, s: ShapeLike | None, axes: Axes | None) -> tuple[Any, tuple[int, ...]]:
    """The sizes, where they are given, and the axes of a transform in several dimensions."""
    s = None if s is None else np.atleast_1d(s).tolist()
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = normalize_axis_tuple(axes, x.ndim)
    if s is not None:
        s = [x.shape[at] if size == -1 else size for size, at in zip(s, axes, strict=True)]
    return s, axes


def _grid(
    name: str, x: ArrayLike, s: ShapeLike | None, axes: Axes | None, norm: str | None
) -> Array:
    x = inexact(x)
    return wrap(getattr(ops, f"fft_{name}n")(unwrap(x), *_grid_axes(x, s, axes), norm))


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for _suffix, _transform in (("", _line), ("2", _grid), ("n", _grid)):
        with_options_of(getattr(scipy.fft, _name + _suffix))(partial(_transform, _name))

# Element j adds 2 cos(π (j + a) (k + b) / (n + c)) to element k, or that sine. These are a, b and c.
_SHIFTS = {
    "dct": {1: (0, 0, -1), 2: (0.5, 0, 0), 3: (0, 0.5, 0), 4: (0.5, 0.5, 0)},
    "dst": {1: (1, 1, 1), 2: (0.5, 1, 0), 3: (1, 0.5, 0), 4: (0.5, 0.5, 0)},
}


def _real_transform(
    name: str,
    x: Any,
    type: int,
    n: int | None,
    axis: int,
    norm: str | None,
    orthogonalize: bool | None,
) -> Array:
    """Each of the eight is part of one complex transform of twice the length."""
    x = inexact(x)
    if x.dtype.kind == "c":
        options = type, n, axis, norm, orthogonalize
        real, imaginary = (_real_transform(name, part, *options) for part in (x.real, x.imag))
        return real + 1j * imaginary
    if type not in (1, 2, 3, 4) or norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"scipy.fft.{name}: there is no type {type!r} with norm {norm!r}")
    axis, inverse = normalize_axis_index(axis, x.ndim), name[0] == "i"
    n = x.shape[axis] if n is None else n
    a, b, c = _SHIFTS[name[-3:]][5 - type if inverse and type in (2, 3) else type]
    if n < 1 or n + c < 1:
        raise ValueError(f"scipy.fft.{name}: invalid number of data points ({n}) specified")
    lanes = np.moveaxis(x, axis, -1)[..., :n]
    steps, period = np.arange(n), 2 * (n + c)
    # A point that is its own mirror image counts once, where the others count twice.
    own_in, own_out = ((steps + shift) % (n + c) == 0 for shift in (a, b))
    root = np.sqrt(2) if (norm == "ortho" if orthogonalize is None else orthogonalize) else 1
    scale = period**-0.5 if norm == "ortho" else 1 / period if (norm == "forward") != inverse else 1
    before = np.where(own_in, root, 2) * np.exp(-2j * np.pi * steps * b / period)
    after = np.where(own_out, scale / root, scale) * np.exp(-2j * np.pi * a * (steps + b) / period)
    kind = at_least(np.complex64, x)
    spectrum = np.fft.fft(lanes * before[: lanes.shape[-1]].astype(kind), period)[..., :n]
    turned = spectrum * after.astype(kind)
    return np.moveaxis(+turned.real if name[-2] == "c" else -turned.imag, -1, axis)


def _real_grid(
    name: str, x: ArrayLike, s: ShapeLike | None, axes: Axes | None, **options: Any
) -> Array:
    x = inexact(x)
    sizes, axes = _grid_axes(x, s, axes)
    for size, axis in zip(sizes or [None] * len(axes), axes, strict=True):
        x = _real_transform(name, x, n=size, axis=axis, **options)
    return x


for _name in ("dct", "idct", "dst", "idst"):
    with_options_of(getattr(scipy.fft, _name))(partial(_real_transform, _name))
    with_options_of(getattr(scipy.fft, f"{_name}n"))(partial(_real_grid, _name))


def _older(name: str, x: ArrayLike, **options: object) -> Array:
    """The same transform in `scipy.fftpack`, whose inverse cosine and sine ones do not divide."""
    if "shape" in options:
        options["s"] = options.pop("shape")
    if name.startswith("id") and options["norm"] is None:
        options["norm"] = "forward"
    return rewritten(getattr(scipy.fft, name))(x, **options)


for _forward in "fft fft2 fftn dct dctn dst dstn".split():
    for _name in (_forward, f"i{_forward}"):
        with_options_of(getattr(scipy.fftpack, _name))(partial(_older, _name))


def _hankel_transform(
    function: Callee,
    sign: int,
    a: ArrayLike,
    dln: float,
    mu: float,
    offset: float = 0,
    bias: float = 0,
) -> Any:
    """Between two tilts it is a circular convolution, whose kernel SciPy's own gives."""
    purpose = f"a parameter of scipy.fft.{function.__name__}"
    a, (dln, mu, offset, bias) = inexact(a), plain([dln, mu, offset, bias], purpose)
    n = a.shape[-1]
    tilt = np.exp(sign * bias * dln * np.arange(n))
    kernel = (function(np.eye(1, n)[0], dln, mu, offset, bias) / tilt)[::-1]
    return np.fft.irfft(np.fft.rfft(a * tilt) * np.fft.rfft(kernel), n)[..., ::-1] * tilt


implements(scipy.fft.fht)(partial(_hankel_transform, scipy.fft.fht, -1))
implements(scipy.fft.ifht)(partial(_hankel_transform, scipy.fft.ifht, 1))
