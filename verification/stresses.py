"""Ways to make a problem's weights and scales extreme, by a `factor` of up to 1e12."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.random import Generator

from convexdml import Problem, SoftmaxTerm, Term, comparisons, losses
from verification.datasets import Labels

Declare: TypeAlias = Callable[[Any], Problem]
"""Gives the objective of an instance on some rows."""


def _heavy_term(declare: Declare, X: Any, y: Labels, factor: float, rng: Generator) -> Problem:
    """Add a hard constraint, written as a heavy hinge. It may be easily met, or may bind."""
    problem = declare(X)
    apart = comparisons.Distances([[0, np.flatnonzero(y != y[0])[0]]])
    margin = 10 ** rng.uniform(-2, 1)
    heavy = Term(apart, losses.Hinge(), weight=factor, scale=-1.0, offset=margin)
    return replace(problem, terms=[heavy, *problem.terms])


def _uneven_terms(declare: Declare, X: Any, y: Labels, factor: float, rng: Generator) -> Problem:
    problem = declare(X)
    return _reweighted(problem, rng.integers(len(problem.terms)), factor ** rng.choice([-1, 1]))


def _uneven_weights(declare: Declare, X: Any, y: Labels, factor: float, rng: Generator) -> Problem:
    problem = declare(X)
    # The last term of LMNN and of MMC takes one weight only.
    size = len(problem.terms[0].comparisons)
    exponents = rng.random(size) if rng.random() < 0.5 else rng.permutation(size) < 2
    return _reweighted(problem, 0, factor**exponents)


def _reweighted(problem: Problem, position: Any, factors: Any) -> Problem:
    terms = list(problem.terms)
    old = terms[position]
    options = {"weight": old.weight * factors, "scale": old.scale}
    if isinstance(old, SoftmaxTerm):
        declared = old.comparisons.anchors, old.comparisons.candidates, old.comparisons.targets
        terms[position] = SoftmaxTerm(*declared, score=old.score, **options)
    else:
        terms[position] = Term(old.comparisons, old.loss, offset=old.offset, **options)
    return replace(problem, terms=terms)


def _regularized(problem: Problem, factor: float) -> Problem:
    if (old := problem.regularizer) is None:
        return problem
    return replace(problem, regularizer=replace(old, weight=old.weight * factor))


def _nearly_separable(
    declare: Declare, X: Any, y: Labels, factor: float, rng: Generator
) -> Problem:
    """Shrink each class towards its mean, and weaken the regulariser to match."""
    X = X.toarray() if scipy.sparse.issparse(X) else X
    means = np.array([X[y == label].mean(axis=0) for label in y])
    return _regularized(declare(means + (X - means) / np.sqrt(factor)), factor ** -rng.random())


STRESSES: dict[str, Callable[[Declare, Any, Labels, float, Generator], Problem]] = {
    "plain": lambda declare, X, y, factor, rng: declare(X),
    "heavy term": _heavy_term,
    "uneven terms": _uneven_terms,
    "uneven weights": _uneven_weights,
    "nearly separable": _nearly_separable,
    "tiny regulariser": lambda declare, X, y, factor, rng: _regularized(declare(X), 1 / factor),
    "huge regulariser": lambda declare, X, y, factor, rng: _regularized(declare(X), factor),
}
