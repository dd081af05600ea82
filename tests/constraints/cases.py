"""Constraints on the small wine problem."""

from dataclasses import replace

import numpy as np

from convexdml import comparisons, constraints
from tests.problems import all_pairs, wine_mdml, wine_rows

X, Y = wine_rows()
SIMILAR, DISSIMILAR = all_pairs(Y)


def entry(row, column, order=6):
    matrix = np.zeros((order, order))
    matrix[row, column] = 1
    return matrix


def distances(pairs, **bounds):
    return constraints.ComparisonBounds(comparisons.Distances(pairs), **bounds)


# Each with its optimum under CSFN(0.01), on which Clarabel and SCS agree.
KNOWN = {
    "trace": (constraints.TraceBound(0.1), 0.69707092),
    "eigenvalues": (constraints.EigenvalueBounds(0.01, 0.1), 0.47403151),
    "diagonal": (constraints.Diagonal(), 0.50574905),
    "blocks": (constraints.BlockDiagonal([0, 0, 1, 1, 1, 1]), 0.42234457),
    "distances": (distances(DISSIMILAR[:10], lower=2), 0.31214323),
    "entry": (constraints.LinearBound(entry(0, 0), upper=0.01), 0.44204273),
}
TOGETHER = [
    constraints.TraceBound(1.5),
    constraints.EigenvalueBounds(0.01, 0.4),
    constraints.BlockDiagonal(list("ababba")),
    distances(DISSIMILAR[:10], lower=2),
    constraints.LinearBound(entry(0, 2), 0.02, 0.02),
]


def wine(*declared, regularizer="CSFN", **changes):
    return replace(wine_mdml(regularizer), constraints=declared, **changes)
