"""Models of tables, and their outputs: ``python -m tests.compatibility.table_models VERSION``.

Run it with that release. The folder stands for users' files, so it is never written again.
"""

import gzip
import pickle
import sys
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

from convexdml import GMML, MetricLearnerCV
from convexdml.cli import main

NUMBERS = ["area", "age", "lot_id"]
FITS = {
    "numbers": "old.csv --label kind --ignore price --missing impute --set tol=0.01",
    "dropping": "old.csv --label kind --ignore price --missing drop --method gmml",
    "headless": "bare.csv --label last --missing impute --method gmml",
}
FITS_SINCE_0_2 = {
    "categories": "old.csv --label kind --ignore price --categories --set tol=0.01",
    "target": "old.csv --target price --ignore kind --categories --set tol=0.01",
}


def homes(n_rows, seed):
    """Has every kind of column, and several that a later version reads in another way."""
    rng, rows = np.random.RandomState(seed), np.arange(n_rows)
    area, town = rng.uniform(40, 200, n_rows).round(1), rng.randint(3, size=n_rows)
    return pd.DataFrame(
        {
            "lot_id": rows,
            "area": area,
            "town": np.array(["Alt", "Berg  Ost", "Neu" if seed else "None"])[town],
            "gene": np.array(["AA", "Aa", "aa", "bb", None])[rows % 5],
            "age": np.where(rows % 7, rng.uniform(0, 90, n_rows).round(1), np.nan),
            "load": [f"{value:.1f} kg" for value in rng.uniform(1, 9, n_rows)],
            "sold": pd.date_range("2020", periods=n_rows),
            "price": (area * (1 + town) + rng.normal(0, 5, n_rows)).round(2),
            "kind": np.where(area * (1 + town) > 220, "dear", "cheap"),
        }
    )


OLD, NEW = homes(60, 0), homes(12, 1)
FRAMES = {
    "mixed": lambda table: table.drop(columns=["price", "kind"]),
    "unnamed": lambda table: table[["area", "town", "age"]].set_axis(range(3), axis=1),
    "only_numbers": lambda table: table[NUMBERS].fillna(1.0) if table is OLD else table[NUMBERS],
    "single": lambda table: table[NUMBERS].fillna(1.0),
}


def write_files():
    OLD.to_csv("old.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    OLD[["lot_id", "area", "age", "kind"]].to_csv("bare.csv", index=False, header=False)


def command_output(name, model):
    data = "bare.csv" if name == "headless" else "new.csv"
    _run(["transform", str(model), data, "-o", "out.npy"])
    return np.load("out.npy")


def _run(arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output


def _record(folder, is_first):
    write_files()
    expected = {}
    for name, line in (FITS if is_first else FITS | FITS_SINCE_0_2).items():
        _run(["fit", *line.split(), "-o", str(folder / f"{name}.cdml")])
        expected[name] = command_output(name, folder / f"{name}.cdml")
    for name in ["single"] if is_first else FRAMES:
        model = GMML() if name == "single" else MetricLearnerCV(cv=2, tol=0.01)
        model.set_params(random_state=0).fit(FRAMES[name](OLD), OLD.kind)
        model.save(folder / f"{name}.cdml")
        (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model)))
        expected[name] = model.transform(FRAMES[name](NEW))
    np.savez_compressed(folder / "expected.npz", **expected)


if __name__ == "__main__":
    destination = Path(__file__).resolve().with_name(f"tables_{sys.argv[1]}")
    destination.mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        warnings.simplefilter("ignore")
        _record(destination, is_first=sys.argv[1].startswith("0.1"))
