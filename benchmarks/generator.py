"""How long `python -m codegen` takes, in a copy of the checkout with an empty cache.

python benchmarks/generator.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENTRY = """\
  - name: wave{0}(Tensor self, Tensor amplitude, float rate={0}) -> Tensor
    forward: amplitude * np.sin(rate * self)
    self: grad * amplitude * rate * cos(rate * self)
    amplitude: grad * sin(rate * self)
    kind: pointwise
"""


def timed(folder: Path, label: str, *arguments: str) -> None:
    environment = {
        **os.environ,
        "GRADSMITH_CACHE": str(folder / "cache"),
        "PYTHONPATH": str(folder),
    }
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "codegen", *arguments],
        cwd=folder,
        env=environment,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    print(f"{label:40}{time.perf_counter() - start:6.1f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in ("codegen", "runtime", "templates"):
            shutil.copytree(ROOT / name, folder / name)
        text = (ROOT / "derivatives.yaml").read_text(encoding="utf-8")
        (folder / "derivatives.yaml").write_text(text, encoding="utf-8")
        timed(folder, f"the built-in {text.count('- name:')} entries, from nothing")
        changed = text.replace("self: grad * ", "self: 1 * grad * ", 1)
        (folder / "derivatives.yaml").write_text(changed, encoding="utf-8")
        timed(folder, "the same, after one entry changes")
        for count in (10, 100, 1000):
            (folder / "ops.yaml").write_text("waves:\n" + "".join(map(ENTRY.format, range(count))))
            shutil.rmtree(folder / "cache", ignore_errors=True)
            timed(folder, f"a pack of {count} entries", "ops.yaml", "--out", f"pack{count}")


if __name__ == "__main__":
    main()
