import numpy as np

from gradsmith import func


def test_the_square_of_a_deviation_that_skips_nan_is_smooth_at_equal_values():
    hessian = func.hessian(lambda x: np.nanstd(x) ** 2)(np.zeros(2))
    np.testing.assert_allclose(hessian, [[0.5, -0.5], [-0.5, 0.5]])


def test_a_deviation_that_skips_nan_keeps_single_precision():
    values = np.array([1, np.nan, 3], np.float32)
    value, slopes = func.value_and_grad(np.nanstd)(values)
    assert value.dtype == np.float32 and value == np.float32(1)
    np.testing.assert_allclose(slopes, [-0.5, 0, 0.5], rtol=1e-6)


def test_the_times_of_a_trapezoid_may_be_a_list_of_differentiated_numbers():
    assert func.grad(lambda t: np.trapezoid([1.0, 3.0, 5.0], [0.0, t, 2 * t]))(1.0) == 6
