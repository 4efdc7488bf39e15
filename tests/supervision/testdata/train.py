"""Counts steps with a checkpoint after each, and fails as its arguments say.

Argument A is what happens in attempt A, as FAULT:RANK, after one good step.
"""

import atexit
import datetime
import os
import signal
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
fault, _, culprit = (sys.argv[1 + attempt :] or ["none:-1"])[0].partition(":")
checkpoint = Path("checkpoint")


def load_batch() -> None:
    if fault == "exception":
        atexit.register(time.sleep, 0.3)  # its peers fail, print and exit first
        dist.destroy_process_group()
        raise ValueError("corrupt shard")
    if fault == "exit":
        os._exit(3)
    if fault == "signal":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "oom":  # as the kernel does, in a control group that the test has mounted
        Path("/sys/fs/cgroup/memory.events").write_text("oom_kill 1\n")
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "lost":
        os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


dist.init_process_group("gloo")
rank = dist.get_rank()
step = int(checkpoint.read_text()) if checkpoint.exists() else 0
ones = torch.ones(1)
dist.all_reduce(ones)
if rank == 0:
    checkpoint.write_text(str(step + 1))
    print(f"step {step + 1} of {ones.item():.0f} ranks on {socket.gethostname()}")
dist.barrier()
if rank == int(culprit):
    load_batch()
options = dist.AllreduceOptions()
if fault == "hang":
    options.timeout = datetime.timedelta(seconds=0.5)
dist.group.WORLD.allreduce([ones], options).wait()
dist.destroy_process_group()
