"""A parameter server: ratings predicted from embeddings that no trainer holds.

mpiexec -n 3 python -m mpi4py examples/parameter_server.py --servers 1 --mode sync
"""

import argparse

import gradsmith as gs
import gradsmith.nn.functional as F
from gradsmith import distributed as dist
from gradsmith import nn, optim

ITEMS = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, default=1)
    parser.add_argument("--mode", choices=["sync", "async", "geo"], default="sync")
    parser.add_argument("--save", help="write a checkpoint here at the end")
    parser.add_argument("--resume", help="start from this checkpoint")
    options = parser.parse_args()

    gs.manual_seed(0)
    quality = gs.randn(ITEMS)
    model = nn.Sequential(dist.RemoteEmbedding(ITEMS, 16), nn.Linear(16, 1))
    job = dist.ParameterServer(
        model,
        lambda parameters: optim.Adam(parameters, lr=0.03),
        servers=options.servers,
        mode=options.mode,
        checkpoint=options.resume,
    )
    if job.is_server:
        job.serve()
        return

    gs.manual_seed(1 + job.rank)  # Each trainer has batches of its own.
    with job:
        if job.rank == 0:
            print(job.variables.overview())
        for step in range(61):
            items = gs.randint(ITEMS, (256,))
            loss = F.mse_loss(model(items).squeeze(1), quality[items])
            loss.backward()
            job.step()
            if job.rank == 0 and step % 20 == 0:
                print(f"step {step}: loss {loss.item():.4f}")
        if options.save and job.rank == 0:
            job.save(options.save)


if __name__ == "__main__":
    main()
