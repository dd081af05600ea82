"""A fitted estimator beside the plain metrics, on rows that the caller brings."""

from typing import Any

import numpy as np

from convexdml._base.backend import Data, Floats, cast
from convexdml._base.stored import loaded
from convexdml._supervision.labels import is_multilabel
from convexdml.estimators._base import MetricEstimator, mapping_of
from convexdml.estimators._encoding import column_scales, encoding_of
from convexdml.estimators._mapping import scale_features
from convexdml.evaluation._outcomes import (
    NEIGHBORS_OF_A_NUMBER,
    SCORE_OF,
    class_outcomes,
    explained,
    guessed_outcomes,
    unit_of,
)
from convexdml.evaluation._retrieval import Retrieval
from convexdml.evaluation._verdict import Trial, judge
from convexdml.evaluation._votes import neighbor_means

_CLASS_SCORES = ("knn_accuracy", "recall_at_1", "mean_average_precision")


def scoring_of(estimator: Any) -> str:
    """Return what the estimator was meant to be good at: "knn", "map" or "r2"."""
    return str(getattr(estimator, "scoring", "knn"))


def standardizing_factors(estimator: MetricEstimator, rows: Data) -> Floats:
    """Return what standardises the rows that `read_rows` gave."""
    return column_scales(rows, "features", encoding_of(estimator))


def compare(
    estimator: MetricEstimator, rows: Data, y: Any, gallery: Data = None, known: Any = None
) -> dict[str, Any]:
    """Judge the search of the gallery, or else of each other, by rows that `read_rows` gave."""
    sides = [cast(loaded(part), "float64") for part in (rows, gallery) if part is not None]
    scales = standardizing_factors(estimator, sides[-1])
    spaces = {
        "euclidean": sides,
        "standardized": [scale_features(part, scales) for part in sides],
        "learned": [mapping_of(estimator).transform(part) for part in sides],
    }
    main, is_learned = SCORE_OF[scoring_of(estimator)], estimator.result_ is not None
    pairs = {name: (*parts, None)[:2] for name, parts in spaces.items()}
    if main == "r2":
        return judge(
            _number_trial(pairs, y, y if known is None else known), main, is_learned=is_learned
        )
    outcomes: dict[str, dict[str, Floats]] = {name: {} for name in _CLASS_SCORES}
    for space, (queries, searched) in pairs.items():
        metric: Any = getattr(estimator, "similarity", None) if space == "learned" else None
        task = Retrieval(queries, y, searched, known, metric or "euclidean")
        for name, found in class_outcomes(task, _CLASS_SCORES).items():
            outcomes[name][space] = found
    for name, rivals in outcomes.items():
        rivals["guess"] = guessed_outcomes(task, name)
    labels = None if is_multilabel(y) else np.ravel(y)[task.rows]
    return judge(Trial(outcomes, labels, np.ones(len(task.rows))), main, is_learned=is_learned)


def _number_trial(pairs: dict[str, Any], wanted: Floats, known: Floats) -> Trial:
    outcomes = {
        name: explained(neighbor_means(queries, searched, known, NEIGHBORS_OF_A_NUMBER), wanted)
        for name, (queries, searched) in pairs.items()
    }
    outcomes["guess"] = explained(float(known.mean()), wanted)
    return Trial({"r2": outcomes}, wanted, np.ones(len(wanted)), unit_of(wanted))
