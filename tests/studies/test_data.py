from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from verification.studies import sources
from verification.studies.folds import few_shot_fold, principal_fold
from verification.studies.sources import Source, load_sources

LABELS = np.repeat([0, 1, 2, 3], [60, 30, 8, 2])
COUNTS = sparse.csr_array(np.random.default_rng(0).poisson(0.7, (100, 30)).astype(float))
IS_TEST = np.arange(100) % 4 == 1


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    for name in ("fetch_20newsgroups", "fetch_openml"):
        monkeypatch.setattr(sources, name, Mock(side_effect=OSError("no network")))


def test_a_folder_comes_before_a_fetcher(tmp_path):
    np.savez(tmp_path / "har.npz", X=[[1], [2], [3]], y=[7, 8, 9], is_test=[False, True, False])
    har = load_sources(["har"], [tmp_path / "other", tmp_path])["har"]
    assert (har.labels.tolist(), har.is_test.tolist()) == ([7, 9, 8], [False, False, True])
    assert har.is_sequence


def test_reuters_gets_fixed_test_rows_in_each_class(tmp_path):
    parts = {key: getattr(COUNTS, key) for key in ("data", "indices", "indptr", "shape")}
    np.savez(tmp_path / "reuters.npz", y=LABELS, **parts)
    first, second = (load_sources(["reuters"], [tmp_path])["reuters"] for _ in range(2))
    assert np.bincount(LABELS[first.is_test]).tolist() == [18, 9, 2, 1]
    assert first.digest == second.digest != replace(first, rows=2 * first.rows).digest


def test_a_missing_file_is_named_before_any_download():
    with pytest.raises(ValueError, match=r"reuters\.npz.*--data.*--only"):
        load_sources(["news", "reuters"], [])
    sources.fetch_20newsgroups.assert_not_called()
    with pytest.raises(ValueError, match=r"Cannot fetch har \(no network\).*har\.npz"):
        load_sources(["har"], [])


def test_fetched_news_takes_its_words_from_the_training_part():
    texts = {"train": ["the orbit orbit goal"] * 3, "test": ["goal comet"] * 3}
    sources.fetch_20newsgroups.side_effect = lambda subset: SimpleNamespace(
        data=texts[subset], target=np.arange(3)
    )
    news = load_sources(["news"], [])["news"]
    assert news.rows.toarray().tolist() == [[1, 2]] * 3 + [[1, 0]] * 3
    assert news.is_test.tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    ("name", "remote", "n_train", "top"),
    [("har", "har", 7352, 255), ("fashion", "Fashion-MNIST", 60_000, 1)],
)
def test_openml_sets_keep_their_standard_split(name, remote, n_train, top):
    sources.fetch_openml.side_effect = [(np.full((n_train + 2, 1), 255), np.full(n_train + 2, "4"))]
    source = load_sources([name], [])[name]
    assert sources.fetch_openml.call_args.args == (remote,)
    assert np.flatnonzero(source.is_test).tolist() == [n_train, n_train + 1]
    assert (source.rows.max(), source.labels[0]) == (top, 4)


DRAWS = {
    "principal": lambda source, seed=0: principal_fold(source, (40, 20, 15), 5, seed),
    "few shot": lambda source, seed=0: few_shot_fold(source, 10, 15, seed),
}


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csr_array.toarray])
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_test_rows_reach_neither_training_nor_validation(draw, form):
    altered = sparse.csr_array(COUNTS.toarray() + 3 * IS_TEST[:, None] * (np.arange(30) < 9))
    plain, other = (draw(Source(form(rows), LABELS, IS_TEST)) for rows in (COUNTS, altered))
    changes = [abs(a.rows - b.rows).max() for a, b in zip(plain, other, strict=True)]
    assert changes[:2] == [0, 0]
    assert changes[2] > 0.01


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_parts_are_disjoint_and_seeded(draw):
    source = Source(COUNTS.toarray(), LABELS, IS_TEST)
    rows = np.vstack([part.rows for part in draw(source)])
    assert len(np.unique(rows.round(9), axis=0)) == len(rows)
    assert_array_equal(draw(source).train.rows, draw(source).train.rows)
    assert not np.allclose(draw(source).train.rows, draw(source, seed=1).train.rows)


def test_few_shot_rows_have_unit_norm_and_leave_a_quarter():
    train = DRAWS["few shot"](Source(COUNTS, LABELS, IS_TEST)).train
    assert np.bincount(train.labels).tolist() == [10, 10, 4, 1]
    assert_allclose(sparse.linalg.norm(train.rows, axis=1), 1)


def test_principal_folds_drop_tiny_classes_and_check_the_dimension():
    source = Source(COUNTS, LABELS, IS_TEST)
    fold = principal_fold(source, (99, 20, 99), 5, 0)
    assert np.bincount(np.concatenate([part.labels for part in fold])).tolist() == [60, 30, 8]
    with pytest.raises(ValueError, match="30 principal components"):
        principal_fold(source, (99, 20, 99), 30, 0)


def test_a_sequence_is_validated_on_one_stretch():
    source = Source(COUNTS.toarray(), np.arange(100) // 10, np.arange(100) >= 90, is_sequence=True)
    labels = DRAWS["principal"](source).validation.labels
    assert np.count_nonzero(np.diff(labels)) <= 2
