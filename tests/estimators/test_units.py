"""By default, features of mixed units are standardised, and those of one unit are left alone."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_classification
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from convexdml import GMML, LMNN, LRSML, MDML, NCA

RNG = np.random.default_rng(0)
N = 240
PIXELS = load_digits().data[:N]
COUNTS = RNG.poisson(20 / np.arange(1, 201), (N, 200))
EMBEDDINGS = RNG.normal(size=(N, 128)) * np.r_[8.0, 1e-30, np.ones(126)] + RNG.normal(size=128)
INDICATORS = np.eye(40)[np.arange(N) % 40]
ONE_UNIT = {
    "pixels": PIXELS,
    "pixels from -1 to 1": PIXELS / 8 - 1,
    "counts": COUNTS,
    "few counts": COUNTS[:, 4:16],
    "sparse counts": scipy.sparse.csr_array(COUNTS),
    "shares": COUNTS / COUNTS.sum(axis=1, keepdims=True),
    "embeddings": EMBEDDINGS,
    "principal components": PCA(30, random_state=0).fit_transform(load_digits().data)[:N],
    "generated classes": make_classification(N, 50, n_informative=10, random_state=0)[0],
}
MIXED = {
    "measurements": load_breast_cancer().data[:N],
    "whole numbers": RNG.integers([0, 18, 0, 10_000], [5, 90, 40, 90_000], (N, 4)),
    "indicators and an amount": np.c_[INDICATORS, RNG.integers(0, 5000, N)],
    "the same, sparse": scipy.sparse.csr_array(np.c_[INDICATORS, RNG.integers(0, 5000, N)]),
    "embeddings and a price": np.c_[EMBEDDINGS[:, 2:], RNG.uniform(100, 900, N)],
    "one small column": RNG.normal(size=(N, 8)) * np.r_[np.ones(3), 1e-3, np.ones(4)],
    "wide": RNG.normal(size=(N, 100)) * 10 ** RNG.uniform(-1, 1, 100),
}


@pytest.mark.parametrize("name", [*ONE_UNIT, *MIXED])
def test_the_default_scaling_follows_the_kind_of_features(name):
    X, y = (ONE_UNIT | MIXED)[name], np.arange(N) % 3
    expected = GMML(scale="features" if name in MIXED else "global", random_state=0).fit(X, y)
    np.testing.assert_array_equal(GMML(random_state=0).fit(X, y).scale_, expected.scale_)


@pytest.mark.parametrize("estimator", [LMNN, MDML, NCA, LRSML])
def test_wine_as_it_comes_is_learned(estimator):
    X, y = load_wine(return_X_y=True)
    train, test, labels, truth = train_test_split(X, y, test_size=0.5, random_state=0, stratify=y)
    model = estimator(random_state=0).fit(train, labels)
    voter = KNeighborsClassifier(3).fit(model.transform(train), labels)
    assert voter.score(model.transform(test), truth) > 0.93


def test_lrsml_leaves_one_unit_as_it_is():
    assert (LRSML().fit(PIXELS[:60], np.arange(60) % 3).scale_ == 1).all()
