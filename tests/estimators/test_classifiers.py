import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import fbeta_score, precision_score, recall_score
from sklearn.model_selection import GridSearchCV, cross_val_score

from convexdml import PairClassifier, TripletClassifier, load
from convexdml.sampling import sample_pairs
from tests.estimators.catalogue import PAIRWISE, assert_same_metric, make
from tests.problems import blobs

X, Y = blobs(45, 4, separation=2.0)
X = np.column_stack([X, 2 * np.random.default_rng(1).normal(size=45)])
PAIRS = np.vstack(sample_pairs(Y, 60, 60, random_state=0))
SIGNS = np.repeat([1, -1], 60)
TRIPLETS = np.column_stack([PAIRS[:60], (PAIRS[:60, 0] + 1) % 45])
BOTH = pytest.mark.parametrize(
    ("kind", "tuples", "y"),
    [(PairClassifier, PAIRS, SIGNS), (TripletClassifier, TRIPLETS, None)],
    ids=["pairs", "triplets"],
)


@BOTH
def test_vectors_and_indices_give_one_model(kind, tuples, y):
    expected = kind().fit(X[tuples], y)
    assert expected.score(X[tuples], y) > 0.85
    frame = pd.DataFrame(X, columns=list("abcde"))
    for rows in (X, X.tolist(), scipy.sparse.coo_array(X), frame, lambda indices: X[indices]):
        model = kind(preprocessor=rows).fit(tuples, y)
        assert_same_metric(model, expected, 1e-3)
        np.testing.assert_array_equal(model.predict(tuples), model.predict(X[tuples]))
        np.testing.assert_allclose(
            model.pair_distance(PAIRS), expected.pair_distance(X[PAIRS]), rtol=1e-2
        )
    assert list(kind(preprocessor=frame).fit(tuples, y).feature_names_in_) == list("abcde")


@BOTH
def test_pickle_clone_and_transform(kind, tuples, y):
    model = kind(random_state=0).fit(X[tuples], y)
    copy = pickle.loads(pickle.dumps(model))
    decisions = model.decision_function(X[tuples])
    np.testing.assert_array_equal(copy.decision_function(X[tuples]), decisions)
    np.testing.assert_array_equal(clone(copy).fit(X[tuples], y).transform(X), model.transform(X))
    np.testing.assert_allclose(model.transform(X), X @ model.components_.T, atol=1e-12)
    np.testing.assert_array_equal(model.predict(X[tuples]), np.sign(decisions))


@BOTH
def test_bad_tuples_are_named(kind, tuples, y):
    for index, fault in [(45, "is out of range"), (-1, "is negative")]:
        wrong = tuples.copy()
        wrong[3, 1] = index
        with pytest.raises(ValueError, match=rf"\[3, 1\] = {index} {fault}"):
            kind(preprocessor=X).fit(wrong, y)
    vectors = X[tuples]
    vectors[3, 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"\[:, 1\] contains NaN at row 3, column 2"):
        kind().fit(vectors, y)
    with pytest.raises(ValueError, match="preprocessor is None"):
        kind().fit(tuples, y)
    with pytest.raises(ValueError, match="ragged"):
        kind().fit([[[1, 2], [3]]], y)
    with pytest.raises(ValueError, match=r"y\[1\] is 0"):
        kind().fit(X[tuples], np.arange(len(tuples)) % 3 - 1)
    with pytest.raises(NotFittedError):
        kind().predict(X[tuples])
    with pytest.raises(ValueError, match="has 2 features, but the fit had 5"):
        kind().fit(X[tuples], y).predict(X[tuples][:, :, :2])


@pytest.mark.filterwarnings("ignore:ITML dropped")
@pytest.mark.parametrize("name", PAIRWISE)
def test_every_pair_learner_takes_a_dissimilar_pair_of_equal_rows(name):
    pairs, signs = np.vstack([PAIRS, [[4, 4]]]), np.append(SIGNS, -1)
    # Near its limit, SDML favours one direction, and three classes need two.
    options = {"balance_ratio": 0.95} if name == "SDML" else {}
    model = PairClassifier(estimator=make(name, **options)).fit(X[pairs], signs)
    assert model.result_.status in ("optimal", "closed_form")
    assert model.score(X[pairs], signs) > 0.8


def test_pairs_need_both_labels_and_a_learner_of_pairs():
    with pytest.raises(ValueError, match="no similar pair"):
        PairClassifier().fit(X[PAIRS], -np.ones(120))
    with pytest.raises(ValueError, match="must learn from pairs"):
        PairClassifier(estimator=make("LMNN")).fit(X[PAIRS], SIGNS)


@pytest.mark.parametrize("order", [1, -1])
def test_pairs_at_equal_distance_fall_on_one_side(order):
    model = PairClassifier().fit(X[PAIRS], SIGNS)
    pairs, signs = X[[[0, 1]] * 5], [-1, -1, -1, 1, 1][::order]
    assert model.calibrate_threshold(pairs, signs).score(pairs, signs) == 0.6
    equal = X[[[0, 0]] * 5]
    assert model.calibrate_threshold(equal, signs).score(equal, signs) == 0.6


def rates(signs, predicted):
    return recall_score(signs, predicted), recall_score(signs, predicted, pos_label=-1)


@pytest.mark.parametrize(
    ("options", "merit"),
    [
        ({}, lambda y, p: np.mean(y == p)),
        ({"strategy": "f_beta", "beta": 2}, lambda y, p: fbeta_score(y, p, beta=2)),
        ({"strategy": "f_beta", "beta": 0}, precision_score),
        (
            {"strategy": "max_tpr", "min_rate": 0.8},
            lambda y, p: rates(y, p)[0] * (rates(y, p)[1] >= 0.8),
        ),
        (
            {"strategy": "max_tnr", "min_rate": 0.8},
            lambda y, p: rates(y, p)[1] * (rates(y, p)[0] >= 0.8),
        ),
    ],
    ids=["accuracy", "f_beta", "precision", "max_tpr", "max_tnr"],
)
def test_calibration_finds_the_best_of_all_thresholds(options, merit):
    model = PairClassifier(preprocessor=X).fit(PAIRS, SIGNS)
    pairs, signs = PAIRS[::4], SIGNS[::4] * np.where(np.arange(30) % 5 == 0, -1, 1)
    distances = model.pair_distance(pairs)
    best = max(merit(signs, np.where(distances <= t, 1, -1)) for t in distances)
    model.calibrate_threshold(pairs, signs, **options)
    assert merit(signs, model.predict(pairs)) == pytest.approx(best)


def test_a_threshold_by_hand_and_bad_calibration_options():
    model = PairClassifier(preprocessor=X).fit(PAIRS, SIGNS)
    assert (model.set_threshold(1e9).predict(PAIRS) == 1).all()
    for options, message in [
        ({"strategy": "best"}, "strategy must be"),
        ({"strategy": "max_tpr"}, "min_rate must be"),
        ({"strategy": "max_tnr", "min_rate": 2}, "at most 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.calibrate_threshold(PAIRS, SIGNS, **options)
        with pytest.raises(ValueError, match=message):
            model.fit(PAIRS, SIGNS, calibration_params=options)
    with pytest.raises(ValueError, match="must be a dict of strategy"):
        model.fit(PAIRS, SIGNS, calibration_params={"rate": 0.5})
    assert model.threshold_ == 1e9


def test_fit_calibrates_as_asked_and_takes_the_widest_of_equally_precise_thresholds():
    options = {"strategy": "f_beta", "beta": 0}
    model = PairClassifier(preprocessor=X).fit(PAIRS, SIGNS, calibration_params=options)
    distances = model.pair_distance(PAIRS)
    np.testing.assert_array_equal(model.predict(PAIRS) > 0, distances < distances[60:].min())


@pytest.mark.parametrize("dtype", [int, float, bool])
def test_pair_labels_of_zero_and_one_come_back_from_predict(dtype, tmp_path):
    y, expected = (SIGNS > 0).astype(dtype), PairClassifier().fit(X[PAIRS], SIGNS)
    PairClassifier().fit(X[PAIRS], y).calibrate_threshold(X[PAIRS], y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert_same_metric(model, expected, 0)
    np.testing.assert_array_equal(model.predict(X[PAIRS]), expected.predict(X[PAIRS]) > 0)
    assert model.score(X[PAIRS], y) == model.score(X[PAIRS], SIGNS) == expected.score(X[PAIRS], y)
    for scoring in ("f1", "roc_auc"):
        assert cross_val_score(model, X[PAIRS], y, scoring=scoring, cv=2).min() > 0.8


@BOTH
def test_fit_transform_does_not_map_indices_as_rows(kind, tuples, y):
    with pytest.raises(ValueError, match=r"Call fit\(tuples, y\), and then transform\(rows\)"):
        kind(preprocessor=X[:, : tuples.shape[1]]).fit_transform(tuples, y)


@BOTH
def test_a_column_of_text_among_the_rows_is_named(kind, tuples, y):
    with pytest.raises(ValueError, match=r"preprocessor must.*column 'town' holds 'Ames'"):
        kind(preprocessor=pd.DataFrame(X).assign(town="Ames")).fit(tuples, y)


@pytest.mark.parametrize(
    ("pairs", "rows"), [(X[PAIRS], None), (PAIRS, X)], ids=["vectors", "indices"]
)
def test_pairs_sorted_by_label_are_stratified(pairs, rows):
    model = PairClassifier(estimator=make("MDML"), preprocessor=rows)
    assert is_classifier(model)
    assert cross_val_score(model, pairs, SIGNS, scoring="roc_auc", cv=3).min() > 0.8
    search = GridSearchCV(model, {"estimator__weight": [1e3, 1e-3]}, cv=3).fit(pairs, SIGNS)
    assert search.best_params_ == {"estimator__weight": 1e-3}


def test_triplets_under_cross_validation():
    assert cross_val_score(TripletClassifier(), X[TRIPLETS], cv=3).mean() > 0.8
    search = GridSearchCV(TripletClassifier(preprocessor=X), {"weight": [1e3, 1e-3]}, cv=3)
    assert search.fit(TRIPLETS).best_params_ == {"weight": 1e-3}


def test_a_negative_label_swaps_a_triplet():
    signs = np.where(np.arange(60) % 2, 1, -1)
    swapped = np.where(signs[:, None] > 0, TRIPLETS, TRIPLETS[:, [0, 2, 1]])
    model = TripletClassifier(preprocessor=X).fit(swapped, signs)
    assert_same_metric(model, TripletClassifier(preprocessor=X).fit(TRIPLETS), 0)
    assert model.score(swapped, signs) == model.score(TRIPLETS)


def test_the_raw_triplet_objective():
    model = TripletClassifier(scale=None, regularizer="trace", weight=0.1, pull_weight=0.2)
    model.fit(X[TRIPLETS])
    near, far = (model.pair_distance(X[TRIPLETS[:, [0, k]]]) ** 2 for k in (1, 2))
    loss = np.maximum(1 + near - far, 0).mean() + 0.2 * near.mean()
    penalty = 0.1 * np.trace(model.get_mahalanobis_matrix())
    assert model.result_.objective == pytest.approx(loss + penalty)


def test_fewer_triplets_than_features():
    triplets = np.random.default_rng(0).normal(size=(3, 3, 50))
    model = TripletClassifier().fit(triplets)
    assert model.result_.status == "optimal"
    assert model.score(triplets) == 1


def test_a_pair_classifier_starts_warm_and_survives_a_failed_refit():
    model = PairClassifier(estimator=make("MDML", warm_start=True)).fit(X[PAIRS], SIGNS)
    n_cold = model.n_iter_
    assert model.fit(X[PAIRS], SIGNS).n_iter_ < n_cold
    decisions = model.decision_function(X[PAIRS])
    with pytest.raises(ConvergenceWarning):
        model.set_params(estimator__max_iter=1).fit(X[PAIRS][:, :, :2], SIGNS)
    np.testing.assert_array_equal(model.decision_function(X[PAIRS]), decisions)
