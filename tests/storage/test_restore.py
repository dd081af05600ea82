import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import convexdml as cd
from convexdml.storage import load, restore_problem, save
from convexdml.storage._digests import RowDigests
from tests.storage.models import ESTIMATORS, PAIRS, TOL, X, fitted, y

CLOSED_FORMS = ("gmml", "kissme", "rca", "lfda")


@pytest.fixture
def reload(tmp_path):
    def through_a_file(model):
        save(model, tmp_path / "model")
        return load(tmp_path / "model")

    return through_a_file


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name not in CLOSED_FORMS])
def test_the_certificate_holds_again(name, reload):
    model = fitted(name)
    loaded = reload(model)
    problem = restore_problem(loaded, X)
    assert loaded.problem_ is None
    if name in ("sdml", "scml"):
        # Their rows are computed from the training rows, whose last bit may differ.
        assert_allclose(problem.X, model.problem_.X, atol=1e-9)
    else:
        assert repr(problem) == repr(model.problem_)
        assert_allclose(problem.X, model.problem_.X, rtol=1e-15)
    report = cd.verify(problem, loaded.result_, tol=TOL, reference=False)
    assert report.passed, str(report)
    assert report.lower_bound == pytest.approx(model.result_.lower_bound, rel=1e-9)


def test_a_false_claim_in_a_file_fails_verification(reload):
    loaded = reload(fitted("mdml"))
    loaded.result_ = replace(loaded.result_, objective=loaded.result_.objective / 2)
    forged = reload(loaded)
    assert (
        cd.verify(restore_problem(forged, X), forged.result_, reference=False).verdict == "failed"
    )


@pytest.mark.parametrize("form", [np.asfortranarray, np.float32, scipy.sparse.coo_array])
def test_rows_that_the_fit_dropped_do_not_matter(form, reload):
    rows, labels = form(np.vstack([X[:7], X, X + 1])), np.concatenate([y[:7], y, np.full(36, -1)])
    model = cd.LMNN(unlabeled=-1, scale="features", tol=0.5).fit(rows, labels)
    restored, original = restore_problem(reload(model), rows).X, model.problem_.X
    assert restored.shape == (36, 4)
    assert abs(restored - original).max() < 1e-14


def test_order_storage_and_the_last_bit_do_not_matter(reload):
    loaded = reload(fitted("lrsml"))
    for rows in (X[::-1], X.tolist(), scipy.sparse.csc_array(X), np.nextafter(X, 0)):
        assert abs(restore_problem(loaded, rows).X - fitted("lrsml").problem_.X).max() < 1e-14


def test_pairs_of_vectors_are_training_data_too(reload):
    problem = restore_problem(reload(fitted("pairs")), X[PAIRS])
    assert_allclose(problem.X, fitted("pairs").problem_.X, rtol=1e-15)


def test_other_data_is_refused(reload):
    loaded, nudged = reload(fitted("mdml")), X.copy()
    nudged[5, 2] *= 1 + 1e-9
    for rows, cause in [
        (nudged, "lacks 1 of the 36 rows"),
        (X[2:], "lacks 2 of"),
        (X[:, ::-1], "lacks 36 of"),
        (fitted("mdml").problem_.X, "unscaled"),
        (X[:, :3], "3 features"),
    ]:
        with pytest.raises(ValueError, match=f"not the training data.*{cause}"):
            restore_problem(loaded, rows)


def test_column_names_are_checked_where_there_are_some(reload):
    frame = pd.DataFrame(X, columns=list("abcd"))
    loaded = reload(cd.MDML(n_pairs=60, tol=0.5, random_state=0).fit(frame, y))
    assert_array_equal(restore_problem(loaded, frame).X, restore_problem(loaded, X).X)
    assert_array_equal(restore_problem(loaded, frame[list("bacd")]).X, restore_problem(loaded, X).X)
    with pytest.raises(ValueError, match=r"lacks the column\(s\) 'a'"):
        restore_problem(loaded, frame[list("bcd")])


def test_a_model_without_a_problem_says_why(reload):
    with pytest.raises(ValueError, match=r"no problem.*closed form"):
        restore_problem(reload(fitted("gmml")), X)
    with pytest.raises(ValueError, match=r"no problem.*pickling"):
        restore_problem(reload(pickle.loads(pickle.dumps(fitted("mdml")))), X)
    apart = X[:, :3] + 1000 * np.eye(3)[y]
    euclidean = cd.MetricLearnerCV(cv=2, random_state=0).fit(apart, y)
    assert_array_equal(reload(euclidean).transform(apart), euclidean.transform(apart))
    with pytest.raises(ValueError, match=r"no problem.*Euclidean"):
        restore_problem(reload(euclidean), apart)


def test_a_new_fit_replaces_the_stored_problem(reload):
    refitted = reload(reload(fitted("mdml")).fit(X[:21], y[:21]))
    assert restore_problem(refitted, X[:21]).X.shape == (21, 4)


def test_digests_survive_rounding_in_every_entry_of_large_data():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 100)) * (rng.random((2000, 100)) < 0.9)
    rows[0], rows[1] = 1.0, 0.0
    moved = rows * (1 + 2.0**-52 * rng.integers(-3, 4, size=rows.shape))
    assert_array_equal(RowDigests.of(rows).select(moved[::-1]), moved)


def test_rows_within_one_cell_are_taken_in_turn():
    rows = 1 + 2.0**-52 * np.arange(3.0)[:, None]
    assert_array_equal(RowDigests.of(rows).select(rows), rows)


@pytest.mark.parametrize(
    "model", [cd.LRSML(class_weight="balanced", tol=TOL), cd.LMNN(n_impostors=None, tol=TOL)]
)
def test_terms_on_all_pairs_take_less_than_a_byte_a_pair(model, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=400)
    save(model.fit(rng.normal(size=(400, 4)) + 4 * np.eye(4)[labels], labels), tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 400**2
