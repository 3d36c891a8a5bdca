import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from runtime.kernels import threads

# Each job in it is large enough to be shared, and the forked child has lost every other thread.
SCRIPT = """
import os, sys, threading, time
import numpy as np
import gradsmith as gs
from runtime.kernels import threads

def results():
    gs.manual_seed(0)
    x = gs.randn(8, 4, 256, 128, requires_grad=True)
    y = gs.nn.functional.scaled_dot_product_attention(x, x * 0.1, x.exp(), is_causal=True)
    y = gs.nn.functional.gelu(y).reshape(-1, 512)
    loss = gs.nn.functional.cross_entropy(y, gs.arange(len(y)) % 512)
    return gs.autograd.grad(loss, x)[0].numpy()

seen, before = set(), threads.allowed()
square = np.ones((300, 300))
threads.each(lambda _: (seen.add(threading.get_ident()), square @ square, time.sleep(0.02)), range(8), before)
assert len(seen) == before == threads.allowed()
np.save(sys.argv[1], results())
if not (child := os.fork()):
    os._exit(not np.allclose(results(), np.load(sys.argv[1]), atol=1e-9))
assert os.waitpid(child, 0)[1] == 0

def keep_busy():
    while not done:
        threads.each(lambda _: time.sleep(0.001), range(4), before)

done = False
threading.Thread(target=keep_busy).start()
for _ in range(10):
    time.sleep(0.003)
    os.waitpid(os.fork() or os._exit(0), 0)
done = True
"""


def each(work, parts):
    threads.each(work, parts, 2)


def test_every_part_runs_once_in_nested_and_concurrent_jobs():
    def job(_):
        done = []
        each(lambda i: each(lambda j: done.append(10 * i + j), range(10)), range(20))
        return sorted(done)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(job, range(6))) == [list(range(200))] * 6


def test_an_error_in_any_part_reaches_the_caller_under_its_error_state():
    def work(part):
        time.sleep(0.001)
        return np.ones(1) / (part - 7)

    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        each(work, range(9))
    assert not threads._pool.turn.locked()


def test_jobs_run_alone_only_once_the_waits_outweigh_the_savings(monkeypatch):
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threads, "allowed", lambda: 2)
    monkeypatch.setattr(threads.time, "monotonic", lambda: 100.0)
    threads._pool.settle(saved=0.015)
    threads._pool.settle(saved=-0.009)
    assert threads.count(8) == 2
    threads._pool.settle(saved=-0.009)
    assert threads.count(8) == 1
    monkeypatch.setattr(threads.time, "monotonic", lambda: 101.0)
    assert threads.count(8) == 2


def test_results_are_the_same_on_one_thread_and_on_two(tmp_path):
    for count in "12":
        variables = {"OPENBLAS_NUM_THREADS": count, "OMP_NUM_THREADS": count}
        command = [sys.executable, "-W", "ignore", "-c", SCRIPT, tmp_path / f"{count}.npy"]
        subprocess.run(command, env=os.environ | variables, check=True, timeout=120)
    one, two = (np.load(tmp_path / f"{count}.npy") for count in "12")
    assert one.any()
    np.testing.assert_allclose(one, two, atol=1e-6 * np.abs(one).max())
