"""One call that starts PyTorch or JAX."""

from __future__ import annotations

import os
import sys
from typing import Any

from clusterenv._info import ClusterInfo
from clusterenv._job import setup

_jax_started = False


def init_torch(backend: str | None = None, *args: Any, tune: bool = True, **kwargs: Any) -> ClusterInfo:
    """Call setup, make the rank's GPU the current device, and call torch.distributed.init_process_group.

    The backend is NCCL with a GPU and Gloo without. Other arguments are passed on.
    A process group that exists is left alone.
    """
    info = setup(tune=tune)
    import torch
    import torch.distributed

    on_gpu = torch.cuda.is_available()
    if on_gpu:
        given = kwargs.get("device_id")
        torch.cuda.set_device(info.local_rank % torch.cuda.device_count() if given is None else given)
    if not torch.distributed.is_initialized():
        place = {"rank": info.rank, "world_size": info.world_size}
        torch.distributed.init_process_group(backend or ("nccl" if on_gpu else "gloo"), *args, **{**place, **kwargs})
    return info


def init_jax(*, tune: bool = True, **kwargs: Any) -> ClusterInfo:
    """Call setup, and jax.distributed.initialize with the rank's devices.

    Other arguments are passed on. A second call does nothing.
    """
    global _jax_started
    info = setup(tune=tune)
    import jax

    place: dict[str, Any] = {
        "coordinator_address": os.environ["JAX_COORDINATOR_ADDRESS"],
        "num_processes": info.world_size,
        "process_id": info.rank,
    }
    if devices := os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        place["local_device_ids"] = [int(device) for device in devices.split(",")]
    if jax.__version_info__ >= (0, 5):
        place["cluster_detection_method"] = "deactivate"  # it would fill in devices by an outer launcher
    if not getattr(jax.distributed, "is_initialized", lambda: _jax_started)():  # older releases cannot say
        jax.distributed.initialize(**{**place, **kwargs})
        _jax_started = True
    return info


def lightning_callbacks() -> list[Any]:
    """Lightning's entry point, which every Trainer calls. It adds nothing unless the program uses the plugin."""
    plugin = sys.modules.get("clusterenv.lightning")
    return [plugin._WorldCheck()] if plugin else []
