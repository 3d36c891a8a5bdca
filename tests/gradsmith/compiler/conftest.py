import pytest


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    return request.param
