"""Finding a table's labels, and reading them as classes or as numbers."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexdml._supervision.measurements import is_measurement
from convexdml.tables._levels import Levels
from convexdml.tables._numbers import Numbers
from convexdml.tables._readers.formats import read_table
from convexdml.tables._readers.table import Column, InputError, ReadOptions, Table, listing


def find_labels(table: Table, label: str | None, option: str) -> "Column | None":
    """Return the labels under their name, from a column or else from a file of one column."""
    if label is None:
        return None
    if table.named(label) is not None or not Path(label).is_file():
        return table.cells[table.find(label, option)]
    cells = read_table(Path(label), ReadOptions(separator="\t", header=0)).cells
    # A name occurs once, and a class more often.
    labels = table.column_from(Path(label), cells, "label", lambda c: cells.eq(c).sum().sum() == 1)
    return labels.rename(label)


def is_number(labels: Column, is_target: bool | None, notes: list[str]) -> bool:
    """Tell whether labels are a number to predict. If nobody said so, they must be measured."""
    if is_target is False:
        return False
    found = Numbers.scan(labels.to_frame())
    known, n_words = found.values[np.isfinite(found.values)], int(found.is_word.sum())
    if is_target:
        if n_words >= len(known):
            notes.append(f"The target {labels.name!r} is text, so its values are taken as classes.")
        return n_words < len(known)
    is_coded = found.is_padded[0] or isinstance(labels.dtype, pd.CategoricalDtype)
    if is_coded or n_words >= 0.05 * len(known) or not is_measurement(known):
        return False
    notes.append(f"{labels.name!r} is a measurement, so it is fitted as a number.")
    return True


def read_target(labels: Column, table: Table, mark: str, *, takes_words: bool) -> NDArray[Any]:
    """Return the numbers to predict, with NaN for a gap. The features have the decimal `mark`."""
    found = Numbers.scan(frame := labels.to_frame())
    found.settle(frame, [0], table.decimal, [mark])
    found.unit(frame, 0)
    if (is_wrong := (found.is_word | np.isinf(found.values))[:, 0]).any() and not takes_words:
        raise InputError(
            f"Row {labels.index[is_wrong][0]}, column {labels.name!r}: the target "
            f"{labels[is_wrong].iloc[0]!r} is not a finite number. --missing impute leaves out the "
            f"{is_wrong.sum():,} such row(s)."
        )
    return np.where(is_wrong, np.nan, found.values[:, 0])


def read_classes(
    labels: Column, notes: list[str], kept: Sequence[str], *, takes_na: bool
) -> NDArray[Any]:
    """Return each row's class, with None for a missing one. Those in `kept` are classes."""
    levels = Levels.of(labels)
    usual = levels.usual_spellings(kept)
    classes: dict[str, Any] = {spelling: level for spelling, level in usual.items() if level}
    are_codes = all(re.fullmatch("[A-Z]{2,5}", level) for level in classes.values())
    if usual.get("NA") == "" and are_codes and not takes_na:
        raise InputError(
            f"Column {labels.name!r}: among such codes, 'NA' may be a class or a gap. If it is a "
            "class, add --keep-label 'NA'. If not, add --missing impute."
        )
    if merged := [f"{given} as {level}" for given, level in classes.items() if given != level]:
        notes.append(f"Rare spellings of a class were read as the usual one: {listing(merged)}.")
    if all(map(_is_whole, classes.values())):
        classes = {spelling: int(float(level)) for spelling, level in classes.items()}
    return np.array([classes.get(spelling) for spelling in levels.spellings], object)[levels.codes]


def check_classes(labels: NDArray[Any], name: str) -> None:
    """Raise unless the labels give both similar and dissimilar rows."""
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) < 2:
        raise InputError(
            f"The label {name!r} has only the class {listing(classes.tolist())}. "
            "Two or more are needed."
        )
    if counts.max() == 1:
        raise InputError(
            f"The label {name!r} differs in each of the {len(labels):,} rows, so it is an id or a "
            "measurement. Give --label a column of classes, or name a number with --target."
        )


def _is_whole(label: str) -> bool:
    # numpy.savetxt writes the class 1 as 1.000000000000000000e+00, but 01 and 1e5 are names.
    if not re.fullmatch(r"(0|-?[1-9][0-9]*)(\.0+)?|[-+]?[0-9]+\.?[0-9]*[eE]\+[0-9]+", label):
        return False
    return float(label).is_integer() and abs(float(label)) < 2**53
