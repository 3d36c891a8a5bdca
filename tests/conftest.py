import collections
import gc
import os
import tempfile
import threading

import pytest

from gradsmith._compiler import ir

_TURNS = 4


def pytest_configure(config):
    """The tests keep out of the user's own cache. Workers and subprocesses inherit the folder."""
    config.addinivalue_line("markers", "sweep: many costly cases, of which --turn picks some")
    # Once PyTorch and JAX are loaded, searches for cycles would take a tenth of the time.
    gc.set_threshold(50_000, 20, 100)
    if "GRADSMITH_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="gradsmith-tests-")
        os.environ["GRADSMITH_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


def pytest_addoption(parser):
    about = f"run one in {_TURNS} cases of each sweep, so that {_TURNS} turns in a row run them all"
    parser.addoption("--turn", type=int, help=about)


def pytest_collection_modifyitems(config, items):
    if (turn := config.getoption("turn")) is None:
        return
    counts, kept, others = collections.Counter(), [], []
    for item in items:
        counts[test := item.nodeid.partition("[")[0]] += 1
        is_due = not item.get_closest_marker("sweep") or (counts[test] - turn) % _TURNS == 0
        (kept if is_due else others).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=others)


@pytest.fixture
def own_locks(monkeypatch):
    """For a test that interrupts between any two lines, as no signal can, and may leave one held."""
    monkeypatch.setattr("runtime.graph.nodes._extending", threading.RLock())
    monkeypatch.setattr("runtime.memory.write_log._lock", threading.RLock())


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
