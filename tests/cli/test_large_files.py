"""A large .npy file is read in blocks, and means what a small one would."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from convexdml import storage
from convexdml._base import stored as _stored
from tests.estimators.catalogue import assert_same_metric
from tests.problems import blobs

FIT = "fit data.npy --label last --method mdml --set n_pairs=300 --json"


@pytest.fixture
def in_blocks(monkeypatch):
    """Return a function after which every .npy matrix counts as large."""

    def shrink():
        monkeypatch.setattr(_stored, "LARGEST_LOADED", 0)
        monkeypatch.setattr(_stored, "_NUMBERS_AT_A_TIME", 0)
        monkeypatch.setattr(_stored, "_LEAST_ROWS", 29)

    return shrink


@pytest.fixture
def cells():
    """An id, four features with an empty column among them, and the class."""
    X, y = blobs(90, 4)
    return np.c_[np.arange(90), X[:, :2], np.full(90, np.nan), X[:, 2:], y]


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_fit_finds_the_same_columns_gaps_and_metric(run, in_blocks, cells, missing):
    cells[[5, 70], [1, 4]] = np.nan, np.inf
    np.save("data.npy", cells)
    whole = run(f"{FIT} --missing {missing} -o whole")
    in_blocks()
    blocked = run(f"{FIT} --missing {missing} -o blocked")
    assert blocked["data"].pop("form") == [*whole["data"].pop("form"), "read in blocks"]
    assert blocked["data"] == whole["data"]
    assert blocked["data"]["set_aside"] == {"1": "id", "4": "empty"}
    assert blocked["scores"].keys() == whole["scores"].keys()
    assert_same_metric(storage.load("whole"), storage.load("blocked"), 1e-2)
    assert run("verify blocked data.npy --report page.html --json")["verification"]["passed"]
    assert run("evaluate whole data.npy --json")["is_training_data"]
    assert "row 71, feature 3: infinity" in run(f"{FIT[:-7]} -o m", code=2)


@pytest.mark.parametrize(
    ("suffix", "read"),
    [("npy", np.load), ("csv", pd.read_csv), ("parquet", pd.read_parquet), ("xlsx", None)],
)
def test_transform_writes_the_same_file(run, in_blocks, cells, suffix, read):
    read = read or (lambda path: pd.read_excel(path, engine="calamine"))
    np.save("data.npy", cells)
    run(f"{FIT} -o m")
    run(f"transform m data.npy -o whole.{suffix}")
    in_blocks()
    run(f"transform m data.npy -o blocked.{suffix}")
    whole, blocked = read(f"whole.{suffix}"), read(f"blocked.{suffix}")
    assert list(getattr(blocked, "columns", ())) == list(getattr(whole, "columns", ()))
    assert_allclose(blocked, whole, atol=1e-12)


def test_scores_say_that_they_are_of_a_sample(run, in_blocks, cells, monkeypatch):
    np.save("data.npy", cells)
    in_blocks()
    monkeypatch.setattr(_stored, "_LEAST_SAMPLE", 40)
    fit = run("fit data.npy --label last --method lmnn -o m --json")
    assert fit["scored_on"].endswith("searching 40 of its rows")
    assert run("evaluate m data.npy --json")["scored_on"].startswith("a sample of 40 rows")


def test_transform_holds_a_small_part_of_the_file(run):
    X, y = blobs(1000, 192)
    np.save("few.npy", X)
    np.save("labels.npy", y)
    np.save("many.npy", np.tile(X.astype(np.float32), (100, 1)))
    run("fit few.npy --label labels.npy --method gmml -o m")
    tracemalloc.start()
    try:
        run("transform m many.npy -o mapped.npy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    mapped = np.load("mapped.npy", mmap_mode="r")
    assert_allclose(mapped[-1000:], storage.load("m").transform(X), atol=1e-5)
    assert peak < mapped.nbytes / 2


def test_a_checkpoint_serves_the_fit_and_not_the_scoring(run, cells):
    np.save("data.npy", cells)
    for _ in range(2):
        assert run(f"{FIT} --set checkpoint=run.npz -o m")["scores"]
    assert storage.load("m").n_iter_ == 0
