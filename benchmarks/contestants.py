"""Builds the engine's and the peers' benchmarks, and starts them on one host or in a lab."""

import contextlib
import json
import os
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from suites import CORES, OURS, Suite

HERE = Path(__file__).resolve().parent
LAB = HERE.parent / "internal/testenv/lab/lab"
PEERS = Path(os.environ.get("PEERS") or Path.home() / ".cache/clusterenv-peers")
TIMEOUT_SECONDS = 300

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """A failure whose message is all that the user needs."""


def run(command: Command) -> str:
    """Return the output of a command that succeeds."""
    words = [str(word) for word in command]
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True)
    except OSError as error:
        raise BenchmarkError(f"cannot run {words[0]}: {error.strerror}") from error
    with process:
        try:
            output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired as error:
            process.terminate()  # a launcher that is killed leaves its ranks spinning
            raise BenchmarkError(f"no end after {TIMEOUT_SECONDS} s: {shlex.join(words)}") from error
    if process.returncode:
        raise BenchmarkError(f"status {process.returncode} from: {shlex.join(words)}\n{errors}")
    return output


def prefix(environment: str) -> Path:
    if not (PEERS / environment / ".ready").exists():
        raise BenchmarkError(f"{PEERS / environment} is not installed: run scripts/install-peers {environment}")
    return PEERS / environment


def build_ours(work: Path) -> Path:
    run(["go", "build", "-C", HERE.parent, "-o", work / OURS, "./cmd/clusterenv"])
    return work / OURS


def build_mpibench(work: Path, environment: str) -> Path:
    # Intel MPI shares MPICH's ABI, and its runtime package has no header.
    headers, library = ("mpich5", "libmpi.so.12") if environment == "impi" else (environment, "libmpi.so")
    lib, binary = prefix(environment) / "lib", work / f"mpibench-{environment}"
    sources = [HERE / "peers/mpibench.c", lib / library]
    run(["gcc", "-O2", f"-I{prefix(headers)}/include", *sources, f"-Wl,-rpath,{lib}", "-o", binary])
    return binary


def node_names(suite: Suite) -> list[str]:
    return [f"node{9 + i}" for i in range(suite.hosts)]


def lab(work: Path) -> Command:
    return ["env", f"LAB_DIR={work}/lab", LAB]


@contextlib.contextmanager
def network(suite: Suite, work: Path) -> Iterator[None]:
    """Keep the suite's hosts up, with each one's link limited in both directions."""
    if suite.hosts == 1:
        yield
        return
    try:
        run([*lab(work), "up", str(suite.hosts)])
        bucket = ["root", "tbf", "rate", suite.link_rate, "burst", "128kb", "latency", "50ms"]
        for node in node_names(suite):
            for host, device in ((node, "eth0"), ("login", node)):
                run([*lab(work), "exec", host, "tc", "qdisc", "add", "dev", device, *bucket])
        yield
    finally:
        run([*lab(work), "down"])


def open_mpi(suite: Suite, work: Path) -> Command:
    """Return the mpirun that starts both Open MPI and the engine, so that they are bound alike."""
    mpirun: Command = [prefix("ompi5") / "bin/mpirun", "--allow-run-as-root", "-n", str(suite.ranks)]
    mpirun = [*mpirun, "--mca", "pml", "ob1"]
    if suite.hosts == 1:
        transport = "self,tcp --mca btl_tcp_if_include lo" if suite.tcp_only else "self,sm"
        return [*mpirun, "--oversubscribe", "--mca", "btl", *transport.split()]
    # The hosts share this machine's cores, which Open MPI cannot know.
    nodes = node_names(suite)
    slots = ",".join(f"{node}:{suite.ranks // suite.hosts}" for node in nodes)
    options = f"-H {slots} --bind-to none --mca mpi_yield_when_idle {int(suite.ranks > CORES)} --mca btl self,sm,tcp"
    return [*lab(work), "exec", nodes[0], *mpirun, *options.split(), "--prtemca", "plm_ssh_agent", work / "lab/rsh"]


def command(name: str, suite: Suite, work: Path, ours: Path) -> Command:
    """Return the command that runs one contestant, less the operation and the sizes."""
    ranks = str(suite.ranks)
    if name == OURS:
        transport = "tcp" if suite.tcp_only else "auto"
        return [*open_mpi(suite, work), ours, "bench", "--json", "--buffers", suite.buffers, "--transport", transport]
    if name == "Open MPI":
        return [*open_mpi(suite, work), build_mpibench(work, "ompi5")]
    if name == "MPICH":
        return [prefix("mpich5") / "bin/mpiexec", "-bind-to", "core", "-n", ranks, build_mpibench(work, "mpich5")]
    if name == "Intel MPI":
        impi = prefix("impi")
        settings = [f"I_MPI_ROOT={impi}", "I_MPI_FABRICS=shm", f"LD_LIBRARY_PATH={impi}/lib"]
        return ["env", *settings, impi / "bin/mpiexec", "-n", ranks, build_mpibench(work, "impi")]
    torchrun: Command = [prefix("py") / "bin/torchrun", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1"]
    return ["env", "GLOO_SOCKET_IFNAME=lo", *torchrun, HERE / "peers/gloobench.py"]


def measure(contestant: Command, op: str, suite: Suite) -> dict[int, float]:
    """Return the microseconds for each size."""
    words = [str(word) for word in (*contestant, op, *suite.sizes)]
    rows = [json.loads(line) for line in run(words).splitlines() if line.startswith("{")]
    times = {row["bytes"]: row["time_us"] for row in rows if row["ranks"] == suite.ranks}
    if set(times) != set(suite.sizes):
        raise BenchmarkError(f"no result for every size on {suite.ranks} ranks from: {shlex.join(words)}")
    return times
