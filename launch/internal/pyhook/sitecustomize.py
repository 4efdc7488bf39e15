"""Lets clusterenv run ask this Python process for its stacks.

Python imports this module at start-up, because its directory is on PYTHONPATH.
It then loads the sitecustomize module that it hides, if there is one.
"""

import os
import sys

STACK_SIGNAL = 61
REFUSAL = os.environ.get("CLUSTERENV_MPI_REFUSAL", "")


def open_stack_file() -> "int | None":
    """Returns None unless the launcher that named the file is running on this host."""
    path = os.environ.get("CLUSTERENV_STACK_FILE", "")
    try:
        if os.readlink(path).startswith("/memfd:clusterenv-stacks"):
            return os.open(path, os.O_WRONLY | os.O_APPEND)
    except OSError:
        pass
    return None


class MPIRefusal:
    """Stops a script that imports mpi4py.MPI from running as a world of one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "mpi4py.MPI" or "PMI_RANK" in os.environ or "PMIX_RANK" in os.environ:
            return
        frame = sys._getframe(1)
        while frame.f_back and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        # Libraries import it only to ask whether there is an MPI job.
        if "-packages" not in frame.f_code.co_filename:
            raise SystemExit("clusterenv: this script imports mpi4py.MPI, " + REFUSAL)


def load_hidden_module() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = this


stack_file = open_stack_file()
if stack_file is not None:
    import faulthandler

    faulthandler.register(STACK_SIGNAL, stack_file, all_threads=True)
    if REFUSAL:
        sys.meta_path.insert(0, MPIRefusal())
load_hidden_module()
