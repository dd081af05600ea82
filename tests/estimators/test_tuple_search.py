"""The held-out choice for pairs and triplets."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from convexdml import (
    MDML,
    Metric,
    MetricLearnerCV,
    PairClassifier,
    TripletClassifier,
    load,
    storage,
    verify,
)
from convexdml.estimators._tuple_search.tasks import PairTask, ranks
from convexdml.evaluation import retrieval_scores
from convexdml.sampling import sample_pairs
from convexdml.selection import _search
from convexdml.selection._tuple_folds import tuple_folds
from solvers.accuracy.tuples import (
    fit_on_pairs,
    hardest_triplets,
    noisy_classes,
    one_shot_accuracy,
    wine_rand_indices,
)
from tests.estimators.catalogue import assert_same_metric
from tests.estimators.test_budgets import MOMENTS, clock, press_ctrl_c, slow_down  # noqa: F401

X, Y = noisy_classes(60, 12, 3, seed=0).reshape(-1, 12), np.repeat(np.arange(60), 10)
PAIRS = np.vstack(sample_pairs(Y, 300, 300, random_state=0))
SIGNS = np.repeat([1, -1], 300)
TRIPLETS = np.c_[PAIRS[:300], (PAIRS[:300, 0] + np.arange(300) + 10) % 600]
both = pytest.mark.parametrize("kind", ["pairs", "triplets"])


def job(kind, rows=X, count=None, **options):
    """Return a searching classifier, and the arguments of its fit on `count` tuples of a kind."""
    shared = {"preprocessor": rows, "random_state": 0}
    if kind == "triplets":
        return TripletClassifier(weight="cv", **shared, **options), (TRIPLETS[:count],)
    some = np.r_[: count or 300, 300 : 300 + (count or 300)]
    search = MetricLearnerCV()
    vars(search).update(options)
    return PairClassifier(estimator=search, **shared), (PAIRS[some], SIGNS[some])


def fit(kind, rows=X, count=None, **options):
    model, data = job(kind, rows, count, **options)
    return model.fit(*data)


def test_pairs_find_the_few_columns_that_tell_new_classes_apart():
    seen, unseen = noisy_classes(150, 48, 12, seed=0), noisy_classes(100, 48, 12, seed=1)
    model = fit_on_pairs(MetricLearnerCV(), seen.reshape(-1, 48), np.arange(1500) // 10, 400, 0)
    assert one_shot_accuracy(unseen, np.asarray) < 0.8
    assert one_shot_accuracy(unseen, model.transform) > 0.92


def test_twenty_pairs_do_not_spoil_a_clustering():
    plain, learned = wine_rand_indices(MetricLearnerCV(), 10)
    assert np.mean(learned) > plain - 0.03


def test_the_hardest_negatives_do_not_spoil_retrieval():
    rng = np.random.default_rng(0)
    documents = normalize(rng.normal(size=(400, 24)) / np.arange(1, 25) ** 0.5)
    queries = normalize(documents + 0.22 * rng.normal(size=(400, 24)))
    qrels = np.c_[np.arange(400), np.arange(400)]
    triplets = hardest_triplets(queries, documents, qrels[:150], 10)

    def ndcg(transform):
        mapped = transform(queries), transform(documents)
        return retrieval_scores(*mapped, qrels[150:], metric="euclidean").ndcg

    model = TripletClassifier(preprocessor=np.vstack([queries, documents]), random_state=0)
    assert ndcg(model.fit(triplets).transform) < ndcg(np.asarray) - 0.05
    assert ndcg(model.set_params(weight="cv").fit(triplets).transform) >= ndcg(np.asarray)


@both
@pytest.mark.parametrize("count", [None, 1], ids=["learned", "euclidean"])
def test_a_model_is_saved_with_its_choice(kind, count, tmp_path):
    model = fit(kind, count=count)
    model.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), load(tmp_path / "model")):
        assert copy.best_params_ == model.best_params_
        tuples = X[PAIRS if kind == "pairs" else TRIPLETS]
        np.testing.assert_allclose(copy.decision_function(tuples), model.decision_function(tuples))
    if count is None:
        assert model.gain_ == model.best_score_ - model.euclidean_score_ > 0.1
        assert model.problem_.regularizer.weight == model.best_params_["weight"]
        assert verify(storage.restore_problem(copy, X), copy.result_, reference=False).passed
    else:
        assert model.best_params_ == {"scale": None, "weight": None}
        assert model.result_ is None
        assert np.isnan(model.gain_)
        np.testing.assert_allclose(model.transform(X), X)


@both
def test_tuples_that_say_nothing_leave_the_euclidean_metric(kind):
    draws = [np.random.default_rng(seed).normal(size=X.shape) for seed in range(5)]
    assert sum(fit(kind, rows).result_ is None for rows in draws) >= 4


@both
def test_it_standardises_features_of_unlike_units(kind):
    model = fit(kind, X * np.geomspace(1, 1e4, 12))
    assert model.best_params_["scale"] == "features"
    assert model.best_score_ > model.euclidean_score_ + 0.2


@both
def test_sparse_rows_and_another_unit_give_the_same_metric(kind):
    model, other = fit(kind), fit(kind, scipy.sparse.csr_array(1e3 * X))
    expected = model.pair_distance(X[:9], X[9:18])
    np.testing.assert_allclose(other.pair_distance(1e3 * X[:9], 1e3 * X[9:18]), expected, 0.02)


@both
@pytest.mark.parametrize("count", [None, 1], ids=["learned", "euclidean"])
def test_fewer_columns(kind, count):
    assert fit(kind, count=count, n_components=3).transform(X).shape == (600, 3)


def test_the_threshold_holds_its_rate_on_new_pairs():
    rows = noisy_classes(600, 60, 10, seed=0).reshape(-1, 60)
    y = np.arange(3000) // 10
    seen, new = (np.vstack(sample_pairs(y, n, n, random_state=0)) for n in (300, 2000))
    model = PairClassifier(estimator=MetricLearnerCV(), preprocessor=rows, random_state=0)
    options = {"strategy": "max_tnr", "min_rate": 0.9}
    model.fit(seen, SIGNS, options)
    # The last fit sees more pairs than the folds did, so it may do better than promised.
    assert 0.9 <= np.mean(model.predict(3000 + new[:2000]) > 0) < 0.99
    model.calibrate_threshold(seen, SIGNS, **options)
    assert np.mean(model.predict(3000 + new[:2000]) > 0) < 0.8


def test_a_fit_without_a_search_drops_the_last_choice():
    pairs, triplets = fit("pairs", count=1), fit("triplets", count=1)
    assert not hasattr(pairs.set_params(estimator=MDML()).fit(PAIRS, SIGNS), "best_params_")
    assert not hasattr(triplets.set_params(weight=0.01).fit(TRIPLETS), "best_params_")


def test_the_last_triplet_fit_is_that_of_the_chosen_parameters():
    options = {"regularizer": "csfn", "pull_weight": 0.1}
    model = fit("triplets", **options)
    direct = TripletClassifier(preprocessor=X, **options, **model.best_params_).fit(TRIPLETS)
    assert_same_metric(model, direct, 1e-9)


@both
def test_the_search_leaves_half_of_the_time_to_the_last_fit(kind, clock, monkeypatch):  # noqa: F811
    slow_down(monkeypatch, clock, _search, "solve_silently", 100)
    assert fit(kind, max_time=1000).result_.status == "optimal"
    assert clock.now == 500


@both
def test_ctrl_c_leaves_no_model(kind, monkeypatch):
    model, data = job(kind)
    press_ctrl_c(monkeypatch, MOMENTS["midway"])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    assert not [name for name in vars(model) if name.endswith("_")]


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("pairs", {"kernel": "rbf"}, "only a linear metric"),
        ("pairs", {"cv": 1}, "cv"),
        ("pairs", {"tol": -1}, "tol"),
        ("triplets", {"regularizer": None}, "weight='cv'"),
        ("triplets", {"scale": "rows"}, "scale"),
        ("triplets", {"pull_weight": -1}, "pull_weight"),
    ],
)
def test_a_bad_option_is_named_even_if_nothing_is_solved(kind, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(kind, count=1, **options)


def test_similar_pairs_alone_point_to_the_adapter():
    with pytest.raises(ValueError, match="RetrievalAdapter"):
        job("pairs")[0].fit(PAIRS[:300], SIGNS[:300])


@pytest.mark.parametrize(
    ("tuples", "signs", "loses_none"),
    [
        (np.arange(40).reshape(20, 2), np.repeat([1, -1], 10), True),
        (PAIRS, SIGNS, False),
        (np.random.default_rng(0).integers(90, size=(2000, 3)), np.ones(2000, int), False),
    ],
    ids=["apart", "linked pairs", "linked triplets"],
)
def test_no_row_is_on_both_sides_of_a_fold(tuples, signs, loses_none):
    folds = tuple_folds(tuples, signs, 3, np.random.default_rng(0))
    assert len(folds) == 3
    for training, held_out in folds:
        assert not np.isin(tuples[held_out], tuples[training]).any()
        assert set(signs[training]) == set(signs[held_out]) == set(signs)
        assert (len(training) + len(held_out) == len(tuples)) == loses_none


def test_few_rows_are_shared_but_the_repeats_of_a_pair_are_not():
    pairs = np.column_stack(np.nonzero(1 - np.eye(8)))
    signs = np.where(pairs.sum(axis=1) % 2, -1, 1)
    folds = tuple_folds(pairs, signs, 3, np.random.default_rng(0))
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(56))
    for training, held_out in folds:
        assert set(map(frozenset, pairs[training])).isdisjoint(map(frozenset, pairs[held_out]))


def test_the_scores_are_those_of_plain_formulas():
    distances = np.round(np.linalg.norm(np.subtract(*X[PAIRS.T]), axis=1), 1)
    score = PairTask(PAIRS, SIGNS).score(distances, np.arange(600))
    for area in (score.value, score.items[:300].mean(), score.items[300:].mean()):
        assert area == pytest.approx(roc_auc_score(SIGNS, -distances))
    metric, pool = Metric(np.eye(12, 2), [5.0, 2.0], 0.5), np.arange(0, 600, 2)
    mapped = metric.transform(X)
    expected = [
        np.sum(
            np.linalg.norm(mapped[np.setdiff1d(pool, [a, b])] - mapped[a], axis=1)
            < np.linalg.norm(mapped[b] - mapped[a])
        )
        for a, b in PAIRS[:20]
    ]
    assert list(ranks(X, metric, PAIRS[:20], pool)) == expected
