"""Puts variables into effect in a process that is already running."""

from __future__ import annotations

import base64
import contextlib
import ctypes
import os
import sys

from clusterenv._command import Error

_USE_EXEC = "start this program with `clusterenv exec --`"
_MFD_CLOEXEC = 1  # Pythons that were built against an old C library have no os.memfd_create

# Libraries that read OMP_NUM_THREADS only as they load: part of the file's name,
# a variable that comes before that one, and the names of the function that sets the count.
_THREAD_POOLS = (
    (("libgomp", "libomp", "libiomp"), "", ("omp_set_num_threads",)),
    (("libmkl_rt",), "MKL_NUM_THREADS", ("MKL_Set_Num_Threads",)),
    (
        ("openblas",),
        "OPENBLAS_NUM_THREADS",
        tuple(f"{prefix}openblas_set_num_threads{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_")),
    ),
)


def apply(variables: dict[str, str], preload: list[dict[str, str]]) -> None:
    """Set the variables, or raise Error and set none. preload makes up for a longer LD_LIBRARY_PATH."""
    changed = {name: value for name, value in variables.items() if os.environ.get(name) != value}
    late = sorted(name for name in changed if name.startswith(("NCCL_", "FI_")))
    if late and _nccl_started():
        raise Error(f"NCCL has started, too soon to see {', '.join(late)}; call setup() earlier, or {_USE_EXEC}")
    for library in preload:
        try:
            _preload(library["file"], base64.b64decode(library["alias"]))
        except (OSError, AttributeError) as error:  # a C library before 2.27 lacks memfd_create
            raise Error(f"{error}; {_USE_EXEC}") from error
    os.environ.update(changed)
    if changed.get("OMP_NUM_THREADS", "").isdigit():
        _limit_threads(int(changed["OMP_NUM_THREADS"]))


def _preload(file: str, alias: bytes) -> None:
    """Open a library so that the loader knows it by its base name. alias is a library that needs it by that name."""
    ctypes.CDLL(file, os.RTLD_LAZY)
    try:
        ctypes.CDLL(os.path.basename(file), os.RTLD_LAZY | os.RTLD_NOLOAD)
    except OSError:
        # It stays open: another library under its number would be taken for this one.
        descriptor = ctypes.CDLL(None).memfd_create(b"alias", _MFD_CLOEXEC)
        os.write(descriptor, alias)
        ctypes.CDLL(f"/proc/self/fd/{descriptor}", os.RTLD_LAZY)


def _nccl_started() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return False
    return "nccl" in distributed.get_backend_config()


def _limit_threads(count: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
    for path in _loaded_libraries():
        for names, variable, setters in _THREAD_POOLS:
            if any(name in os.path.basename(path) for name in names) and not os.environ.get(variable):
                _call_each(path, setters, count)


def _loaded_libraries() -> set[str]:
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        return {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}
    return set()


def _call_each(path: str, functions: tuple[str, ...], argument: int) -> None:
    with contextlib.suppress(OSError):  # a mapped file that is no library
        library = ctypes.CDLL(path, os.RTLD_LAZY | os.RTLD_NOLOAD)
        for name in functions:
            if hasattr(library, name):
                getattr(library, name)(argument)
