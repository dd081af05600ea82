"""Search quality from relevance judgements, as trec_eval defines it."""

from typing import Any, NamedTuple, get_args

import numpy as np

from convexdml._base.backend import Floats
from convexdml._base.validation import check_choice, check_count
from convexdml._kernels.gallery import Gallery, Metric
from convexdml._kernels.nearest import count_before
from convexdml._supervision.judgements import Judgements, check_both_sides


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
    queries: Any, documents: Any, qrels: Any, *, k: int = 10, metric: Metric = "cosine"
) -> RetrievalScores:
    """Search all documents for each judged query, and score the rankings.

    The scores are trec_eval's `ndcg_cut`, `recip_rank` and `recall`. As there, the later of two
    tied documents ranks first. Queries with no relevant document are left out.

    Parameters
    ----------
    queries : array-like of shape (n_queries, d)
    documents : array-like of shape (n_documents, d)
    qrels : array-like of shape (m, 2) or (m, 3)
        Row numbers of (query, document), and optionally a grade. A grade of 0 is not relevant.
    k : int, default=10
        The depth of nDCG and of recall.
    metric : {"cosine", "euclidean", "inner"}, default="cosine"
        How rows are compared. For adapted rows, pass the adapter's `metric_`.

    Returns
    -------
    RetrievalScores
    """
    check_choice(metric, "metric", get_args(Metric))
    queries, documents = check_both_sides(queries, documents)
    judgements = Judgements.read(qrels, len(queries), len(documents))
    each = scores_of_queries(queries, documents, judgements, check_count(k, "k"), metric)
    return RetrievalScores(*map(float, each.mean(axis=1)))


def scores_of_queries(
    queries: Any, documents: Any, judgements: Judgements, k: int, metric: Metric
) -> Floats:
    """Return the rows nDCG, reciprocal rank and recall, with a column for each judged query."""
    relevant = judgements.relevant
    numbers, starts, counts = np.unique(relevant.queries, return_index=True, return_counts=True)
    pairs = np.searchsorted(numbers, relevant.queries), relevant.documents
    ranks = 1 + count_before(Gallery(documents, metric), queries[numbers], *pairs)
    ideal_ranks = 1 + np.arange(len(ranks)) - np.repeat(starts, counts)
    ideal_grades = relevant.grades[np.lexsort((-relevant.grades, relevant.queries))]
    gain, ideal_gain = (
        np.add.reduceat(grades * (places <= k) / np.log2(1 + places), starts)
        for grades, places in ((relevant.grades, ranks), (ideal_grades, ideal_ranks))
    )
    found = np.add.reduceat(1.0 * (ranks <= k), starts)
    return np.array([gain / ideal_gain, 1 / np.minimum.reduceat(ranks, starts), found / counts])
