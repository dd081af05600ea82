import gc
import sys

import faiss
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

import convexdml as cd
from convexdml.export import to_faiss, to_matrix
from tests.storage.models import X, fitted, y

QUERIES = X[:8] + np.random.default_rng(1).normal(size=(8, 4))
MODELS = {
    "distance": lambda: fitted("lmnn"),
    "truncated": lambda: fitted("mdml"),
    "cosine": lambda: fitted("lrsml"),
    "inner": lambda: cd.LRSML(similarity="inner", scale="features", tol=1e-2).fit(X, y),
}


def all_scores(model, queries, rows):
    pairs = np.repeat(queries, len(rows), axis=0), np.tile(rows, (len(queries), 1))
    return model.pair_score(*pairs).reshape(len(queries), -1)


@pytest.mark.parametrize("kind", MODELS)
def test_faiss_finds_the_models_neighbours_also_from_its_own_file(kind, tmp_path):
    model = MODELS[kind]()
    index = to_faiss(model)
    gc.collect()
    index.add(X)
    faiss.write_index(index, str(tmp_path / "index"))
    scores = all_scores(model, QUERIES, X)
    nearest = np.argsort(-scores, axis=1)[:, :5]
    expected = np.take_along_axis(scores if kind in ("cosine", "inner") else scores**2, nearest, 1)
    for searched in (index, faiss.read_index(str(tmp_path / "index"))):
        found, neighbors = searched.search(QUERIES, 5)
        assert_array_equal(neighbors, nearest)
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_an_index_that_needs_training_on_wide_data():
    wide = np.hstack([X, np.random.default_rng(0).normal(size=(36, 60))])
    model = cd.MDML(n_pairs=60, tol=1e-2, random_state=0).fit(wide, y)
    index = to_faiss(model, "IVF1,Flat")
    assert not index.is_trained
    index.train(np.vstack([wide, wide]))
    index.add(wide)
    queries = wide[:4] + 0.5
    nearest = np.argsort(-all_scores(model, queries, wide), axis=1)[:, :3]
    assert_array_equal(index.search(queries, 3)[1], nearest)


@pytest.mark.parametrize("kind", MODELS)
def test_the_matrix_and_its_metric_give_the_models_scores(kind):
    model = MODELS[kind]()
    matrix, metric = to_matrix(model)
    left, right = QUERIES @ matrix.T, X @ matrix.T
    scores = {
        "euclidean": -cdist(left, right),
        "cosine": 1 - cdist(left, right, "cosine"),
        "inner": left @ right.T,
    }
    assert_allclose(scores[metric], all_scores(model, QUERIES, X), atol=1e-10)


def test_errors_say_what_to_do(monkeypatch):
    with pytest.raises(NotFittedError):
        to_matrix(cd.MDML())
    with pytest.raises(ValueError, match="not ndarray"):
        to_matrix(X)
    with pytest.raises(ValueError, match="cannot build the index 'Nonsense' on 2 dimensions"):
        to_faiss(fitted("mdml"), "Nonsense")
    with pytest.raises(ValueError, match="float32"):
        to_faiss(cd.GMML(n_pairs=60).fit(X * 1e-60, y))
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(ImportError, match="faiss-cpu"):
        to_faiss(fitted("mdml"))
