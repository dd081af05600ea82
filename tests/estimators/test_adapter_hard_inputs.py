"""Unequal lengths, documents with many queries, copies of queries, and a validation set."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convexdml import RetrievalAdapter, export, load, verify
from convexdml._supervision.judgements import Judgements
from convexdml.evaluation import retrieval_scores
from convexdml.selection._splits import split_queries
from convexdml.storage import restore_problem
from tests.searches import SEARCHES, faq, nearest, unequal

TRAIN, TEST = slice(200), slice(200, None)


def score(adapter, queries, documents, qrels, **options):
    mapped = adapter.transform_queries(queries), adapter.transform_documents(documents)
    return retrieval_scores(*mapped, qrels, metric=adapter.metric_, **options).ndcg


def assert_exports_agree(adapter, queries, documents):
    mapped = adapter.transform_queries(queries), adapter.transform_documents(documents)
    index = export.to_faiss(adapter)
    index.add(np.float32(documents))
    assert_array_equal(
        index.search(np.float32(queries), 1)[1][:, 0], nearest(*mapped, adapter.metric_)
    )


@pytest.mark.parametrize("side", ["both", "query"])
@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_that_cannot_be_beaten_is_kept_unchanged(search, side, tmp_path):
    queries, documents, qrels = unequal(search, noise=0)
    with pytest.warns(UserWarning, match="frozen embeddings are kept"):
        RetrievalAdapter(side=side).fit(queries, documents, qrels[TRAIN]).save(tmp_path / "m")
    adapter = load(tmp_path / "m")
    assert adapter.metric_ == adapter.held_out_["frozen_metric"] == search
    assert_array_equal(adapter.transform_queries(queries), queries)
    assert_array_equal(adapter.transform_documents(documents), documents)
    assert score(adapter, queries, documents, qrels[TEST]) == 1
    assert_exports_agree(adapter, queries, documents)


@pytest.mark.parametrize(
    ("search", "side"),
    [*((search, "both") for search in SEARCHES), ("inner", "query"), ("cosine", "query")],
)
def test_the_best_frozen_search_is_improved(search, side, tmp_path):
    queries, documents, qrels = unequal(search, noise=2)
    adapter = RetrievalAdapter(side=side, random_state=0).fit(queries, documents, qrels[TRAIN])
    adapter.save(tmp_path / "m")
    adapter = load(tmp_path / "m")
    frozen = max(retrieval_scores(queries, documents, qrels[TEST], metric=s).ndcg for s in SEARCHES)
    assert score(adapter, queries, documents, qrels[TEST]) > frozen + 0.05
    problem = restore_problem(adapter, np.r_[queries, documents])
    assert verify(problem, adapter.result_, reference=False).passed
    assert_exports_agree(adapter, queries, documents)


@pytest.mark.filterwarnings("ignore:No clear gain")
@pytest.mark.parametrize("search", SEARCHES)
def test_shorter_vectors_keep_the_lengths_that_matter(search):
    queries, documents, qrels = unequal(search, noise=0)
    queries, documents = (np.pad(rows, [(0, 0), (0, 3)]) for rows in (queries, documents))
    adapter = RetrievalAdapter(n_components=8, random_state=0).fit(queries, documents, qrels[TRAIN])
    assert score(adapter, queries, documents, qrels[TEST]) == 1


@pytest.mark.parametrize("side", ["both", "query"])
def test_an_faq_keeps_its_gain_on_known_documents(side):
    queries, documents, qrels = faq()
    adapter = RetrievalAdapter(side=side, random_state=0).fit(queries, documents, qrels[:240])
    adapted = score(adapter, queries, documents, qrels[240:])
    assert adapted > retrieval_scores(queries, documents, qrels[240:]).ndcg + 0.1
    assert adapter.held_out_["adapted"] == pytest.approx(adapted, abs=0.06)
    assert adapter.held_out_["kind"] == "known documents"
    assert "held-out queries for known documents" in adapter.verdict_


@pytest.mark.parametrize(
    ("n_each", "n_documents", "kind"),
    [(1, 40, "new"), (2, 40, "known"), (3, 400, "new"), (8, 400, "known")],
)
def test_queries_are_held_out_as_they_will_come(n_each, n_documents, kind):
    numbers = np.arange(40 * n_each)
    judgements = Judgements.read(np.c_[numbers, numbers % 40], len(numbers), n_documents)
    split = split_queries(judgements, n_documents, np.random.default_rng(0))
    assert split.kind == f"{kind} documents"
    held = split.folds[0]
    rest = judgements.of_queries(np.setdiff1d(numbers, held.queries))
    assert np.isin(held.documents, rest.documents).any() == (kind == "known")


@cache
def plain_fit():
    queries, documents, qrels = unequal("euclidean", noise=2)
    return RetrievalAdapter(random_state=0).fit(
        queries, documents, qrels[TRAIN], validation=qrels[TEST]
    )


def test_a_validation_set_is_scored_and_not_learned_from():
    (queries, documents, qrels), adapter = unequal("euclidean", noise=2), plain_fit()
    frozen = retrieval_scores(queries, documents, qrels[TEST], metric="euclidean").ndcg
    assert adapter.held_out_["frozen"] == pytest.approx(frozen)
    adapted = score(adapter, queries, documents, qrels[TEST])
    assert adapter.held_out_["adapted"] == pytest.approx(adapted, abs=0.02)
    assert "200 validation queries" in adapter.verdict_
    assert "covers 200 queries" in adapter.result_.message


def test_a_validation_set_that_would_lose_keeps_the_frozen_embeddings():
    queries, documents, qrels = unequal("euclidean", noise=2)
    qrels[TEST, 1] = nearest(queries[TEST], documents, "euclidean")
    with pytest.warns(UserWarning, match="No clear gain"):
        adapter = RetrievalAdapter().fit(queries, documents, qrels[TRAIN], validation=qrels[TEST])
    assert score(adapter, queries, documents, qrels[TEST]) == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (slice(190, 300), "10 validation queries, such as row 190, are training queries"),
        (slice(200, 205), "Only 5 validation queries"),
        (0, "validation must have rows of"),
    ],
)
def test_a_bad_validation_set_names_its_fault(rows, message):
    queries, documents, qrels = unequal("inner", noise=0)
    with pytest.raises(ValueError, match=message):
        RetrievalAdapter().fit(queries, documents, qrels[TRAIN], validation=qrels[rows])


def test_nothing_is_learned_from_documents_that_the_corpus_lacks():
    queries, documents, qrels = unequal("euclidean", noise=2)
    queries = np.r_[queries, queries[:1]]
    lacking = np.r_[qrels[TRAIN], [[3, -1], [3, -1], [400, -1]]]
    adapter = RetrievalAdapter(random_state=0).fit(
        queries, documents, lacking, validation=qrels[TEST]
    )
    assert_allclose(adapter.matrix_, plain_fit().matrix_, atol=0.02)
    assert "covers 200 queries" in adapter.result_.message
    assert RetrievalAdapter().fit(queries, documents, lacking).held_out_["n_queries"] == 201


def test_a_query_does_not_compete_with_its_own_copy():
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(150, 8)), 2, axis=0)
    rows += rng.normal(size=rows.shape) * [1.5, 1.5, *[0.1] * 6]
    numbers = np.arange(300)
    twins, own = np.c_[numbers, numbers ^ 1], np.c_[numbers, numbers]
    adapter = RetrievalAdapter(random_state=0).fit(rows, rows, twins[TRAIN], exclude=own)
    assert adapter.problem_.terms[-1].comparisons.n_own.all()
    assert adapter.held_out_["adapted"] > 0.85
    assert score(adapter, rows, rows, twins[TEST], exclude=own) > 0.85
    assert verify(restore_problem(adapter, rows), adapter.result_, reference=False).passed
