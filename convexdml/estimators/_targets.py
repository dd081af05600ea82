"""Reading y in a fit."""

from typing import Any

import numpy as np
import pandas as pd

from convexdml._base.backend import Data, Floats, Indices, fetch
from convexdml._base.validation import check_choice
from convexdml._supervision.labels import (
    check_indicator,
    encode_kept,
    is_missing,
    is_multilabel,
    label_array,
)
from convexdml._supervision.measurements import is_measurement, refuse_measurement
from convexdml._supervision.relation import Relation
from convexdml.tables._numbers import Numbers


def labeled_rows(
    X: Data, y: Any, unlabeled: Any, *, for_classifier: bool = False, are_classes: bool = False
) -> tuple[Indices, Any]:
    """Return the positions of the rows that have a label, and those labels as an array."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    given, y = y, fetch(y)
    if is_multilabel(y):
        labels = check_indicator(y).toarray()
        kept = np.ones(len(labels), dtype=bool)
    else:
        labels = np.ravel(label_array(y))
        kept = ~marks_unlabeled(labels, unlabeled)
    if len(labels) != X.shape[0]:
        raise ValueError(f"y has {len(labels)} labels, but X has {X.shape[0]} rows.")
    if not kept.any():
        raise ValueError(f"Every row is unlabeled: its label is missing, NaN or {unlabeled!r}.")
    if labels.ndim == 1:
        classes, codes = encode_kept(labels, kept)
        if for_classifier and classes.dtype.kind == "f" and np.any(classes != np.round(classes)):
            # These are scikit-learn's words, on which its checks insist.
            raise ValueError(
                "Unknown label type: continuous. y looks like the target of a regression, and a "
                "classifier needs classes. Cut it into ranges first, as pandas.qcut does."
            )
        if not are_classes:
            refuse_measurement(given, classes, np.bincount(codes))
    return np.flatnonzero(kept), labels[kept]


def numbered_rows(X: Data, y: Any, unlabeled: Any) -> tuple[Indices, Floats]:
    """Return the positions of the rows that have a number to predict, and those numbers."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    given = np.asarray(fetch(y))
    if given.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise ValueError(f"y must be one number for each of {X.shape[0]} rows, not {given.shape}.")
    kept = np.flatnonzero(~marks_unlabeled(given.ravel(), unlabeled))
    found = Numbers.scan(frame := pd.DataFrame({"y": given.ravel()[kept]}, kept))
    found.settle(frame, [0], None, [""])
    found.unit(frame, 0)
    if (is_wrong := (found.is_word | np.isinf(found.values))[:, 0]).any():
        row = kept[is_wrong.argmax()]
        raise ValueError(f"scoring='r2' predicts a number, but y[{row}] is {given.flat[row]!s}.")
    is_known = ~np.isnan(found.values[:, 0])
    kept, numbers = kept[is_known], found.values[is_known, 0]
    if len(np.unique(numbers)) < 2 or len(numbers) < 4:
        raise ValueError(f"y must vary, over at least 4 rows. It has {len(numbers)} sample(s).")
    return kept, numbers


def measures(y: Any, unlabeled: Any) -> bool:
    """Tell whether y is a measurement. Categories, and plain numbers as text, are classes."""
    is_declared = str(getattr(y, "dtype", "")).lower().startswith("categor")
    if y is None or is_declared or is_multilabel(y := fetch(y)):
        return False
    given = np.ravel(label_array(y))
    labels = pd.Series(given[~marks_unlabeled(given, unlabeled)]).infer_objects()
    if labels.empty or labels.dtype.kind not in "iufO":
        return False
    found = Numbers.scan(labels.to_frame())
    is_text = isinstance(labels.iloc[0], str)
    if found.is_word.any() or found.is_padded[0] or (is_text and _are_plain(given)):
        return False
    return is_measurement(found.values[np.isfinite(found.values)])


def _are_plain(labels: Any) -> bool:
    """Tell whether text is all numbers as Python writes them, and so was made text on purpose."""
    return bool(pd.to_numeric(pd.Series(labels), errors="coerce").notna().all())


def is_balanced(class_weight: Any) -> bool:
    """Return whether classes are to count equally."""
    check_choice(class_weight, "class_weight", (None, "balanced"))
    return class_weight is not None


def row_weights(y: Any, class_weight: Any) -> Floats | None:
    """Return each row's weight under `class_weight`, or None if all are equal."""
    return Relation.from_labels(y).balancing_weights() if is_balanced(class_weight) else None


def marks_unlabeled(labels: Any, marker: Any) -> Any:
    """Return whether each label is missing, or is the `marker` of a row that has no class."""
    is_gap = pd.isna(labels)
    if labels.dtype.kind in "OU":
        is_gap |= pd.Series(labels, dtype=object).isin(["", "?"]).to_numpy()
    if marker is None:
        return is_gap
    if is_missing(marker):
        return is_gap | np.fromiter(map(is_missing, labels.tolist()), dtype=bool)
    return is_gap | np.fromiter((not is_missing(v) and v == marker for v in labels.tolist()), bool)
