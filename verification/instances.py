"""The problems of the sweep. To cover another objective, add a row to `OBJECTIVES`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexdml import Problem, objectives, regularizers
from verification.datasets import DATASETS, Labels

_REGULARIZERS = ("CSFN", "CVND", "CLDD", "Trace", "Frobenius", "LogDet", "L1", "L21", "none")


def _regularizer(name: str, weight: float) -> regularizers.Regularizer | None:
    return None if name == "none" else getattr(regularizers, name)(weight)


def _mdml(name: str, X: Any, y: Labels, weight: float) -> Problem:
    pairs = np.column_stack(np.triu_indices(len(y), 1))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return objectives.mdml(X, pairs[same], pairs[~same], regularizer=_regularizer(name, weight))


def _lrsml(name: str, X: Any, y: Labels, weight: float) -> Problem:
    """Return LRSML's loss, a sum and not a mean, under any regulariser. Trace is the paper's."""
    terms = objectives.lrsml(X, y).terms
    return Problem(X, terms, regularizer=_regularizer(name, len(y) * weight))


# Each takes the rows, their labels and a weight between 0.001 and 0.3.
OBJECTIVES: dict[str, Callable[[Any, Labels, float], Problem]] = {
    **{f"mdml {name}": partial(_mdml, name) for name in _REGULARIZERS},
    **{f"lrsml {name}": partial(_lrsml, name) for name in _REGULARIZERS},
}


class Instance(NamedTuple):
    """One problem, and the names of what it was made from."""

    objective: str
    dataset: str
    problem: Problem
    labels: Labels


def make_instance(seed: int, number: int) -> Instance:
    """Return an instance that depends on nothing but its seed and its number.

    Consecutive numbers go through the objectives, and each round shifts the data sets by one,
    so every objective meets every data set.
    """
    rng = np.random.default_rng([seed, number])
    n_rounds, position = divmod(number, len(OBJECTIVES))
    objective = list(OBJECTIVES)[position]
    dataset = list(DATASETS)[(position + n_rounds) % len(DATASETS)]
    X, y = DATASETS[dataset](rng)
    weight = float(10 ** rng.uniform(-3, -0.5))
    return Instance(objective, dataset, OBJECTIVES[objective](X, y, weight), y)
