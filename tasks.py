"""Sets up `.venv` if need be, and runs a task in it. It needs only Python 3.11 or later.

python tasks.py demo    Regenerate the code, fit an unchanged epidemic model, and train a
                        classifier of handwritten digits.
python tasks.py test    Run the tests. Further arguments go to pytest.
python tasks.py setup   Only install: give the extras, as in `setup test oracle`.
python tasks.py versions [oldest|newest]
                        Run the tests on the oldest and on the newest Python, NumPy and SciPy that
                        the project claims. It needs micromamba. Further arguments go to pytest.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

ENDS = ("oldest", "newest")
# There is a worker for each core, so BLAS's own threads would only fight them.
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
PYTEST = ("-m", "pytest", "-n", "auto", "--dist", "worksteal")
PACKAGES = ("codegen", "generated", "gradsmith", "runtime")


def run(*arguments: str, program: str | Path = PYTHON, **variables: str) -> None:
    status = subprocess.call([program, *arguments], cwd=ROOT, env=os.environ | variables)
    if status:
        sys.exit(status)


def compile_sources(*folders: str, program: Path = PYTHON) -> None:
    """Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile them again.

    A file that does not compile is reported by whatever imports it.
    """
    options = ("-qq", "-j", "0", "-x", r"[/\\]tests[/\\]")
    subprocess.call([program, "-m", "compileall", *options, *folders], cwd=ROOT)


def run_tests(*arguments: str, program: Path = PYTHON) -> None:
    compile_sources(*PACKAGES, program=program)
    run(*PYTEST, *arguments, program=program, **ONE_THREAD)


def setup(*extras: str) -> None:
    """Install the project with these extras, unless that was done since pyproject.toml changed."""
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    stamps = [ENVIRONMENT / f"installed-{extra}-{version}" for extra in extras or ("base",)]
    if all(stamp.exists() for stamp in stamps):
        return
    print(f"Installing into {ENVIRONMENT.name} ...", flush=True)
    if not any(ENVIRONMENT.glob("installed-*")):
        venv.create(ENVIRONMENT, with_pip=True)
    wanted = f".[{','.join(extras)}]" if extras else "."
    # pip would compile on one core, and the libraries' own tests too, which is half of its time.
    run("-m", "pip", "install", "--quiet", "--no-compile", "--editable", wanted)
    compile_sources(str(ENVIRONMENT / ("Lib" if os.name == "nt" else "lib")))
    for stamp in stamps:
        stamp.touch()


def test_versions(end: str, *arguments: str) -> None:
    """Python comes from conda-forge, and the libraries are the wheels that users install."""
    import tomllib

    if not shutil.which("micromamba"):
        sys.exit("This task needs micromamba, which fetches the other versions of Python.")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    claims = [line for line in project["dependencies"] if line.startswith(("numpy", "scipy"))]
    python = f"python{project['requires-python']}"
    if end == "oldest":
        python, *claims = (f"{claim.replace('>=', '==')}.*" for claim in (python, *claims))
    place = ENVIRONMENT / end
    program = place / ("python.exe" if os.name == "nt" else "bin/python")
    if not program.exists():
        channel = ("--override-channels", "--channel", "conda-forge")
        create = ("create", "--yes", "--quiet", "--prefix", str(place), *channel)
        run(*create, python.replace("==", "="), "pip", program="micromamba")
    install = ("-m", "pip", "install", "--quiet", "--upgrade", "--editable", ".[test]")
    run(*install, *claims, program=program)
    report = "import sys, numpy, scipy; print(sys.version, numpy.__version__, scipy.__version__)"
    run("-c", report, program=program)
    run_tests(*arguments, program=program)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("gradsmith needs Python 3.11 or later.")
    task, *arguments = sys.argv[1:] or [""]
    if task == "setup":
        setup(*arguments)
    elif task == "demo":
        setup("examples")
        run("-m", "codegen")
        run("examples/fit_ode.py")
        run("examples/digits.py", *arguments)
    elif task == "test":
        setup("test")
        run_tests(*arguments)
    elif task == "versions":
        ends = [arguments.pop(0)] if arguments and arguments[0] in ENDS else ENDS
        for end in ends:
            test_versions(end, *arguments)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main()
