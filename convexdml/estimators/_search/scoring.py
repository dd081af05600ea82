"""The rows of one fold, and how well its held-out rows find their neighbours."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from convexdml._base.backend import Data, Floats, is_sparse
from convexdml._base.span import find_span
from convexdml._supervision.relation import Relation
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._scaling import feature_scales
from convexdml.estimators._search.folds import Fold, subset
from convexdml.evaluation import knn_accuracy
from convexdml.evaluation._ranking import average_precisions
from convexdml.evaluation._retrieval import Retrieval
from convexdml.evaluation._votes import neighbor_means, vote_shares

_NEIGHBORS_OF_A_NUMBER = 10


class Score(NamedTuple):
    """A fold's score as it is reported, and each query's part in the choice.

    For classes, those parts average over several sizes of the vote and share a tied one, so that
    they are less noisy than the accuracy.
    """

    value: float
    evidence: Floats


@dataclass(frozen=True, eq=False)
class Labels:
    """Which rows are similar. With `numbers` to predict, the classes are only ranges of those."""

    relation: Relation
    numbers: Floats | None = None

    def __getitem__(self, rows: Any) -> "Labels":
        numbers = None if self.numbers is None else self.numbers[rows]
        return Labels(subset(self.relation, rows), numbers)


@dataclass(frozen=True, eq=False)
class Part:
    """The training rows and the queries of one fold."""

    train: Data
    queries: Data
    train_labels: Labels
    query_labels: Labels
    train_classes: Any
    query_classes: Any
    has_unseen_classes: bool

    @classmethod
    def of(cls, X: Data, labels: Labels, fold: Fold) -> Self:
        relation, (train, queries, has_unseen_classes) = labels.relation, fold
        sets = relation.label_sets
        classes = relation.groups if sets is None else sets[relation.groups]
        return cls(
            X[train],
            X[queries],
            labels[train],
            labels[queries],
            classes[train],
            classes[queries],
            has_unseen_classes and labels.numbers is None,
        )

    def scaled(self, scale: str | None) -> tuple[Data, Data]:
        scales = feature_scales(self.train, scale)
        return scale_features(self.train, scales), scale_features(self.queries, scales)

    def narrowed(self, scale: str | None) -> tuple[Data, Data]:
        """Return the scaled rows, and wide ones in the coordinates of the searched rows' span.

        What a query has outside that span adds the same to all its squared distances.
        """
        train, queries = self.scaled(scale)
        if train.shape[0] >= train.shape[1]:
            return train, queries
        stack = partial(scipy.sparse.vstack, format="csr") if is_sparse(train) else np.vstack
        span = find_span(stack([train, queries]) if self.has_unseen_classes else train)
        if span is None:
            return train, queries
        return span.coordinates[: train.shape[0]], span.basis.project(queries)

    def score(self, train: Data, queries: Data, scoring: str, balanced: bool) -> Score:
        """Score the mapped queries among the mapped training rows, or among each other."""
        known, wanted = self.train_labels.numbers, self.query_labels.numbers
        if known is not None and wanted is not None:
            errors = (neighbor_means(queries, train, known, _NEIGHBORS_OF_A_NUMBER) - wanted) ** 2
            explained = 1 - errors / (wanted.var() or known.var() or 1.0)
            return Score(float(explained.mean()), explained)
        gallery: tuple[Any, Any] = (
            (None, None) if self.has_unseen_classes else (train, self.train_classes)
        )
        task = Retrieval(queries, self.query_classes, *gallery, "euclidean")
        weights = np.ones(queries.shape[0])
        if balanced and not self.has_unseen_classes:
            weights = self.query_labels.relation.balancing_weights()
            weights /= weights.mean()
        if scoring == "map":
            evidence = np.concatenate(
                [weights[b.rows] * average_precisions(b) for b in task.blocks()]
            )
            return Score(float(evidence.mean()), evidence)
        searched = (self.query_labels if self.has_unseen_classes else self.train_labels).relation
        n_classmates = np.median(searched.n_related)
        # A class of one or two rows could hardly win a vote of three.
        size, sizes = (3, (1, 3, 5)) if n_classmates >= 2 else (1, (1,))
        evidence = np.concatenate(
            [weights[block.rows] * vote_shares(task, block, sizes) for block in task.blocks()]
        )
        value = 0.0
        for weight in np.unique(weights):
            some = np.flatnonzero(weights == weight)
            accuracy = knn_accuracy(
                queries[some], self.query_classes[some], *gallery, n_neighbors=size
            )
            value += weight * len(some) * accuracy
        return Score(float(value / weights.sum()), evidence)
