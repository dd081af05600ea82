import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from convexdml._kernels import gallery as _gallery
from convexdml.evaluation import (
    _pairs,
    knn_accuracy,
    mean_average_precision,
    pair_auc,
    recall_at_k,
)

SCORES = [knn_accuracy, mean_average_precision, pair_auc, partial(recall_at_k, k=3)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(_gallery, "_BLOCK_ENTRIES", 500)
    monkeypatch.setattr(_pairs, "_BATCH_PAIRS", 150)


def blobs(n_rows=60, *, ties=False):
    y = np.arange(n_rows) % 3
    X = np.random.default_rng(0).normal(size=(n_rows, 3)) + np.eye(3)[y]
    return X.round() if ties else X, y


def assert_matches_sklearn(arguments, similarity, relevant, **options):
    expected = np.mean(list(map(average_precision_score, relevant, similarity)))
    assert mean_average_precision(*arguments, **options) == pytest.approx(expected)
    pooled = relevant.ravel(), similarity.ravel()
    assert pair_auc(*arguments, **options) == pytest.approx(
        (roc_auc_score(*pooled), average_precision_score(*pooled))
    )


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner"])
def test_rankings_match_sklearn(metric, container):
    X, y = blobs(ties=metric != "cosine")
    similarity = X[:20] @ X[20:].T if metric == "inner" else -cdist(X[:20], X[20:], metric)
    arguments = container(X[:20]), y[:20], container(X[20:]), y[20:]
    assert_matches_sklearn(arguments, similarity, y[:20, None] == y[20:], metric=metric)


@pytest.mark.parametrize("multilabel", [False, True])
def test_without_a_gallery_a_row_skips_itself_but_not_its_copies(multilabel):
    X, y = blobs(30, ties=True)
    indicator = np.eye(3, dtype=int)[y]
    if multilabel:
        indicator[::4, 0] = 1
    others = ~np.eye(30, dtype=bool)
    assert_matches_sklearn(
        (X, sparse.csr_array(indicator) if multilabel else y),
        -cdist(X, X)[others].reshape(30, 29),
        (indicator @ indicator.T > 0)[others].reshape(30, 29),
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 2, 3, 7])
def test_neighbor_scores_match_sklearn(metric, k):
    X, y = blobs(100)
    model = KNeighborsClassifier(k, metric=metric).fit(X[50:], y[50:])
    arguments = X[:50], y[:50], X[50:], y[50:]
    assert knn_accuracy(*arguments, n_neighbors=k, metric=metric) == model.score(X[:50], y[:50])
    found = y[50:][model.kneighbors(X[:50])[1]] == y[:50, None]
    assert recall_at_k(*arguments, k=k, metric=metric) == found.any(axis=1).mean()


def test_tied_rows_share_the_last_places():
    gallery = [[1], [2], [2], [-2], [-2]], list("abbbc")
    assert knn_accuracy([[0]], ["a"], *gallery, n_neighbors=2) == 1  # a: 1, b: 3/4
    assert knn_accuracy([[0]], ["b"], *gallery, n_neighbors=3) == 1  # a: 1, b: 3/2
    recalls = [recall_at_k([[0]], ["c"], *gallery, k=k) for k in range(1, 6)]
    assert recalls == pytest.approx([0, 0.25, 0.5, 0.75, 1])


@pytest.mark.parametrize("n_tied", [2, 30, 200])
def test_a_tie_of_any_length_is_shared(n_tied):
    gallery = np.c_[np.r_[np.ones(n_tied), 5, 6, 7]], [*["a"] * (n_tied - 1), "b", "b", "c", "c"]
    queries = [[0], [5.1], [0]], ["b", "b", "a"]
    assert recall_at_k(*queries, *gallery) == pytest.approx((1 / n_tied + 1 + 1 - 1 / n_tied) / 3)
    assert recall_at_k([[0]], ["b"], *gallery) == pytest.approx(1 / n_tied)
    assert knn_accuracy(*queries, *gallery, n_neighbors=1) == pytest.approx(2 / 3)


def test_neighbors_are_exact_in_clusters_far_apart():
    X, y = blobs()
    both = np.r_[X, X + 1e9], np.r_[y, y]
    assert knn_accuracy(*both) == knn_accuracy(X, y)


def test_multilabel_knn_asks_for_the_commonest_label():
    gallery = [[0], [1], [2], [10], [11], [12]], [[1, 1], [0, 1], [0, 1], [0, 0], [0, 0], [0, 0]]
    labels = [[1, 1], [0, 1], [1, 0], [1, 1]]
    assert knn_accuracy([[0], [0], [0], [11]], labels, *gallery) == 0.5


@pytest.mark.parametrize("score", SCORES)
def test_row_order_does_not_matter_with_copies_of_rows(score):
    rng = np.random.default_rng(0)
    X, y = np.repeat(rng.normal(size=(13, 37)), 5, axis=0), rng.integers(3, size=65)
    queries = rng.normal(size=(20, 37)), y[:20]
    order = rng.permutation(65)
    assert score(*queries, X[order], y[order]) == pytest.approx(score(*queries, X, y), rel=1e-12)


@pytest.mark.parametrize("score", SCORES)
def test_a_far_origin_and_read_only_rows_change_nothing(score):
    X, y = blobs(ties=True)
    far = X + 1e12
    far.flags.writeable = False
    assert score(far, y) == score(X, y)


@pytest.mark.parametrize("score", SCORES)
def test_queries_with_no_relevant_row_are_left_out(score):
    X, y = blobs()
    names = np.array(["a", "b", "c"])[y]
    gallery = X[30:][y[30:] > 0], names[30:][y[30:] > 0]
    known = np.flatnonzero(y[:30] > 0)
    assert score(X[:30], names[:30], *gallery) == score(X[known], names[known], *gallery)


def test_a_class_of_one_row_is_searched_but_does_not_query():
    assert mean_average_precision([[0], [1], [3]], [0, 1, 0]) == 0.5


def test_pair_auc_restricts_the_queries_alone():
    X, y = blobs()
    chosen = np.flatnonzero(y[:30] > 0)
    assert pair_auc(X[:30], y[:30], X[30:], y[30:], classes=[1, 2]) == pair_auc(
        X[chosen], y[chosen], X[30:], y[30:]
    )


@pytest.mark.parametrize("score", SCORES)
def test_no_square_array(score, monkeypatch):
    monkeypatch.setattr(_gallery, "_BLOCK_ENTRIES", 20_000)
    monkeypatch.setattr(_pairs, "_BATCH_PAIRS", 20_000)
    X, _ = blobs(1200)
    tracemalloc.start()
    score(X, np.arange(1200) % 200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1200**2 * 8 / 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"queries": [[0], [np.nan], [1], [2]]}, "queries contains NaN at row 1"),
        ({"queries": sparse.csr_array([[0], [1], [np.inf], [2]])}, "infinity at row 2"),
        ({"queries": [0, 1, 2, 3]}, "must be a matrix"),
        ({"query_labels": [0, 1]}, "2 labels for the 4 rows"),
        ({"query_labels": [0, 1, 2, 3]}, "No query shares"),
        ({"gallery": [[0]]}, "both gallery and gallery_labels"),
        ({"gallery": [[0, 1]], "gallery_labels": [0]}, "columns"),
        ({"gallery": [[0]], "gallery_labels": [[0, 1]]}, "both be class labels"),
        ({"gallery": [[0]], "gallery_labels": ["0"]}, "No query shares"),
        ({"metric": "manhattan"}, "metric must be"),
        ({"n_neighbors": 4}, "from 1 to the 3 rows"),
        ({"n_neighbors": 1.5}, "n_neighbors"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        knn_accuracy(**{"queries": [[0], [1], [2], [3]], "query_labels": [0, 0, 1, 1], **change})


def test_pair_auc_needs_both_kinds_of_pair():
    with pytest.raises(ValueError, match="one class"):
        pair_auc([[0], [1]], [0, 0])
    with pytest.raises(ValueError, match="chosen classes"):
        pair_auc(*blobs(), classes=[])


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_rows_on_one_axis_tie_under_the_cosine(score, kind, monkeypatch):
    # Each batch of pairs takes another sweep over the distances, and three are enough.
    monkeypatch.setattr(_pairs, "_BATCH_PAIRS", 5000)
    rng = np.random.default_rng(0)
    axes, y = np.eye(3)[rng.integers(3, size=200)], rng.integers(3, size=200)
    rows = axes * rng.uniform(0.1, 100, size=(200, 1))
    assert score(kind(rows), y, metric="cosine") == score(kind(axes), y, metric="cosine")
