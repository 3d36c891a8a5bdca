"""Tensor parallelism: each rank has some columns of one weight and some rows of the next.

mpiexec -n 2 python -m mpi4py examples/tensor_parallel.py
"""

import gradsmith as gs
import gradsmith.nn.functional as F
from gradsmith import distributed as dist
from gradsmith import nn, optim


def main() -> None:
    gs.manual_seed(0)  # The ranks run one program, so they need one stream of random numbers.
    mesh = dist.ProcessMesh(range(dist.get_world_size()))
    model = nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 16))

    # One layout is given, and the others follow from it.
    given = {
        "x": dist.TensorSpec((64, 16), (-1, -1), mesh),
        "0.weight": dist.TensorSpec((256, 16), (0, -1), mesh),
    }
    plan = dist.complete_layouts(model, given)
    layouts = {name: plan.inputs[name].dims_mapping for name, _ in model.named_parameters()}
    dist.shard_module(model, mesh, layouts)
    if dist.get_rank() == 0:
        print(plan)

    optimizer = optim.Adam(model.parameters(), lr=0.01)
    for step in range(41):
        x = gs.randn(64, 16)
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), x.flip(1).sin())
        loss.backward()
        optimizer.step()
        value = loss.item()  # Reading a sharded tensor may communicate, so every rank does it.
        if dist.get_rank() == 0 and step % 10 == 0:
            print(f"step {step}: loss {value:.4f}")


if __name__ == "__main__":
    main()
