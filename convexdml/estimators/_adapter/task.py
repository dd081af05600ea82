"""The convex problem that an adapter solves on some judgements."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse
from sklearn.preprocessing import normalize

from convexdml._base.backend import Backend, Floats, Indices, blocks
from convexdml._base.memory import require_memory
from convexdml._kernels.gallery import Metric as Similarity
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._supervision.judgements import Judgements
from convexdml._terms.softmax import SoftmaxTerm
from convexdml._terms.term import Term
from convexdml.comparisons import Distances
from convexdml.estimators._mapping import Mapping
from convexdml.estimators._memory_estimate import check_memory
from convexdml.losses import Linear
from convexdml.regularizers import CVND

Side = Literal["both", "query"]

_REST = CVND(1.0).rest_value
# On rows that are this much longer, CVND rests at the frozen metric.
ROW_SCALE = _REST**-0.5
# These are for queries and documents of unit variance, and were chosen on training queries.
_INVERSE_TEMPERATURE = {"distance": 12.0, "similarity": 32.0}
_PULL = {"distance": 1.5e-3, "similarity": 1e-3}
_ROWS_AT_A_TIME = 2**13
# A copy of a query is within this share of the variance. Two random rows are 2 apart.
_COPY = 0.1


def prepare(rows: Any, is_unit: bool) -> Floats:
    """Return float64 rows as the map takes them: of unit length, or as they are."""
    rows = np.asarray(rows, dtype=np.float64)
    return np.asarray(normalize(rows)) if is_unit else rows


def apply(matrix: Floats, rows: Any, is_unit: bool) -> Any:
    """Return ``prepare(rows) @ matrix.T`` in the rows' own precision, a block at a time."""
    matrix, mapped = matrix.astype(rows.dtype), np.empty((len(rows), len(matrix)), rows.dtype)
    for block in blocks(len(rows), _ROWS_AT_A_TIME):
        mapped[block] = (normalize(rows[block]) if is_unit else rows[block]) @ matrix.T
    return mapped


@dataclass(frozen=True, eq=False)
class Task:
    """Some judgements, with the embeddings of all queries and documents.

    `order` lists the judged queries at random, but with those that share a document together.
    `base` is the frozen search that the map starts from, and that M = I gives.
    """

    queries: Any
    documents: Any
    judgements: Judgements
    order: Indices
    side: Side
    max_candidates: int | None
    normalize: bool
    base: Similarity

    def on(self, judgements: Judgements, order: Indices) -> Self:
        """Return the task of these queries, without the documents that the corpus lacks."""
        known = judgements.of_queries(order).known
        return replace(self, judgements=known, order=order[np.isin(order, known.queries)])

    @property
    def is_unit(self) -> bool:
        """Whether rows are scaled to unit length before the map."""
        return self.base == "cosine"

    @property
    def score(self) -> Literal["distance", "similarity"]:
        return "distance" if self.side == "both" and self.base != "inner" else "similarity"

    @property
    def search(self) -> Similarity:
        """How the mapped rows are compared."""
        if self.side == "query":
            return self.base
        if self.normalize:
            return "cosine"
        return "inner" if self.base == "inner" else "euclidean"

    @cached_property
    def rows(self) -> Floats:
        """The rows of the problem: the judged queries, then the judged documents."""
        sides = self.queries[self._query_numbers], self.documents[self._document_numbers]
        return np.vstack([ROW_SCALE * prepare(rows, self.is_unit) for rows in sides])

    @cached_property
    def softmax_terms(self) -> list[SoftmaxTerm]:
        """One term for each batch of queries, whose candidates are the documents judged in it.

        Documents that nobody judged are no candidates: the map would learn to rank them low.
        """
        n_batches = math.ceil(len(self._document_numbers) / (self.max_candidates or math.inf))
        batches = np.array_split(self.order, np.clip(n_batches, 1, len(self.order)))
        terms = []
        for judged in map(self.judgements.of_queries, batches):
            (anchors, rows), (candidates, columns) = (
                np.unique(ends, return_inverse=True)
                for ends in self._rows_of(judged.queries, judged.documents).T
            )
            term = SoftmaxTerm(
                self._or_copies(anchors, candidates),
                candidates,
                scipy.sparse.csr_array((judged.grades, (rows, columns))),
                score=self.score,
                weight=1 / len(self.order),
                scale=_INVERSE_TEMPERATURE[self.score] / self._variance,
            )
            terms.append(term)
        return terms

    @cached_property
    def pull(self) -> Term | None:
        """A linear term that shrinks the directions in which a score varies for no reason.

        A distance varies with the difference of a query and its answer. A similarity varies with
        the document alone, which the differences of documents measure.
        """
        relevant = self.judgements.relevant
        pairs = self._rows_of(relevant.queries, relevant.documents)
        if self.score == "similarity":
            shuffled = np.random.default_rng(0).permutation(np.unique(pairs[:, 1]))
            pairs = np.concatenate([np.c_[shuffled, np.roll(shuffled, k)] for k in (1, 2, 3, 4)])
        total = sum(
            np.sum(np.subtract(*self.rows[pairs[block].T]) ** 2)
            for block in blocks(len(pairs), _ROWS_AT_A_TIME)
        )
        if total == 0:
            return None
        # In the mean direction, the term's slope is then the constant. Few pairs span few
        # directions, and must not weigh more in each of those.
        n_directions = min(len(self.order), self.rows.shape[1])
        weight = _PULL[self.score] * n_directions / (_REST * total)
        return Term(Distances(pairs), Linear(), weight=weight)

    @property
    def scope(self) -> str:
        """Which candidates a certificate covers, as a sentence."""
        most = max(term.comparisons.shape[1] for term in self.softmax_terms)
        covers = f"The problem covers {len(self.order):,} queries, each against"
        judged = f"the {len(self._document_numbers):,} judged documents"
        if len(self.softmax_terms) == 1:
            return f"{covers} {judged}."
        return f"{covers} those of its batch: at most {most:,} of {judged} (see max_candidates)."

    def check_memory(self, backend: Backend) -> None:
        """Raise a MemoryError if the problem, or the mapped corpus, will not fit."""
        n_rows = len(self.order) + len(self._document_numbers)
        check_memory(self.queries, len(self.order), CVND(1.0), "factored", backend, n_rows=n_rows)
        if self.side == "both":
            advice = "Use fewer documents, or side='query'."
            require_memory(self.documents.nbytes / 8, "The mapped corpus", advice)

    def problem(self, weight: float) -> Problem:
        terms = [*filter(None, [self.pull]), *self.softmax_terms]
        return Problem(self.rows, terms, regularizer=CVND(weight / _REST))

    def mapping(self, metric: Metric | None, n_components: int | None) -> Mapping:
        """Return the map of a solution, or the frozen one, on its leading components."""
        order = self.rows.shape[1]
        frozen = Metric(np.zeros((order, 0)), [], _REST)
        mapping = Mapping.of(np.full(order, ROW_SCALE), metric or frozen)
        if n_components is None:
            return Mapping(mapping.scales, mapping.metric, order)
        return mapping.truncate(self.rows, n_components, center=self.score == "distance")

    def matrix(self, mapping: Mapping) -> Floats:
        """Return what multiplies a query."""
        return mapping.components() if self.side == "both" else mapping.matrix()

    @cached_property
    def _query_numbers(self) -> Indices:
        return np.sort(self.order)

    @cached_property
    def _document_numbers(self) -> Indices:
        return np.unique(self.judgements.documents)

    @cached_property
    def _variance(self) -> float:
        """The geometric mean of the two sides' variances, which sets the size of a score."""
        sides = np.split(self.rows, [len(self.order)])
        return _REST * math.sqrt(math.prod(side.var(axis=0).sum() for side in sides)) or 1.0

    def _or_copies(self, anchors: Indices, candidates: Indices) -> Indices:
        """Let a query's excluded copy stand for it, since no anchor is its own candidate."""
        excluded = self.judgements.excluded
        excluded = excluded[np.isin(excluded[:, 1], self._document_numbers)]
        pairs = self._rows_of(*excluded.T)
        pairs = pairs[np.isin(pairs[:, 0], anchors) & np.isin(pairs[:, 1], candidates)]
        squares = _REST * np.sum(np.subtract(*self.rows[pairs.T]) ** 2, axis=1)
        queries, copies = pairs[squares <= _COPY * self._variance].T
        anchors = anchors.copy()
        anchors[np.searchsorted(anchors, queries)] = copies
        return anchors

    def _rows_of(self, queries: Indices, documents: Indices) -> Indices:
        """Return pairs of a query and a document as rows of the problem."""
        documents = len(self.order) + np.searchsorted(self._document_numbers, documents)
        return np.column_stack([np.searchsorted(self._query_numbers, queries), documents])
