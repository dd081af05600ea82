"""The rows of one fold, and how well its held-out rows find their neighbours."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import scipy.sparse

from convexdml._base.backend import Data, Floats, Indices, is_sparse
from convexdml._base.span import Basis, find_span
from convexdml._supervision.relation import Relation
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
    vote_outcomes,
)
from convexdml.evaluation._retrieval import Retrieval
from convexdml.selection._ranges import MOST_NEIGHBORS
from convexdml.selection._row_folds import RowFold, subset
from convexdml.selection._search import Score
from convexdml.tables._encoded import Encoded
from convexdml.tables._encoder import TableEncoder


@dataclass(frozen=True, eq=False)
class Labels:
    """Which rows are similar. With `numbers` to predict, the classes are only ranges of those."""

    relation: Relation
    numbers: Floats | None = None

    def __getitem__(self, rows: Any) -> "Labels":
        numbers = None if self.numbers is None else self.numbers[rows]
        return Labels(subset(self.relation, rows), numbers)

    @property
    def n_columns(self) -> int:
        """How many numbers, classes or labels there are to predict."""
        groups, sets = self.relation.groups, self.relation.label_sets
        return (
            1 if self.numbers is not None else groups.max() + 1 if sets is None else sets.shape[1]
        )

    def standardized(self) -> Floats:
        """Return the numbers, or an indicator for each label, as standardised columns."""
        groups, sets = self.relation.groups, self.relation.label_sets
        indicators = np.eye(groups.max() + 1) if sets is None else sets
        columns = indicators[groups] if self.numbers is None else self.numbers[:, None]
        deviations = columns.std(axis=0)
        return np.asarray((columns - columns.mean(axis=0)) / np.where(deviations, deviations, 1))

    def targets(self, rows: Indices) -> Any:
        """Return the numbers of some rows, the codes of their classes, or their sets of labels."""
        groups, sets = self.relation.groups[rows], self.relation.label_sets
        if self.numbers is not None:
            return self.numbers[rows]
        return groups if sets is None else sets[groups]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The training rows and the queries of one fold."""

    train: Data
    queries: Data
    encoder: TableEncoder | None
    train_labels: Labels
    query_labels: Labels
    train_targets: Any
    query_targets: Any
    has_unseen_classes: bool
    query_weights: Floats

    @classmethod
    def of(cls, table: Encoded, labels: Labels, fold: RowFold) -> Self:
        train, queries, has_unseen_classes, query_weights = fold
        return cls(
            *table.split(train, queries),
            labels[train],
            labels[queries],
            labels.targets(train),
            labels.targets(queries),
            has_unseen_classes and labels.numbers is None,
            query_weights,
        )

    @cached_property
    def scored(self) -> Indices:
        """The queries that get an outcome: those with a relevant row to find."""
        is_findable = self.query_labels.relation.n_related > 0
        return np.flatnonzero(is_findable | (not self.has_unseen_classes))

    def scales(self, scale: str | None) -> Floats:
        return column_scales(self.train, scale, self.encoder)

    def scaled(self, scale: str | None) -> tuple[Data, Data]:
        scales = self.scales(scale)
        return scale_features(self.train, scales), scale_features(self.queries, scales)

    def narrowed(self, scale: str | None) -> tuple[Data, Data, Basis | None]:
        """Return the scaled rows, and wide ones in a basis of the searched rows' span.

        What a query has outside that span adds the same to all its squared distances.
        """
        train, queries = self.scaled(scale)
        if train.shape[0] >= train.shape[1]:
            return train, queries, None
        stack = partial(scipy.sparse.vstack, format="csr") if is_sparse(train) else np.vstack
        span = find_span(stack([train, queries]) if self.has_unseen_classes else train)
        if span is None:
            return train, queries, None
        return span.coordinates[: train.shape[0]], span.basis.project(queries), span.basis

    def weights(self, balanced: bool) -> Floats:
        """Return the weight of each outcome, with a mean of one."""
        weights = self.query_weights[self.scored]
        if balanced and not self.has_unseen_classes:
            weights = self.query_labels.relation.balancing_weights()
        return np.asarray(weights / weights.mean())

    def score(
        self, train: Data, queries: Data, scoring: str, balanced: bool, *, has_kernel: bool = False
    ) -> Score:
        """Score the mapped queries among the mapped training rows, or among each other."""
        name, weights = SCORE_OF[scoring], self.weights(balanced)
        if scoring == "r2":
            numbers = neighbor_numbers(queries, train, self.train_targets, MOST_NEIGHBORS)
            items = explained(numbers[:, :NEIGHBORS_OF_A_NUMBER].mean(axis=1), self.query_targets)
            outcomes = {name: items, "numbers": numbers}
        elif scoring == "map":
            outcomes = class_outcomes(self._task(train, queries), [name])
            items = outcomes[name]
        else:
            outcomes = vote_outcomes(self._task(train, queries), self._vote, has_kernel=has_kernel)
            items = outcomes.pop("quality")
        # The voters were thinned like the queries, so the choice must not undo that for one side.
        items = weights * items if balanced else items
        return Score(float(np.mean(weights * outcomes[name])), items, outcomes)

    def guessed(self, name: str) -> Floats:
        """Return the outcomes of an answer that ignores the query."""
        if name == "r2":
            return explained(self.train_targets.mean(), self.query_targets)
        blank = (np.zeros((len(each), 1)) for each in (self.train_targets, self.query_targets))
        return guessed_outcomes(self._task(*blank), name)

    def _task(self, train: Data, queries: Data) -> Retrieval:
        if self.has_unseen_classes:
            return Retrieval(queries, self.query_targets, None, None, "euclidean")
        return Retrieval(queries, self.query_targets, train, self.train_targets, "euclidean")

    @cached_property
    def _vote(self) -> Vote:
        searched = self.query_labels if self.has_unseen_classes else self.train_labels
        return Vote.among(searched.relation)
