"""Prints what a worker of torchrun is given."""

import os
import sys

NAMES = [
    "RANK",
    "LOCAL_RANK",
    "GROUP_RANK",
    "ROLE_RANK",
    "ROLE_NAME",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "GROUP_WORLD_SIZE",
    "ROLE_WORLD_SIZE",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_MAX_RESTARTS",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_SIGNALS_TO_HANDLE",
    "TORCHELASTIC_ERROR_FILE",
    "TORCH_NCCL_ASYNC_ERROR_HANDLING",
    "OMP_NUM_THREADS",
    "CUDA_VISIBLE_DEVICES",
]

if "static" in sys.argv:
    NAMES += ["MASTER_ADDR", "MASTER_PORT"]
lines = [f"{name}={os.environ.get(name)}" for name in NAMES] + [f"{os.path.basename(sys.argv[0])} {sys.argv[1:]}"]
os.write(1, "".join(f"worker {os.environ['RANK']}: {line}\n" for line in lines).encode())
os.write(2, f"worker {os.environ['RANK']}: to stderr\n".encode())
