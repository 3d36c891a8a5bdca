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
    agrees(FILTERS[name], [0.8, 0.6, 0.2], h=1e-3, second=name == "state")
