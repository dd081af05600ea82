"""Reading a column of classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexdml._supervision.measurements import warn_of_measurement
from convexdml.tables._numbers import MISSING_MARKS, as_numbers
from convexdml.tables._readers.table import Column, InputError, as_text, listing

# Among numbers these mark a gap, but as labels they are ordinary classes.
_MISSING_LABELS = MISSING_MARKS - {"none", "-", "--", ".", "missing"}
# A spelling this many times rarer than a look-alike is a typo. "a" and "A" can both be classes.
_TYPO_RATIO = 4


def plain_text(column: Column) -> Column:
    """Return the cells as text in which 7, +7 and 7.0 are alike, as are composed accents."""
    text = as_text(column).str.replace(r"^\+?(-?[0-9]+)(?:[.,]0+)?$", r"\1", regex=True)
    return text.str.normalize("NFC")


def read_labels(column: Column, notes: list[str], kept: Sequence[str]) -> NDArray[np.object_]:
    """Return each row's class, with None for a missing one. Those in `kept` are classes."""
    # Millions of rows have few spellings, so only those become Python strings.
    codes, spellings = pd.factorize(plain_text(column))
    text = spellings.to_list()
    counts = Counter(dict(zip(text, np.bincount(codes).tolist(), strict=True)))
    missing = {label for label in counts if _is_missing(label) and label not in kept}
    labels = _merge_typos({k: n for k, n in counts.most_common() if k not in missing}, notes)
    classes: dict[str, Any] = dict(labels)
    if all(map(_is_whole, labels.values())):
        classes = {spelling: int(float(label)) for spelling, label in labels.items()}
    return np.array([classes.get(label) for label in text], dtype=object)[codes]


def read_categories(column: Column) -> Column:
    """Return a feature's categories as text, in which a gap is missing."""
    text = plain_text(column)
    return text.mask(text.isin([label for label in text.unique() if _is_missing(label)]))


def check_classes(labels: NDArray[Any], name: str) -> None:
    """Raise unless the labels give both similar and dissimilar rows."""
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) < 2:
        raise InputError(
            f"The label {name!r} has only the class {listing(classes.tolist())}. "
            "Two or more are needed."
        )
    is_measurement = pd.Series(classes).astype(str).str.fullmatch(r"-?[0-9]*[.,][0-9]+").any()
    if counts.max() == 1 or (is_measurement and 2 * (counts == 1).sum() > len(classes) > 10):
        raise InputError(
            f"The label {name!r} has {len(classes):,} different values in {len(labels):,} rows, "
            "so it is an id or a measurement, as in a regression. Give --label a column of "
            "classes, or name a number to predict with --target."
        )


def warn_of_written_measurement(labels: NDArray[Any]) -> None:
    """Warn as an estimator does of a measurement. It would take 12.99 or $1,200 for a name."""
    classes, sizes = np.unique(labels, return_counts=True)
    values = as_numbers(pd.Series(classes))
    if np.isfinite(values).all():
        warn_of_measurement(labels, values, sizes, stacklevel=1)


def _is_missing(label: str) -> bool:
    # No program writes a gap as Na, Nan or Null, which are sodium and names.
    return label.lower() in _MISSING_LABELS and not (label.isalpha() and label.istitle())


def _is_whole(label: str) -> bool:
    # numpy.savetxt writes the class 1 as 1.000000000000000000e+00, but 01 and 1e5 are names.
    if not re.fullmatch(r"0|-?[1-9][0-9]*|[-+]?[0-9]+\.?[0-9]*[eE]\+[0-9]+", label):
        return False
    return float(label).is_integer() and abs(float(label)) < 2**53


def _merge_typos(counts: dict[str, int], notes: list[str]) -> dict[str, str]:
    """Map each spelling to its class. `counts` has the commonest first."""
    commonest: dict[str, str] = {}
    classes, merged, apart = {}, [], []
    for label, count in counts.items():
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        usual = commonest.setdefault(key, label)
        classes[label] = usual if count * _TYPO_RATIO <= counts[usual] else label
        if classes[label] != label:
            merged.append(f"{label} as {usual}")
        elif usual != label:
            apart.append(f"{label} and {usual}")
    if merged:
        notes.append(f"Rare spellings of a class were read as the usual one: {listing(merged)}.")
    if apart:
        notes.append(f"Labels that look alike were kept as separate classes: {listing(apart)}.")
    return classes
