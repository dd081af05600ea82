"""Fit MDML on a memory map and on a local cluster."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import psutil

from convexdml import MDML
from convexdml._base.backend import blocks
from solvers.measure import in_own_process, timed
from solvers.terminal import Row, print_table

N_FEATURES = 128
_N_CLASSES = 1000
_N_INFORMATIVE = 32


class Measured(NamedTuple):
    """One fit. The memory is the peak of what this process holds beside mapped files."""

    seconds: float
    solve_seconds: float
    n_iter: int
    status: str
    gap: float
    objective: float
    megabytes: float
    n_rounds: int = 0

    def row(self, name: str) -> Row:
        """Return the figures as they are printed."""
        return {
            "Run": name,
            "Fit": f"{self.seconds:.0f} s",
            "Solve": f"{self.solve_seconds:.0f} s",
            "Iterations": self.n_iter,
            "Rounds": self.n_rounds or "",
            "Gap": f"{self.gap:.1e} ({self.status})",
            "Objective": f"{self.objective:.5f}",
            "Private memory": f"{self.megabytes:.0f} MB",
        }


def labels(n_rows: int) -> Any:
    """Return classes of equal size, sorted, which is the worst order for a cluster."""
    return (np.arange(n_rows) * min(_N_CLASSES, n_rows // 10) // n_rows).astype(np.int32)


def write_rows(path: Path, n_rows: int) -> None:
    """Write Gaussian classes whose means differ in 32 directions, under uneven noise."""
    rng, y = np.random.default_rng(0), labels(n_rows)
    rotation = np.linalg.qr(rng.normal(size=(N_FEATURES, N_FEATURES)))[0]
    means = rng.normal(size=(_N_CLASSES, _N_INFORMATIVE)) @ rotation[:_N_INFORMATIVE]
    noise = rng.permutation(np.geomspace(0.3, 3, N_FEATURES))[:, None] * rotation
    rows = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, N_FEATURES))
    for block in blocks(n_rows, 50_000):
        rows[block] = means[y[block]] + rng.normal(size=rows[block].shape) @ noise
    rows.flush()


def from_memory_map(path: Path) -> Measured:
    """Fit in this process."""
    X = np.load(path, mmap_mode="r")
    return _fit(X, labels(len(X)))


def on_cluster(path: Path, n_workers: int, n_shards: int) -> Measured:
    """Fit on workers of one thread. The scheduler is in this process, and its memory counts."""
    import dask.array
    from distributed import Client, LocalCluster

    n_rows = len(np.load(path, mmap_mode="r"))
    parts = [
        dask.array.from_delayed(
            dask.delayed(_read)(path, block), (block.stop - block.start, N_FEATURES), np.float32
        )
        for block in blocks(n_rows, -(-n_rows // n_shards))
    ]
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster),
    ):
        measured = _fit(dask.array.concatenate(parts), labels(n_rows))
        passes = cluster.scheduler.task_prefixes["run_pass"].state_counts["memory"]
    return measured._replace(n_rounds=passes // len(parts))


def _read(path: Path, block: slice) -> Any:
    return np.array(np.load(path, mmap_mode="r")[block])


def _fit(X: Any, y: Any) -> Measured:
    model = MDML(n_pairs=len(y), tol=1e-3, random_state=0)
    with _watching_memory() as peak:
        seconds, _ = timed(lambda: model.fit(X, y))
    result = model.result_
    assert result is not None
    solving = result.history[-1].seconds
    return Measured(
        seconds, solving, result.n_iter, result.status, result.gap, result.objective, peak() / 1e6
    )


@contextmanager
def _watching_memory() -> Iterator[Callable[[], int]]:
    """Sample the resident memory that no file backs, which the kernel keeps no peak of."""
    process, peak, done = psutil.Process(), 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.005):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield lambda: peak
    finally:
        done.set()
        watcher.join()


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, exists=True, path_type=Path))
@click.option("--rows", "n_rows", type=click.IntRange(min=1000), default=2_000_000)
@click.option(
    "--cluster",
    "clusters",
    type=(click.IntRange(min=1), click.IntRange(min=1)),
    multiple=True,
    default=[(1, 4), (2, 4)],
    metavar="WORKERS SHARDS",
    help="Repeat it for more runs. By default 1 4 and 2 4.",
)
@click.option("--map/--no-map", "with_map", default=True, help="Also fit from a memory map.")
def main(folder: Path, n_rows: int, clusters: list[tuple[int, int]], with_map: bool) -> None:
    """Fit on a memory map and on a local cluster.

    The ROWS x 128 float32 numbers are kept in FOLDER, and each row has two pairs.
    """
    path = folder / f"rows-{n_rows}.npy"
    if not path.exists():
        draft = path.with_suffix(".part")
        write_rows(draft, n_rows)
        draft.rename(path)
    runs: dict[str, Any] = {"memory map": (from_memory_map, path)} if with_map else {}
    runs |= {f"{w} worker(s), {s} shards": (on_cluster, path, w, s) for w, s in clusters}
    click.echo(f"{n_rows:,} rows of {path.stat().st_size / 1e6:,.0f} MB, {2 * n_rows:,} pairs\n")
    print_table(in_own_process(*job).row(name) for name, job in runs.items())
