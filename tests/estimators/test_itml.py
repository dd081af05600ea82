"""ITML's bounds and prior."""

import numpy as np
import pytest
import scipy.sparse

from convexdml import ITML, PairClassifier, load, objectives, solve, storage, verify
from convexdml.sampling import sample_pairs
from tests.estimators.catalogue import assert_same_metric, make
from tests.problems import blobs

X, Y = blobs(60, 4, separation=1.5)
X = X * [1, 30, 0.2, 4]
PRIOR = np.linalg.inv(np.cov(X.T))


@pytest.mark.parametrize("scale", ["global", "features", None])
def test_a_prior_is_in_the_inputs_units_under_any_scaling(scale):
    similar, dissimilar = sample_pairs(Y, 40, 40, random_state=0)
    options = {"bounds": (2.0, 9.0), "prior": PRIOR}
    expected = solve(objectives.itml(X, similar, dissimilar, **options), tol=1e-8)
    model = PairClassifier(estimator=ITML(scale=scale, tol=1e-8, **options), preprocessor=X)
    model.fit(np.vstack([similar, dissimilar]), np.repeat([1, -1], 40))
    assert model.result_.objective == pytest.approx(expected.objective, rel=1e-7)
    np.testing.assert_allclose(model.get_mahalanobis_matrix(), expected.metric.to_dense(), 1e-2)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_the_covariance_prior_is_its_inverse(container):
    model = make("ITML", prior="covariance", bounds=(1e9, 1e-9)).fit(container(X), Y)
    np.testing.assert_allclose(model.get_mahalanobis_matrix(), PRIOR, rtol=1e-6)


@pytest.mark.parametrize("prior", ["identity", "covariance", PRIOR], ids=["I", "cov", "matrix"])
def test_bounds_and_prior_are_saved_with_a_model_that_still_verifies(prior, tmp_path):
    model = make("ITML", bounds=(0.5, 3.0), prior=prior).fit(X, Y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert verify(storage.restore_problem(loaded, X), loaded.result_, tol=1e-3).passed
    assert loaded.bounds == (0.5, 3.0)
    assert_same_metric(loaded.fit(X, Y), model, 0)


@pytest.mark.parametrize(
    ("options", "rows", "cause"),
    [
        ({"bounds": 1.0}, X, "two squared distances"),
        ({"bounds": (0, 1)}, X, "must be positive"),
        ({"prior": "random"}, X, "one of 'identity', 'covariance'"),
        ({"prior": np.eye(3)}, X, "X has 4 features"),
        ({"prior": -np.eye(4)}, X, "positive definite"),
        ({"prior": "covariance"}, np.hstack([X, X]), "can be inverted"),
    ],
)
def test_bad_bounds_and_priors_are_named(options, rows, cause):
    with pytest.raises(ValueError, match=cause):
        make("ITML", **options).fit(rows, Y)


def classes_in_16_of_128_columns(rng, n_classes, size):
    y = np.repeat(np.arange(n_classes), size)
    rows = 1.2 * rng.normal(size=(len(y), 128))
    rows[:, :16] = rng.normal(size=(n_classes, 16))[y] + 0.375 * rows[:, :16]
    return rows, y


def test_bounds_below_the_noise_find_the_few_columns_that_inform():
    rng = np.random.default_rng(1)
    rows, y = classes_in_16_of_128_columns(rng, 600, 5)
    new, _ = classes_in_16_of_128_columns(rng, 1000, 2)

    def five_way_one_shot(**options):
        mapped = ITML(n_pairs=1000, random_state=0, **options).fit(rows, y).transform(new)
        examples, queries = mapped[::2].reshape(200, 1, 5, -1), mapped[1::2].reshape(200, 5, 1, -1)
        return np.mean(((queries - examples) ** 2).sum(axis=3).argmin(axis=2) == np.arange(5))

    assert five_way_one_shot() < 0.7
    assert five_way_one_shot(bounds=(0.1, 1.0)) > 0.95
