"""Saying beforehand that a job will not fit."""

from pathlib import Path

import psutil

# Below this size, asking the system costs more than the job.
_ALWAYS_FITS = 2**26
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """Return how much more memory this process can take."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    for path in map(Path, _CONTAINER_LIMITS):
        try:
            room.append(int(path.read_text()) - used.rss)
        except (OSError, ValueError):
            continue
    if hasattr(process, "rlimit"):
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            room.append(address_space - used.vms)
    return max(int(min(room)), 0)


def require_memory(n_floats: float, job: str, advice: str) -> None:
    """Raise a MemoryError that gives the size, unless `n_floats` doubles fit."""
    needed = 8 * n_floats
    if needed > _ALWAYS_FITS and needed > (available := available_bytes()):
        raise MemoryError(
            f"{job} needs about {needed / 1e9:,.2f} GB of memory, "
            f"but {available / 1e9:,.2f} GB is available. {advice}"
        )
