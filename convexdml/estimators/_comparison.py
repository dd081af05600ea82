"""A fitted estimator beside the plain metrics, on rows that the caller brings."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from convexdml._base.backend import Data, Floats, Indices, cast, is_sparse, to_dense
from convexdml._base.stored import loaded
from convexdml._supervision.labels import encode_labels, is_multilabel
from convexdml._supervision.relation import Relation
from convexdml.estimators._base import MetricEstimator, mapping_of
from convexdml.estimators._inputs import encoder_of
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._scaling import column_scales
from convexdml.evaluation._outcomes import (
    NEIGHBORS_OF_A_NUMBER,
    SCORE_OF,
    Vote,
    class_outcomes,
    explained,
    guessed_outcomes,
    neighbor_numbers,
    unit_of,
    vote_outcomes,
)
from convexdml.evaluation._retrieval import Retrieval
from convexdml.selection._verdict import Trial, judge

MOST_QUERIES = 3000
_CLASS_SCORES = ("knn_accuracy", "recall_at_1", "mean_average_precision")


def scoring_of(estimator: Any) -> str:
    """Return what the estimator was meant to be good at: "knn", "map" or "r2"."""
    return str(getattr(estimator, "scoring_", getattr(estimator, "scoring", "knn")))


def standardizing_factors(estimator: MetricEstimator, rows: Data) -> Floats:
    """Return what standardises the rows that `read_rows` gave."""
    return column_scales(rows, "features", encoder_of(estimator))


def compare(
    estimator: MetricEstimator, rows: Data, y: Any, gallery: Data = None, known: Any = None
) -> dict[str, Any]:
    """Judge the search of the gallery, or else of each other, by rows that `read_rows` gave.

    At most `MOST_QUERIES` rows search, so that the time grows linearly. None finds itself.
    """
    rows = cast(loaded(rows), "float64")
    if gallery is None:
        gallery, known, own = rows, y, np.arange(rows.shape[0])
    else:
        gallery = cast(loaded(gallery), "float64")
        own = _own_records(_keys(rows, y), _keys(gallery, known))
    chosen = np.sort(np.random.default_rng(0).permutation(len(own))[:MOST_QUERIES])
    y, own, scales = y[chosen], own[chosen], standardizing_factors(estimator, gallery)
    maps: dict[str, Callable[[Data], Data]] = {
        "euclidean": lambda part: part,
        "standardized": partial(scale_features, scales=scales),
        "learned": mapping_of(estimator).transform,
    }
    spaces = {}
    for name, mapped in maps.items():
        searched = mapped(gallery)
        spaces[name] = searched[chosen] if gallery is rows else mapped(rows[chosen]), searched
    main, is_learned = SCORE_OF[scoring_of(estimator)], estimator.result_ is not None
    if main == "r2":
        return judge(_number_trial(spaces, y, known, own), main, is_learned=is_learned)
    outcomes: dict[str, dict[str, Floats]] = {name: {} for name in _CLASS_SCORES}
    has_vote = main == "knn_accuracy" and not is_multilabel(known)
    vote = Vote.among(Relation(encode_labels(known)[1])) if has_vote else None
    for space, (queries, searched) in spaces.items():
        metric: Any = getattr(estimator, "similarity", None) if space == "learned" else None
        task = Retrieval(queries, y, searched, known, metric or "euclidean", own=own)
        for name, found in class_outcomes(task, _CLASS_SCORES).items():
            outcomes[name][space] = found
        if vote and vote.is_uneven:
            voted = vote_outcomes(task, vote)
            for name in ("roc_area", "brier_skill"):
                outcomes.setdefault(name, {})[space] = voted[name]
    for name, rivals in outcomes.items():
        rivals["guess"] = guessed_outcomes(task, name)
    labels = None if is_multilabel(y) else np.ravel(y)[task.rows]
    return judge(Trial(outcomes, labels, np.ones(len(task.rows))), main, is_learned=is_learned)


def _keys(rows: Data, y: Any) -> list[tuple[int, Any]]:
    """Return a hash of each record's features, with its label."""
    if is_sparse(rows):
        ordered = rows.sorted_indices()
        parts = (np.split(part, ordered.indptr[1:-1]) for part in (ordered.indices, ordered.data))
        cells = (np.r_[indices, values] for indices, values in zip(*parts, strict=True))
    else:
        cells = iter(rows)
    labels = map(tuple, np.reshape(to_dense(y), (rows.shape[0], -1)).tolist())
    return [(hash(row.tobytes()), label) for row, label in zip(cells, labels, strict=True)]


def _own_records(queries: list[Any], gallery: list[Any]) -> Indices:
    """Return the gallery row that each query is a copy of, or -1.

    In coarse data, different records are often equal. So copies count as the same record only if
    they are clearly commoner than among the gallery's own rows.
    """
    place_of, counts = {key: place for place, key in enumerate(gallery)}, Counter(gallery)
    own = np.array([place_of.get(key, -1) for key in queries])
    by_chance = np.mean([counts[key] > 1 for key in gallery])
    is_overlap = np.mean(own >= 0) >= min(2 * by_chance, (1 + by_chance) / 2)
    return own if is_overlap else np.full(len(own), -1)


def _number_trial(
    spaces: dict[str, tuple[Data, Data]], wanted: Floats, known: Floats, own: Indices
) -> Trial:
    outcomes = {
        name: explained(
            neighbor_numbers(*sides, known, NEIGHBORS_OF_A_NUMBER, own).mean(axis=1), wanted
        )
        for name, sides in spaces.items()
    }
    outcomes["guess"] = explained(float(known.mean()), wanted)
    return Trial({"r2": outcomes}, wanted, np.ones(len(wanted)), unit_of(wanted))
