"""Tells a process where it stands in a distributed job, under any launcher.

    import clusterenv
    info = clusterenv.init_torch()    # or init_jax(), setup() or detect()

Every rank must make the call. Importing this package imports no framework.
"""

from clusterenv._command import Error
from clusterenv._frameworks import init_jax, init_torch
from clusterenv._info import ClusterInfo, Note
from clusterenv._job import detect, setup

__all__ = ["ClusterInfo", "Error", "Note", "detect", "init_jax", "init_torch", "setup"]
