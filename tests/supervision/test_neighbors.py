import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors

from convexdml._base.backend import Backend
from convexdml._base.stored import StoredRows
from convexdml._kernels import nearest
from convexdml._supervision.bits import count_bits, pack, select_bits
from convexdml._supervision.neighbors import NeighborSearch
from convexdml._supervision.relation import Relation
from tests.objectives.plain import label_sets, same_class
from tests.problems import blobs


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("similar", [True, False])
@pytest.mark.parametrize(("n_rows", "count"), [(20, 4), (1301, 1), (1301, 3), (700, 40)])
def test_neighbors_are_those_of_scikit_learn(n_rows, count, similar, container):
    X, y = blobs(n_rows, 6)
    search = NeighborSearch(container(X), Relation.from_labels(y))
    indices, distances = search.nearest(count, similar=similar)
    for label in range(3):
        gallery = np.flatnonzero((y == label) == similar)
        model = NearestNeighbors(n_neighbors=count).fit(X[gallery])
        expected, places = model.kneighbors(None if similar else X[y == label])
        np.testing.assert_array_equal(indices[y == label], gallery[places])
        np.testing.assert_allclose(distances[y == label], expected**2, atol=1e-12)


@pytest.mark.parametrize("similar", [True, False])
@pytest.mark.parametrize(
    "y",
    [label_sets(600), np.minimum(np.arange(600), 3), np.arange(600) % 299],
    ids=["label sets", "one large class", "small classes"],
)
def test_a_row_with_too_few_neighbors_gets_infinite_distances(y, similar):
    X = blobs(600, 4)[0]
    allowed = (same_class(y) == similar) & ~np.eye(600, dtype=bool)
    expected = np.where(allowed, pairwise_distances(X, squared=True), np.inf)
    indices, distances = NeighborSearch(X, Relation.from_labels(y)).nearest(4, similar=similar)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :4], atol=1e-12)
    found = np.isfinite(distances)
    np.testing.assert_array_equal(indices[found], np.argsort(expected)[:, :4][found])


def awkward_rows(kind, rng, shape):
    X = rng.normal(size=shape)
    return {
        "plain": X,
        "ties": rng.integers(4, size=shape).astype(float),
        "copies": X[rng.integers(5, size=len(X))],
        "equal": np.ones(shape),
        "huge": 1e100 * X,
        "tiny": 1e-100 * X,
        # Float32 cannot tell the rows of one cluster apart.
        "far clusters": X + 1e4 * rng.integers(2, size=(len(X), 1)),
    }[kind]


@pytest.mark.parametrize("similar", [True, False])
@pytest.mark.parametrize("n_labels", [0, 5, 130])
@pytest.mark.parametrize(
    "kind", ["plain", "ties", "copies", "equal", "huge", "tiny", "far clusters"]
)
def test_the_compiled_search_equals_the_array_code(monkeypatch, kind, n_labels, similar):
    monkeypatch.setattr(nearest, "_PAIRS_A_NUMBER", 0)
    monkeypatch.setattr(nearest, "_LONGEST_TILE", 90)
    monkeypatch.setattr(nearest, "_COMPILED_ROWS", 75)
    rng = np.random.default_rng(n_labels)
    for n_rows, width, count in [(23, 1, 30), (129, 7, 1), (301, 33, 5)]:
        X = awkward_rows(kind, rng, (n_rows, width))
        y = rng.geometric(0.3, size=n_rows)
        if n_labels:
            y = rng.random((n_rows, n_labels)) < 2 / n_labels
        relation = Relation.from_labels(y)
        plain = NeighborSearch(X, relation, Backend(has_kernels=False))
        expected_indices, expected = plain.nearest(count, similar=similar)
        true = np.sum((X[:, None] - X) ** 2, axis=2)
        true[(same_class(y) != similar) | np.eye(n_rows, dtype=bool)] = np.inf
        rounding = 1e-13 * np.sum(np.ptp(X, axis=0) ** 2)
        for rows in (X, StoredRows(X)):
            indices, distances = NeighborSearch(rows, relation).nearest(count, similar=similar)
            found = np.isfinite(distances)
            measured = np.where(found, np.take_along_axis(true, indices, axis=1), np.inf)
            np.testing.assert_allclose(distances, expected, rtol=1e-8, atol=rounding)
            np.testing.assert_allclose(measured, expected, rtol=1e-8, atol=rounding)
            assert all(
                len(set(row[some])) == some.sum() for row, some in zip(indices, found, strict=True)
            )
            # Among copies of the row itself, rounding decides.
            is_apart = found & (expected > 1e4 * rounding)
            np.testing.assert_array_equal(indices[is_apart], expected_indices[is_apart])


def test_a_backend_without_kernels_searches_in_array_code(monkeypatch):
    monkeypatch.setattr(nearest, "_PAIRS_A_NUMBER", 0)
    monkeypatch.setattr(nearest, "_CompiledSearch", None)
    X, y = blobs(30, 4)
    relation = Relation.from_labels(y)
    NeighborSearch(X, relation, Backend(has_kernels=False)).nearest(2, similar=False)
    with pytest.raises(TypeError):
        NeighborSearch(X, relation).nearest(2, similar=False)


@pytest.mark.parametrize("width", [1, 63, 64, 65, 200])
def test_packed_bits_are_counted_and_selected(width):
    matrix = np.random.default_rng(width).random((9, width)) < np.linspace(0, 1, 9)[:, None]
    rows, columns = np.nonzero(matrix)
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    np.testing.assert_array_equal(count_bits(pack(matrix)), matrix.sum(axis=1))
    np.testing.assert_array_equal(select_bits(pack(matrix), rows, ranks), columns)


def test_a_large_offset_does_not_change_the_neighbors():
    X, y = blobs(200, 4)
    near, moved = (
        NeighborSearch(rows, Relation.from_labels(y)).nearest(3, similar=True)[0]
        for rows in (X, X + 1e8)
    )
    np.testing.assert_array_equal(moved, near)


@pytest.mark.parametrize("y", [label_sets(50), np.arange(50) ** 2 % 7], ids=["sets", "classes"])
def test_the_relation_agrees_with_the_labels(y):
    relation, same, rows = Relation.from_labels(y), same_class(y), np.arange(50)
    np.testing.assert_array_equal(relation.related(rows, rows), same)
    np.testing.assert_array_equal(relation.are_related(*np.divmod(np.arange(2500), 50)), same.flat)
    np.testing.assert_array_equal(relation.n_related, same.sum(axis=1) - 1)
    np.testing.assert_array_equal(relation.n_unrelated, (~same).sum(axis=1))


def test_balancing_weights_make_classes_equally_large():
    y = np.repeat([0, 1, 2], [2, 10, 24])
    for labels in (y, np.eye(3)[y]):
        weights = Relation.from_labels(labels).balancing_weights()
        np.testing.assert_allclose(np.bincount(y, weights), 12)
