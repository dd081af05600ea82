"""Which rows count as similar: those of one class, or those that share a label."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexdml._backend import Floats, Indices, to_host
from convexdml._labels import check_indicator, encode_labels, is_multilabel


@dataclass(frozen=True, eq=False)
class Relation:
    """Each row's group: its class, or with several labels a row, its set of labels."""

    groups: Indices
    label_sets: NDArray[np.bool_] | None = None

    @classmethod
    def from_labels(cls, y: Any, n_rows: int | None = None) -> "Relation":
        """Read class labels or a 0/1 indicator, which must give both kinds of pair."""
        y = to_host(y)
        if is_multilabel(y):
            sets, groups = np.unique(check_indicator(y).toarray(), axis=0, return_inverse=True)
            relation = cls(groups.ravel().astype(np.int64), sets)
        else:
            relation = cls(encode_labels(y)[1])
        if n_rows is not None and len(relation.groups) != n_rows:
            raise ValueError(f"y has {len(relation.groups)} labels, but X has {n_rows} rows.")
        if np.all(relation.n_unrelated == 0):
            cause = (
                "y has only one class" if relation.label_sets is None else "All rows share a label"
            )
            raise ValueError(f"{cause}, so there is no dissimilar pair.")
        if np.all(relation.n_related == 0):
            raise ValueError("No two rows share a class, so there is no similar pair.")
        return relation

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def n_related(self) -> Indices:
        """For each row, how many other rows are similar to it."""
        sizes = np.bincount(self.groups)
        if self.label_sets is not None:
            sizes = np.array([sizes[self._overlaps([g])[0]].sum() for g in range(len(sizes))])
        counts: Indices = np.maximum(sizes[self.groups] - 1, 0)
        return counts

    @property
    def n_unrelated(self) -> Indices:
        return len(self) - 1 - self.n_related

    def related(self, rows: Indices, columns: Indices) -> NDArray[np.bool_]:
        """Return whether each of `rows` is similar to each of `columns`. A row is to itself."""
        if self.label_sets is None:
            same: NDArray[np.bool_] = self.groups[rows, None] == self.groups[columns]
        else:
            same = self._overlaps(self.groups[rows])[:, self.groups[columns]]
            same |= rows[:, None] == columns
        return same

    def are_related(self, first: Indices, second: Indices) -> NDArray[np.bool_]:
        """Return whether each row of `first` is similar to the matching row of `second`."""
        left, right = self.groups[first], self.groups[second]
        if self.label_sets is None:
            return np.asarray(left == right)
        return np.asarray(
            (self.label_sets[left] & self.label_sets[right]).any(axis=1) | (first == second)
        )

    def balancing_weights(self) -> Floats:
        """Return row weights, of mean one, under which all classes are equally large."""
        if self.label_sets is None:
            weights = 1 / np.bincount(self.groups)[self.groups]
        else:
            indicator = self.label_sets[self.groups]
            weights = indicator @ (1 / np.maximum(indicator.sum(axis=0), 1))
        normalised: Floats = weights / weights.mean()
        return normalised

    def anchor_shares(self, weights: Floats | None = None) -> Floats:
        """Return `weights` scaled to a sum of one over the rows that can anchor a triplet."""
        has_both = (self.n_related > 0) & (self.n_unrelated > 0)
        if not has_both.any():
            raise ValueError("No row has both a similar and a dissimilar row.")
        shares = np.where(has_both, 1.0 if weights is None else weights, 0.0)
        if not shares.any():
            raise ValueError("No row of positive weight has both a similar and a dissimilar row.")
        return shares / float(shares.sum())

    def _overlaps(self, groups: Any) -> NDArray[np.bool_]:
        overlaps: NDArray[np.bool_] = self._memberships[groups] @ self._memberships.T > 0
        return overlaps

    @cached_property
    def _memberships(self) -> NDArray[np.float32]:
        return np.asarray(self.label_sets, dtype=np.float32)
