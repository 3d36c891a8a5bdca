import importlib.util

import pytest

BACKENDS = ["numpy", *(["c"] if importlib.util.find_spec("gradsmith._compiler.native") else [])]


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param
