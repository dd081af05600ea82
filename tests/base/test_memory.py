"""How much memory is left, under cgroups whose files the tests write."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from convexdml._base import memory

MB = 10**6
VERSIONS = {
    2: ("0::/{}", "", "memory.max", "max", "anon {}\nshmem 0\nfile {}\n"),
    1: (
        "5:cpu,cpuacct:/other\n4:memory:/{}\n0::/",
        "memory",
        "memory.limit_in_bytes",
        2**63 - 4096,
        "total_rss {}\ntotal_cache {}\n",
    ),
}


@pytest.fixture(params=VERSIONS)
def confine(request, tmp_path, monkeypatch):
    """Put the process in `group`, given each level's limit, held and cached megabytes."""
    membership, controller, limit_file, no_limit, stat = VERSIONS[request.param]
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_MOUNT", tmp_path)

    def write(group, levels):
        (tmp_path / "membership").write_text(membership.format(group))
        for level, (limit, held, cached) in levels.items():
            folder = tmp_path / controller / level
            folder.mkdir(parents=True, exist_ok=True)
            (folder / limit_file).write_text(f"{no_limit if limit is None else limit * MB}\n")
            (folder / "memory.stat").write_text(stat.format(held * MB, cached * MB))

    return write


@pytest.fixture
def mapped_process(monkeypatch):
    """A process of 100 MB that has also read a memory map of 380 MB."""
    used = SimpleNamespace(rss=480 * MB, shared=380 * MB)
    monkeypatch.setattr(psutil, "Process", lambda: SimpleNamespace(memory_info=lambda: used))


@pytest.mark.usefixtures("mapped_process")
def test_a_memory_map_does_not_use_up_a_containers_limit(confine):
    confine("as/the/host/names/it", {"": (500, 100, 380)})
    memory.require_memory(90 * MB / 8, "The job", "")
    with pytest.raises(MemoryError, match=r"0\.40 GB is available"):
        memory.require_memory(450 * MB / 8, "The job", "")


@pytest.mark.usefixtures("mapped_process")
def test_the_tightest_group_above_counts_with_all_that_it_holds(confine):
    levels = {"slurm": (900, 300, 0), "slurm/job": (500, 300, 50), "slurm/job/task": (None, 100, 0)}
    confine("slurm/job/task", levels | {"slurm/other": (10, 0, 0)})
    assert memory.available_bytes() == 200 * MB


@pytest.mark.skipif(not psutil.LINUX, reason="cgroups are Linux's")
def test_reading_a_real_map_takes_no_room(confine, tmp_path):
    confine("", {"": (psutil.Process().memory_info().rss // MB + 100, 0, 0)})
    np.save(tmp_path / "rows.npy", np.ones(40 * MB // 8))
    before, rows = memory.available_bytes(), np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert rows.sum() == len(rows)
    assert memory.available_bytes() > before - 10 * MB
