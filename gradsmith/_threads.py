"""The number of threads. It is BLAS's, which our own loops follow."""

import operator

import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be there to be limited.)
import threadpoolctl

from runtime.kernels import threads


def set_num_threads(count: int, /) -> None:
    """Use at most this many threads for one operator, in this whole process."""
    if operator.index(count) < 1:
        raise RuntimeError(f"set_num_threads needs a positive number, and got {count}")
    threadpoolctl.threadpool_limits(operator.index(count), user_api="blas")


def get_num_threads() -> int:
    """The most threads that one operator uses."""
    return threads.allowed()
