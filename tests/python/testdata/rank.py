"""A rank that takes the steps that its arguments name, and prints the sum of all ranks' numbers, from 1."""

import datetime
import gc
import multiprocessing
import os
import sys

import clusterenv


def worker():
    info = clusterenv.detect()
    return info.rank, info.job_id, info.coordinator_addr


def detect():
    info = clusterenv.detect()
    return info.world_size * (info.world_size + 1) // 2


def workers():
    if clusterenv.detect().rank == 0:  # alone, so that a second exchange would time out
        os.environ["SOMETHING_ELSE"] = "changed"
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                assert pool.apply(worker) == worker()
        assert clusterenv.setup() == clusterenv.detect()
    return detect()


def mpi():
    from mpi4py import MPI

    return MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)


def torch():
    import torch

    info = clusterenv.init_torch(timeout=datetime.timedelta(seconds=100))
    assert clusterenv.init_torch() == info
    assert info.local_size == 1 or torch.get_num_threads() == int(os.environ["OMP_NUM_THREADS"])
    total = torch.tensor(info.rank + 1)
    torch.distributed.all_reduce(total)
    end_process_group()
    return int(total)


def end_process_group():
    """Join Gloo's threads. One that frees a tensor while Python exits aborts the process."""
    import torch

    torch.distributed.barrier()
    gc.collect()  # a trainer's cycles hold the group
    torch.distributed.destroy_process_group()


def jax():
    info = clusterenv.init_jax(initialization_timeout=100)
    assert clusterenv.init_jax() == info
    from jax.experimental import multihost_utils

    return int(multihost_utils.process_allgather(info.rank + 1).sum())


def lightning():
    import lightning
    import torch

    from clusterenv.lightning import ClusterEnvironment

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            return -self.weight * (self.global_rank + 1) * self.trainer.world_size

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    def fit(**settings):
        model, quiet = Model(), {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
        trainer = lightning.Trainer(plugins=[cluster], max_steps=1, **quiet, **settings)
        trainer.fit(model, torch.utils.data.DataLoader(range(8)))
        return round(model.weight.item())

    cluster = ClusterEnvironment()
    try:
        fit()
    except clusterenv.Error as error:
        assert f"devices={cluster.devices} and num_nodes={cluster.num_nodes}" in str(error), error
    else:
        raise AssertionError("each rank trained alone")
    total = fit(devices=cluster.devices, num_nodes=cluster.num_nodes)
    end_process_group()
    return total


if __name__ == "__main__":
    (total,) = {globals()[step]() for step in sys.argv[1:]}
    print(f"rank {clusterenv.detect().rank} has {total}\n", end="", flush=True)
