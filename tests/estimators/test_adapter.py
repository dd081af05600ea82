import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from convexdml import RetrievalAdapter, export, load, verify
from convexdml._supervision.judgements import Judgements
from convexdml.estimators._adapter import estimator, search
from convexdml.estimators._adapter.search import Candidate, Choice
from convexdml.evaluation import retrieval_scores
from convexdml.selection import _search
from convexdml.selection._splits import split_queries
from convexdml.storage import restore_problem

# A query is its document, but for loud noise in two of eight directions.
_rng = np.random.default_rng(0)
D = _rng.normal(size=(300, 8))
Q = D[:200] + _rng.normal(size=(200, 8)) * [2, 2, *[0.2] * 6]
Q, D = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (Q, D))
TRAIN, TEST = np.split(np.column_stack([np.arange(200)] * 2), [120])
OPTIONS = {
    "both": {},
    "query": {"side": "query"},
    "short": {"n_components": 6, "max_candidates": 50},
    "unit": {"normalize": True},
}
every_form = pytest.mark.parametrize("form", OPTIONS)


@cache
def fitted(form):
    return RetrievalAdapter(random_state=0, **OPTIONS[form]).fit(Q, D, TRAIN)


def ndcg(adapter, queries=Q, documents=D):
    mapped = adapter.transform_queries(queries), adapter.transform_documents(documents)
    return retrieval_scores(*mapped, TEST, metric=adapter.metric_).ndcg


@every_form
def test_new_queries_find_more_and_the_fit_verifies(form):
    adapter = fitted(form)
    assert ndcg(adapter) > retrieval_scores(Q, D, TEST).ndcg + 0.1
    assert adapter.held_out_["adapted"] > adapter.held_out_["frozen"] + 0.1
    assert 0 < adapter.held_out_["standard_error"] < 0.05
    assert adapter.verdict_.startswith("Adapting helps")
    assert adapter.result_.status == "optimal"
    assert verify(adapter.problem_, adapter.result_, reference=False).passed


def test_each_form_has_its_output():
    assert fitted("query").transform_documents(D) is D
    assert [fitted(form).metric_ for form in OPTIONS] == [
        "euclidean",
        "inner",
        "euclidean",
        "inner",
    ]
    short = fitted("short").transform_documents(D.astype(np.float16))
    assert (short.shape, short.dtype) == ((300, 6), np.float32)
    assert_allclose(np.linalg.norm(fitted("unit").transform_queries(Q), axis=1), 1)


def test_the_result_says_which_candidates_it_covers():
    assert "120 queries, each against the 120 judged" in fitted("both").result_.message
    assert "at most 40 of the 120 judged" in fitted("short").result_.message


@pytest.mark.parametrize("side", ["both", "query"])
def test_the_rows_unit_and_the_order_of_judgements_change_nothing(side):
    again = RetrievalAdapter(side=side, random_state=0).fit(5 * Q, 5 * D, np.r_[TRAIN[::-1], TRAIN])
    assert_allclose(again.matrix_, fitted(side).matrix_, atol=0.02)


def test_grades_weigh_the_targets_and_zero_is_a_negative():
    graded = np.r_[np.c_[TRAIN, np.full(120, 3)], [[0, 250, 1], [1, 251, 0], [150, 252, 0]]]
    adapter = RetrievalAdapter(random_state=0).fit(Q, D, graded)
    targets = adapter.problem_.terms[-1].comparisons.targets.toarray()
    assert targets.shape == (120, 122)
    assert sorted(targets[0][targets[0] > 0]) == [0.25, 0.75]


@pytest.mark.parametrize("side", ["both", "query"])
def test_shuffled_judgements_keep_the_frozen_embeddings(side, tmp_path):
    shuffled = np.c_[TRAIN[:, 0], np.random.default_rng(0).permutation(300)[:120]]
    with pytest.warns(UserWarning, match="No clear gain, so the frozen embeddings are kept"):
        adapter = RetrievalAdapter(side=side, random_state=0).fit(Q, D, shuffled)
    assert adapter.weight_ is adapter.result_ is adapter.problem_ is None
    adapter.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").transform_queries(Q), Q)


def test_many_queries_start_at_a_smaller_weight_and_only_the_last_fit_is_checked(monkeypatch):
    solves, solve = [], estimator.solve_silently

    def record(problem, *arguments, **options):
        outcome = solve(problem, *arguments, **options)
        solves.append((problem.regularizer.weight, outcome.result.gap))
        return outcome

    for module in (estimator, _search):
        monkeypatch.setattr(module, "solve_silently", record)
    RetrievalAdapter(random_state=0).fit(Q, D, TRAIN)
    usual = solves[0][0]
    solves.clear()
    monkeypatch.setattr(search, "_MANY_QUERIES", len(TRAIN))
    RetrievalAdapter(random_state=0).fit(Q, D, TRAIN)
    weights, gaps = np.transpose(solves)
    assert weights[0] < usual
    assert np.isinf(gaps[:-1]).all()
    assert gaps[-1] <= 1e-4


def test_no_time_keeps_the_frozen_embeddings_and_says_so():
    with pytest.warns(UserWarning, match="time ran out"):
        assert RetrievalAdapter(max_time=0).fit(Q, D, TRAIN).weight_ is None


def test_queries_that_share_a_document_are_held_out_together():
    chained = np.r_[np.c_[np.arange(60), np.arange(60) // 3], [[2, 1], [8, 3]]]
    split = split_queries(Judgements.read(chained, 200, 300), 300, np.random.default_rng(0))
    assert split.kind == "new documents"
    assert sorted(split.order) == list(range(60))
    for fold in split.folds:
        is_held = np.isin(chained[:, 0], fold.queries)
        assert 0 < is_held.sum() < len(chained)
        assert not set(chained[is_held, 1]) & set(chained[~is_held, 1])


def test_queries_that_are_all_linked_are_split_anyway_and_it_is_said():
    linked = np.r_[np.c_[TRAIN, np.full(120, 9)], np.c_[TRAIN[:, 0], np.zeros(120), np.ones(120)]]
    assert "for known documents" in RetrievalAdapter(random_state=0).fit(Q, D, linked).verdict_


@every_form
def test_a_model_file_answers_and_verifies(form, tmp_path):
    fitted(form).save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted(form)))):
        assert_array_equal(copy.transform_queries(Q), fitted(form).transform_queries(Q))
        assert copy.held_out_ == fitted(form).held_out_
    loaded = load(tmp_path / "model")
    problem = restore_problem(loaded, np.r_[D, Q])
    assert verify(problem, loaded.result_, reference=False).passed


def test_the_stored_file_of_an_adapter_goes_on_working():
    adapter = load(Path(__file__).parents[1] / "storage" / "adapters" / "format_1.cdml")
    assert ndcg(adapter) > retrieval_scores(Q, D, TEST).ndcg + 0.2
    assert verify(restore_problem(adapter, np.r_[Q, D]), adapter.result_, reference=False).passed


@every_form
def test_faiss_finds_the_same_neighbours(form):
    adapter, lengths = fitted(form), np.linspace(1, 2, 300)[:, None]
    index = export.to_faiss(adapter)
    index.add(np.float32(lengths * D))
    queries, documents = adapter.transform_queries(Q), adapter.transform_documents(lengths * D)
    scores = queries @ documents.T - (adapter.metric_ == "euclidean") * np.sum(documents**2, 1) / 2
    assert_array_equal(index.search(np.float32(Q), 3)[1], np.argsort(-scores, axis=1)[:, :3])


@pytest.mark.parametrize("form", ["query", "short"])
def test_the_matrix_and_the_dense_module_map_as_the_adapter_does(form, tmp_path):
    adapter = fitted(form)
    matrix, metric = export.to_matrix(adapter)
    assert metric == adapter.metric_
    assert_allclose(Q @ matrix.T, adapter.transform_queries(Q), atol=1e-12)
    export.to_sentence_transformers(adapter, tmp_path / "dense")
    config = json.loads((tmp_path / "dense" / "config.json").read_text())
    assert (config["out_features"], config["in_features"]) == matrix.shape
    assert_allclose(
        load_file(tmp_path / "dense" / "model.safetensors")["linear.weight"], matrix, rtol=1e-6
    )
    with pytest.raises(ValueError, match="a folder of its own"):
        export.to_sentence_transformers(adapter, tmp_path)


def test_ctrl_c_ends_the_fit_and_keeps_the_last_one(monkeypatch):
    adapter = pickle.loads(pickle.dumps(fitted("both")))

    def interrupt(record):
        raise KeyboardInterrupt

    solve = estimator.solve_silently
    monkeypatch.setattr(
        estimator, "solve_silently", lambda *a, **k: solve(*a, **k, callback=interrupt)
    )
    with pytest.raises(KeyboardInterrupt):
        adapter.fit(Q, D, TEST)
    assert_array_equal(adapter.matrix_, fitted("both").matrix_)


@pytest.mark.parametrize(
    ("options", "qrels", "message"),
    [
        ({}, TRAIN[:9], "Too few judgements: 9 queries"),
        ({}, TRAIN * [1, 0], "among 1 different"),
        ({"side": "documents"}, TRAIN, "side must be one of"),
        ({"side": "query", "n_components": 2}, TRAIN, "n_components needs side='both'"),
        ({"n_components": 9}, TRAIN, "more than the 8"),
        ({"max_candidates": 1}, TRAIN, "max_candidates must be"),
    ],
)
def test_bad_input_names_its_cause(options, qrels, message):
    with pytest.raises(ValueError, match=message):
        RetrievalAdapter(**options).fit(Q, D, qrels)


def test_a_transform_needs_a_fit_and_the_right_width():
    with pytest.raises(NotFittedError):
        clone(fitted("both")).transform_queries(Q)
    with pytest.raises(
        ValueError, match="documents have 7 columns, but the adapter was fitted to 8"
    ):
        fitted("query").transform_documents(D[:, :7])


def test_a_verdict_on_short_vectors_gives_the_frozen_score_of_all_columns():
    frozen = fitted("both").held_out_["frozen"]
    assert fitted("short").held_out_["all_columns"] == frozen != fitted("short").held_out_["frozen"]
    assert f"With all columns they score {frozen:.3f}" in fitted("short").verdict_


@pytest.mark.parametrize(("frozen", "helps"), [(0.0, False), (0.5, True)])
def test_a_slight_gain_counts_only_if_the_judgements_fit_the_embeddings(frozen, helps):
    before = np.full(400, frozen)
    after = before + 0.4 * (np.arange(400) < 5)
    plain, gain = Candidate("cosine"), _search.Gain.of(after - before)
    choice = Choice(plain, plain._replace(weight=1e-3), frozen, gain, {"cosine": frozen}, None)
    assert gain.mean > 2 * gain.standard_error
    assert choice.helps is helps
