"""Search quality from relevance judgements, as trec_eval defines it."""

from typing import Any, NamedTuple, get_args

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._base.stored import parts_of
from convexdml._base.validation import check_choice, check_count
from convexdml._kernels.gallery import Gallery, Metric
from convexdml._kernels.nearest import count_before
from convexdml._supervision.judgements import UNKNOWN, Judgements, check_both_sides

# Unit rows that were stored in half precision differ in length by less than this share.
_SAME_LENGTH = 1e-3


class RetrievalScores(NamedTuple):
    """Means over the queries that have a relevant document.

    Attributes
    ----------
    ndcg : float
        nDCG@k: the sum of ``grade / log2(1 + rank)`` over the first k, over its largest value.
    mrr : float
        The reciprocal of the rank of the first relevant document, at any depth.
    recall : float
        Recall@k: the share of a query's relevant documents that are among the first k.
    """

    ndcg: float
    mrr: float
    recall: float


def retrieval_scores(
    queries: Any,
    documents: Any,
    qrels: Any,
    *,
    k: int = 10,
    metric: Metric = "cosine",
    exclude: Any = None,
) -> RetrievalScores:
    """Search all documents for each judged query, and score the rankings.

    The scores are trec_eval's `ndcg_cut`, `recip_rank` and `recall`. Of two tied documents, the
    later row ranks first. trec_eval puts the greater id first, as text, so the two agree on ties
    if the documents are sorted by id. Queries with no relevant document are left out.

    Parameters
    ----------
    queries : array-like of shape (n_queries, d)
    documents : array-like of shape (n_documents, d)
    qrels : array-like of shape (m, 2) or (m, 3)
        Row numbers of (query, document), and optionally a grade. A grade of 0 is not relevant.
        The document -1 is one that the corpus lacks, and counts as not found.
    k : int, default=10
        The depth of nDCG and of recall.
    metric : {"cosine", "euclidean", "inner"}, default="cosine"
        How rows are compared. For adapted rows, pass the adapter's `metric_`.
    exclude : array-like of shape (p, 2), optional
        Row numbers of a query and a document that its search leaves out, such as its own copy.

    Returns
    -------
    RetrievalScores
    """
    check_choice(metric, "metric", get_args(Metric))
    queries, documents = check_both_sides(queries, documents)
    judgements = Judgements.read(qrels, len(queries), len(documents), exclude)
    each = scores_of_queries(queries, documents, judgements, check_count(k, "k"), metric)
    return RetrievalScores(*map(float, each.mean(axis=1)))


def scores_of_queries(
    queries: Any, documents: Any, judgements: Judgements, k: int, metric: Metric
) -> Floats:
    """Return the rows nDCG, reciprocal rank and recall, with a column for each judged query."""
    numbers, relevant = judgements.relevant.renumbered()
    _, starts, counts = np.unique(relevant.queries, return_index=True, return_counts=True)
    is_known, ranks = relevant.documents != UNKNOWN, np.full(len(relevant.grades), np.inf)
    pairs = np.c_[relevant.queries, relevant.documents][is_known]
    if len(pairs):
        gallery = Gallery(documents, metric)
        ranks[is_known] = _ranks(gallery, queries[numbers], pairs, relevant.excluded)
    ideal_ranks = 1 + np.arange(len(ranks)) - np.repeat(starts, counts)
    ideal_grades = relevant.grades[np.lexsort((-relevant.grades, relevant.queries))]
    gain, ideal_gain = (
        np.add.reduceat(grades * (places <= k) / np.log2(1 + places), starts)
        for grades, places in ((relevant.grades, ranks), (ideal_grades, ideal_ranks))
    )
    found = np.add.reduceat(1.0 * (ranks <= k), starts)
    return np.array([gain / ideal_gain, 1 / np.minimum.reduceat(ranks, starts), found / counts])


def distinct_metrics(documents: Any, usual: Metric) -> list[Metric]:
    """Return the searches that may rank differently, `usual` first. Equal lengths leave one."""
    squares = np.concatenate(
        [np.einsum("ij,ij->i", part, part, dtype=float) for part in parts_of(documents)]
    )
    if squares.max() <= (1 + _SAME_LENGTH) ** 2 * squares.min():
        return [usual]
    return [usual, *(metric for metric in get_args(Metric) if metric != usual)]


def _ranks(gallery: Gallery, queries: Any, pairs: Indices, excluded: Indices) -> Indices:
    """Return the rank of each pair's document, among those that its query does not exclude."""
    first, second = np.r_[pairs, excluded].T
    order, before = np.argsort(first, kind="stable"), np.empty_like(first)
    before[order] = count_before(gallery, queries, first[order], second[order])
    # With all rankings laid end to end, one search counts the excluded documents ahead.
    starts, n = first * len(gallery), len(pairs)
    gaps = np.sort((starts + before)[n:])
    n_ahead = np.searchsorted(gaps, (starts + before)[:n]) - np.searchsorted(gaps, starts[:n])
    return np.asarray(1 + before[:n] - n_ahead)
