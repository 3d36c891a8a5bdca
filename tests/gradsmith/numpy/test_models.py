"""Models as scientists write them, in plain NumPy, against finite differences of themselves."""

import numpy as np
import pytest
from scipy import special

from gradsmith import func


def kalman_filter(rng):
    observations = rng.normal(size=(8, 2))
    H = np.eye(2, 3)

    def loss(F, log_noise):
        state, P, total = np.zeros(3), np.eye(3), 0.0
        Q, R = np.diag(np.exp(log_noise[:3])), np.exp(log_noise[3]) * np.eye(2)
        for y in observations:
            state, P = F @ state, F @ P @ F.T + Q
            innovation, S = y - H @ state, np.linalg.multi_dot([H, P, H.T]) + R
            gain = P.dot(H.T) @ np.linalg.inv(S)
            state = state + gain @ innovation
            P -= gain @ S @ gain.T
            total += np.linalg.slogdet(S)[1] + innovation @ np.linalg.solve(S, innovation)
        return total / 2

    return loss, [rng.normal(0, 0.4, (3, 3)), rng.normal(0, 0.3, 4)]


def tight_binding(rng):
    def loss(onsite, hopping, flux):
        n = len(onsite)
        H = np.diag(onsite).astype(complex)
        i = np.arange(n)
        H[i, (i + 1) % n] = -hopping * np.exp(1j * flux / n)
        H += np.triu(H, 1).conj().T + np.tril(H, -1).conj().T
        energies, states = np.linalg.eigh(H)
        density = (np.abs(states) ** 2) @ special.expit(-4 * energies)
        return energies[: n // 2].sum() + density.std(ddof=1)

    return loss, [rng.normal(size=5), rng.uniform(0.8, 1.2, 5), rng.uniform(0.5, 1, ())]


def tridiagonal_diffusion(rng):
    def thomas(lower, diagonal, upper, rhs):
        b, d = diagonal.copy(), rhs.copy()
        for i in range(1, len(d)):
            factor = lower[i - 1] / b[i - 1]
            b[i] -= factor * upper[i - 1]
            d[i] -= factor * d[i - 1]
        x = np.empty_like(d)
        x[-1] = d[-1] / b[-1]
        for i in reversed(range(len(d) - 1)):
            x[i] = (d[i] - upper[i] * x[i + 1]) / b[i]
        return x

    def loss(conductance, u):
        diagonal = 1 + np.append(conductance, 0) + np.insert(conductance, 0, 0)
        for _ in range(3):
            u = thomas(-conductance, diagonal, -conductance, u)
        return np.ptp(u) + np.cumsum(u)[::-2].dot(u[::2])

    return loss, [rng.uniform(0.2, 1, 5), rng.normal(size=6)]


def triangle_mesh(rng):
    faces = np.array([[0, 1, 2], [0, 2, 3], [0, 3, 1], [1, 3, 2]])

    def loss(vertices):
        a, b, c = vertices[faces].transpose(1, 0, 2)
        normals = np.cross(b - a, c - a)
        at_vertex = np.zeros_like(vertices)
        np.add.at(at_vertex, faces, normals[:, np.newaxis])
        at_vertex /= np.linalg.norm(at_vertex, axis=1, keepdims=True)
        areas = np.bincount(faces.ravel(), np.linalg.norm(normals, axis=-1).repeat(3) / 6)
        tilt = np.arccos(np.clip(at_vertex[:, 2], -1, 1))
        return np.average(tilt, weights=areas) + abs(np.linalg.det(vertices[1:] - vertices[0]))

    return loss, [rng.normal(size=(4, 3))]


def portfolio_risk(rng):
    returns = rng.normal(0.01, 0.05, (30, 4))
    returns[3, 1] = returns[17, 2] = np.nan

    def loss(scores, leverage):
        weights = np.exp(scores) / np.exp(scores).sum()
        daily = leverage * np.nansum(returns * weights, axis=1)
        wealth = np.cumprod(1 + daily)
        drawdown = (1 - wealth / np.maximum.accumulate(wealth)).max()
        tail = daily[daily < np.percentile(daily, 15)].mean()
        lagged = np.corrcoef(daily[1:], daily[:-1])[0, 1]
        return drawdown - tail + lagged + np.median(np.abs(daily - np.median(daily)))

    return loss, [rng.normal(size=4), rng.uniform(1, 2, ())]


def spectral_burgers(rng):
    n = 16
    k = np.fft.rfftfreq(n, 1 / n)

    def loss(u, viscosity):
        spectrum = np.fft.rfft(u)
        for _ in range(4):
            flux = np.fft.rfft(np.fft.irfft(spectrum, n) ** 2 / 2)
            flux[k > n / 3] = 0
            spectrum -= 0.02j * k * flux
            spectrum *= np.exp(-0.02 * viscosity * k**2)
        u = np.fft.irfft(spectrum)
        return np.mean((np.roll(u, 1) - u) ** 2) + np.unwrap(np.angle(spectrum[1:-1])).sum()

    return loss, [rng.normal(size=n), rng.uniform(0.1, 0.3, ())]


def leslie_population(rng):
    def loss(fertility, survival):
        L = np.vstack([fertility, np.hstack([np.diag(survival), np.zeros((3, 1))])])
        growth = np.max(np.abs(np.linalg.eigvals(L)))
        later = np.linalg.matrix_power(L, 5) @ np.ones(4)
        return np.log(growth) + special.entr(later / later.sum()).sum()

    return loss, [rng.uniform(0.3, 1.5, 4), rng.uniform(0.4, 0.9, 3)]


def kepler_orbit(rng):
    times = np.linspace(0, 5, 9)
    velocities = rng.normal(size=9)

    def loss(elements):
        period, e, omega, amplitude = elements
        mean_anomaly = np.mod(2 * np.pi * times / period, 2 * np.pi)
        E = mean_anomaly.copy()
        for _ in range(6):
            E -= (E - e * np.sin(E) - mean_anomaly) / (1 - e * np.cos(E))
        nu = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(E / 2), np.sqrt(1 - e) * np.cos(E / 2))
        residual = velocities - amplitude * (np.cos(nu + omega) + e * np.cos(omega))
        trend = np.polyfit(times, residual, 1)
        return np.log1p((residual - np.polyval(trend, times)) ** 2).sum()

    return loss, [rng.uniform([2, 0.1, 0, 1], [3, 0.4, 3, 2])]


def procrustes(rng):
    target = rng.normal(size=(6, 3))

    def loss(points):
        centred = points - points.mean(axis=0)
        U, sigma, Vt = np.linalg.svd(centred.T @ target)
        U[:, -1] *= np.sign(np.linalg.det(U @ Vt))
        distances = np.linalg.norm(centred[:, None] - centred + np.eye(6)[..., None], axis=2)
        np.fill_diagonal(distances, np.inf)
        fit = np.linalg.lstsq(np.column_stack([centred, np.ones(6)]), target, rcond=None)[0]
        return np.square(centred @ U @ Vt - target).sum() - distances.min(1).mean() + fit.trace()

    return loss, [rng.normal(size=(6, 3))]


def cox_regression(rng):
    X, died = rng.normal(size=(20, 3)), rng.uniform(size=20) < 0.7
    order = np.argsort(-rng.exponential(size=20))

    def loss(beta, knots):
        risk = (X @ beta + np.interp(X[:, 0], np.linspace(-2, 2, 4), knots))[order]
        partial = (risk - np.logaddexp.accumulate(risk))[died[order]]
        penalty = np.piecewise(beta, [abs(beta) < 0.3], [np.square, lambda b: 0.6 * abs(b) - 0.09])
        return penalty.sum() - partial.sum() + (np.diff(knots, 2) ** 2).sum()

    return loss, [rng.normal(0, 0.5, 3), rng.normal(size=4)]


def thin_films(rng):
    wavelengths = np.linspace(0.4, 0.7, 4)

    def loss(thickness, index):
        total = np.tile(np.eye(2), (4, 1, 1))
        for d, n in zip(thickness, index + 0.01j, strict=True):
            phase = 2 * np.pi * n * d / wavelengths
            layer = np.empty((4, 2, 2), dtype=complex, like=thickness)
            layer[:, 0, 0] = layer[:, 1, 1] = np.cos(phase)
            layer[:, 0, 1] = 1j * np.sin(phase) / n
            layer[:, 1, 0] = 1j * n * np.sin(phase)
            total = total @ layer
        B, C = np.einsum("wij,j->iw", total, [1, 1.5])
        return np.mean(abs((B - C) / (B + C)) ** 2) + np.sinc(thickness).prod()

    return loss, [rng.uniform(0.05, 0.2, 3), rng.uniform(1.3, 2.3, 3)]


MODELS = [
    *(kalman_filter, tight_binding, tridiagonal_diffusion, triangle_mesh, portfolio_risk),
    *(spectral_burgers, leslie_population, kepler_orbit, procrustes, cox_regression, thin_films),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_first_and_second_derivatives_match_differences(model):
    rng = np.random.default_rng(0)
    loss, arrays = model(rng)
    directions = tuple(rng.normal(size=array.shape) for array in arrays)
    gradient = func.grad(loss, argnums=tuple(range(len(arrays))))

    def moved(step):
        return [np.array(a + step * d) for a, d in zip(arrays, directions, strict=True)]

    def along(*point):
        return sum(np.sum(g * d) for g, d in zip(gradient(*point), directions, strict=True))

    slope = (loss(*moved(1e-6)) - loss(*moved(-1e-6))) / 2e-6
    value, forward = func.jvp(loss, tuple(arrays), directions)
    assert value == pytest.approx(loss(*moved(0)), rel=1e-11)
    assert forward == pytest.approx(slope, rel=1e-6)
    assert along(*arrays) == pytest.approx(slope, rel=1e-6)
    curvature = (along(*moved(1e-6)) - along(*moved(-1e-6))) / 2e-6
    second = func.grad(along, argnums=tuple(range(len(arrays))))(*arrays)
    reverse = sum(np.sum(g * d) for g, d in zip(second, directions, strict=True))
    assert reverse == pytest.approx(curvature, rel=1e-5)
    assert func.jvp(along, tuple(arrays), directions)[1] == pytest.approx(curvature, rel=1e-5)
