"""The candidate whose prior comes from the gradients of a smooth fit."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from convexdml import MetricLearnerCV, load, verify
from convexdml.estimators._learner_cv import candidates, gradient
from convexdml.storage import restore_problem

X, NEW = np.random.default_rng(0).normal(size=(2, 300, 8))


def crossed(rows):
    """Neither of the first two columns says anything alone."""
    return rows[:, 0] * rows[:, 1]


def test_the_outer_product_is_that_of_the_fits_gradients():
    rows, landmarks = X[:20, :3], np.arange(5)
    coefficients = np.random.default_rng(1).normal(size=(5, 2))

    def fit(points):
        return np.exp(-np.linalg.norm(points[:, None] - rows[landmarks], axis=2)) @ coefficients

    # A central difference leaves out a landmark's own cusp, as the formula does.
    slopes = np.stack([fit(rows + step) - fit(rows - step) for step in 1e-6 * np.eye(3)]) / 2e-6
    distances = np.linalg.norm(rows[:, None] - rows[landmarks], axis=2)
    falls = np.exp(-distances) / np.where(distances > 0, distances, np.inf)
    found = gradient._outer_product(rows, landmarks, falls, coefficients)
    np.testing.assert_allclose(found, np.einsum("aic,bic->ab", slopes, slopes), rtol=1e-6)


@pytest.mark.parametrize("is_number", [False, True], ids=["classes", "number"])
def test_columns_that_matter_only_together_are_found_with_a_certificate(is_number, tmp_path):
    y, wanted = (crossed(rows) if is_number else crossed(rows) > 0 for rows in (X, NEW))
    voter = KNeighborsRegressor(10) if is_number else KNeighborsClassifier(3)
    plain, model = voter.fit(X, y).score(NEW, wanted), MetricLearnerCV(random_state=0)
    assert make_pipeline(model, voter).fit(X, y).score(NEW, wanted) > plain + 0.15
    assert model.best_params_["objective"] == "gradient"
    assert set(np.argsort(np.diag(model.get_mahalanobis_matrix()))[-2:]) == {0, 1}
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert verify(restore_problem(loaded, X), loaded.result_, reference=False).passed


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    "change",
    [scipy.sparse.csr_array, lambda rows: 1e-9 * rows, lambda rows: rows + 1e6],
    ids=["sparse", "tiny", "offset"],
)
def test_the_form_and_the_unit_of_the_rows_do_not_matter(change, kernel):
    distances = []
    for form in (np.asarray, change):
        model = MetricLearnerCV(kernel=kernel, cv=2, random_state=0).fit(form(X[:100]), X[:100, 0])
        distances.append(model.pair_distance(form(NEW[:50]), form(NEW[50:100])))
    np.testing.assert_allclose(*distances, rtol=1e-2)


def test_a_class_of_one_row_in_250_shows_its_columns(monkeypatch):
    monkeypatch.setattr(candidates, "_LANDMARKS_OF_A_FOLD", 100)
    monkeypatch.setattr(candidates, "_LANDMARKS_OF_A_PRIOR", 100)
    rows, new = np.random.default_rng(0).normal(size=(2, 5000, 20))
    y = np.arange(5000) % 250 == 0
    rows[y, :2] += 2
    new[y, :2] += 2
    model, voter = MetricLearnerCV(tol=1e-2, random_state=0), KNeighborsClassifier(50)
    plain = roc_auc_score(y, voter.fit(rows, y).predict_proba(new)[:, 1])
    chances = make_pipeline(model, voter).fit(rows, y).predict_proba(new)
    assert roc_auc_score(y, chances[:, 1]) > plain + 0.02
    for weights in (np.diag(model.get_mahalanobis_matrix()), model.feature_importances_):
        assert set(np.argsort(weights)[-2:]) == {0, 1}


def test_a_number_with_more_columns_than_rows_gets_no_prior():
    rows = np.random.default_rng(0).normal(size=(40, 60))
    model = MetricLearnerCV(cv=2, tol=1e-2, random_state=0).fit(rows, rows[:, 0])
    assert set(model.cv_results_["param_objective"]) == {"euclidean", "softmax"}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_few_distinct_rows_and_constant_columns(kernel):
    rows = np.c_[np.arange(200) % 2, np.arange(200) % 3, np.ones(200)]
    y = rows[:, 0] + 0.1 * X[:200, 0]
    model = MetricLearnerCV(kernel=kernel, random_state=0)
    assert make_pipeline(model, KNeighborsRegressor(10)).fit(rows, y).score(rows, y) > 0.9
