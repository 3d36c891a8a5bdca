import pytest

from gradsmith._compiler import ir


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def every_stage_is_verified():
    """A fault is reported at the end, since `compile` could take it for a reason to run eagerly."""
    faults = []

    def verify(stage, code):
        try:
            ir.verify(code)
        except ir.Malformed as fault:
            faults.append(f"after {stage}: {fault}")

    with ir.watching(verify):
        yield
    assert not faults, faults[0]
