"""Small problems with known optimal values, on data that scikit-learn ships."""

import numpy as np
from sklearn.datasets import load_digits, load_wine

from convexdml import objectives, regularizers

# Clarabel and SCS agree on each value to about 1e-7.
MDML_OPTIMA = {
    "CSFN": 0.30546795,
    "CVND": 0.30224516,
    "CLDD": 0.49573251,
    "Trace": 0.25321363,
    "Frobenius": 0.24984962,
    "LogDet": 0.50761049,
    "L1": 0.26156708,
    "L21": 0.25556337,
    "none": 0.24888885,
}
LRSML_OPTIMA = {0.1: 1.07715303, 1.0: 10.61648749}
SPECTRAL = [name for name in MDML_OPTIMA if name not in ("L1", "L21")]


def regularizer(name, weight=0.01):
    return None if name == "none" else getattr(regularizers, name)(weight)


def all_pairs(y):
    pairs = np.column_stack(np.triu_indices(len(y), 1))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return pairs[same], pairs[~same]


def wine_rows():
    X, y = load_wine(return_X_y=True)
    return ((X - X.mean(axis=0)) / X.std(axis=0))[::6, :6], y[::6]


def wine_mdml(name, weight=0.01):
    X, y = wine_rows()
    return objectives.mdml(X, *all_pairs(y), regularizer=regularizer(name, weight))


def digit_rows():
    X, y = load_digits(return_X_y=True)
    X, y = X[y < 3][:15], y[y < 3][:15]
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


def digits_lrsml(alpha):
    return objectives.lrsml(*digit_rows(), alpha=alpha)


def blobs(n_rows, n_features, n_classes=3, seed=0, separation=1.0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    centres = separation * rng.normal(size=(n_classes, n_features))
    return (rng.normal(size=(n_rows, n_features)) + centres[y]) / np.sqrt(n_features), y
