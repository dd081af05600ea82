"""From a table with categories and gaps to rows of numbers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder

from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.memory import require_memory
from convexdml._base.warning_filters import holding_filters
from convexdml._pickles import stable_path
from convexdml.estimators._cells import CATEGORY, NUMBER, Cells, holds_only_numbers
from convexdml.estimators._scaling import feature_scales

_MOST_LEVELS = 100
_ROWS_FOR_MEDIANS = 20_000


@stable_path
@dataclass(frozen=True, eq=False)
class Encoding:
    """The numbers with medians in their gaps, a flag for each of those `with_gaps`, and one-hots.

    `roles` has an entry for each of the table's columns, `medians` and `with_gaps` one for each
    number, and `levels` one for each category. A level that is not listed is all zeros.
    """

    roles: list[str]
    medians: Floats
    with_gaps: Any
    levels: list[list[str]]

    def __post_init__(self) -> None:
        shape = (self.roles.count(NUMBER),)
        is_sound = (
            self.medians.shape == self.with_gaps.shape == shape and self.with_gaps.dtype == bool
        )
        if not (is_sound and len(self.levels) == self.roles.count(CATEGORY)):
            raise ValueError("the parts of an encoding do not fit together")

    @classmethod
    @holding_filters()
    def fit(cls, cells: Cells, roles: list[str]) -> Self:
        n_rows = len(cells.numbers)
        least = int(np.clip(n_rows // 200, 2, 10))
        levels = []
        if cells.words.size:
            encoder = OneHotEncoder(min_frequency=least, max_categories=_MOST_LEVELS + 1)
            encoder.fit(cells.words)
            for found, rare in zip(
                encoder.categories_, encoder.infrequent_categories_, strict=True
            ):
                levels.append(sorted(set(found) - set(() if rare is None else rare)))
        sample = pd.DataFrame(cells.numbers[:: 1 + n_rows // _ROWS_FOR_MEDIANS])
        medians = sample.loc[:, sample.notna().any()].median().reindex(sample.columns, fill_value=0)
        return cls(
            roles, medians.to_numpy(float), np.isnan(cells.numbers).sum(axis=0) >= least, levels
        )

    @property
    def owners(self) -> Indices:
        """The table's column that each encoded one comes from."""
        numbers, words = (np.flatnonzero(np.array(self.roles) == r) for r in (NUMBER, CATEGORY))
        counts = np.array([len(levels) for levels in self.levels], dtype=int)
        return np.concatenate([numbers, numbers[self.with_gaps], np.repeat(words, counts)])

    @property
    def keeps_columns(self) -> bool:
        """Whether it only fills gaps, so that a linear metric is a matrix on the table itself."""
        return len(self.medians) == len(self.roles) and not self.with_gaps.any()

    def applies_to(self, X: Any) -> bool:
        return not self.keeps_columns or (isinstance(X, pd.DataFrame) and not holds_only_numbers(X))

    @holding_filters()
    def encode(self, cells: Cells) -> Floats:
        size = 2 * len(cells.numbers) * len(self.owners)
        require_memory(size, "The encoded table", "Use fewer rows or columns.")
        is_gap = np.isnan(cells.numbers)
        parts = [np.where(is_gap, self.medians, cells.numbers), is_gap[:, self.with_gaps]]
        if used := [place for place, levels in enumerate(self.levels) if levels]:
            categories = [self.levels[place] for place in used]
            encoder = OneHotEncoder(categories=categories, handle_unknown="ignore", dtype=bool)
            words = cells.words[:, used]
            parts.append(encoder.fit(words[:1]).transform(words).toarray())
        return np.ascontiguousarray(np.hstack(parts), dtype=np.float64)


def column_scales(X: Data, scale: str | None, encoding: Encoding | None) -> Floats:
    """Return `feature_scales`, but leave indicators alone: a rare one would become huge."""
    scales = feature_scales(X, scale)
    if encoding is not None:
        scales[len(encoding.medians) :] = 1.0
    return scales


def encoding_of(estimator: Any) -> Encoding | None:
    """Return how a fitted estimator reads a table, if it was fitted to one."""
    return getattr(estimator, "_encoding", None)
