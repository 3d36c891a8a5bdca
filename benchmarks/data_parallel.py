"""How much faster two single-threaded ranks train an MLP than one, beside PyTorch's DDP on gloo.

    python benchmarks/data_parallel.py

The batch is the same in all, and the ranks split it. The jobs take turns, and each keeps its best
median step. It needs Open MPI, and two idle cores. Traffic stays on loopback.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

TARGET = 1.6
LIMIT = 600  # Seconds for one job.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def join(options: argparse.Namespace) -> tuple[Any, int, Any]:
    """The library, this process's rank, and the library's data-parallel wrapper."""
    if options.worker == "gradsmith":
        import gradsmith as gs

        return gs, gs.distributed.get_rank(), gs.distributed.DistributedDataParallel
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", init_method=options.store, rank=options.rank, world_size=options.ranks
    )
    return torch, options.rank, torch.nn.parallel.DistributedDataParallel


def work(options: argparse.Namespace) -> None:
    lib, rank, wrapper = join(options)
    nn, width, draw = lib.nn, options.width, np.random.default_rng(0)
    hidden = [layer for _ in range(3) for layer in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(width, 10))
    with lib.no_grad():
        for parameter in model.parameters():
            values = draw.standard_normal(tuple(parameter.shape), np.float32) / math.sqrt(width)
            parameter.copy_(lib.from_numpy(values))
    x, labels = (
        draw.standard_normal((options.batch, width), np.float32),
        np.arange(options.batch) % 10,
    )
    x, labels = (lib.from_numpy(np.split(whole, options.ranks)[rank]) for whole in (x, labels))
    trained = wrapper(model) if options.ranks > 1 else model
    optimizer = lib.optim.SGD(trained.parameters(), lr=0.1)
    times = []
    for _ in range(3 + options.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(trained(x), labels).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(json.dumps([statistics.median(times[3:]), model[-1].bias.tolist()]))
    if options.worker == "torch":
        lib.distributed.destroy_process_group()


def launch(library: str, ranks: int, options: argparse.Namespace) -> tuple[float, list[float]]:
    """A job's median step in seconds, and the last bias that it learned."""
    script = [__file__, f"--worker={library}", f"--ranks={ranks}"]
    script += [f"--{name}={getattr(options, name)}" for name in ("width", "batch", "steps")]
    with tempfile.TemporaryDirectory() as folder:
        if library == "gradsmith":
            mpiexec = f"""mpiexec -n {ranks} --oversubscribe --bind-to none --timeout {LIMIT}
                --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo""".split()
            mpiexec += ["--allow-run-as-root"] * (os.geteuid() == 0)
            commands = [[*mpiexec, sys.executable, "-m", "mpi4py", *script]]
        else:
            store = f"--store={Path(folder, 'store').as_uri()}"
            commands = [[sys.executable, *script, store, f"--rank={rank}"] for rank in range(ranks)]
        jobs = [
            subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | ENVIRONMENT)
            for command in commands
        ]
        try:
            outputs = [job.communicate(timeout=LIMIT)[0] for job in jobs]
        finally:
            for job in jobs:
                job.kill()
    if any(job.returncode for job in jobs):
        sys.exit(f"the job of {library} on {ranks} rank(s) failed")
    seconds, bias = json.loads(outputs[0].splitlines()[-1])
    return seconds, bias


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--batch", type=int, default=4096, help="over all ranks; even")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    for name, kind in (("worker", str), ("store", str), ("rank", int), ("ranks", int)):
        parser.add_argument(f"--{name}", type=kind, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options)
    if options.batch % 2 or min(options.batch, options.width, options.steps, options.rounds) < 1:
        parser.error("sizes must be positive, and the batch even")

    libraries = ["gradsmith"] + ["torch"] * (importlib.util.find_spec("torch") is not None)
    best: dict[tuple[str, int], float] = {}
    learned = []
    for _ in range(options.rounds):
        for job in [(library, ranks) for library in libraries for ranks in (1, 2)]:
            seconds, bias = launch(*job, options)
            best[job] = min(seconds, best.get(job, math.inf))
            learned.append(bias)
    if not np.allclose(learned, learned[0], rtol=0, atol=1e-4):
        sys.exit("the jobs did not learn the same weights, so their times cannot be compared")

    print(f"MLP of 3 layers of {options.width}, batch {options.batch}, float32, a thread a rank")
    print(f"{'':10} {'1 rank':>10} {'2 ranks':>10} {'speed-up':>9}")
    for library in libraries:
        one, two = best[library, 1], best[library, 2]
        print(f"{library:10} {one * 1e3:7.1f} ms {two * 1e3:7.1f} ms {one / two:9.2f}")
    met = best["gradsmith", 1] / best["gradsmith", 2] >= TARGET
    print(f"The target of {TARGET} is {'met' if met else 'missed'}.")


if __name__ == "__main__":
    main()
