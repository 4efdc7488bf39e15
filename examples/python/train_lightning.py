"""Data-parallel Lightning Fabric that knows nothing of its launcher.

Lightning wants the same number of ranks on every node.

srun --ntasks-per-node 1 clusterenv run -n gpu -- python train_lightning.py
mpirun -n 6 clusterenv exec -- python train_lightning.py
"""

import os

import torch
from lightning.fabric import Fabric

SAMPLES = 240  # a multiple of the ranks, so that the mean of their means is the mean


def main() -> None:
    fabric = Fabric(
        strategy="ddp",
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
    )
    fabric.launch()
    rank, size = fabric.global_rank, fabric.world_size

    x = torch.linspace(-1, 1, SAMPLES)[rank::size, None].to(fabric.device)
    line = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(line.weight)
    model, optimizer = fabric.setup(line, torch.optim.SGD(line.parameters(), lr=0.1))
    for _ in range(10):
        optimizer.zero_grad()
        fabric.backward((model(x) - 3 * x).square().mean())
        optimizer.step()

    print(f"rank {rank} of {size} weight {line.weight.item():.6f}\n", end="", flush=True)
    fabric.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
