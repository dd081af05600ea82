import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from convexdml import Metric, objectives, regularizers, solve
from tests.problems import all_pairs, blobs

ORDER = 12
LAYOUTS = [np.asarray, scipy.sparse.csr_array]
BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(ORDER, 3)))[0]


def learned_from_sparse(regularizer):
    X, y = blobs(6, ORDER)
    problem = objectives.mdml(scipy.sparse.csr_array(X), *all_pairs(y), regularizer=regularizer)
    return solve(problem).metric


METRICS = {
    "low-rank": lambda: Metric(BASIS, [0.5, 0.0, 2.0]),
    "rest": lambda: Metric(BASIS, [0.1, 0.0, 2.0], rest_value=0.4),
    "zero": lambda: Metric(BASIS, [0.0, 0.0, 0.0]),
    "rest-only": lambda: Metric(BASIS[:, :0], [], rest_value=0.4),
    "implicit": lambda: learned_from_sparse(regularizers.Trace(0.01)),
    "implicit-rest": lambda: learned_from_sparse(regularizers.CVND(0.01)),
}


@pytest.fixture(scope="module", params=METRICS)
def metric(request):
    return METRICS[request.param]()


def test_to_dense_is_the_documented_formula():
    metric = Metric(BASIS, [0.1, 0.0, 2.0], rest_value=0.4)
    expected = BASIS @ np.diag([0.1, 0.0, 2.0]) @ BASIS.T + 0.4 * (np.eye(ORDER) - BASIS @ BASIS.T)
    assert_allclose(metric.to_dense(), expected, atol=1e-14)
    assert metric.eigenvalues.tolist() == [2.0, 0.1, 0.0]


@pytest.mark.parametrize("second_layout", LAYOUTS)
@pytest.mark.parametrize("first_layout", LAYOUTS)
def test_transform_distance_and_similarity_agree_with_to_dense(metric, first_layout, second_layout):
    A, B = np.random.default_rng(1).normal(size=(2, 5, ORDER))
    first, second = first_layout(A), second_layout(B)
    M = metric.to_dense()
    distances = np.sqrt(np.einsum("ij,jk,ik->i", A - B, M, A - B))
    assert_allclose(metric.transform(first) @ metric.transform(second).T, A @ M @ B.T, atol=1e-10)
    assert_allclose(metric.distance(first, second), distances, atol=1e-10)
    assert_allclose(metric.similarity(first, second), np.diag(A @ M @ B.T), atol=1e-10)


def test_dense_form_is_symmetric_and_reads_back(metric):
    M = metric.to_dense()
    assert np.array_equal(M, M.T)
    assert metric.rank == np.linalg.matrix_rank(M, tol=1e-12)
    assert_allclose(Metric.from_dense(M).to_dense(), M, atol=1e-12)


def test_transform_keeps_single_precision(metric):
    X = np.random.default_rng(1).normal(size=(5, ORDER)).astype(np.float32)
    mapped = metric.transform(X)
    assert mapped.dtype == np.float32
    assert_allclose(mapped, metric.transform(X.astype(np.float64)), atol=1e-5)


def test_pickle_holds_the_metric_but_no_training_row(metric):
    stored = pickle.dumps(metric)
    X, _ = blobs(6, ORDER)
    assert not any(entry.tobytes() in stored for entry in X.ravel())
    assert_allclose(pickle.loads(stored).transform(X), metric.transform(X), atol=1e-12)


def test_from_dense_forgives_rounding():
    assert Metric.from_dense(np.diag([1.0, -1e-9])).eigenvalues.tolist() == [1.0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Metric(2 * BASIS, [1, 1, 1]), "orthonormal"),
        (lambda: Metric(BASIS, [1, 1]), "one for each column"),
        (lambda: Metric(BASIS, [1, 1, -1]), "negative"),
        (lambda: Metric(BASIS, [1, 1, 1], rest_value=-1), "rest_value"),
        (lambda: Metric.from_dense(np.ones((2, 3))), "square"),
        (lambda: Metric.from_dense([[1, 1], [0, 1]]), "symmetric"),
        (lambda: Metric.from_dense([[1, 0], [0, -1]]), "semidefinite"),
        (lambda: Metric.from_dense(np.eye(2)).transform(np.ones((1, 3))), "3 features.*has 2"),
        (lambda: Metric.from_dense(np.eye(2)).transform([[0, np.nan]]), "NaN"),
        (lambda: Metric.from_dense(np.eye(2)).distance([[0, 1]], np.eye(2)), "1 rows and B has 2"),
    ],
)
def test_bad_input_names_the_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
