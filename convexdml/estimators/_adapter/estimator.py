"""The adapter's parameters, its fit and its two maps."""

import warnings
from dataclasses import replace
from typing import Any, Self, get_args

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from convexdml._base.backend import Backend, Data, Floats
from convexdml._base.deadline import current_deadline
from convexdml._base.validation import check_choice, check_count, check_number, check_random_state
from convexdml._kernels.gallery import Metric as Similarity
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml._supervision.judgements import Judgements, check_both_sides, check_embeddings
from convexdml.estimators._adapter.search import DEPTH, Choice, choose
from convexdml.estimators._adapter.task import Side, Task, apply, prepare
from convexdml.estimators._base import Model, fitting, mapping_of, parameters
from convexdml.estimators._inputs import check_n_components
from convexdml.selection._splits import QuerySplit, split_queries
from convexdml.solvers._solve import solve_silently

_LEAST_QUERIES = 10
SEARCH_NAMES = {"cosine": "cosine", "euclidean": "Euclidean distance", "inner": "inner product"}
_HELD_OUT = {
    "new documents": "held-out queries for new documents",
    "known documents": "held-out queries for known documents",
    "validation": "validation queries",
}


class FrozenKeptWarning(UserWarning):
    """The adapter learned nothing better than the frozen embeddings."""


@parameters
class RetrievalAdapter(Model):
    """A linear map that makes frozen embeddings search better, learned from relevant pairs.

    With a score s that is linear in M, it minimises over positive semidefinite M::

        mean over queries of KL(grades || softmax of s)  +  pull(M)  +  weight * VND(M, I)

    The von Neumann divergence keeps M near the frozen metric. The pull is a small mean squared
    distance: from a query to its answer or, under an inner product, between documents. The weight
    is chosen on held-out queries, and the map is then fitted to all of `qrels`.

    The map has to beat the best frozen search, by cosine, inner product or Euclidean distance.
    If it does not, the embeddings are returned unchanged. Either way, search by `metric_`.

    Parameters
    ----------
    side : {"both", "query"}, default="both"
        "both" maps queries and documents, with the score ``-(q - d)' M (q - d)`` or, where an
        inner product searches best, ``q' M d``. "query" uses ``q' M d`` and maps only the queries,
        so an inner-product or cosine index stays as it is.
    n_components : int, optional
        The length of the output, for ``side="both"``. The leading principal components are kept.
    normalize : bool, default=False
        Scale what is mapped to unit length, for an index that takes only the cosine.
    max_candidates : int or None, default=1500
        With more judged documents than this, the queries are cut into batches, and each query
        competes only for the documents judged in its batch. None is one batch, at a cost that
        grows with the square of the judgements.
    tol : float, default=1e-4
        The relative duality gap of the last fit.
    max_time : float, optional
        Seconds for the whole fit, of which the choice of the weight gets half.
    device : str, default="cpu"
        As for `solve`. The held-out search runs on the CPU.
    random_state : int or numpy.random.Generator, optional
        Seeds the held-out queries and the batches.
    verbose : bool, default=False
        Show progress bars, and print `verdict_`.

    Attributes
    ----------
    metric_ : {"euclidean", "inner", "cosine"}
        How to compare a mapped query with a mapped document.
    matrix_ : ndarray of shape (k, d)
        The map of a query and, for ``side="both"``, of a document.
    unit_rows_ : bool
        Whether rows are scaled to unit length before the map.
    held_out_ : dict
        The top-10 nDCG of held-out queries among all documents: "frozen" under the best search,
        "frozen_metric", and "adapted" at the best weight. "standard_error" is that of their
        difference, over "n_queries". "frozen" is cut to `n_components` too, and "all_columns" is
        its score with no cut. "kind" says what the queries ask for: "known documents", where
        documents have many queries, or "new documents". For a set of your own it is "validation".
    weight_ : float or None
        The chosen weight. It is None if the frozen embeddings were kept.
    verdict_ : str
        What the held-out queries showed, in a sentence or two.
    problem_ : Problem or None
    result_ : Result or None
        The last fit and its certificate, whose message says which candidates it covers.

    Warns
    -----
    UserWarning
        If no weight beats the frozen embeddings by two standard errors. They are then kept.
    """

    side: Side = "both"
    n_components: int | None = None
    normalize: bool = False
    max_candidates: int | None = 1500
    tol: float = 1e-4
    max_time: float | None = None
    device: str = "cpu"
    random_state: Any = None
    verbose: bool = False

    def fit(
        self,
        queries: Any,
        documents: Any,
        qrels: Any,
        *,
        validation: Any = None,
        exclude: Any = None,
    ) -> Self:
        """Learn the map.

        Parameters
        ----------
        queries : array-like of shape (n_queries, d)
            Those that `qrels` gives no relevant document are ignored.
        documents : array-like of shape (n_documents, d)
            The corpus, all of which the held-out queries search.
        qrels : array-like of shape (m, 2) or (m, 3)
            Row numbers of (query, document), and optionally a grade. Relevant pairs are enough.
            A grade of 0 makes the document a negative. The document -1 is one that the corpus
            lacks: it counts as not found, and nothing is learned from it.
        validation : array-like of shape (v, 2) or (v, 3), optional
            Judgements of other rows of `queries`, as in `qrels`. They are scored in the place of
            held-out ones, and nothing is learned from them.
        exclude : array-like of shape (p, 2), optional
            Row numbers of a query and a document that its search leaves out, such as its own copy.

        Returns
        -------
        self
        """
        with fitting(self, documents):
            queries, documents = check_both_sides(queries, documents)
            self._check_parameters(queries.shape[1])
            sizes = len(queries), len(documents)
            judgements = Judgements.read(qrels, *sizes, exclude)
            _require_enough(judgements.known)
            if validation is not None:
                validation = Judgements.read(validation, *sizes, exclude, "validation")
                _check_validation(validation, judgements)
            rng = check_random_state(self.random_state)
            split = split_queries(judgements, len(documents), rng, validation)
            options = self.side, self.max_candidates, self.normalize
            task = Task(queries, documents, judgements, split.order, *options, base="cosine")
            task = task.on(judgements, split.order)
            task.check_memory(self._backend)
            choice = choose(task, split, self.n_components, self._backend, self.verbose)
            chosen = choice.adapted if choice.helps else choice.frozen
            task, problem, result = replace(task, base=chosen.base), None, None
            if chosen.weight is not None:
                problem = task.problem(chosen.weight)
                result = self._solve(problem, choice.start)
                result = replace(result, message=f"{result.message} {task.scope}")
            self._store(task, problem, result, choice, split)
            self.verdict_ = _describe(choice, split, self.n_components, self.metric_)
            self._announce()
        return self

    def transform_queries(self, queries: Any) -> Any:
        """Map queries of shape (n, d) to shape (n, k). Single and half precision give float32."""
        return self._map(self._check(queries, "queries"))

    def transform_documents(self, documents: Any) -> Any:
        """Map documents as `transform_queries` does or, with ``side="query"``, return them."""
        rows = self._check(documents, "documents")
        return self._map(rows) if self.side == "both" else documents

    def _map(self, rows: Any) -> Any:
        mapped = apply(self.matrix_, rows, takes_unit_rows(self))
        return normalize(mapped, copy=False) if self.normalize else mapped

    def _check(self, rows: Any, name: str) -> Any:
        order, rows = len(mapping_of(self).scales), check_embeddings(rows, name)
        if rows.shape[1] != order:
            raise ValueError(
                f"The {name} have {rows.shape[1]} columns, but the adapter was fitted to {order}."
            )
        return rows

    def _choose_backend(self, data: Any) -> Backend:
        return Backend.choose(self.device, data)

    def _unscaled_rows(self, X: Data) -> Data:
        return prepare(X, takes_unit_rows(self))

    def _check_parameters(self, n_features: int) -> None:
        check_choice(self.side, "side", get_args(Side))
        check_choice(self.normalize, "normalize", (True, False))
        check_number(self.tol, "tol", minimum=0)
        check_n_components(self.n_components, n_features)
        if self.max_candidates is not None:
            check_count(self.max_candidates, "max_candidates", minimum=2)
        if self.side == "query" and self.n_components is not None:
            raise ValueError("n_components needs side='both': shorter queries fit no old index.")

    def _solve(self, problem: Problem, start: Metric | None) -> Result:
        result, _ = solve_silently(
            problem,
            "factored",
            device=self._backend,
            warm_start=start,
            progress=bool(self.verbose),
            tol=self.tol,
            max_time=current_deadline().time_left,
        )
        return result

    def _store(
        self,
        task: Task,
        problem: Problem | None,
        result: Result | None,
        choice: Choice,
        split: QuerySplit,
    ) -> None:
        self.problem_, self.result_ = problem, result
        self._mapping = task.mapping(result.metric if result else None, self.n_components)
        self.scale_, self.n_features_in_ = self._mapping.scales, len(self._mapping.scales)
        is_identity = result is None and self.n_components is None
        self.matrix_: Floats = (
            np.eye(len(self.scale_)) if is_identity else task.matrix(self._mapping)
        )
        self.unit_rows_ = task.is_unit and not is_identity
        self.metric_: Similarity = task.search
        if self.normalize and self.side == "both":
            self.metric_ = "inner"
        elif is_identity and len(choice.all_columns) > 1:
            self.metric_ = task.base
        self.weight_ = choice.adapted.weight if result else None
        self.held_out_ = {
            "frozen": choice.frozen_ndcg,
            "frozen_metric": choice.frozen.base,
            "all_columns": max(choice.all_columns.values()),
            "adapted": choice.frozen_ndcg + choice.gain.mean,
            "standard_error": choice.gain.standard_error,
            "n_queries": choice.gain.n_items,
            "kind": split.kind,
        }

    def _announce(self) -> None:
        if self.result_ is None:
            warnings.warn(self.verdict_, FrozenKeptWarning, stacklevel=3)
            return
        if self.verbose:
            print(self.verdict_)
        if self.result_.status != "optimal":
            message = f"RetrievalAdapter did not converge. {self.result_.message}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


def takes_unit_rows(adapter: RetrievalAdapter) -> bool:
    """Return `unit_rows_`. In an adapter that version 0.2 stored, it follows from the side."""
    return bool(getattr(adapter, "unit_rows_", adapter.side == "both"))


def _require_enough(judgements: Judgements) -> None:
    relevant = judgements.relevant
    n_queries, n_documents = (
        len(np.unique(ends)) for ends in (relevant.queries, relevant.documents)
    )
    if n_queries < _LEAST_QUERIES or n_documents < 2:
        raise ValueError(
            f"Too few judgements: {n_queries} queries have a relevant document, among "
            f"{n_documents} different ones. Holding some out takes at least {_LEAST_QUERIES} "
            "queries and 2 documents, and a gain usually a few hundred."
        )


def _check_validation(validation: Judgements, judgements: Judgements) -> None:
    if len(shared := np.intersect1d(validation.queries, judgements.queries)):
        raise ValueError(
            f"{len(shared):,} validation queries, such as row {shared[0]}, are training queries "
            "too. Their scores would flatter the map, so judge each query in only one of the two."
        )
    if (count := len(np.unique(validation.queries))) < _LEAST_QUERIES:
        raise ValueError(
            f"Only {count} validation queries have a relevant document. Telling a gain from chance "
            f"takes at least {_LEAST_QUERIES}. With no validation set, queries are held out."
        )


def _describe(
    choice: Choice, split: QuerySplit, n_components: int | None, search: Similarity
) -> str:
    frozen, gain = choice.frozen_ndcg, choice.gain
    kept = "the frozen embeddings are kept" + (
        ", on their leading components" if n_components else ""
    )
    has_rivals = len(choice.all_columns) > 1
    advice = f" Search by {SEARCH_NAMES[search]}." if has_rivals else ""
    if choice.adapted.is_plain:
        return f"The time ran out before a weight was tried, so {kept}. Raise max_time.{advice}"
    best = f", at best (by {SEARCH_NAMES[choice.frozen.base]})," if has_rivals else ""
    scores = (
        f"nDCG@{DEPTH} of {gain.n_items:,} {_HELD_OUT[split.kind]} is "
        f"{frozen:.3f} frozen{best} and {frozen + gain.mean:.3f} adapted "
        f"(standard error of the difference {gain.standard_error:.3f})"
    )
    sentence = (
        f"Adapting helps: {scores}." if choice.helps else f"No clear gain, so {kept}: {scores}."
    )
    if choice.is_suspect and not choice.helps:
        sentence += " That is low, so check that the judgements name the right rows."
    if n_components:
        sentence += (
            f" The frozen embeddings are cut to {n_components} principal component(s) too. With "
            f"all columns they score {max(choice.all_columns.values()):.3f}."
        )
    return sentence + advice
