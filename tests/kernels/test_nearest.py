import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

from convexdml._base.backend import Backend
from convexdml._base.stored import StoredRows
from convexdml._kernels import gallery as _gallery
from convexdml._kernels import nearest as _nearest
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import count_before, nearest, smallest
from tests.nearest import KINDS, all_distances, assert_exact_on, assert_nearest, awkward_rows

METRICS = ["euclidean", "cosine", "inner"]
PATHS = {
    "array code": (np.asfortranarray, Backend(has_kernels=False)),
    "compiled": (np.asfortranarray, Backend(least_compiled=0)),
    "stored": (StoredRows, Backend(least_compiled=0)),
    "sparse": (scipy.sparse.csr_array, Backend(least_compiled=0)),
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(_gallery, "_BLOCK_ENTRIES", 6000)
    for name, size in [("_LONGEST_TILE", 130), ("_COMPILED_ROWS", 75), ("_LEAST_BUNDLES", 8)]:
        monkeypatch.setattr(_nearest, name, size)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("path", PATHS)
def test_the_search_is_exact(path, kind, metric):
    container, backend = PATHS[path]

    def search(rows, queries, metric, count, own):
        gallery = Gallery(container(rows), metric, backend)
        return nearest(gallery, container(queries), count, own=own)

    assert_exact_on(search, kind, metric)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("size", [1e-30, 1.0, 3e37])
def test_single_precision_rows_are_measured_in_double(path, size):
    container, backend = PATHS[path]
    X = np.float32(size * np.random.default_rng(0).normal(size=(200, 5)))
    found = nearest(Gallery(container(X), backend=backend), X[:30], 4)
    assert_nearest(found, *all_distances(X[:30], X), X)


def test_sparse_queries_search_dense_rows():
    X = awkward_rows("offset", np.random.default_rng(0), (60, 4))
    found = nearest(Gallery(X), scipy.sparse.csr_array(X[:9]), 3)
    assert_nearest(found, *all_distances(X[:9], X), X)


def test_very_wide_rows_are_bounded_in_double_precision(monkeypatch):
    monkeypatch.setattr(_gallery, "_WIDEST_IN_FLOAT32", 2)
    X = awkward_rows("near ties", np.random.default_rng(0), (200, 4))
    found = nearest(Gallery(X, backend=Backend(least_compiled=0)), X[:9], 3)
    assert_nearest(found, *all_distances(X[:9], X), X)


@pytest.mark.parametrize("kind", ["plain", "offset", "huge", "tiny"])
def test_the_bounds_leave_few_pairs_to_measure(monkeypatch, kind):
    X, sizes, measure = awkward_rows(kind, np.random.default_rng(0), (130, 9)), [], Gallery.measure
    X[0] *= 30
    monkeypatch.setattr(Gallery, "measure", lambda *a: sizes.append(len(a[-1])) or measure(*a))
    nearest(Gallery(X), X[1:], 3)
    assert sum(sizes) < 4 * len(X)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_before_a_row_are_counted_exactly(kind, metric):
    rng = np.random.default_rng(0)
    X = awkward_rows(kind, rng, (320, 9))
    queries, rows = X[:20], X[20:]
    first, second = np.sort(rng.integers(18, size=90)), rng.integers(300, size=90)
    distances, rounding = (part[first] for part in all_distances(queries, rows, metric))
    own = np.arange(90), second
    gaps, allowed = distances - distances[own][:, None], rounding + rounding[own][:, None]
    is_tied = np.all(rows[second, None] == rows, axis=2)
    if kind == "ties" and metric != "cosine":
        is_tied = gaps == 0
    later = np.sum(is_tied & (np.arange(300) > second[:, None]), axis=1)
    counts = count_before(Gallery(rows, metric), queries, first, second) - later
    assert np.all(counts >= np.sum(~is_tied & (gaps < -allowed), axis=1))
    assert np.all(counts <= np.sum(~is_tied & (gaps <= allowed), axis=1))


@pytest.mark.parametrize("count", [1, 5, 90])
def test_the_smallest_entries_tie_towards_the_lower_column(count):
    rng = np.random.default_rng(0)
    block = np.where(rng.random((9, 83)) < 0.3, np.inf, rng.integers(-9, 9, size=(9, 83)))
    found, order = smallest(block, count), np.argsort(block, axis=1, stable=True)[:, :count]
    np.testing.assert_array_equal(found.distances[:, :83], np.sort(block)[:, :count])
    is_found = np.isfinite(found.distances[:, :83])
    np.testing.assert_array_equal(found.rows[:, :83][is_found], order[is_found])


def test_a_small_search_does_not_load_numba():
    script = """if True:
        import sys
        import numpy as np
        from convexdml import evaluation, objectives
        X, y = np.random.default_rng(0).normal(size=(2000, 9)), np.arange(2000) % 3
        evaluation.knn_accuracy(X, y), objectives.lmnn(X, y, n_impostors=2)
        assert not {"numba", "cupy"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], check=True)
