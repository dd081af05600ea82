"""The generated problems of the GPU check."""

import numpy as np
import scipy.sparse

from convexdml import Problem, SoftmaxTerm, objectives, regularizers
from convexdml._base.backend import Floats, Indices
from convexdml.sampling import sample_pairs

_N_CLASSES = 20


def gaussian_classes(n_rows: int, n_features: int, spread: float = 0.25) -> tuple[Floats, Indices]:
    """Return rows with noise of about unit length, about centres `spread` times as long."""
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) % _N_CLASSES
    X = rng.standard_normal((n_rows, n_features))
    X += spread * rng.standard_normal((_N_CLASSES, n_features))[labels]
    X /= np.sqrt(n_features)
    return X, labels


def mdml(X: Floats, labels: Indices, n_pairs: int) -> Problem:
    """Return MDML with as many similar pairs as dissimilar ones."""
    pairs = sample_pairs(labels, n_pairs // 2, n_pairs // 2, random_state=0)
    return objectives.mdml(X, *pairs, regularizer=regularizers.CVND(1e-3))


def generate(n_rows: int, n_features: int, n_pairs: int | None) -> Problem:
    """Return MDML on Gaussian classes, or LRSML if there is no number of pairs."""
    X, labels = gaussian_classes(n_rows, n_features)
    if n_pairs is None:
        return objectives.lrsml(X, labels, alpha=n_rows / 150)
    return mdml(X, labels, n_pairs)


def generate_softmax(n_rows: int, n_features: int) -> Problem:
    """Return the loss in which each row chooses among all others, and aims at one of its class."""
    X, rows = gaussian_classes(n_rows, n_features)[0], np.arange(n_rows)
    aims = np.where(rows < _N_CLASSES, rows + _N_CLASSES, rows - _N_CLASSES)
    targets = scipy.sparse.csr_array((np.ones(n_rows), (rows, aims)), shape=(n_rows, n_rows))
    term = SoftmaxTerm(rows, rows, targets, weight=1 / n_rows)
    return Problem(X, [term], regularizer=regularizers.CVND(1e-3))
