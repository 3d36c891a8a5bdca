import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

JOBS = Path(__file__).parent / "jobs"
ROOT = Path(__file__).parents[3]
LIMIT = 240  # Seconds, which only a job that hangs comes near.


@functools.cache
def missing_mpi():
    if shutil.which("mpiexec") is None:
        return "there is no mpiexec"
    version = subprocess.run(["mpiexec", "--version"], capture_output=True, text=True).stdout
    if "Open" not in version:
        return "these tests launch with Open MPI's options"
    load = "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI"
    found = subprocess.run([sys.executable, "-c", load], capture_output=True)
    return "mpi4py cannot be imported" if found.returncode else None


@pytest.fixture
def launch(tmp_path):
    """Runs a script on some ranks, on loopback, in a scratch folder."""
    if missing_mpi():
        pytest.skip(missing_mpi())

    def run(ranks, script, *arguments, runner=("-m", "mpi4py")):
        command = f"""mpiexec -n {ranks} --oversubscribe --bind-to none --timeout {LIMIT}
            --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo
            --mca mpi_yield_when_idle 1 --mca odls_base_sigkill_timeout 0""".split()
        command += ["--allow-run-as-root"] * (os.geteuid() == 0)
        paths = os.pathsep.join(map(str, [ROOT, JOBS]))
        return subprocess.run(
            [*command, sys.executable, *runner, str(JOBS / script), *arguments],
            env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=LIMIT + 30,
        )

    return run
