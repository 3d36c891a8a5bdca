"""Each function gives NumPy's values, dtypes and aliasing, and the slopes of finite differences."""

import inspect

import numpy as np
import pytest
from numpy.testing import overrides

from gradsmith.numpy import _elementwise, _registry

CASES = """
v.reshape(5, 1), m.reshape(-1), m.reshape((2, 6), order="F"), m.T.reshape(6, 2), x.reshape(1)
np.reshape(m, (4, 3)), y.reshape(()), x.reshape(()), m.reshape(12, copy=True)
m.ravel(), m.T.ravel(), v[::2].ravel(), m.ravel("F"), t.transpose(1, 0, 2).ravel("K"), m.T.ravel("A")
m.flatten(), m.flatten("F"), x.ravel(), y.flatten(), m.T.copy().ravel(), np.copy(m), x.copy(), np.copy(x)
t.T, t.mT, t.transpose(1, 2, 0), t.transpose((2, 0, 1)), np.transpose(m), v.T, x.T, y.T, m.view()
t.swapaxes(0, -1), np.moveaxis(t, [0, 1], [-1, 0]), np.rollaxis(t, 2), np.rollaxis(t, 0, 3), la.matrix_transpose(t)
np.expand_dims(m, (0, -1)), np.expand_dims(x, 0), m[None, :, None].squeeze(), np.squeeze(m[:1], 0), v[:1].squeeze()
np.atleast_1d(x), np.atleast_1d(y, v, V), np.atleast_2d(v, y), np.atleast_3d(y, v, m, t)
np.broadcast_to(u, (2, 4)), np.broadcast_arrays(u, m, 2.0), np.broadcast_to(x, 3)
np.meshgrid(v, u), np.meshgrid(v, V, u, indexing="ij"), np.meshgrid(v, u, sparse=True, copy=False)
np.flip(t), np.flip(t, (0, 2)), np.fliplr(m), np.flipud(m), np.rot90(m), np.rot90(t, -1, (2, 0)), np.rot90(m, 4)
t.diagonal(1, 2, 1), np.diagonal(m, -1), np.diag(m, 1), np.diag(v, -2), np.diagflat(m[:2, :2]), la.diagonal(t, offset=1)
z.real, z.imag, v.real, v.imag, z[0].real, np.conj(z), z.conj(), v.conj(), np.conj(v), np.real_if_close(v + 0j)
np.split(m, 2, 1), np.array_split(v, 3), np.split(v, [1, 4, 9]), np.hsplit(m, [1]), np.vsplit(m, 3), np.dsplit(t, 2), np.unstack(m, axis=1)
np.lib.stride_tricks.sliding_window_view(m, (2, 3)), np.lib.stride_tricks.sliding_window_view(t, 2, axis=1)
np.shape(m), np.ndim(m), np.size(m), np.size(m, 1), len(m), m.nbytes, np.astype(m, complex), m.astype(float), m.astype(float, copy=False)
np.zeros(3, like=v), np.ones((2, 2), like=v), np.full((2, 5), v, like=v), np.full(2, x, like=v), np.zeros((), like=v), np.empty(0, like=v)
np.zeros_like(m), np.ones_like(m, int), np.full_like(m, x), np.full_like(m, 2, shape=2), np.zeros_like(x), np.empty_like(m[:0])
np.array([x, y, 1], like=v), np.array([v, V], like=v), np.array(v, ndmin=2, like=v), np.asarray(v, like=v), np.asarray(x, like=v)
np.ascontiguousarray(m.T, like=m), np.asfortranarray(m, like=m), np.fromiter((e * e for e in v), float, like=v)
np.eye(2, 3, 1, like=v), np.identity(2, like=v), np.arange(3, like=v), np.tri(2, like=v), np.fromfunction(np.add, (2, 2), like=v)
np.linspace(x, y, 5), np.linspace(0, v, 3, endpoint=False, retstep=True, axis=1), np.linspace(x, 2, 1), np.linspace(x, 2, 0)
np.logspace(x, 2, 4), np.logspace(0, 1, 3, base=p, axis=1), np.geomspace(x, 10, 4), np.geomspace(y, -4, 3, endpoint=False)
np.tril(m), np.triu(t, 1), np.tril(v, -1), np.vander(v), np.vander(v, 3, increasing=True), np.vander(v, 0)
np.concatenate([v, V, [1, 2]]), np.concatenate((m, n), 1), np.concatenate([m, x], None), np.concatenate(t), np.concatenate([v])
np.stack([v, w, V], -1), np.stack([x, y, 2]), np.stack(t, 1), np.hstack([x, v, 1]), np.hstack([m, M]), np.stack([v])
np.vstack([m, u]), np.vstack([v, w]), np.vstack([x, 2]), np.dstack([m, n]), np.column_stack([u, m.T]), np.append(m, x), np.append(m, [u], 0)
np.block([[a, m.T], [M, np.eye(3)]]), np.block([x, v, 1]), np.block([[x, 0], [y, x]])
np.tile(v, 2), np.tile(v, (2, 1, 2)), np.tile(t, (2, 1)), np.tile(x, 3), np.tile(m, 1), np.resize(m, (3, 5))
v.repeat(2), np.repeat(m, 2, 0), np.repeat(m, [1, 0, 2, 1], 1), np.repeat(x, 3), np.repeat(v, 1)
np.roll(v, 2), np.roll(m, -5), np.roll(t, (1, -1), (0, 2)), np.roll(m, (1, 1), (1, 1)), np.roll(v, 0), np.roll(m, 1, (0, 1))
np.delete(v, 1), np.delete(m, [0, -1], 1), np.delete(m, np.s_[::2]), np.insert(v, 0, x), np.insert(m, 1, u, 0), np.insert(V, [1, 3], v[:2])
np.pad(m, 1), np.pad(m, ((0, 2), (1, 0)), constant_values=((1, 2), (3, 4))), np.pad(v, (1, 2), constant_values=x), np.pad(v, 0)
[np.pad(m, (2, 5), mode) for mode in ("edge", "wrap", "reflect", "symmetric", "maximum", "mean", "median", "minimum", "linear_ramp")], m
np.pad(m, 4, "reflect", reflect_type="odd"), np.pad(m, 2, "mean", stat_length=(1, 2)), np.pad(v, (0, 3), "linear_ramp", end_values=(1, 2))
np.where(m > 0, m, n), np.where(MASK, x, 0), np.where(v > 0, 1, 2.5), np.where(v > 0), np.where(x > 0, x, y), np.where(v, V, 0)
np.nonzero(m > 0), np.argwhere(m > 0), np.flatnonzero(m > 0), np.count_nonzero(m > 0, axis=0), np.trim_zeros(np.pad(v, 2))
np.select([v > 0.3, v < -0.3], [v**2, w], x), np.select([V > 0], [v]), np.choose([0, 1, 2, 1, 0], [v, w, 3]), np.choose([5, -1, 1, 0, 0], [v, w], mode="wrap")
np.piecewise(v, [v < 0, v > 0.5], [np.negative, np.sqrt, 2]), np.piecewise(x, [x < 0, x >= 0], [1, np.log])
m.take([1, 11, -1]), np.take(m, [[0], [2]], 1), np.take(v, 2), np.take(m, 1, 0), np.take(v, [7, -9], mode="clip"), np.take(v, [7, -9], mode="wrap")
np.take_along_axis(t, t.argsort(1), 1), np.take_along_axis(m, np.array([3, 0]), None), m.compress([0, 1, 1], 0), np.extract(m > 0, n)
np.apply_along_axis(np.cumsum, 1, t), np.apply_along_axis(lambda e: np.outer(e, e), 0, m), np.apply_along_axis(np.sum, -1, m), np.apply_over_axes(np.sum, t, [0, 2])
m.put([0, -1, 0], v[:2])
np.putmask(m, MASK, v); np.place(n, MASK, w)
np.copyto(m, u, where=MASK); np.copyto(v, 2); np.put_along_axis(n, n.argmax(1)[:, None], x, 1)
np.fill_diagonal(m, v[:2]); np.fill_diagonal(a, inf); np.fill_diagonal(n.T[:, :2], x, wrap=True); v.fill(y)
a.flat[::5] += x; r = m.T.flat[3], list(m.flat), m.flat[[1, 2]]; n.flat = v
v.sort(); m.T.sort(axis=0); w.partition(2); z.real = v; z.imag *= 2; n.shape = (2, 6)
t.sum(), t.sum(1), t.sum((0, -1), keepdims=True), np.sum(t, ()), x.sum(), y.sum(0), m.sum(1, where=MASK, initial=2), (m > 0).sum(), np.sum(m[:0], 0)
t.prod(), np.prod(t, (0, 2)), m.prod(0, where=MASK), np.prod(v, initial=2), np.ptp(m, 1), np.ptp(v), z.prod(), z.max(), c.min(0)
t.max(), t.min((0, 1)), np.amax(m, 1, keepdims=True), np.amin(m, initial=0), m.max(0, where=MASK, initial=-inf), np.max(v[:0], initial=1)
(m > 0).all(), np.any(m > 0, 1, keepdims=True), np.all(m > 0, 0, where=MASK), m.any(), t.argmax(), t.argmin(1), np.argmax(m, keepdims=True)
t.cumsum(), t.cumsum(1), np.cumprod(m, -1), np.cumsum(v > 0), np.cumulative_sum(m, axis=1, include_initial=True), np.cumulative_prod(v), np.cumsum(x)
t.mean(), t.mean((0, 1), keepdims=True), m.mean(1, where=MASK), (v > 0).mean(), x.mean(), z.mean(), np.mean(m, axis=())
t.var(), t.std(1, ddof=1), np.var(t, (0, 2), keepdims=True, correction=1), m.std(1, where=MASK), z.var(), z.std(), np.var(m, 0, mean=u[None]), x.var()
[f(np.where(MASK, m, nan), axis) for f in (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd) for axis in (None, 1)], m
[f(np.where(MASK, m, nan), axis) for f in (np.nanmax, np.nanmin, np.nanmedian, np.nanargmax, np.nanargmin, np.nancumsum, np.nancumprod) for axis in (None, 0)], m
np.nanquantile(np.where(MASK, m, nan), [0.3, 0.9], 1), np.nanpercentile(np.where(MASK, m, nan), 40, 0, method="lower", keepdims=True)
np.nanmax(np.where(MASK[1], m, nan), 0), np.nanmedian(np.where(MASK[1], m, nan), 0), np.median(np.where(MASK[0] | MASK, m, nan), 1)
np.median(v), np.median(t, (0, 2), keepdims=True), np.quantile(t, [[0, 0.3], [0.8, 1]], 1), np.percentile(m, 35), np.quantile(v, p), np.quantile(V, x)
[np.quantile(m, [0.1, 0.5, 0.77], method=k) for k in "lower higher nearest midpoint hazen weibull median_unbiased normal_unbiased".split()], m
[np.quantile(m, [0.1, 0.5, 0.77], 1, method=k) for k in "inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf".split()], m
np.average(m), np.average(v, weights=p), np.average(V, weights=p, returned=True), np.average(m, 1, [1, 2, 3, 4], True, keepdims=True), np.average(m, 0, returned=True)
np.cov(m), np.cov(v), np.cov(v, w, bias=True), np.cov(m, rowvar=False), np.cov(v, V, aweights=p, fweights=[1, 2, 1, 1, 3]), np.cov(c, ddof=2), np.cov(m, n, False)
np.corrcoef(m), np.corrcoef(v, V), np.corrcoef(m, rowvar=False), np.corrcoef(c)
np.bincount([0, 3, 3, 1, 0], v), np.bincount((v > 0).astype(int), minlength=3), np.bincount(np.digitize(v, GRID), w, 7)
np.histogram(V, GRID, weights=v), np.histogram(m, 3, density=True), np.histogram(m, 4, (-1, 1), weights=n), np.histogram_bin_edges(m, "sturges")
np.histogram2d(v, w, (2, 3), weights=p), np.histogram2d(V, V, GRID, density=True, weights=p), np.histogramdd(m.T, 2, [(-1, 1), None, None]), np.histogramdd(v)
np.quantile(m, [0, 0.4, 1], 1, method="inverted_cdf", weights=[0, 2, 1, 1]), np.nanpercentile(np.where(MASK, m, nan), [55], method="inverted_cdf", weights=abs(n))
np.sort(m), np.sort(t, 1), np.sort(m, None), np.argsort(m, 0, kind="stable"), np.sort(z), np.sort_complex(v), np.lexsort((v, w > 0))
np.partition(m, 2)[:, 2], np.argpartition(v, [1, 3])[[1, 3]], np.searchsorted(GRID, v), np.searchsorted(v, x, "right", v.argsort()), np.digitize(x, GRID, True)
np.unique(v[[1, 0, 1, 3]], True, True, True), np.unique(m[[0, 2, 0]], axis=0), np.unique_all(v), np.unique_counts(v), np.unique_inverse(v), np.sort(np.unique_values(v))
np.union1d(v, w), np.intersect1d(v, v[1:3], return_indices=True), np.setdiff1d(v, v[:2]), np.setxor1d(v[:3], v[2:]), np.isin(v, v[:2], invert=True)
np.diff(v), np.diff(t, 2, 1), np.diff(m, prepend=0, append=x), np.diff(V, prepend=x), np.diff(v > 0), np.ediff1d(m, x, [1, 2]), np.diff(v, 0)
np.gradient(v), np.gradient(m), np.gradient(m, x, 2.0, edge_order=2), np.gradient(v, GRID), np.gradient(v, p.cumsum(), edge_order=2), np.gradient(t, 0.5, axis=(0, 2))
np.trapezoid(v), np.trapezoid(m, u), np.trapezoid(M, dx=x, axis=0), np.trapezoid(m, n, axis=0), np.trapezoid(V, v)
np.unwrap(5 * v), np.unwrap(4 * m, axis=0, period=3), np.unwrap(5 * v, 4.5), np.unwrap(4 * v, period=p[0])
np.interp(2 * m, GRID, v), np.interp(x, GRID, V), np.interp(M, p.cumsum() - 1, V), np.interp(3 * v, GRID, z, left=x, right=9), np.interp(0.3, GRID, v)
np.interp(3 * v, GRID, w, period=2.2), np.interp(v, [0], [x]), np.interp([-inf, 0.5, 1, 2, inf], [0, 1, 1, 2, 2], v)
[f(e, g, mode) for f in (np.convolve, np.correlate) for e, g in ((v, u), (u[:2], z), (z, [1, 2, 3]), (u, u)) for mode in ("full", "same", "valid")], v, u, z
np.polyval(v, x), np.polyval(V, m), np.polyval(u, M), np.polyadd(v, u), np.polysub([1], u), np.polymul(v, [0, 1, 2]), np.polydiv(v, u[:2]), np.polydiv(u[:2], v)
np.polyder(v, 2), np.polyint(v), np.polyint(v, 2, [1, x]), np.poly(v), np.poly(z), np.poly(a), np.sort(abs(np.roots(v))), np.roots(np.poly(u))
np.polyfit(v, w, 2), np.polyfit(V, m.T[[0, 1, 2, 3, 0]], 1, w=p, cov=True), np.polyfit(v, w, 1, full=True), np.polyfit(v, V, 1, cov="unscaled")
v @ w, m @ u, M @ u, u @ m.T, t @ a, v.dot(V), np.dot(t, u), np.dot(x, m), np.dot(m, t.mT), np.dot(t, a), np.vdot(z, v), np.vdot(m, n), z @ v, la.matmul(m, u)
np.inner(m, n), np.inner(v, w), np.inner(x, v), np.outer(m, V), la.outer(v, u), np.kron(m, a), np.kron(v, M), np.kron(x, y), la.multi_dot([u, a, m.T, n, u])
np.tensordot(t, m), np.tensordot(t, a, 1), np.tensordot(t, m, ([2, 1], [1, 0])), np.tensordot(v, u, 0), la.tensordot(m, n, axes=2), np.vecdot(z, v), la.vecdot(m, n, axis=0)
np.cross(m[:, :3], u[:3]), np.cross(m, n, axis=0), la.cross(u[1:], V[:3]), a.trace(), np.trace(t, 1, 1, 2), la.trace(t)
np.einsum("ij,kj", m, M), np.einsum("...i,i->...", t, u), np.einsum("ii", a), np.einsum("i,i,j", v, z, V, optimize=True), np.einsum(m, [0, 1], u, [1], [0]), np.einsum("ij->j", m)
np.einsum("ii->i", a), np.einsum("ji", m), np.einsum("...j->j...", t), np.einsum("i,->i", v, 2)
np.einsum("ii->i", a)[:] += u
np.matvec(t, u), np.vecmat(z[:4], a)
la.inv(a), la.det(a), la.slogdet(a), la.solve(a, u), la.solve(a, M.T), la.solve(np.stack([a, s]), u), la.solve(np.stack([a, s, a.T, s @ a]), a), la.solve(c, u)
la.cholesky(s), la.cholesky(s + np.triu(a, 1)), la.cholesky(s, upper=True), la.cholesky(c @ c.conj().T + np.eye(4) * 1j)
la.eigvalsh(a), la.eigvalsh(c, "U"), la.eigh(a).eigenvalues, la.eigh(a)[1] ** 2, abs(la.eigh(c, UPLO="U").eigenvectors)
np.sort(la.eigvals(s)), np.sort(abs(la.eigvals(a))), la.eig(s)[1] ** 2, la.eig(c).eigenvalues, abs(la.eig(c).eigenvectors)
la.svd(m, compute_uv=False), la.svdvals(t), la.svd(m, full_matrices=False)[2] ** 2, la.svd(a).U ** 2, la.svd(a, hermitian=True)[0] ** 2, la.svd(a, False, False, True)
la.qr(m.T), la.qr(a, "r"), la.qr(a, "complete"), la.pinv(m), la.pinv(a, hermitian=True), la.pinv(m.T, rtol=None), la.matrix_rank(m), la.matrix_rank(t, 1.0)
la.lstsq(m.T, u), la.lstsq(m, n), la.lstsq(M.T, a, rcond=-1), [la.matrix_power(a, k) for k in (0, 1, 3, -2)], a
la.tensorinv(a.reshape(2, 2, 4)), la.tensorsolve(a.reshape(2, 2, 4), u.reshape(2, 2)), la.cond(m), la.cond(a, 1), la.cond(a, "fro")
la.norm(t), la.norm(x), la.norm(z), la.norm(t, axis=1, keepdims=True), [la.norm(v, k) for k in (0, 1, 3, inf, -inf, -1)], la.vector_norm(t, axis=(0, 2), ord=1), v
[la.norm(m, k) for k in ("fro", "nuc", 1, -1, 2, -2, inf, -inf)], la.norm(t, 1, (2, 0), True), la.matrix_norm(t), m
fft.fft(v), fft.ifft(z, 7), fft.rfft(m, axis=0, norm="ortho"), fft.irfft(z), fft.irfft(z, 5, norm="forward"), fft.hfft(z), fft.ihfft(v, norm="ortho"), fft.irfft(v)
fft.fft2(m), fft.ifft2(c, (3, 5)), fft.rfft2(t), fft.irfft2(c), fft.fftn(t, axes=(2, 0)), fft.ifftn(t), fft.rfftn(t, (2, 3), (0, 2)), fft.irfftn(c, (4, 5), (0, 1))
fft.fftshift(m), fft.ifftshift(m, 0), fft.ifftshift(v)
v.clip(-0.5, 0.5), np.clip(v, w, None), np.clip(V, -x, x), np.clip(m, max=0), np.clip(x, 0, [0.1, 2]), v.clip(), np.clip(v, np.float64(0), 1), np.clip(v.argsort(), 1, 2.5)
np.round(v), v.round(1), np.around(100 * v, -1), z.round(1), np.fix(3 * v), round(x, 1), round(x), divmod(v, x), np.modf(3 * v), np.frexp(v), np.ldexp(v, 3)
np.angle(z), np.angle(v, deg=True), np.sinc(v), np.i0(v), np.heaviside(v, 0.5), np.heaviside(0, v), np.sign(z), abs(z), np.nan_to_num(np.where(MASK, m, nan), nan=3), np.nan_to_num(z)
np.emath.sqrt(v), np.emath.log(p), np.emath.log2(v), np.emath.log10(v), np.emath.logn(2, p), np.emath.power(v, 2), np.emath.arccos(p), np.emath.arcsin(p), np.emath.arctanh(p)
np.isclose(v, V), np.allclose(v, v), np.isposinf(v), np.isneginf(v), np.iscomplex(z), np.isreal(v), np.iscomplexobj(z), np.isrealobj(v), np.array_equal(v, V), np.array_equiv(v, v)
np.unravel_index(m.argmax(), m.shape), np.unravel_index(v.argsort(), (2, 3)), np.ix_(v > 0, [1]), np.diag_indices_from(a), np.triu_indices_from(m, 1), np.ravel_multi_index((v.argsort(),), (5,))
[f(p) for f in (np.cbrt, np.exp2, np.arcsin, np.arccos, np.arctanh, np.degrees, np.radians, np.fabs, np.reciprocal, np.square, np.rint, np.positive, np.signbit)], p
[f(p, v) for f in (np.arctan2, np.hypot, np.float_power, np.power, np.copysign, np.fmax, np.fmin, np.fmod, np.remainder, np.floor_divide, np.logaddexp2, np.logical_xor)], p, v
np.cbrt(v), 2**v, p**-1, x**v, 1 / v, 3 - v, 2 % p, 2 // p, V / v, np.float64(2) * v, [1, 2, 3, 4, 5] - v, +v, -x, ~(v > 0), (v > 0) & (w > 0) | (V > 0), v.argsort() << 1, v * True
np.add.reduce(t), np.subtract.reduce(m, 1), np.logaddexp.reduce(t, (0, 1), keepdims=True), np.hypot.reduce(v), np.maximum.reduce([1, 2] * v[:2]), np.divide.reduce(v, initial=2)
np.maximum.accumulate(m, 1), np.minimum.accumulate(v), np.logaddexp.accumulate(m), np.subtract.accumulate(v), np.multiply.accumulate(t, 2), np.logical_or.accumulate(v > 0)
np.add.reduceat(v, [0, 2, 1, 4]), np.maximum.reduceat(m, [0, 3], 1), np.multiply.outer(m, V), np.subtract.outer(V, v), np.minimum.outer(x, v)
np.add.at(v, [0, 0, 2], u[:3]); np.subtract.at(m, ([0, 0], [1, 1]), x); np.multiply.at(w, [1, 1, 3, 1], u); np.maximum.at(n, [0, 0], a[:2]); np.negative.at(p, [0, 0, 1])
np.add(v, w, out=v); np.sin(u, out=m); r = np.divide(n, M * MASK, out=np.zeros_like(n), where=MASK), np.sqrt(w, out=w.copy(), where=w > 0)
np.sum(m, 0, out=u); np.cumsum(v, out=v); np.dot(s, s, out=a); np.clip(w, 0, 1, out=w); np.concatenate([w[:2], v[:3]], out=p); np.nan_to_num(n, copy=False)
[f(p) for f in (special.gamma, special.gammaln, special.digamma, special.erf, special.erfc, special.erfcx, special.erfinv, special.erfcinv, special.entr)], p
[f(p) for f in (special.ndtr, special.log_ndtr, special.ndtri, special.expit, special.logit, special.log_expit, special.j0, special.j1, special.y0, special.k0, special.i1)], p
[f(p[::-1], p) for f in (special.beta, special.betaln, special.xlogy, special.xlog1py)], [f(2, p) for f in (special.jv, special.yv, special.iv, special.kv, special.ive)], p
""".strip().splitlines()

LOW_PRECISION = """
v.astype("f") * 2.0, v.astype("f") * np.float64(2), v.astype("f") + y, v.astype("f") * V.astype("f"), v.astype("f") * 1j, v.astype("f") @ v.argsort()
v.argsort() / 2, v.argsort() * 1.5, np.exp(v.argsort()), v.argsort().astype("i1") + 1, v.argsort().astype("i1").sum(), np.sqrt(v.argsort().astype("i2")), (v > 0) + (w > 0)
np.where(v > 0, v.astype("f"), 0.0), np.stack([v.astype("f"), v.argsort()]), v.astype("f").mean(), v.astype("f").std(), np.median(v.astype("f")), v.sum(dtype="f"), np.add(v, 1, dtype="f")
fft.fft(v.astype("f")), la.norm(v.argsort()), np.gradient(v.astype("f"), GRID), np.nanmean(v.astype("f")), np.clip(v.astype("f"), 0, 1), np.average(v.argsort()), np.cov(m.astype("f"))
""".strip().splitlines()


@pytest.mark.parametrize("source", CASES, ids=lambda source: source[:40])
def test_function_agrees_with_numpy(agrees_with_numpy, source):
    if "np.matvec" in source and not hasattr(np, "matvec"):
        pytest.skip("new in NumPy 2.2")
    agrees_with_numpy(source)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy has dropped it")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_cross_takes_vectors_of_two(agrees_with_numpy):
    agrees_with_numpy("np.cross(v[:2], w[:2]), np.cross(v[:2], [1, 2, 3])")


@pytest.mark.parametrize("source", LOW_PRECISION, ids=lambda source: source[:40])
def test_promotion_is_numpys(agrees_with_numpy, source):
    agrees_with_numpy(source, gradients=False)


def overridable_functions():
    modules = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.scimath", "numpy.lib.stride_tricks")
    found = overrides.get_overridable_numpy_array_functions()
    return {_registry.full_name(f) for f in found if f.__module__ in modules}


def test_every_overridable_function_is_covered_or_refused_by_name():
    covered = {_registry.full_name(function) for function in _registry.FUNCTIONS}
    assert overridable_functions() - covered <= set(_registry.REFUSED)


def test_every_ufunc_on_floats_has_a_derivative_or_needs_none():
    ufuncs = {u for u in vars(np).values() if isinstance(u, np.ufunc)}
    smooth = {u for u in ufuncs if any(types.endswith("d") for types in u.types)}
    missing = {
        u for u in smooth - set(_registry.COMPOSED_UFUNCS) if not _elementwise.operator_for(u)
    }
    assert missing == {np.spacing}


def test_implementations_take_numpys_parameters_in_numpys_order():
    for function, implementation in _registry.FUNCTIONS.items():
        ours = list(inspect.signature(implementation).parameters.values())
        try:
            theirs = list(inspect.signature(function).parameters.values())
        except ValueError:
            continue
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in ours):
            continue
        for at, parameter in enumerate(theirs):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                assert ours[at].name == parameter.name, function.__name__


@pytest.mark.parametrize("name", "sum mean prod max min var std median cumsum".split())
def test_missing_data_stays_out_of_the_gradient(agrees_with_numpy, name):
    agrees_with_numpy(f"np.nan{name}(np.exp(x * (u - np.where(MASK, M, nan)) ** 2 / 9), axis=1)")


def test_the_condition_number_of_a_singular_matrix_is_infinite(agrees_with_numpy):
    agrees_with_numpy("la.cond(a * [1, 1, 1, 0], 1)", gradients=False)
