import os
from functools import partial

import pytest

from verification.studies.cells import Cell, run_cells


def make_cells(numbers, weight=(1, 2), fail_at=None):
    # A local function travels by value, so workers need not import this module.
    def measure(number):
        if number == fail_at:
            raise KeyboardInterrupt
        return {"square": number**2, "process": os.getpid()}

    return [Cell({"n": n}, {"weight": weight}, partial(int, n), measure) for n in numbers]


def squares(records):
    return [(record["n"], record["square"]) for record in records]


def test_an_interrupted_run_resumes_without_repeating_a_cell(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_cells(make_cells(range(4), fail_at=2), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.json", "1.json"]
    records = run_cells(make_cells(range(4), fail_at=1), tmp_path)
    assert squares(records) == [(0, 0), (1, 1), (2, 4), (3, 9)]


def test_other_settings_are_refused_before_any_work(tmp_path):
    run_cells(make_cells([1]), tmp_path)
    with pytest.raises(ValueError, match=r"weight was \[1, 2\], and is now 3"):
        run_cells(make_cells([0, 1], weight=3), tmp_path)
    assert not (tmp_path / "0.json").exists()


@pytest.mark.parametrize("content", ['{"settings": {"we', "[]", "{}"])
def test_a_damaged_result_is_named(tmp_path, content):
    (tmp_path / "1.json").write_text(content)
    with pytest.raises(ValueError, match=r"1\.json is not a cell's result"):
        run_cells(make_cells([1]), tmp_path)


def test_a_failed_write_leaves_no_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        run_cells(make_cells([1]), tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_jobs_run_in_other_processes(tmp_path):
    records = run_cells(make_cells(range(3)), tmp_path, jobs=2)
    assert squares(records) == [(0, 0), (1, 1), (2, 4)]
    assert os.getpid() not in {record["process"] for record in records}


def test_a_dask_cluster_runs_the_cells(tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        run = partial(run_cells, make_cells(range(3)), tmp_path)
        with pytest.raises(ValueError, match="one thread"):
            run(scheduler=cluster.scheduler_address)
        cluster.scale(2)
        cluster.wait_for_workers(2)
        records = run(scheduler=cluster.scheduler_address)
        workers = {worker.pid for worker in cluster.workers.values()}
    assert {record["process"] for record in records} <= workers
    assert squares(records) == [(0, 0), (1, 1), (2, 4)]
