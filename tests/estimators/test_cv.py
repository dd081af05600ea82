import pickle
import tracemalloc
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, StratifiedKFold, train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

from convexdml import MetricLearnerCV, verify
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import Reach, draw_near_triplets
from convexdml.estimators._learner_cv import estimator as _cv
from convexdml.estimators._learner_cv import fold as _cv_fold
from convexdml.estimators._learner_cv import plans as _cv_plans
from convexdml.evaluation import knn_accuracy, mean_average_precision
from convexdml.selection._row_folds import deal, usable_folds


def noisy_classes(n_classes=3, size=16, n_features=4, seed=0):
    """Classes apart along the first feature, which loud noise in the others hides."""
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(n_classes), size)
    X = 3 * rng.normal(size=(len(y), n_features))
    X[:, 0] = y + 0.1 * rng.normal(size=len(y))
    return X, y


X, Y = noisy_classes()


def make(**options):
    return MetricLearnerCV(**{"cv": 2, "tol": 1e-2, "random_state": 0} | options)


def assert_learned(model, rows):
    assert model.result_.status == "optimal"
    assert model.gain_ > 0
    assert np.isfinite(model.transform(rows)).all()


@pytest.fixture
def short_search(monkeypatch):
    """One objective at one weight, for the tests that are not about the choice."""
    monkeypatch.setitem(_cv_plans.OBJECTIVES, "knn", ("nearest",))
    for objective in ("nearest", "ranking", "softmax"):
        monkeypatch.setitem(_cv_plans.WALKS, objective, _cv_plans.Walk((1e-2,), 1e-2))
    monkeypatch.setattr(_cv_plans, "KERNEL_WALK", _cv_plans.Walk((2e-3,), 2e-3))
    monkeypatch.setattr(_cv_plans, "GAMMAS", (0.3,))


@pytest.fixture(scope="module")
def fitted():
    return make(tol=1e-4).fit(X, Y)


@parametrize_with_checks(
    [make(tol=0.05), make(tol=0.05, kernel="rbf"), make(tol=0.05, scoring="r2")]
)
def test_scikit_learn_check(estimator, check, short_search, monkeypatch):
    # The checks fit some sixty times, mostly on labels that are noise.
    monkeypatch.setattr(_cv_fold, "_ROUGH_MAX_ITER", 2)
    check(estimator)


def test_beats_euclidean_on_new_rows_with_a_certificate(fitted):
    new, labels = noisy_classes(seed=1)
    assert knn_accuracy(new, labels, X, Y) < 0.6
    assert knn_accuracy(fitted.transform(new), labels, fitted.transform(X), Y) > 0.95
    assert verify(fitted.problem_, fitted.result_, reference=False).passed
    assert fitted.problem_.regularizer.weight == fitted.best_params_["weight"]
    np.testing.assert_allclose(fitted.problem_.X, X * fitted.scale_)


def test_results_agree_with_the_choice(fitted):
    table = pd.DataFrame(fitted.cv_results_)
    best = table.iloc[fitted.best_index_]
    assert table.params[0] == {"objective": "euclidean", "scale": None, "weight": None}
    assert set(table.param_objective) == {"euclidean", "gradient", "nearest"}
    assert (best.params, best.mean_test_score) == (fitted.best_params_, fitted.best_score_)
    assert table.rank_test_score[table.mean_test_score.idxmax()] == 1
    assert fitted.gain_ == fitted.best_score_ - table.mean_test_score[0]
    folds = table[["split0_test_score", "split1_test_score"]]
    np.testing.assert_allclose(folds.mean(axis=1), table.mean_test_score)


@pytest.mark.parametrize(
    ("scoring", "score"), [("knn", knn_accuracy), ("map", mean_average_precision)]
)
def test_scores_are_those_of_the_given_folds(short_search, scoring, score):
    splits = list(StratifiedKFold(2).split(X, Y))
    model = make(scoring=scoring, cv=iter(splits)).fit(X, Y)
    expected = [score(X[test], Y[test], X[train], Y[train]) for train, test in splits]
    assert model.euclidean_score_ == pytest.approx(np.mean(expected))
    assert_learned(model, X)


def test_unscaled_wine_has_the_same_neighbours_in_any_unit():
    rows, y = load_wine(return_X_y=True)
    train, test = train_test_split(np.arange(len(y)), test_size=0.5, stratify=y, random_state=0)
    neighbours = []
    for unit in (1e-4, 1e4):
        model = MetricLearnerCV(random_state=0).fit(unit * rows[train], y[train])
        mapped = model.transform(unit * rows)
        assert knn_accuracy(mapped[test], y[test], mapped[train], y[train]) >= 0.93
        distances = np.linalg.norm(mapped[test, None] - mapped[train], axis=2)
        neighbours.append(distances.argsort(axis=1)[:, :3])
    np.testing.assert_array_equal(*neighbours)


def test_keeps_euclidean_where_nothing_beats_it():
    apart = X + 100 * Y[:, None]
    model = make().fit(apart, Y)
    assert model.best_params_["objective"] == "euclidean"
    assert (model.problem_, model.result_, model.gain_) == (None, None, 0)
    np.testing.assert_array_equal(model.transform(apart), apart)
    np.testing.assert_array_equal(model.components_, np.eye(4))


@pytest.mark.parametrize("n_features", [4, 100])
def test_truncated_euclidean_is_pca(n_features):
    apart = noisy_classes(n_features=n_features)[0] + 100 * Y[:, None]
    model = make(n_components=2).fit(apart, Y)
    axes = PCA(2, svd_solver="full").fit(apart).components_
    np.testing.assert_allclose(model.get_mahalanobis_matrix(), axes.T @ axes, atol=1e-8)


def test_candidates_are_scored_after_truncation(short_search):
    model = make(n_components=1).fit(X, Y)
    assert model.euclidean_score_ != make().fit(X, Y).euclidean_score_
    assert model.transform(X).shape == (len(X), 1)
    assert model.best_score_ > 0.95


def test_same_bits_for_a_seed_and_any_n_jobs(fitted):
    with joblib.parallel_config(backend="threading"):
        again = make(tol=1e-4, n_jobs=2).fit(X, Y)
    np.testing.assert_array_equal(again.components_, fitted.components_)
    np.testing.assert_equal(again.cv_results_, fitted.cv_results_)


@pytest.mark.parametrize("shift", [0, 100], ids=["learned", "euclidean"])
def test_a_pickle_holds_no_rows(short_search, shift):
    rows = X + shift * Y[:, None]
    model = make().fit(rows, Y)
    stored = pickle.dumps(model)
    assert rows[5].tobytes() not in stored
    assert model.problem_ is None or model.problem_.X[5].tobytes() not in stored
    np.testing.assert_array_equal(pickle.loads(stored).transform(rows), model.transform(rows))


@pytest.mark.usefixtures("short_search")
class TestAwkwardData:
    def test_a_class_of_one_row(self):
        assert_learned(make().fit(X, np.append(Y[:-1], 9)), X)

    @pytest.mark.parametrize("cv", [2, 3])
    def test_all_classes_of_two_rows(self, cv):
        rows, y = noisy_classes(n_classes=24, size=2)
        assert_learned(make(cv=cv).fit(rows, y), rows)

    def test_too_few_rows_for_a_fold(self):
        model = make().fit(X[:3], [0, 0, 1])
        assert model.n_splits_ == 0
        assert np.isnan(model.gain_)
        np.testing.assert_array_equal(model.transform(X), X)

    def test_one_group_leaves_no_fold(self):
        with pytest.warns(UserWarning, match="Check cv and groups"):
            assert make().fit(X, Y, groups=np.zeros(len(Y))).problem_ is None

    def test_more_folds_than_rows(self):
        assert make(cv=50).fit(X[::8], Y[::8]).n_splits_ == 6

    def test_copies_count_once(self):
        once, repeated = make().fit(X, Y), make().fit(np.repeat(X, 4, axis=0), np.repeat(Y, 4))
        assert repeated.euclidean_score_ == once.euclidean_score_
        np.testing.assert_array_equal(repeated.components_, once.components_)

    def test_copies_do_not_leak_across_given_folds(self):
        rows, y = np.repeat(X, 4, axis=0), np.repeat(Y, 4)
        held_out = (np.arange(len(y)) % 4 == 0) | (np.arange(len(y)) % 16 < 4)
        model = make(cv=[(np.flatnonzero(~held_out), np.flatnonzero(held_out))]).fit(rows, y)
        new = np.arange(len(Y)) % 4 == 0
        expected = knn_accuracy(X[new], Y[new], X[~new], Y[~new])
        assert model.euclidean_score_ == pytest.approx(expected)

    def test_equal_rows_with_different_labels(self):
        rows, y = np.vstack([X, X[:4]]), np.append(Y, Y[:4] + 1)
        assert_learned(make().fit(rows, y), rows)

    def test_several_labels_a_row(self):
        indicator = np.column_stack([Y == 0, Y == 1, Y == 2, X[:, 0] > 2.1])
        indicator[0] = False
        model = make(scoring="map", class_weight="balanced").fit(X, indicator)
        assert_learned(model, X)

    def test_sparse_wide_rows_give_the_dense_answer(self):
        rng = np.random.default_rng(0)
        rows = rng.random((len(Y), 1500)) * (rng.random((len(Y), 1500)) < 0.01)
        rows[np.arange(len(Y)), Y] = 0.5
        rows[3] = 0
        dense, sparse = (
            make(tol=1e-6).fit(form, Y) for form in (rows, scipy.sparse.coo_array(rows))
        )
        assert_learned(sparse, rows)
        assert scipy.sparse.issparse(sparse.problem_.X)
        assert "features" not in sparse.cv_results_["param_scale"]
        distances = [model.pair_distance(rows[:-1], rows[1:]) for model in (dense, sparse)]
        np.testing.assert_allclose(*distances, rtol=1e-2)

    def test_unlabeled_rows_are_left_out_of_given_folds(self):
        splits = list(StratifiedKFold(2).split(X, Y))
        shifted = [(np.append(0, train + 1), test + 1) for train, test in splits]
        model = make(cv=shifted, unlabeled=-1).fit(np.vstack([X[0] + 1, X]), np.append(-1, Y))
        np.testing.assert_array_equal(model.components_, make(cv=splits).fit(X, Y).components_)

    def test_groups_of_whole_classes_search_each_other(self):
        rows, y = noisy_classes(n_classes=8, size=6)
        model = make(cv=GroupKFold(2)).fit(rows, y, groups=y)
        tests = [test for _, test in GroupKFold(2).split(rows, y, y)]
        expected = np.mean([knn_accuracy(rows[test], y[test]) for test in tests])
        assert model.euclidean_score_ == pytest.approx(expected)
        assert_learned(make().fit(rows, y, groups=y.astype(str)), rows)

    def test_balanced_scores_count_classes_equally(self):
        train, test = np.arange(0, 48, 2), np.array([1, 3, 5, 7, 9, 11, 17, 19, 33])
        model = make(cv=[(train, test)], class_weight="balanced").fit(X, Y)
        by_class = [test[Y[test] == label] for label in range(3)]
        expected = np.mean(
            [knn_accuracy(X[rows], Y[rows], X[train], Y[train]) for rows in by_class]
        )
        assert model.euclidean_score_ == pytest.approx(expected)

    def test_only_the_last_fit_can_warn(self, monkeypatch):
        monkeypatch.setattr(_cv_fold, "_ROUGH_MAX_ITER", 5)
        monkeypatch.setattr(_cv, "solve_silently", partial(_cv.solve_silently, max_iter=1))
        with pytest.warns(ConvergenceWarning, match="gap") as caught:
            make(tol=1e-8).fit(X, Y)
        assert len(caught) == 1


def test_no_time_keeps_the_plain_metric_and_says_so():
    with pytest.warns(ConvergenceWarning, match="Raise max_time"):
        model = make(max_time=0, kernel="auto").fit(X, Y)
    assert set(model.cv_results_["param_objective"]) == {"euclidean"}
    assert "did not help" in model.verdict_


def test_progress_names_the_candidates(short_search, capsys):
    make(verbose=True).fit(X, Y)
    assert "nearest, features, 0.01" in capsys.readouterr().err


def test_the_same_candidates_are_dropped_for_any_n_jobs():
    rows, labels = noisy_classes(size=120)
    rows[:, 0] += np.random.default_rng(1).normal(scale=0.4, size=len(rows))
    alone, shared = (make(cv=3, kernel="auto", n_jobs=n).fit(rows, labels) for n in (1, 2))
    assert np.isnan(alone.cv_results_["split2_test_score"]).any()
    assert not np.isnan(alone.cv_results_["split2_test_score"][alone.best_index_])
    np.testing.assert_equal(shared.cv_results_, alone.cv_results_)


def test_standardised_columns_are_not_standardised_again(short_search):
    assert "features" not in make().fit(X / X.std(axis=0), Y).cv_results_["param_scale"]


def test_dealing_keeps_groups_whole_and_classes_even():
    relation, rng, rows = Relation.from_labels(Y), np.random.default_rng(0), np.arange(len(Y))
    for _, test in deal(rows, relation, None, 4, rng):
        assert np.bincount(Y[test]).tolist() == [4, 4, 4]
    groups = rows % 7
    splits = deal(rows, relation, groups, 3, rng)
    assert sorted(np.concatenate([test for _, test in splits])) == rows.tolist()
    assert not any(set(groups[train]) & set(groups[test]) for train, test in splits)


def test_large_folds_are_thinned_and_keep_their_pairs():
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(65_000, 20)), np.arange(65_000) // 3
    relation = Relation.from_labels(y)
    splits = deal(np.arange(len(y)), relation, None, 3, rng)
    fold = next(usable_folds(rows, relation, splits, False, rng))
    assert len(fold.train) == 3000
    assert np.mean(np.bincount(y[fold.train])[y[fold.train]] == 2) > 0.7
    assert np.isin(y[fold.queries], y[fold.train]).all()


def test_triplets_stay_within_reach_without_a_square_array():
    rng = np.random.default_rng(0)
    rows, y = rng.normal(size=(65_000, 20)), rng.integers(5, size=65_000)
    relation = Relation.from_labels(y)
    tracemalloc.start()
    triplets = draw_near_triplets(rows, relation, np.arange(300), 50, Reach(3, 10), rng)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6
    order = np.linalg.norm(rows - rows[299], axis=1).argsort()[1:]
    assert set(triplets[-50:, 1]) == set(order[y[order] == y[299]][:3])
    assert set(triplets[-50:, 2]) <= set(order[y[order] != y[299]][:10])


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"scoring": "auc"}, {}, "scoring must be one of"),
        ({"kernel": "poly"}, {}, "kernel must be one of"),
        ({"scoring": "r2"}, {"y": np.array(["a", "b"] * 24)}, "predicts a number"),
        ({"scoring": "r2"}, {"y": np.where(Y == 2, np.inf, Y)}, r"y\[32\] is inf"),
        ({"scoring": "r2"}, {"y": np.ones(48)}, "must vary"),
        ({"scoring": "r2", "class_weight": "balanced"}, {}, "class_weight is for classes"),
        ({"max_time": -1}, {}, "max_time"),
        ({"cv": 1}, {}, "cv must be an integer of at least 2"),
        ({"cv": 0.5}, {}, "cv must be a number of folds"),
        ({"cv": [([0, 1], [99])]}, {}, "indices of the 48 rows"),
        ({"n_jobs": 0}, {}, "n_jobs"),
        ({"tol": -1}, {}, "tol"),
        ({"device": "tpu"}, {}, "device"),
        ({"n_components": 5}, {}, "more than the 4 feature"),
        ({}, {"groups": [0, 1]}, "groups has 2 entries"),
        ({}, {"y": np.zeros(48)}, "only one class"),
        ({}, {"y": np.arange(48)}, "no similar pair"),
    ],
)
def test_bad_input_is_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(**options).fit(**{"X": X, "y": Y} | arguments)
