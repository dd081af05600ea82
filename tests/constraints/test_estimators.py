import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine

import convexdml
from convexdml import LMNN, MDML, load, storage, verify
from convexdml.constraints import BlockDiagonal, Diagonal, EigenvalueBounds, LinearBound, TraceBound
from convexdml.regularizers import CVND, L1, Frobenius
from tests.constraints.cases import TOGETHER, X, Y, distances, entry

RAW = load_wine().data[::6, :6]
NAMES = ["MDML", "ITML", "LDML", "MMC", "OnlineReg", "LMNN", "MLR", "LRSML", "NCA"]


@pytest.mark.parametrize("name", NAMES)
def test_each_estimator_of_one_problem_takes_constraints(name):
    model = getattr(convexdml, name)(
        constraints=[Diagonal(), TraceBound(0.8)], tol=1e-3, random_state=0
    )
    M = model.fit(X, Y).get_mahalanobis_matrix()
    assert np.array_equal(M, np.diag(np.diag(M)))
    assert 0 < np.trace(M) <= 0.8 * (1 + 1e-6)
    assert verify(model.problem_, model.result_, tol=1e-3, reference=False).passed


@pytest.mark.parametrize("rows", [X, 100 * X, RAW], ids=["standard", "large", "mixed units"])
def test_bounds_are_in_the_units_of_the_input(rows):
    free = MDML(random_state=0).fit(rows, Y).get_mahalanobis_matrix()
    for constraint, measure in [
        (TraceBound(np.trace(free) / 2), np.trace),
        (EigenvalueBounds(upper=np.linalg.norm(free, 2) / 2), lambda M: np.linalg.norm(M, 2)),
        (LinearBound(entry(0, 0), upper=free[0, 0] / 2), lambda M: M[0, 0]),
    ]:
        M = MDML(constraints=[constraint], random_state=0).fit(rows, Y).get_mahalanobis_matrix()
        assert 0.95 * constraint.upper <= measure(M) <= (1 + 1e-6) * constraint.upper


def test_bounds_on_comparisons_name_rows_of_the_input():
    y = np.where(np.arange(len(Y)) < 3, -1, Y)
    model = LMNN(unlabeled=-1, constraints=[distances([[0, 5], [1, 2]], lower=30)]).fit(X, y)
    assert_allclose(model.pair_distance(X[[0, 1]], X[[5, 2]]).min() ** 2, 30, rtol=1e-2)


def test_the_groups_of_a_table_are_of_its_columns():
    table = pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(kind=list("xyz") * 10)
    metric = (
        MDML(constraints=[BlockDiagonal([0, 0, 1])], random_state=0).fit(table, Y).result_.metric
    )
    assert not metric.to_dense()[:2, 2:].any()


def test_a_contradiction_is_an_error():
    with pytest.raises(ValueError, match=r"in conflict: constraints\[0\]"):
        MDML(constraints=[distances([[0, 1]], upper=-1)]).fit(X, Y)


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": TOGETHER, "regularizer": CVND(0.01) + L1(0.001)},
        {"constraints": [Diagonal()], "regularizer": CVND(0.01) + Frobenius(0.001)},
    ],
)
def test_a_model_file_holds_constraints_and_sums(options, tmp_path):
    model = MDML(random_state=0, **options).fit(X, Y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.transform(X), model.transform(X))
        assert repr(copy.constraints) == repr(model.constraints)
        assert copy.regularizer == model.regularizer
    assert verify(storage.restore_problem(loaded, X), loaded.result_, reference=False).passed


def test_a_weight_for_each_of_many_sparse_features(tmp_path):
    y = np.arange(200) % 2
    rows = scipy.sparse.random_array((200, 100_000), density=1e-4, rng=0, format="lil")
    rows[:, 7] = y[:, None]
    model = MDML(regularizer="trace", constraints=[Diagonal()], n_pairs=300, random_state=0)
    model.fit(rows.tocsr(), y).save(tmp_path / "model")
    assert load(tmp_path / "model").result_.metric.diagonal().argmax() == 7
    assert model.transform(rows.tocsr()).shape[0] == 200


@pytest.mark.parametrize("scale", ["global", "features"])
def test_a_conflict_names_the_constraints_as_they_were_given(scale):
    given = [TraceBound(0.01), EigenvalueBounds(lower=0.1)]
    with pytest.raises(ValueError, match="in conflict") as error:
        convexdml.MDML(constraints=given, scale=scale).fit(X * np.arange(1, X.shape[1] + 1), Y)
    assert all(f"constraints[{i}], {each}" in str(error.value) for i, each in enumerate(given))
