"""One small problem of each objective, as a function of its rows."""

from functools import partial

import numpy as np

from convexdml import (
    Problem,
    SoftmaxTerm,
    Term,
    comparisons,
    losses,
    objectives,
    regularizers,
    solvers,
)
from tests.problems import MDML_OPTIMA, all_pairs, regularizer, wine_rows

X, Y = (part[::2] for part in wine_rows())
SIMILAR, DISSIMILAR = all_pairs(Y)
PAIRS = {"similar": SIMILAR, "dissimilar": DISSIMILAR}
ELASTIC = regularizers.Trace(1) + regularizers.Frobenius(0.1)


def composed(rows):
    quadruplets = comparisons.Quadruplets(np.c_[SIMILAR, DISSIMILAR[: len(SIMILAR)]])
    repeated = comparisons.Similarities(np.r_[SIMILAR, SIMILAR[:, ::-1], [[0, 0]]])
    terms = [
        Term(quadruplets, losses.Hinge(), weight=np.linspace(0.5, 1, len(SIMILAR)), offset=1),
        Term(repeated, losses.Squared(), weight=0.1, offset=-1),
    ]
    return Problem(rows, terms, regularizer=regularizers.CSFN(0.5))


def softmax(rows, score, is_listed, regularizer):
    anchors = np.arange(len(Y))
    candidates = (anchors[:, None] + anchors[:8]) % len(Y) if is_listed else anchors
    targets = (0.01 + (Y[:, None] == Y[candidates])) * (anchors[:, None] != candidates)
    term = SoftmaxTerm(anchors, candidates, targets, score=score)
    return Problem(rows, [term], regularizer=regularizer)


FAMILY = {
    **{
        f"mdml-{name}": partial(objectives.mdml, **PAIRS, regularizer=regularizer(name))
        for name in MDML_OPTIMA
    },
    **{
        f"bilinear-{type(loss).__name__}": partial(
            objectives.bilinear, y=Y, loss=loss, regularizer=ELASTIC
        )
        for loss in (losses.Squared(), losses.Absolute(), losses.Logistic())
    },
    "prior": partial(
        objectives.mdml, **PAIRS, regularizer=regularizers.CVND(0.1), prior=np.eye(6) + 0.5
    ),
    "lrsml": partial(objectives.lrsml, y=Y, alpha=3),
    "lmnn": partial(objectives.lmnn, y=Y, regularizer=regularizers.CVND(1)),
    "mlr": partial(objectives.mlr, y=Y, C=10),
    "itml": partial(objectives.itml, **PAIRS),
    "ldml": partial(objectives.ldml, **PAIRS, regularizer=regularizers.Trace(1)),
    "mmc": partial(objectives.mmc, **PAIRS, regularizer=regularizers.CSFN(1), spread=50),
    "online_reg": partial(objectives.online_reg, **PAIRS, C=10),
    "sdml": partial(objectives.sdml, **PAIRS, balance=1e-3),
    "scml": partial(
        objectives.scml,
        triplets=np.array([(a, b, np.argmax(Y[a] != Y)) for a, b in SIMILAR]),
        basis=np.vstack([np.eye(6), np.tri(6)[1:]]),
        beta=0.1,
    ),
    "composed": composed,
    "softmax-all": partial(
        softmax, score="distance", is_listed=False, regularizer=regularizers.CVND(3)
    ),
    "softmax-listed": partial(
        softmax, score="distance", is_listed=True, regularizer=regularizers.CVND(1)
    ),
    "softmax-similarity": partial(
        softmax, score="similarity", is_listed=False, regularizer=regularizers.CVND(1)
    ),
}
SOLVERS = (solvers.Factored(), solvers.ProxSSD(), solvers.LinearizedADMM())
PRINTED = (
    solvers.ProxSSD(form="printed"),
    solvers.LinearizedADMM(form="printed"),
)
CASES = [
    (solver, name)
    for solver in (*SOLVERS, *PRINTED)
    for name, declare in FAMILY.items()
    if solver.refusal(declare(X)) is None
]
