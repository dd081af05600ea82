"""The problems of the sweep. To cover another objective, add a row to `OBJECTIVES`."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexdml import Problem, SoftmaxTerm, losses, objectives, regularizers
from verification.constraints import draw_constraints
from verification.datasets import DATASETS, Labels
from verification.stresses import STRESSES

_REGULARIZERS = ("CSFN", "CVND", "CLDD", "Trace", "Frobenius", "LogDet", "L1", "L21", "none")
_SECOND_REGULARIZERS = ("CVND", "LogDet", "Trace", "Frobenius", "L1", "L21", "OffDiagonalL1")


def _regularizer(name: str, weight: float) -> regularizers.Regularizer | None:
    return None if name == "none" else getattr(regularizers, name)(weight)


def _pairs(y: Labels) -> tuple[Any, Any]:
    pairs = np.column_stack(np.triu_indices(len(y), 1))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return pairs[same], pairs[~same]


def _mdml(name: str, X: Any, y: Labels, weight: float) -> Problem:
    return objectives.mdml(X, *_pairs(y), regularizer=_regularizer(name, weight))


def _with_prior(X: Any, y: Labels, weight: float) -> Problem:
    prior = np.diag(np.linspace(0.5, 2, X.shape[1])) + 0.2
    return objectives.mdml(X, *_pairs(y), regularizer=regularizers.CLDD(weight), prior=prior)


def _lmnn(name: str, X: Any, y: Labels, weight: float) -> Problem:
    return objectives.lmnn(X, y, n_neighbors=2, regularizer=_regularizer(name, len(y) * weight))


def _bilinear(loss: losses.Loss, X: Any, y: Labels, weight: float) -> Problem:
    regularizer = regularizers.Trace(len(y) * weight) + regularizers.Frobenius(weight)
    return objectives.bilinear(X, y, loss=loss, regularizer=regularizer)


def _itml(X: Any, y: Labels, weight: float) -> Problem:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ITML dropped")
        return objectives.itml(X, *_pairs(y), gamma=weight)


def _lrsml(name: str, X: Any, y: Labels, weight: float) -> Problem:
    """Return LRSML's loss, a sum and not a mean, under any regulariser. Trace is the paper's."""
    terms = objectives.lrsml(X, y).terms
    return Problem(X, terms, regularizer=_regularizer(name, len(y) * weight))


def _softmax(score: Any, name: str, X: Any, y: Labels, weight: float) -> Problem:
    """Return MCML over all rows, or under a similarity over a list for each anchor."""
    anchors = np.flatnonzero(np.sum(y[:, None] == y, axis=1) > 1)
    candidates = np.arange(len(y))
    if score == "similarity":
        candidates = (anchors[:, None] + candidates) % len(y)
    targets = (y[anchors, None] == y[candidates]) & (anchors[:, None] != candidates)
    term = SoftmaxTerm(anchors, candidates, targets, score=score, weight=1 / len(anchors))
    return Problem(X, [term], regularizer=_regularizer(name, weight))


# Each takes the rows, their labels and a weight between 0.001 and 0.3.
OBJECTIVES: dict[str, Callable[[Any, Labels, float], Problem]] = {
    **{f"mdml {name}": partial(_mdml, name) for name in _REGULARIZERS},
    **{f"lrsml {name}": partial(_lrsml, name) for name in _REGULARIZERS},
    **{f"lmnn {name}": partial(_lmnn, name) for name in ("none", "CVND", "Trace", "L21")},
    **{
        f"bilinear {type(loss).__name__}": partial(_bilinear, loss)
        for loss in (losses.Squared(), losses.Absolute(), losses.Logistic())
    },
    "mdml with a prior": _with_prior,
    "itml": _itml,
    "ldml": lambda X, y, w: objectives.ldml(
        X, *_pairs(y), regularizer=regularizers.Trace(len(y) * w)
    ),
    "mmc": lambda X, y, w: objectives.mmc(
        X, *_pairs(y), regularizer=regularizers.Frobenius(w), spread=len(y)
    ),
    "mlr": lambda X, y, w: objectives.mlr(X, y, C=1 / w, n_triplets=200, random_state=0),
    "online_reg": lambda X, y, w: objectives.online_reg(X, *_pairs(y), C=1 / w),
    **{
        f"softmax of {score}, {name}": partial(_softmax, score, name)
        for score, name in (("distance", "CVND"), ("distance", "Trace"), ("similarity", "CVND"))
    },
}


class Instance(NamedTuple):
    """One problem, and the names of what it was made from.

    `gentle` is the problem under a mild form of its stress. Its optimum is easy to find, and is
    often a good point of the real one.
    """

    objective: str
    dataset: str
    stress: str
    problem: Problem
    gentle: Problem
    labels: Labels
    is_feasible: bool = True

    @property
    def variant(self) -> str:
        if not self.problem.constraints:
            return "unconstrained"
        return "constrained" if self.is_feasible else "infeasible"


def make_instance(seed: int, number: int) -> Instance:
    """Return an instance that depends on nothing but its seed and its number.

    Consecutive numbers go through the objectives, and each round shifts the data sets and the
    stresses by one, so every objective meets every data set under every stress. Of ten instances,
    four have constraints that can be met and one has some that cannot. One in four has a second
    regulariser added.
    """
    rng = np.random.default_rng([seed, number])
    n_rounds, position = divmod(number, len(OBJECTIVES))
    objective = list(OBJECTIVES)[position]
    dataset, stress = (list(t)[(position + n_rounds) % len(t)] for t in (DATASETS, STRESSES))
    X, y = DATASETS[dataset](rng)
    weight = float(10 ** rng.uniform(-3, -0.5))

    def stressed(factor: float) -> Problem:
        def declare(rows: Any) -> Problem:
            return OBJECTIVES[objective](rows, y, weight)

        return STRESSES[stress](declare, X, y, factor, np.random.default_rng([seed, number, 1]))

    problem, gentle = stressed(10 ** rng.uniform(4, 12)), stressed(1e3)
    draw, constraints = rng.random(), []
    if draw < 0.5:
        constraints = draw_constraints(problem.X, rng, is_feasible=draw >= 0.1)
    second = None
    if rng.random() < 0.25 and problem.regularizer is not None:
        names = _SECOND_REGULARIZERS[: None if problem.prior is None else 4]
        second = getattr(regularizers, rng.choice(names))(10 ** rng.uniform(-1, 0))

    def extended(plain: Problem) -> Problem:
        first = plain.regularizer
        regularizer = first + first.weight * second if first and second else first
        return replace(plain, regularizer=regularizer, constraints=constraints)

    return Instance(
        objective,
        dataset,
        stress,
        extended(problem),
        extended(gentle),
        y,
        draw >= 0.1 or not constraints,
    )
