"""Data parallelism: every rank has the whole model and a share of each batch.

mpiexec -n 2 python -m mpi4py examples/data_parallel.py
"""

import gradsmith as gs
import gradsmith.nn.functional as F
from gradsmith import distributed as dist
from gradsmith import nn, optim
from gradsmith.utils.data import DataLoader, TensorDataset


def main() -> None:
    gs.manual_seed(0)
    points = gs.randn(2048, 2)
    data = TensorDataset(points, (points.prod(1) > 0).long())  # Opposite quadrants share a class.
    sampler = dist.DistributedSampler(data)
    loader = DataLoader(data, batch_size=max(1, 128 // dist.get_world_size()), sampler=sampler)

    network = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 2))
    model = dist.DistributedDataParallel(network)
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(4):
        sampler.set_epoch(epoch)
        total = gs.zeros(())
        for x, labels in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {total.item() / len(loader):.4f}")


if __name__ == "__main__":
    main()
