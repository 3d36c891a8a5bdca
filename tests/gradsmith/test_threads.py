import pytest
import scipy.linalg  # noqa: F401  (So that its BLAS gets its limit back too.)
import threadpoolctl

import gradsmith as gs
from runtime.kernels import threads


@pytest.mark.skipif(not threads.blas().lib_controllers, reason="this BLAS cannot be limited")
def test_the_number_of_threads_governs_blas_and_our_own_loops():
    with threadpoolctl.threadpool_limits(1):
        for count in (2, 1):
            gs.set_num_threads(count)
            found = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            assert {blas["num_threads"] for blas in found} == {count}
            assert gs.get_num_threads() == threads.count(8) == count
    with pytest.raises(RuntimeError, match="positive"):
        gs.set_num_threads(0)
