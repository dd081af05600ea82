"""The process's memory: saying beforehand that a job will not fit, and reusing what is freed."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import psutil

from convexdml._base import cuda
from convexdml._base.backend import Backend

# Below this size, asking the system costs more than the job.
_ALWAYS_FITS = 2**26
# A container, systemd or a batch system limits memory through these.
_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
# For version 2 and version 1: the controller, the file of the limit, and the entries of
# memory.stat that cannot be reclaimed. The rest of a group's usage is mostly cached files.
_VERSIONS = (
    ("", "memory.max", ("anon", "shmem")),
    ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)


def available_bytes() -> int:
    """Return how much more memory this process can take."""
    process = psutil.Process()
    used = process.memory_info()
    # The pages of a memory map count as shared, and the system takes them back when it must.
    private = used.rss - getattr(used, "shared", 0)
    room = [psutil.virtual_memory().available, *_room_in_cgroups(private)]
    if hasattr(process, "rlimit"):
        for resource, size in [(psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")]:
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - getattr(used, size))
    return max(int(min(room)), 0)


def require_memory(n_floats: float, job: str, advice: str, backend: Backend | None = None) -> None:
    """Raise a MemoryError that gives the size, unless `n_floats` doubles fit on the device."""
    needed = 8 * n_floats
    if needed <= _ALWAYS_FITS:
        return
    if backend is not None and backend.is_cuda:
        kind, available = "GPU memory", cuda.free_bytes(backend.device)
    else:
        kind, available = "memory", available_bytes()
    if needed > available:
        raise MemoryError(
            f"{job} needs about {needed / 1e9:,.2f} GB of {kind}, "
            f"but {available / 1e9:,.2f} GB is available. {advice}"
        )


@cache
def reuse_temporaries() -> None:
    """Make the allocator keep freed arrays of some megabytes, and not fault them in anew.

    glibc returns any block to the system that is larger than the largest it has seen freed, up
    to 32 MB. On a small problem the page faults then take half of the time. Freeing one large
    block, which is never touched, lifts that limit. Other allocators ignore it.
    """
    np.empty(30 * 2**20, dtype=np.uint8)


def _room_in_cgroups(own_bytes: int) -> Iterator[int]:
    """Yield the bytes that are left in each limited group that this process is in or below.

    A group holds at least the process's `own_bytes`.
    """
    entries = (line.split(":", 2) for line in _read(_MEMBERSHIP).splitlines())
    groups = {name: path for _, names, path in entries for name in names.split(",")}
    for controller, limit_file, held in _VERSIONS:
        # A container may see only its own group, at the top, under a path that is the host's.
        group = PurePosixPath(groups.get(controller, "").lstrip("/"))
        for folder in (_MOUNT / controller / level for level in (group, *group.parents)):
            if (limit := _read(folder / limit_file).strip()).isdigit():
                usage = dict(map(str.split, _read(folder / "memory.stat").splitlines()))
                yield int(limit) - max(sum(int(usage.get(key, 0)) for key in held), own_bytes)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
