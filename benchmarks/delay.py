#!/usr/bin/env python3
"""Counts small collectives in one-way delays, beside Open MPI over TCP, on 6 hosts that are 20 ms apart.

The long delay makes the count show the schedule, and not this machine's cores. Broadcast is left
out, since Open MPI's root runs many calls ahead. Needs root, and ompi5 from scripts/install-peers.
"""

import collections
import dataclasses
import fcntl
import os
import select
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import contestants
import report
from contestants import BenchmarkError
from suites import OURS, Suite

DELAY = 0.02
SUITE = Suite("distant hosts", ranks=6, hosts=6)
CALLS = {
    "barrier": (0,),
    "allreduce": (8, 24 << 10),
    "allgather": (24 << 10,),
    "reducescatter": (24 << 10,),
    "alltoall": (24, 24 << 10),
}
TUNSETIFF, TUNSETOFFLOAD, TAP_WITH_VNET_HEADER, CHECKSUM_AND_TSO = 0x400454CA, 0x400454D0, 0x5002, 0x7


def delay_frames(hosts: list[str]) -> None:
    """Hold every frame for half the delay on each host's link, as netem would where the kernel has it."""
    other: dict[int, int] = {}
    for host in hosts:
        near, far = (os.open("/dev/net/tun", os.O_RDWR) for _ in range(2))
        other |= {near: far, far: near}
        for tap, name in ((near, f"a{host}"), (far, f"b{host}")):
            fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITH_VNET_HEADER))
            fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUM_AND_TSO)
        wiring = f"""link add br{host} up type bridge
            link set {host} master br{host}
            link set a{host} master br{host} txqueuelen 10000 up
            link set b{host} master eth0 txqueuelen 10000 up\n"""
        subprocess.run(["ip", "-batch", "-"], input=wiring, text=True, check=True)
    print("ready", flush=True)
    held: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        for tap in select.select(list(other), [], [], max(0, held[0][0] - time.monotonic()) if held else None)[0]:
            held.append((time.monotonic() + DELAY / 2, other[tap], os.read(tap, 1 << 17)))
        while held and held[0][0] <= time.monotonic():
            os.write(*held.popleft()[1:])


def compare(work: Path) -> str:
    ours, names = contestants.build_ours(work), ("Open MPI", OURS)
    contestants.run([*contestants.lab(work), "up", str(SUITE.hosts)])
    delayer = [*contestants.lab(work), "exec", "login", sys.executable, Path(__file__).resolve()]
    links = subprocess.Popen([*delayer, *contestants.node_names(SUITE)], stdout=subprocess.PIPE)
    if not links.stdout or not links.stdout.readline():
        raise BenchmarkError("cannot delay the lab's links")
    # Open MPI's ranks spin while they wait, and must not keep the links from the CPU.
    commands = [["nice", "-n", "19", *contestants.command(name, SUITE, work, ours)] for name in names]
    rows = [["Operation", "Size", *names]]
    for op, sizes in CALLS.items():
        times = [contestants.measure(command, op, dataclasses.replace(SUITE, sizes=sizes)) for command in commands]
        rows += [[op, report.size_text(size), *(f"{t[size] / 1e6 / DELAY:.1f}" for t in times)] for size in sizes]
    return report.table(rows, 1)


def main() -> int:
    if sys.argv[1:2] == contestants.node_names(SUITE)[:1]:
        delay_frames(sys.argv[1:])
    elif sys.argv[1:]:
        print(__doc__, file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as work:
        try:
            print(compare(Path(work)), end="")
        except BenchmarkError as error:
            print(f"delay: {error}", file=sys.stderr)
            return 2
        finally:
            subprocess.run([*contestants.lab(Path(work)), "down"], check=False)
    return 0


if __name__ == "__main__":
    sys.exit(main())
