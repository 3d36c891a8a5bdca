"""What the jobs share. Every rank runs every check, and one that fails ends the job."""

import contextlib
import re
import sys

import numpy as np

import gradsmith as gs
from gradsmith import distributed as dist

RANK, SIZE = dist.get_rank(), dist.get_world_size()


def run(namespace):
    gs.set_default_dtype(gs.float64)
    for name, check in list(namespace.items()):
        if name.startswith("check_") and all(word in name for word in sys.argv[1:]):
            gs.manual_seed(0)
            check()
            dist.barrier()
            if RANK == 0:
                print("passed", name, flush=True)


def values(tensor):
    return tensor.detach().numpy() if isinstance(tensor, gs.Tensor) else np.asarray(tensor)


def assert_close(actual, expected, note=""):
    actual, expected = values(actual), values(expected)
    assert actual.shape == expected.shape, (actual.shape, expected.shape, note)
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-10, err_msg=str(note))


def assert_same_state(actual, expected):
    assert actual.keys() == expected.keys(), (list(actual), list(expected))
    for name in expected:
        assert_close(actual[name], expected[name], name)


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def layouts(rank, mesh_dims):
    """Every dims_mapping for a tensor with this many axes."""
    found = [()]
    for _ in range(rank):
        found = [(*m, d) for m in found for d in range(-1, mesh_dims) if d < 0 or d not in m]
    return found
