"""Neighbourhood components analysis, as a short sequence of convex problems."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special

from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.deadline import OutOfTimeError, current_deadline
from convexdml._base.stored import loaded, select_rows
from convexdml._base.validation import check_count
from convexdml._kernels.nearest import Neighbors, smallest
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._supervision.copies import rows_without_copies
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import draw_triplets
from convexdml._terms.softmax import SoftmaxTerm
from convexdml.estimators._base import parameters
from convexdml.estimators._convex import RegularizedEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._labels import LabelEstimator
from convexdml.estimators._memory_estimate import check_memory
from convexdml.estimators._metric_gallery import MetricGallery
from convexdml.estimators._scaling import scaled_rows
from convexdml.estimators._targets import row_weights
from convexdml.solvers._solve import solve_silently

# The mean squared distance of dissimilar rows at the start, which was chosen on validation rows.
_SPREAD = 16.0
_PAIRS_FOR_SCALE = 4096
# A limit on a row's targets keeps the problem, and its model file, linear in the number of rows.
_MOST_TARGETS = 50
# So many rows of a class go into a batch together, so that a small class is not torn apart.
_RUN = 16
_ROUGH_TOL, _ROUGH_MAX_ITER = 1e-2, 10


@shared_docs
@parameters
class NCA(LabelEstimator, RegularizedEstimator):
    """Neighbourhood components analysis (Goldberger et al., 2005), with a regulariser.

    Row i picks row j as its neighbour with a probability p_ij in proportion to exp(-d_ij), where
    d is the squared distance. With T_i the nearest rows of its class, at most 50, it lowers::

        mean of -log(sum of p_ij over j in T_i)  +  R(M)

    That is not convex. Each round fixes every row's shares of T_i under the last metric, and
    minimises the `SoftmaxTerm` with those targets, which is a convex upper bound that touches
    the loss there (majorise-minimise). The certificate covers the last round's problem only: it
    does not say that the answer is the global optimum of the formula above.

    `solver` serves every round, and `tol` and `checkpoint` the last. A warm start goes on with
    further rounds. Copies of a row with the same label count once.

    Parameters
    ----------
    n_rounds : int, default=3
        The number of convex problems. All but the last are solved roughly, and are cut short at
        half of `max_time`, unless there is a `checkpoint`.
    max_candidates : int or None, default=1500
        More rows than this are cut into random batches, and a row picks within its batch, so
        that the cost is linear in n. None is one batch, at a cost that grows with n^2.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> NCA().fit(*load_wine(return_X_y=True)).result_.status
    'optimal'
    """

    n_rounds: int = 3
    max_candidates: int | None = 1500

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        check_count(self.n_rounds, "n_rounds")
        if self.max_candidates is not None:
            check_count(self.max_candidates, "max_candidates", minimum=2 * _RUN)
        distinct = rows_without_copies(X, Relation.from_labels(y).groups)
        if len(distinct) < len(y):
            X, y = select_rows(X, distinct), y[distinct]
        relation = Relation.from_labels(y)
        # A target takes less room than a comparison: about a quarter.
        size = int(np.minimum(relation.n_related, _MOST_TARGETS).sum()) // 4
        check_memory(X, size, self._make_regularizer(), self.solver, self._backend, n_rows=len(y))
        # The unit is a property of the data, so it must not change with the seed.
        sample = draw_triplets(
            relation, relation.anchor_shares(), _PAIRS_FOR_SCALE, np.random.default_rng(0)
        )
        rows, scales = scaled_rows(X, self.scale, sample[:, [0, 2]], self._rest_value())
        bound = _UpperBound(
            loaded(rows),
            relation,
            relation.anchor_shares(row_weights(y, self.class_weight)),
            _batches(relation.groups, self.max_candidates, rng),
            1.0 if self.scale is None else _SPREAD,
        )
        try:
            problem, start = self._last_round(bound, scales, rng)
        except OutOfTimeError:
            self._give_up(X)
        else:
            self._solve(problem, scales, rng, start)
            assert self.result_ is not None
            self.result_ = replace(self.result_, message=f"{self.result_.message} {bound.scope}")

    def _last_round(
        self, bound: "_UpperBound", scales: Floats, rng: np.random.Generator
    ) -> tuple[Problem, Metric | None]:
        """Run the earlier rounds, and return the last problem with the metric to start it from."""
        deadline, earlier = current_deadline(), self._earlier_answer(scales)
        metric = None if earlier is None else earlier.metric
        rest = Metric(np.zeros((len(scales), 0)), [], self._rest_value() or 1.0)
        regularizer = self._make_regularizer()
        problem = Problem(bound.rows, bound.terms(metric or rest), regularizer=regularizer)
        deadline.end_set_up()
        most = _ROUGH_MAX_ITER if self.max_iter is None else min(self.max_iter, _ROUGH_MAX_ITER)
        for _ in range(self.n_rounds - 1):
            # A checkpoint belongs to one problem, which must then not depend on the clock.
            seconds = None if self.checkpoint is not None else deadline.time_to_half
            if seconds == 0:
                break
            metric = solve_silently(
                problem,
                self.solver,
                tol=_ROUGH_TOL,
                max_iter=most,
                max_time=seconds,
                device=self._backend,
                random_state=rng,
                warm_start=metric,
                progress=bool(self.verbose),
            ).result.metric
            problem = replace(problem, terms=bound.terms(metric))
        return problem, metric


def _batches(groups: Indices, most: int | None, rng: np.random.Generator) -> list[Indices]:
    """Cut the rows into random batches, in each of which a class comes in runs."""
    if most is None or len(groups) <= most:
        return [np.arange(len(groups))]
    order = np.lexsort((rng.random(len(groups)), groups))
    firsts = np.searchsorted(groups[order], groups[order])
    runs = firsts + (np.arange(len(groups)) - firsts) // _RUN
    order = order[np.argsort(rng.permutation(len(groups))[runs], kind="stable")]
    return [np.sort(part) for part in np.array_split(order, math.ceil(len(groups) / most))]


@dataclass(frozen=True, eq=False)
class _UpperBound:
    """Builds the softmax terms that touch the loss at a metric."""

    rows: Data
    relation: Relation
    shares: Floats
    batches: list[Indices]
    scale: float

    @property
    def scope(self) -> str:
        """What a certificate covers, as a sentence."""
        covers = "The problem is the last convex bound on NCA's loss"
        if len(self.batches) == 1:
            return f"{covers}."
        return f"{covers}, in {len(self.batches):,} batches of rows (see max_candidates)."

    def terms(self, metric: Metric) -> list[SoftmaxTerm]:
        terms = [term for batch in self.batches if (term := self._term(batch, metric))]
        if not terms:
            raise ValueError(
                "No batch has a row with both a similar and a dissimilar row. Raise max_candidates."
            )
        return terms

    def _term(self, batch: Indices, metric: Metric) -> SoftmaxTerm | None:
        relation = Relation(self.relation.groups[batch], self.relation.label_sets)
        anchors = np.flatnonzero(relation.is_anchor)
        if len(anchors) == 0:
            return None
        rows, parts = self.rows[batch], []
        gallery, count = MetricGallery(metric, rows), min(_MOST_TARGETS, len(batch))
        for some in np.array_split(anchors, min(len(anchors), 1 + len(batch) ** 2 // 2**20)):
            current_deadline().check()
            distances = gallery.distances(rows[some])
            distances[~relation.related(some, slice(None))] = np.inf
            distances[np.arange(len(some)), some] = np.inf
            parts.append(_targets(smallest(distances, count), self.scale, len(batch)))
        return SoftmaxTerm(
            batch[anchors],
            batch,
            scipy.sparse.vstack(parts),
            weight=self.shares[batch[anchors]],
            scale=self.scale,
        )


def _targets(nearest: Neighbors, scale: float, n_columns: int) -> Any:
    """Return the softmax over each row's nearest, as a sparse matrix."""
    shares = scipy.special.softmax(-scale * nearest.distances, axis=1)
    kept = np.nonzero(shares)
    entries = shares[kept], (kept[0], nearest.rows[kept])
    return scipy.sparse.csr_array(entries, shape=(len(shares), n_columns))
