import tracemalloc
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from convexdml import sampling
from convexdml._supervision.labels import encode_labels
from convexdml.sampling import sample_pairs

CLASSES = np.array([2, 0, 1, 0, 3, 1, 0, 1, 0, 2])
INDICATOR = np.array(
    [[1, 1, 1], [1, 1, 0], [0, 0, 0], [0, 1, 1], [1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 0, 0]]
)


def all_pairs(y):
    def alike(i, j):
        return y[i] == y[j] if y.ndim == 1 else (y[i] & y[j]).any()

    pairs = [list(pair) for pair in combinations(range(len(y)), 2)]
    return [p for p in pairs if alike(*p)], [p for p in pairs if not alike(*p)]


def assert_uniform(y, n_draws):
    rng = np.random.default_rng(0)
    draws = [sample_pairs(y, 2, 5, random_state=rng) for _ in range(n_draws)]
    for kind, expected in enumerate(all_pairs(y)):
        seen = Counter(tuple(pair) for draw in draws for pair in draw[kind].tolist())
        assert sorted(map(list, seen)) == expected
        assert stats.chisquare(list(seen.values())).pvalue > 1e-3


@pytest.fixture(params=["label sets", "search"])
def multilabel_method(request, monkeypatch):
    if request.param == "search":
        monkeypatch.setattr(sampling, "_MAX_LABEL_SETS", 0)


def test_all_pairs_come_back_sorted_when_too_few_exist():
    pairs = sample_pairs(CLASSES, 10**15, 1000)
    assert tuple(p.tolist() for p in pairs) == all_pairs(CLASSES)
    assert all(p.dtype == np.int64 for p in pairs)


def test_pairs_are_uniform():
    assert_uniform(CLASSES, 500)


@pytest.mark.parametrize("balanced", [False, True])
def test_no_pairs_asked_for(balanced):
    assert [p.shape for p in sample_pairs(CLASSES, 0, 0, balanced=balanced)] == [(0, 2), (0, 2)]


def test_a_dominant_class_needs_no_list_of_pairs():
    y = np.zeros(300_000, dtype=int)
    y[::1000] = np.arange(1, 301)
    tracemalloc.start()
    similar, dissimilar = sample_pairs(y, 20_000, 20_000, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(y)
    for pairs, alike in ((similar, True), (dissimilar, False)):
        assert len(np.unique(pairs, axis=0)) == 20_000
        assert (pairs[:, 0] < pairs[:, 1]).all()
        assert ((y[pairs[:, 0]] == y[pairs[:, 1]]) == alike).all()


def test_balanced_pairs_ignore_class_sizes():
    y = np.repeat([0, 1, 2], [500, 2, 1])
    similar, dissimilar = sample_pairs(y, 6000, 6000, balanced=True, random_state=0)
    assert (similar[:, 0] < similar[:, 1]).all()
    assert_array_equal(y[similar[:, 0]], y[similar[:, 1]])
    assert_allclose(np.bincount(y[similar[:, 0]]), [3000, 3000], rtol=0.06)
    assert (y[dissimilar[:, 0]] != y[dissimilar[:, 1]]).all()
    assert_allclose(np.bincount(y[dissimilar].sum(axis=1)), [0, 2000, 2000, 2000], rtol=0.06)


@pytest.mark.parametrize("source", [int, np.random.default_rng, np.random.RandomState])
def test_the_seed_decides_the_pairs(source):
    y = np.arange(100) % 3
    first, again, other = (sample_pairs(y, 9, 9, random_state=source(s)) for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "y",
    [
        ["b", "a", "b", "a"],
        [True, False, True, False],
        [1, -1, 1, -1],
        [0.5, 0.25, 0.5, 0.25],
        [1, "1", 1, "1"],
        [[7], [3], [7], [3]],
        pd.Series(["b", "a", "b", "a"], dtype="category"),
        pd.Series([(1, 2), (0, 1), (1, 2), (0, 1)]),
    ],
)
def test_labels_of_any_kind(y):
    assert sample_pairs(y, 9, 9)[0].tolist() == [[0, 2], [1, 3]]


def test_classes_are_sorted():
    classes, codes = encode_labels(["b", "c", "a", "b"])
    assert classes.tolist() == ["a", "b", "c"]
    assert codes.tolist() == [1, 2, 0, 1]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1.0, 1.0, np.nan], "row 2"),
        ([1.0, np.inf, 1.0], "row 1"),
        (["a", "a", np.nan], "row 2"),
        (["a", None, "a"], "row 1"),
        (pd.Series(["a", "a", pd.NA], dtype="string"), "row 2"),
        (pd.Categorical(["a", None, "a"]), "row 1"),
        ([4, 4, 4], "one class"),
        ([4], "one class"),
        ([1, 2, 3], "no similar pair"),
        ([], "empty"),
        (None, "1d array"),
        ([[1, 0], [1]], "different lengths"),
        ([[1, 0], [2, 0]], "row 1 holds 2"),
        ([[1, 0], [None, 0]], "row 1 holds nan"),
        (np.eye(3), "no similar pair"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        sample_pairs(y, 5, 5)


@pytest.mark.parametrize(
    "option", [{"n_similar": -1}, {"n_dissimilar": 2.5}, {"random_state": "a"}, {"balanced": True}]
)
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        sample_pairs(INDICATOR, **{"n_similar": 1, "n_dissimilar": 1, **option})


@pytest.mark.usefixtures("multilabel_method")
class TestMultilabel:
    @pytest.mark.parametrize("container", [np.array, sparse.csr_matrix, sparse.coo_array])
    def test_all_pairs(self, container):
        pairs = sample_pairs(container(INDICATOR), 99, 99)
        assert tuple(p.tolist() for p in pairs) == all_pairs(INDICATOR)

    def test_sharing_more_labels_does_not_make_a_pair_likelier(self):
        assert_uniform(INDICATOR, 200)

    def test_a_label_on_every_row_is_one_class(self):
        with pytest.raises(ValueError, match="one class"):
            sample_pairs([[1, 0], [1, 1], [1, 0]], 1, 1)

    def test_rare_pairs_are_found(self):
        y = np.zeros((20_000, 3), dtype=bool)
        y[:2, 0] = True
        assert sample_pairs(y, 5, 5)[0].tolist() == [[0, 1]]
        y[:] = True
        y[:2] = np.eye(2, 3)
        assert sample_pairs(y, 5, 5)[1].tolist() == [[0, 1]]


def test_a_search_that_runs_out_of_candidates_warns(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_LABEL_SETS", 0)
    monkeypatch.setattr(sampling, "_MIN_CANDIDATE_BUDGET", 0)
    y = np.repeat([[1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 0, 1]], [300, 300, 300, 5], axis=0)
    with pytest.warns(UserWarning, match="rare"):
        _, dissimilar = sample_pairs(y, 1, 100, random_state=0)
    assert 0 < len(dissimilar) < 100
    assert not (y[dissimilar[:, 0]] & y[dissimilar[:, 1]]).any()
