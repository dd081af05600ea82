"""From --method and --set to an estimator, and its fit."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from convexdml import estimators
from convexdml.cli._inputs import Source
from convexdml.cli._terminal import complain
from convexdml.cli.readers import InputError, Tuples
from convexdml.tables._encoded import Encoded

_PAIR_METHODS = ("mdml", "itml", "ldml", "mmc", "sdml", "onlinereg", "gmml", "kissme")
_NOT_SETTABLE = {"device", "preprocessor", "random_state", "verbose", "warm_start"}


def make_estimator(
    source: Source, method: str, settings: Sequence[str], seed: int, device: str
) -> Any:
    """Return the unfitted estimator for labels, pairs or triplets."""
    learner = _learner_class(source, method)(random_state=seed)
    if source.triplets:
        learner.set_params(weight="cv")
    parameters = learner.get_params()
    if "device" in parameters:
        learner.set_params(device=device)
    elif device != "cpu":
        raise InputError(f"--method {method} is a formula, and runs only with --device cpu.")
    settable = sorted(parameters.keys() - _NOT_SETTABLE)
    for setting in settings:
        name, equals, text = setting.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or name not in settable:
            raise InputError(
                f"--set {setting!r}: give NAME=VALUE, where for {type(learner).__name__} the name "
                f"is one of {', '.join(settable)}. --method chooses another estimator."
            )
        learner.set_params(**{name: _value_of(text.strip())})
    return estimators.PairClassifier(estimator=learner) if source.pairs else learner


def match_unlabeled(estimator: Any, y: Any) -> None:
    """Give `unlabeled` the type of the labels, among which -1 may be text."""
    marker = getattr(estimator, "unlabeled", None)
    if marker is None or y is None:
        return
    found = [label for label in set(y.tolist()) if label in (marker, str(marker))]
    if found:
        estimator.set_params(unlabeled=found[0])
    else:
        complain(f"Warning: No row has the label {marker!r}, so none is unlabeled.")


def tolerance_of(estimator: Any) -> float:
    """Return the gap that the estimator was asked to reach."""
    learner = getattr(estimator, "estimator", None) or estimator
    return float(getattr(learner, "tol", estimators.MDML().tol))


def _learner_class(source: Source, method: str) -> Any:
    if source.triplets:
        if method != "auto":
            raise InputError("Triplets have one method. Leave out --method.")
        return estimators.TripletClassifier
    if source.pairs and method not in ("auto", *_PAIR_METHODS):
        raise InputError(f"--method {method} needs labels. Pairs take {', '.join(_PAIR_METHODS)}.")
    if method == "auto":
        return estimators.MetricLearnerCV
    return next(getattr(estimators, name) for name in estimators.__all__ if name.lower() == method)


def fit_on(
    estimator: Any, table: Encoded, y: Any, tuples: Tuples | None = None, groups: Any = None
) -> Any:
    """Fit on labelled rows, or else on their pairs or triplets."""
    if tuples is not None:
        return estimator.set_params(preprocessor=table.rows).fit(tuples.indices, tuples.signs)
    # What the labels are has been settled, so the estimator must not ask again.
    y = y if getattr(estimator, "scoring", None) == "r2" else pd.Categorical(y)
    if isinstance(estimator, estimators.MetricLearnerCV):
        return estimator.fit(table, y, groups)
    return estimator.fit(table, y)


def _value_of(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"none": None, "true": True, "false": False}.get(text.lower(), text)
