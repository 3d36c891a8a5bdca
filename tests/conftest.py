import os
import tempfile


def pytest_configure(config):
    """The tests keep out of the user's own cache. Workers and subprocesses inherit the folder."""
    if "GRADSMITH_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="gradsmith-tests-")
        os.environ["GRADSMITH_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)
