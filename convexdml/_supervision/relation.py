"""Which rows count as similar: those of one class, or those that share a label."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexdml._base.backend import Backend, Floats, Indices, blocks, to_host
from convexdml._base.fingerprint import StoredForm, stored_form
from convexdml._supervision.bits import Bits, count_bits, pack
from convexdml._supervision.labels import check_indicator, encode_labels, is_multilabel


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
            indicator = check_indicator(y).toarray()
            # As one string of bytes, a row sorts many times faster than label by label.
            bits = pack(indicator)
            keys = bits.view(f"V{8 * bits.shape[1]}").ravel()
            _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
            relation = cls(groups.astype(np.int64), indicator[first])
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Older pickles also hold cached values, in forms that have changed since.
        vars(self).update(groups=state["groups"], label_sets=state["label_sets"])

    def _stored_form(self) -> StoredForm:
        return stored_form("Relation", self, "groups", "label_sets")

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def n_related(self) -> Indices:
        """For each row, how many other rows are similar to it."""
        sizes = np.bincount(self.groups)
        if self.label_sets is not None:
            parts = self.similar_rows(np.arange(len(sizes)))
            sizes = np.concatenate([count_bits(bits) for _, bits in parts])
        counts: Indices = np.maximum(sizes[self.groups] - 1, 0)
        return counts

    @property
    def n_unrelated(self) -> Indices:
        return len(self) - 1 - self.n_related

    @property
    def is_anchor(self) -> NDArray[np.bool_]:
        """For each row, whether it has both a similar and a dissimilar row."""
        return (self.n_related > 0) & (self.n_unrelated > 0)

    def related(self, rows: Indices, columns: Indices | slice) -> NDArray[np.bool_]:
        """Return whether each of `rows` is similar to each of `columns`. A row is to itself."""
        if self.label_sets is None:
            return np.asarray(self.groups[rows, None] == self.groups[columns])
        bits = np.concatenate([bits for _, bits in self.similar_rows(self.groups[rows])])
        same = np.unpackbits(bits.view(np.uint8), axis=1, count=len(self)).view(bool)
        same[np.arange(len(rows)), rows] = True
        return same[:, columns]

    def are_related(self, first: Indices, second: Indices) -> NDArray[np.bool_]:
        """Return whether each row of `first` is similar to the matching row of `second`."""
        left, right = self.groups[first], self.groups[second]
        if self.label_sets is None:
            return np.asarray(left == right)
        return np.asarray(
            (self.label_sets[left] & self.label_sets[right]).any(axis=1) | (first == second)
        )

    @cached_property
    def label_bits(self) -> Bits:
        """Each group's set of labels. It has no columns if the groups are classes."""
        return pack(np.zeros((0, 0), dtype=bool) if self.label_sets is None else self.label_sets)

    def similar_rows(self, groups: Indices) -> Iterator[tuple[slice, Bits]]:
        """Yield blocks of `groups`, with a bit for each row that shares a label with the group."""
        assert self.label_sets is not None
        rows_of_label = self._rows_of_label
        n_words = rows_of_label.shape[1]
        for block in blocks(len(groups), 4 * Backend().cache_block // n_words):
            places, labels = np.nonzero(self.label_sets[groups[block]])
            ranks = np.arange(len(places)) - np.searchsorted(places, places)
            bits = np.zeros((block.stop - block.start, n_words), dtype=np.uint64)
            # All groups take their first label at once, then their second, and so on.
            for rank in range(ranks.max(initial=-1) + 1):
                chosen = ranks == rank
                bits[places[chosen]] |= rows_of_label[labels[chosen]]
            yield block, bits

    def similar_weight(self, weights: Floats) -> float:
        """Return the sum of ``weights[i] weights[j]`` over the similar (i, j), i = j included."""
        if self.label_sets is None:
            return float(np.sum(np.bincount(self.groups, weights) ** 2))
        rows = np.arange(len(self))
        parts = blocks(len(self), Backend().cache_block * 4 // len(self))
        return sum(float(weights[p] @ self.related(rows[p], rows) @ weights) for p in parts)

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
        if not self.is_anchor.any():
            raise ValueError("No row has both a similar and a dissimilar row.")
        shares = np.where(self.is_anchor, 1.0 if weights is None else weights, 0.0)
        if not shares.any():
            raise ValueError("No row of positive weight has both a similar and a dissimilar row.")
        return shares / float(shares.sum())

    @cached_property
    def _rows_of_label(self) -> Bits:
        assert self.label_sets is not None
        return pack(self.label_sets[self.groups].T)
