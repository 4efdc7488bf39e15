"""Runs the command that the wheel carries, which does all detection and tuning."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import threading
from typing import IO, Any

log = logging.getLogger("clusterenv")


class Error(RuntimeError):
    """Detection or set-up failed. The message names the cause and the remedy."""


def find() -> str:
    """Return the command that was installed with this package, which need not be on the PATH."""
    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    # The directory of pip's --target, or else PREFIX/lib/python3.N/site-packages.
    for prefix in (site, os.path.join(site, "..", "..", "..")):
        command = os.path.normpath(os.path.join(prefix, "bin", "clusterenv"))
        if os.path.isfile(command):
            return command
    raise Error(f"the clusterenv command is not installed with the package in {site}; install the wheel again")


def call(request: dict[str, Any]) -> dict[str, Any]:
    """Return the command's reply, and pass on what it logs meanwhile."""
    pipe = subprocess.PIPE
    # The launcher may have left this rank a descriptor, such as PMI_FD. Python's own are not inherited.
    with subprocess.Popen([find(), "python"], stdin=pipe, stdout=pipe, stderr=pipe, close_fds=False) as child:
        assert child.stdin and child.stdout
        logger = threading.Thread(target=_forward, args=(child.stderr,), daemon=True)
        logger.start()
        try:
            child.stdin.write(json.dumps(request).encode())
            child.stdin.close()
            output = child.stdout.read()
        except BaseException:
            child.kill()
            raise
        finally:
            logger.join()
    if not output:
        raise Error(f"{find()} ended with status {child.returncode} and no answer")
    reply: dict[str, Any] = json.loads(output)
    if "error" in reply:
        raise Error(reply["error"])
    return reply


def _forward(stderr: IO[bytes]) -> None:
    for line in stderr:
        log.warning("%s", line.decode(errors="replace").rstrip())
