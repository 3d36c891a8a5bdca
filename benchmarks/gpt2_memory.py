"""Peak memory of training distilgpt2, beside PyTorch: the whole process, from loading to AdamW.

    python benchmarks/gpt2_memory.py [--batch 4] [--context 128] [--steps 3]

Each library runs the model of examples/gpt2.py in a process of its own. Exits 1 if the losses
differ or gradsmith needs more. Needs a Unix, PyTorch and the `examples` extra.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import types
from pathlib import Path
from typing import Any

import numpy as np

EXAMPLE = Path(__file__).parents[1] / "examples" / "gpt2.py"


def example_on(library: str) -> Any:
    """The example as a module, with only its imports changed."""
    source = EXAMPLE.read_text()
    if library == "torch":
        source = source.replace("import gradsmith as", "import torch as")
        source = source.replace("from gradsmith", "from torch")
        source = source.replace("torch.load(", "load_file(")
        source = "from safetensors.torch import load_file\n" + source
    module = types.ModuleType(f"gpt2_on_{library}")
    exec(compile(source, EXAMPLE, "exec"), vars(module))
    return module


def measure(library: str, batch: int, context: int, steps: int) -> dict[str, Any]:
    example = example_on(library)
    # Without dropout both libraries compute the same numbers.
    model = example.pretrained().eval()
    optimizer = example.torch.optim.AdamW(model.parameters(), lr=1e-5)
    rng, losses, seconds = np.random.default_rng(0), [], []
    for _ in range(steps):
        tokens = example.torch.tensor(rng.integers(50257, size=(batch, context + 1)))
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(tokens)
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {"peak": peak, "seconds": min(seconds), "losses": losses}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--steps", type=int, default=3, help="from the second, Adam holds state")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(measure(options.worker, options.batch, options.context, options.steps)))
        return 0
    results = []
    for library in ("torch", "gradsmith"):
        command = [sys.executable, *sys.argv, "--worker", library]
        result = json.loads(subprocess.check_output(command).splitlines()[-1])
        print(
            f"{library:10} peak {result['peak'] / 2**20:6.0f} MiB  {result['seconds']:.2f} s a step"
        )
        results.append(result)
    theirs, ours = results
    if not np.allclose(ours["losses"], theirs["losses"], rtol=1e-4):
        print(f"the losses differ: {ours['losses']} and PyTorch's {theirs['losses']}")
        return 1
    print(
        f"PyTorch over gradsmith: memory {theirs['peak'] / ours['peak']:.2f}x, "
        f"time {theirs['seconds'] / ours['seconds']:.2f}x"
    )
    return int(ours["peak"] > theirs["peak"])


if __name__ == "__main__":
    sys.exit(main())
