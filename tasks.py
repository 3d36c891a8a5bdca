"""Sets up `.venv` if need be, and runs a task in it. It needs only Python 3.11 or later.

python tasks.py demo    Regenerate the code, and train a classifier of handwritten digits.
python tasks.py test    Run the tests. Further arguments go to pytest.
python tasks.py setup   Only install: give the extras, as in `setup test oracle`.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments: str, **variables: str) -> None:
    status = subprocess.call([PYTHON, *arguments], cwd=ROOT, env=os.environ | variables)
    if status:
        sys.exit(status)


def setup(*extras: str) -> None:
    """Install the project with these extras, unless that was done since pyproject.toml changed."""
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    stamps = [ENVIRONMENT / f"installed-{extra}-{version}" for extra in extras or ("base",)]
    if all(stamp.exists() for stamp in stamps):
        return
    print(f"Installing into {ENVIRONMENT.name} ...", flush=True)
    if not any(ENVIRONMENT.glob("installed-*")):
        venv.create(ENVIRONMENT, with_pip=True)
    run(
        "-m", "pip", "install", "--quiet", "--editable", f".[{','.join(extras)}]" if extras else "."
    )
    for stamp in stamps:
        stamp.touch()


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("gradsmith needs Python 3.11 or later.")
    task, *arguments = sys.argv[1:] or [""]
    if task == "setup":
        setup(*arguments)
    elif task == "demo":
        setup("examples")
        run("-m", "codegen")
        run("examples/digits.py", *arguments)
    elif task == "test":
        setup("test")
        # There is a worker for each core, so BLAS's own threads would only fight them.
        threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        run("-m", "pytest", "-n", "auto", "--dist", "loadfile", *arguments, **threads)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
