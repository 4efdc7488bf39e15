"""Lightning's plugin.

cluster = ClusterEnvironment()
Trainer(plugins=[cluster], devices=cluster.devices, num_nodes=cluster.num_nodes)
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

from clusterenv._command import Error
from clusterenv._job import setup

__all__ = ["ClusterEnvironment"]

if TYPE_CHECKING:
    _Base = object
    _Callback = object
else:
    # The same classes come in two packages, and each takes only its own for a plugin.
    _packages = [name for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules]
    _packages = _packages or ["lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"]
    _Base, *_others = (importlib.import_module(f"{name}.plugins.environments").ClusterEnvironment for name in _packages)
    _Callback = importlib.import_module(_packages[0]).Callback


class ClusterEnvironment(_Base):
    """Tells a Trainer or a Fabric where this process stands. Making one calls clusterenv.setup."""

    def __init__(self, *, tune: bool = True) -> None:
        self._info = setup(tune=tune)
        self._local_rank = int(os.environ["LOCAL_RANK"])  # Lightning's index into its devices

    @property
    def devices(self) -> int:
        """The value for Lightning's argument of this name."""
        return self._info.local_size

    @property
    def num_nodes(self) -> int:
        """The value for Lightning's argument of this name."""
        return self._info.num_nodes

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return self._info.coordinator_addr

    @property
    def main_port(self) -> int:
        return self._info.port

    @staticmethod
    def detect() -> bool:
        return True

    def world_size(self) -> int:
        return self._info.world_size

    def global_rank(self) -> int:
        return self._info.rank

    def local_rank(self) -> int:
        return self._local_rank

    def node_rank(self) -> int:
        return self._info.node_rank

    def set_world_size(self, size: int) -> None:
        """Ignore Lightning's own arithmetic, which validate_settings checks."""

    def set_global_rank(self, rank: int) -> None:
        """Ignore Lightning's own arithmetic, which is wrong unless ranks fill the nodes in order."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Refuse numbers by which Lightning would divide the data among other ranks than there are."""
        info = self._info
        if num_devices * num_nodes == info.world_size and self._local_rank < num_devices:
            return
        if info.launcher == "local":
            remedy = f"start the ranks with `clusterenv run -n {num_devices} --`"
        elif info.local_size * info.num_nodes != info.world_size:
            remedy = "Lightning needs the same number of ranks on every node"
        else:
            remedy = f"pass devices={info.local_size} and num_nodes={info.num_nodes}"
        raise Error(
            f"Lightning has devices={num_devices} and num_nodes={num_nodes}, "
            f"but the job has {info.world_size} ranks on {info.num_nodes} nodes; {remedy}"
        )


class _WorldCheck(_Callback):
    """Stops a Trainer that has the plugin and chose one device: it asks the plugin nothing, and trains alone."""

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        plugin = getattr(getattr(trainer, "_accelerator_connector", None), "cluster_environment", None)
        if isinstance(plugin, ClusterEnvironment) and trainer.world_size != plugin.world_size():
            plugin.validate_settings(trainer.num_devices, trainer.num_nodes)
            raise Error(f'the Trainer\'s strategy uses {trainer.world_size} of the ranks; pass strategy="ddp"')


if not TYPE_CHECKING:
    for _other in _others:
        _other.register(ClusterEnvironment)
