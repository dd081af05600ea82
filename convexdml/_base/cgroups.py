"""The limits on memory that a container, systemd or a batch system sets through Linux's cgroups."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
# For version 2 and version 1: the controller, the file of the limit, and the entries of
# memory.stat that cannot be reclaimed. The rest of a group's usage is mostly cached files.
_VERSIONS = (
    ("", "memory.max", ("anon", "shmem")),
    ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)


def room_under_limits(own_bytes: int) -> Iterator[int]:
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
