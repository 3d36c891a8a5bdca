import inspect

import numpy as np
import pytest
from scipy import ndimage, signal

RANDOM = np.random.default_rng(0)
LINE, IMAGE, KERNEL = RANDOM.normal(size=14), RANDOM.normal(size=(4, 5)), RANDOM.normal(size=(2, 3))


def image(p):
    return np.sin(IMAGE * p[0])


def with_state(result):
    return np.r_[result[0].ravel(), result[1].ravel()]


def sections(p):
    return np.array([[p[0], 1, 2, 1, p[2], 0.1], [1, p[1], 0, 1, -0.3, p[2]]])


FILTERS = {
    "some axes out of order": lambda p: ndimage.correlate(
        image(p)[:, None], np.outer(p, p + 1), axes=(2, 0), origin=(1, 0)
    ),
    "some axes": lambda p: ndimage.convolve(image(p), p, axes=(1,), origin=1),
    "correlate2d": lambda p: signal.correlate2d(image(p), KERNEL * p, "same", "wrap")
    + signal.correlate2d(IMAGE, KERNEL * p)[:4, :5],
    "sosfiltfilt": lambda p: signal.sosfiltfilt(sections(p), LINE * p[1], padlen=4)
    + signal.sosfiltfilt(signal.butter(3, 0.2, output="sos"), LINE * p[2]),
    "savgol": lambda p: signal.savgol_filter(np.sin(LINE * p[0]), 5, 2),
    "butter": lambda p: signal.lfilter(*signal.butter(2, p[2]), LINE),
    "oaconvolve": lambda p: signal.oaconvolve(np.tile(LINE, 4), p),
    "curvature": lambda p: ndimage.gaussian_laplace(image(p), 1)
    + ndimage.gaussian_gradient_magnitude(image(p), 1),
    "shift": lambda p: ndimage.shift(image(p), p[1:], mode="nearest"),
    "affine": lambda p: ndimage.affine_transform(IMAGE, KERNEL * p, order=2, mode="mirror"),
    "rotate": lambda p: ndimage.rotate(IMAGE, 20 * p[0], reshape=False, mode="nearest"),
    "zoom": lambda p: ndimage.zoom(image(p), 1.5),
    "lfilter": lambda p: signal.lfilter(p, np.r_[2 * p[0], p[2]], LINE * p[1]),
    "state": lambda p: with_state(
        signal.lfilter(p[:1], p + [1, 0, 0], image(p), 0, IMAGE[:2] * p[1])
    ),
    "sosfilt": lambda p: with_state(signal.sosfilt(sections(p), LINE, zi=np.outer(p[:2], p[1:]))),
    "filtfilt": lambda p: signal.filtfilt(p, np.r_[1, p[2]], LINE * p[1]),
    "fftconvolve": lambda p: signal.fftconvolve(LINE * p[0], p, "same"),
    "convolve": lambda p: signal.convolve(p, LINE, "same") + signal.correlate(LINE, p, "valid")[:3],
    "correlate": lambda p: signal.correlate(image(p), KERNEL * p, "same"),
    "convolve2d": lambda p: signal.convolve2d(image(p), KERNEL * p, "same", "symm"),
    "filled": lambda p: signal.convolve2d(image(p), KERNEL * p, fillvalue=p[1]),
    "gaussian": lambda p: ndimage.gaussian_filter(image(p), 1.5),
    "its width": lambda p: ndimage.gaussian_filter1d(LINE, p[0], radius=3, mode="nearest"),
    "stencils": lambda p: ndimage.laplace(image(p), mode="wrap") + ndimage.sobel(image(p)),
    "uniform": lambda p: ndimage.uniform_filter(image(p), 2, mode="mirror"),
    "convolve1d": lambda p: ndimage.convolve1d(image(p), p[:2], 0, mode="constant", cval=p[2]),
    "both axes": lambda p: ndimage.convolve(image(p), KERNEL * p, origin=(0, 1))
    + ndimage.correlate(IMAGE, KERNEL * p, mode="constant", cval=p[1], origin=-1),
}


@pytest.mark.parametrize("name", FILTERS)
def test_in_the_signal_and_the_taps(name, agrees):
    if "some axes" in name and "axes" not in inspect.signature(ndimage.convolve).parameters:
        pytest.skip("new in SciPy 1.15")
    agrees(FILTERS[name], [0.8, 0.6, 0.2], h=1e-3, second=name == "state")


@pytest.mark.parametrize(
    "mode", "constant grid-constant nearest mirror reflect wrap grid-wrap".split()
)
@pytest.mark.parametrize("order", [1, 4])
def test_map_coordinates_inside_and_beyond_the_edges(mode, order, agrees):
    picture, points = np.cos(np.outer(LINE, LINE[:12])), np.random.default_rng(1).uniform(
        -1, 1, (2, 9)
    )
    points = 6 + points * np.geomspace(3, 40, 9)

    def f(p):
        return ndimage.map_coordinates(
            picture**2 * p[0], points + p[1:, None], None, order, mode, p[1]
        )

    agrees(f, [0.8, 0.6, 0.2], h=1e-4, second=False)
