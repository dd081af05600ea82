"""A study is a list of cells. They run through joblib, and each finished one is kept on disk."""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from convexdml._base.atomic import replacing

Record: TypeAlias = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Cell:
    """One unit of work: ``measure(prepare())``.

    Attributes
    ----------
    key : dict
        What tells the cell from the others, such as its data set, split and method.
    settings : dict
        All else that its result depends on, in values that JSON can hold.
    prepare : callable
        Returns the cell's input. It runs in the calling process, so workers need no data files.
    measure : callable
        Returns the cell's figures, as a dict that JSON can hold. It runs in a worker.
    """

    key: Record
    settings: Record
    prepare: Callable[[], Any]
    measure: Callable[[Any], Record]

    @property
    def file_name(self) -> str:
        return re.sub(r"[^\w.,=+-]", "_", ",".join(map(str, self.key.values()))) + ".json"


def run_cells(
    cells: Sequence[Cell], folder: Path, *, jobs: int = 1, scheduler: str | None = None
) -> list[Record]:
    """Run the cells that `folder` does not hold yet.

    Parameters
    ----------
    cells : sequence of Cell
    folder : Path
        Gets one JSON file for each cell, as soon as it has finished.
    jobs : int, default=1
        The number of local processes.
    scheduler : str, optional
        The address of a running Dask cluster, whose workers then take the place of those.

    Returns
    -------
    list of dict
        Each cell's key and figures, with its CPU time as "cell seconds".

    Raises
    ------
    ValueError
        Before any work, if a stored cell is damaged or was made under other settings.
    """
    pending = [cell for cell in cells if _read(cell, folder) is None]
    if pending:
        folder.mkdir(parents=True, exist_ok=True)
        with _workers(jobs, scheduler):
            tasks = (
                delayed(_measure)(number, cell.measure, cell.prepare())
                for number, cell in enumerate(pending)
            )
            # A batch would hold back the cells that finish first.
            finished = Parallel(return_as="generator_unordered", batch_size=1)(tasks)
            for number, figures in tqdm(finished, total=len(pending), disable=None, leave=False):
                _write(pending[number], figures, folder)
    return [cell.key | (_read(cell, folder) or {}) for cell in cells]


def _measure(number: int, measure: Callable[[Any], Record], data: Any) -> tuple[int, Record]:
    # With one thread, CPU times compare across cells and figures do not depend on `jobs`.
    with threadpool_limits(1):
        started = time.process_time()
        return number, measure(data) | {"cell seconds": time.process_time() - started}


@contextmanager
def _workers(jobs: int, scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        with parallel_config(n_jobs=jobs):
            yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: pip install '.[dask]'") from error
    with Client(scheduler) as client:
        if sum(client.nthreads().values()) == 1:
            raise ValueError(
                f"The cluster at {scheduler} has one thread, for which joblib would run every "
                "cell in this process. Add a worker, or leave out --scheduler."
            )
        with parallel_config(backend="dask", n_jobs=-1):
            yield


def _write(cell: Cell, figures: Record, folder: Path) -> None:
    content = {"key": cell.key, "settings": cell.settings, "figures": figures}
    with replacing(folder / cell.file_name) as file:
        file.write(json.dumps(content).encode())


def _read(cell: Cell, folder: Path) -> Record | None:
    path = folder / cell.file_name
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_bytes())
        stored, figures = dict(content["settings"]), dict(content["figures"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a cell's result. Delete it to run that again.") from error
    wanted = json.loads(json.dumps(cell.settings))
    for name in stored | wanted:
        if stored.get(name) != wanted.get(name):
            raise ValueError(
                f"{path} was made under other settings: {name} was {stored.get(name)!r}, and is "
                f"now {wanted.get(name)!r}. Choose another --output, or delete the old results."
            )
    return figures
