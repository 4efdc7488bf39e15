"""What is measured, and what came of it."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean

OURS = "clusterenv"
CORES = len(os.sched_getaffinity(0))
SIZES = (8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20)
EXCHANGES = ("alltoallv", "pingpong")


@dataclass(frozen=True)
class Target:
    """Speed-ups over whichever peer is fastest at each size."""

    mean: float
    worst: float


@dataclass(frozen=True)
class Suite:
    title: str
    target: Target | None = None
    peers: tuple[str, ...] = ("Open MPI", "MPICH", "Intel MPI")
    ops: tuple[str, ...] = ("allreduce",)
    sizes: tuple[int, ...] = SIZES
    ranks: int = 2
    buffers: str = "heap"
    tcp_only: bool = False
    hosts: int = 1  # more than one are namespaces, each limited to link_rate both ways
    link_rate: str = "1gbit"


SUITES = {
    "heap": Suite("ordinary slices", Target(2.0, 1.2)),
    "shared": Suite("Alloc buffers", Target(3.0, 2.0), sizes=SIZES[2:], buffers="shared"),
    "tcp": Suite("loopback TCP", Target(1.5, 1.0), peers=("Open MPI", "Gloo"), tcp_only=True),
    "crowded": Suite(
        "two ranks a core", Target(2.0, 1.0), peers=("Open MPI", "Intel MPI"), sizes=SIZES[:5], ranks=2 * CORES
    ),
    "others": Suite(
        "ordinary slices",
        Target(1.7, 1.0),
        peers=("Open MPI", "Intel MPI"),
        ops=("allgather", "reducescatter", "broadcast", "alltoall"),
        sizes=(8, 64 << 10, 16 << 20),
    ),
    "exchange": Suite("ordinary slices", Target(1.0, 1.0), peers=("Open MPI",), ops=EXCHANGES, sizes=(12, *SIZES[1:5])),
    "exchange-tcp": Suite(
        "loopback TCP", Target(1.0, 1.0), peers=("Open MPI",), ops=EXCHANGES, sizes=(12, *SIZES[1:5]), tcp_only=True
    ),
    "links": Suite("3 hosts at 1 Gbit/s", peers=("Open MPI",), sizes=(*SIZES[:4], 4 << 20), ranks=6, hosts=3),
}


@dataclass(frozen=True)
class Row:
    op: str
    size: int
    microseconds: dict[str, float]  # by contestant, the median of the rounds

    @property
    def speedup(self) -> float:
        return min(time for name, time in self.microseconds.items() if name != OURS) / self.microseconds[OURS]


@dataclass(frozen=True)
class Result:
    suite: str
    ranks: int
    rounds: int
    machine: str
    rows: list[Row]

    @property
    def mean(self) -> float:
        return geometric_mean(row.speedup for row in self.rows)

    @property
    def worst(self) -> float:
        return min(row.speedup for row in self.rows)

    @property
    def missed(self) -> bool:
        target = SUITES[self.suite].target
        return target is not None and (self.mean < target.mean or self.worst < target.worst)

    def save(self, folder: Path) -> None:
        (folder / f"{self.suite}.json").write_text(json.dumps(asdict(self), indent=1) + "\n")


def load_results(folder: Path) -> list[Result]:
    """Return the results saved in folder, in the order of SUITES."""
    files = [folder / f"{name}.json" for name in SUITES]
    saved = [json.loads(file.read_text()) for file in files if file.exists()]
    return [Result(**fields | {"rows": [Row(**row) for row in fields["rows"]]}) for fields in saved]
