import gc
import os
import tempfile


def pytest_configure(config):
    """The tests keep out of the user's own cache. Workers and subprocesses inherit the folder."""
    # Once PyTorch and JAX are loaded, searches for cycles would take a tenth of the time.
    gc.set_threshold(50_000, 20, 100)
    if "GRADSMITH_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="gradsmith-tests-")
        os.environ["GRADSMITH_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)
