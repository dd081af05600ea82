"""The best points of a run on the disk, from which another process can go on."""

import os
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from convexdml._base.atomic import FilePath, replacing
from convexdml._base.fingerprint import Fingerprint
from convexdml._base.span import Basis
from convexdml._metric import Metric, is_diagonal
from convexdml._problem.problem import Problem, fingerprint_of
from convexdml._program.dual import Dual

FORMAT = 1

_MARK = "convexdml_checkpoint"
# After a write, the run gets this many times as long before the next one.
_REST = 10


class Checkpoint:
    """An .npz file with the metric, the multipliers and the fingerprint of their problem."""

    def __init__(self, path: FilePath, problem: Problem) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be the path of a file, not {path!r}.")
        self._path = Path(path)
        if self._path.exists() and not self._path.is_file():
            raise ValueError(f"checkpoint must be a file, but {path} is a folder or a device.")
        try:
            tempfile.TemporaryFile(dir=self._path.resolve().parent).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        self._fingerprint = fingerprint_of(problem)
        self._due = 0.0

    def read(self) -> tuple[Metric, Dual] | None:
        """Return what the file holds, or None if there is no file yet."""
        if not self._path.exists():
            return None
        with self._path.open("rb") as file:
            try:
                # NumPy would act on a bad header before it came to the checksum.
                if damaged := zipfile.ZipFile(file).testzip():
                    raise zipfile.BadZipFile(damaged)
                with np.lib.npyio.NpzFile(file) as arrays:
                    version = int(arrays[_MARK])
                    if version <= FORMAT and self._fingerprint.matches(
                        Fingerprint(str(arrays["sha256"]), arrays["sketch"])
                    ):
                        return _from_arrays(arrays)
            except MemoryError:
                raise
            except Exception as error:
                # zipfile, zlib and NumPy each have their own errors for a bad byte, and a bad
                # offset is an OSError.
                raise self._refusal("is no checkpoint, or is damaged") from error
        if version > FORMAT:
            raise self._refusal("was written by a later version of convexdml")
        raise self._refusal(
            "is the checkpoint of another problem: the rows, the comparisons or the objective "
            "differ. An estimator draws the same comparisons only with the same random_state"
        )

    def offer(self, metric: Callable[[], Metric], dual: Callable[[], Dual]) -> None:
        """Write, unless that would take more than a tenth of the time."""
        started = time.perf_counter()
        if started >= self._due:
            self.write(metric(), dual())
            self._due = started + (1 + _REST) * (time.perf_counter() - started)

    def write(self, metric: Metric, dual: Dual) -> None:
        """Replace the file. If that fails, the earlier one stays and the run goes on."""
        try:
            arrays = {_MARK: FORMAT} | self._fingerprint._asdict() | _to_arrays(metric, dual)
            with (
                replacing(self._path) as file,
                # Most multipliers are zero or at their bound, which the quickest level finds.
                zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            ):
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
        except (OSError, MemoryError) as error:
            message = f"The checkpoint {self._path} could not be written: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _refusal(self, fault: str) -> ValueError:
        return ValueError(f"{self._path} {fault}. To start afresh, remove it or name another file.")


def _to_arrays(metric: Metric, dual: Dual) -> dict[str, Any]:
    arrays: dict[str, Any] = {
        "n_terms": len(dual.multipliers),
        "n_constraints": len(dual.constraints),
        **{f"constraint_{place}": part for place, part in enumerate(dual.constraints)},
    }
    if is_diagonal(metric):
        arrays["diagonal"] = metric.diagonal()
    else:
        arrays |= {name: getattr(metric, name) for name in ("basis", "eigenvalues", "rest_value")}
    if dual.matrix is not None:
        arrays["matrix"] = dual.matrix
    for place, multipliers in enumerate(dual.multipliers):
        if scipy.sparse.issparse(multipliers):
            entries = scipy.sparse.coo_array(multipliers)
            arrays |= {f"shape_{place}": entries.shape, f"coords_{place}": entries.coords}
            multipliers = entries.data
        arrays[f"multipliers_{place}"] = multipliers
    return arrays


def _from_arrays(arrays: Any) -> tuple[Metric, Dual]:
    terms = []
    for place in range(int(arrays["n_terms"])):
        multipliers = arrays[f"multipliers_{place}"]
        if f"shape_{place}" in arrays:
            entries = multipliers, tuple(arrays[f"coords_{place}"])
            multipliers = scipy.sparse.csr_array(entries, shape=tuple(arrays[f"shape_{place}"]))
        terms.append(multipliers)
    if "diagonal" in arrays:
        metric = Metric.from_diagonal(arrays["diagonal"])
    else:
        metric = Metric(Basis(arrays["basis"]), arrays["eigenvalues"], float(arrays["rest_value"]))
    parts = (arrays[f"constraint_{place}"] for place in range(arrays.get("n_constraints", 0)))
    return metric, Dual(tuple(terms), arrays.get("matrix"), constraints=tuple(parts))
