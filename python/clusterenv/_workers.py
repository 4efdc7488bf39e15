"""Lets a rank's worker processes find its detection.

A worker that multiprocessing spawns imports the script anew, and must not begin
an exchange that the other ranks have finished. Detection sets no variable, so
the rank keeps its answer in an unnamed file, which a worker opens through /proc.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
from typing import Any

_NAME = "clusterenv-detection"
_CLOSE_ON_EXEC = 1
_GENERATIONS = 3  # a fork server lies between a rank and its workers

_descriptor: int | None = None


def publish(answer: dict[str, Any]) -> None:
    global _descriptor
    with contextlib.suppress(AttributeError, OSError):  # not Linux, or forbidden
        descriptor = ctypes.CDLL(None).memfd_create(_NAME.encode(), _CLOSE_ON_EXEC)  # conda's os lacks it
        if descriptor < 0:
            return
        with open(descriptor, "w", closefd=False) as file:
            json.dump(answer, file)
        if _descriptor is not None:
            os.close(_descriptor)
        _descriptor = descriptor


def inherited() -> dict[str, Any] | None:
    """Return what the nearest ancestor published, through processes that all run this interpreter."""
    with contextlib.suppress(OSError):
        pid = os.getppid()
        for _ in range(_GENERATIONS):
            if not os.path.samefile(f"/proc/{pid}/exe", "/proc/self/exe"):
                break
            if answer := _published_by(pid):
                return answer
            with open(f"/proc/{pid}/stat", "rb") as stat:
                pid = int(stat.read().rpartition(b")")[2].split()[1])
    return None


def _published_by(pid: int) -> dict[str, Any] | None:
    for number in os.listdir(f"/proc/{pid}/fd"):
        path = f"/proc/{pid}/fd/{number}"
        with contextlib.suppress(OSError, ValueError):  # closed since, or half written
            if os.readlink(path).startswith(f"/memfd:{_NAME}"):
                with open(path) as file:
                    answer: dict[str, Any] = json.load(file)
                return answer
    return None
