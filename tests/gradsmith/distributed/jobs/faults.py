"""Two ranks save a checkpoint, and then one of them fails in the way that the argument names."""

import importlib
import os
import signal
import sys
import time

import gradsmith as gs
from gradsmith import distributed as dist
from gradsmith import nn, optim

(fault,) = sys.argv[1:]
if fault == "stalls":  # The watchdog may then not call MPI at all.
    os.environ["MPI4PY_RC_THREAD_LEVEL"] = "funneled"
model = nn.Linear(2, 2)
dist.save_checkpoint("last.safetensors", model, extra={"step": 1})

if fault == "trainer_forgets_to_close":
    job = dist.ParameterServer(model, optim.SGD)
    if job.is_server:
        job.serve()
elif fault == "killed":
    # The writer dies with the next checkpoint written and not yet in place.
    os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
    dist.save_checkpoint("last.safetensors", model, extra={"step": 2})
elif dist.get_rank() == 0:
    dist.init_process_group(timeout=1 if fault == "stalls" else None)
    dist.all_reduce(gs.ones(2))
elif fault == "finalizes":
    importlib.import_module("mpi4py.MPI").Finalize()
elif fault == "raises":
    print(1 / 0)
elif fault == "stalls":
    time.sleep(600)
