"""Each query's own part in a score, from which a difference gets its standard error."""

from collections.abc import Sequence

import numpy as np

from convexdml._base.backend import Floats
from convexdml.evaluation._neighbors import knn_hits, recall_hits
from convexdml.evaluation._ranking import average_precisions
from convexdml.evaluation._retrieval import Retrieval

NEIGHBORS_OF_A_CLASS, NEIGHBORS_OF_A_NUMBER = 3, 10
SCORE_OF = {"knn": "knn_accuracy", "map": "mean_average_precision", "r2": "r2"}


def class_outcomes(task: Retrieval, names: Sequence[str]) -> dict[str, Floats]:
    """Return the named scores for each query that has a relevant row."""
    k = min(NEIGHBORS_OF_A_CLASS, task.n_candidates)

    def outcomes(name: str) -> Floats:
        if name == "knn_accuracy":
            return task.score_nearest(k, lambda block: knn_hits(block, k))
        if name == "recall_at_1":
            return task.score_nearest(1, lambda block: recall_hits(block, 1))
        return np.concatenate([average_precisions(block) for block in task.blocks()])

    return {name: outcomes(name) for name in names}


def guessed_outcomes(task: Retrieval, name: str) -> Floats:
    """Return the outcomes of always naming the commonest class or, for a ranking, of a tie."""
    if name == "mean_average_precision":
        counts = np.concatenate([block.relevant.sum(axis=1) for block in task.blocks()])
        return np.asarray(counts / task.n_candidates)
    commonest = task.gallery_indicator.sum(axis=0).argmax()
    return np.asarray(task.query_indicator[:, [commonest]].toarray()[task.rows, 0], np.float64)


def explained(predictions: Floats | float, wanted: Floats) -> Floats:
    """Return the terms whose mean is R2."""
    return 1 - (predictions - wanted) ** 2 / unit_of(wanted)


def unit_of(wanted: Floats) -> float:
    """Return the squared error at which R2 is zero."""
    return float(wanted.var()) or 1.0
