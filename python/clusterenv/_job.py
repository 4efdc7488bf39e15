"""detect and setup."""

from __future__ import annotations

import os
import threading
from typing import Any

from clusterenv import _command, _info, _process, _workers
from clusterenv._info import ClusterInfo

_lock = threading.RLock()
_answer: dict[str, Any] | None = None  # the command's, which it uses again for as long as it holds
_environ: dict[str, str] | None = None  # what os.environ was for _answer


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


def _ask(**request: bool) -> dict[str, Any]:
    global _answer, _environ
    reply = _command.call({**request, "previous": _answer or _workers.inherited()})
    if reply["answer"] != _answer:
        _workers.publish(reply["answer"])
    _answer, _environ = reply["answer"], dict(os.environ)
    return reply


def detect() -> ClusterInfo:
    """Return this process's place in its job, and change nothing.

    Under some launchers the ranks exchange their hosts, so every rank must call it.
    A later call, or one in a data loader's worker, needs no other rank.
    """
    with _lock:
        if _environ != dict(os.environ):
            _ask()
        assert _answer
        return _info.parse(_answer["detection"])


def setup(*, tune: bool = True) -> ClusterInfo:
    """Detect, and put what `clusterenv env` prints into os.environ. With tune=False, leave NCCL's variables alone."""
    with _lock:
        detect()  # so that the exchange is not lost if tuning fails
        reply = _ask(setup=True, tune=tune)
        _process.apply(reply["variables"], reply.get("preload", []))
        return _info.parse(reply["answer"]["detection"])
