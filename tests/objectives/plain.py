"""The papers' formulas, written with loops and dense matrices."""

import numpy as np


def distance(X, M, i, j):
    return float((X[i] - X[j]) @ M @ (X[i] - X[j]))


def distances(X, M, pairs):
    return np.array([distance(X, M, i, j) for i, j in pairs])


def same_class(y):
    if y.ndim == 1:
        return y[:, None] == y
    return (y @ y.T > 0) | np.eye(len(y), dtype=bool)


def all_distances(X, M):
    differences = X[:, None] - X
    return np.einsum("ijk,ijk->ij", differences @ M, differences)


def lmnn(X, y, M, n_neighbors=3, push_weight=0.5, weights=None, n_impostors=None):
    same, euclidean, learned = same_class(y), all_distances(X, np.eye(len(M))), all_distances(X, M)
    total = 0.0
    for i in range(len(X)):
        by_distance = np.argsort(euclidean[i])
        targets = [j for j in by_distance if same[i, j] and j != i][:n_neighbors]
        impostors = by_distance[~same[i, by_distance]][:n_impostors]
        for j in targets:
            push = np.maximum(1 + learned[i, j] - learned[i, impostors], 0).sum()
            loss = (1 - push_weight) * learned[i, j] + push_weight * push
            total += loss * (1 if weights is None else weights[i])
    return total


def random_metric(order, rank=None, seed=0):
    factor = np.random.default_rng(seed).normal(size=(order, rank or order))
    return factor @ factor.T / order


def label_sets(n_rows, seed=0):
    """Return an indicator in which some rows have several labels and some have none."""
    return (np.random.default_rng(seed).random((n_rows, 4)) < 0.3).astype(int)
