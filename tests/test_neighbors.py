import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors

from convexdml._neighbors import NeighborSearch
from convexdml._relation import Relation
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
