"""Tiny labelled data sets, each awkward in its own way."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine

Labels: TypeAlias = NDArray[np.int64]
Labelled: TypeAlias = tuple[Any, Labels]


def _blobs(rng: Generator, y: Labels, n_features: int) -> Labelled:
    centres = rng.uniform(0.3, 2.0) * rng.normal(size=(y.max() + 1, n_features))
    return (centres[y] + rng.normal(size=(len(y), n_features))) / np.sqrt(n_features), y


def _well_scaled(rng: Generator) -> Labelled:
    y = np.arange(rng.integers(9, 15)) % rng.integers(2, 4)
    return _blobs(rng, y, int(rng.integers(1, 6)))


def _badly_scaled(rng: Generator) -> Labelled:
    X, y = _well_scaled(rng)
    return X * 10 ** rng.uniform(-3, 3, X.shape[1]), y


def _rank_deficient(rng: Generator) -> Labelled:
    X, y = _blobs(rng, np.arange(12) % 3, int(rng.integers(1, 4)))
    X = X @ rng.normal(size=(X.shape[1], 4))
    X[-1] = X[0]
    return np.column_stack([X, np.zeros(len(X))]), y


def _wide(rng: Generator) -> Labelled:
    return _blobs(rng, np.arange(5) % 2, int(rng.integers(6, 8)))


def _wide_sparse(rng: Generator) -> Labelled:
    X, y = _wide(rng)
    return scipy.sparse.csr_array(X * (rng.random(X.shape) < 0.6)), y


def _imbalanced(rng: Generator) -> Labelled:
    return _blobs(rng, np.repeat([0, 1, 2], [11, 2, 1]), int(rng.integers(2, 5)))


def _real(load: Callable[..., Labelled], rng: Generator) -> Labelled:
    """Return four rows of each of up to three classes, in raw or in standard units."""
    X, y = load(return_X_y=True)
    if rng.random() < 0.5:
        X = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-12)
    classes = rng.permutation(np.unique(y))[:3]
    rows = np.concatenate([rng.choice(np.flatnonzero(y == c), 4, replace=False) for c in classes])
    columns = rng.choice(X.shape[1], 4, replace=False)
    return X[np.ix_(rows, columns)], y[rows]


DATASETS: dict[str, Callable[[Generator], Labelled]] = {
    "well scaled": _well_scaled,
    "badly scaled": _badly_scaled,
    "rank-deficient": _rank_deficient,
    "wide": _wide,
    "wide sparse": _wide_sparse,
    "imbalanced": _imbalanced,
    "iris": partial(_real, load_iris),
    "wine": partial(_real, load_wine),
    "breast cancer": partial(_real, load_breast_cancer),
    "digits": partial(_real, load_digits),
}
