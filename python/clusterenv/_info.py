"""The result of detection."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Note:
    """Where a value came from, which launcher was passed over, or what looks wrong."""

    kind: str
    subject: str
    text: str


@dataclass(frozen=True)
class ClusterInfo:
    """A process's place in its job, with the fields of `clusterenv detect --json`."""

    launcher: str
    job_id: str
    rank: int
    world_size: int
    local_rank: int
    local_size: int
    node_rank: int
    num_nodes: int
    coordinator_addr: str
    port: int
    node_addrs: tuple[tuple[str, ...], ...] = ()
    notes: tuple[Note, ...] = ()


def parse(detection: dict[str, Any]) -> ClusterInfo:
    values = {field.name: detection.get(field.name) for field in fields(ClusterInfo)}
    lists = {
        "node_addrs": tuple(tuple(addrs or ()) for addrs in values["node_addrs"] or ()),
        "notes": tuple(Note(**note) for note in values["notes"] or ()),
    }
    arguments: dict[str, Any] = {**values, **lists}
    return ClusterInfo(**arguments)
