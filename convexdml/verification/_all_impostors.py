"""LMNN over all impostors: the triplets with a multiplier are listed, and the rest are summed."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import euclidean_distances

from convexdml._base.backend import Backend, blocks, to_host
from convexdml._metric import Metric
from convexdml._problem.result import Result
from convexdml._program.dual import Dual
from convexdml._program.unlisted import UnlistedPlacement
from convexdml._terms.term import loss_at_zero
from convexdml.verification._objective import Evaluation, Objective
from convexdml.verification._reference import quiet_solve
from convexdml.verification._terms import embed


class AllImpostorsObjective(Objective):
    """The objective over all triplets, of which those at `positions` are listed as a term.

    The others have multipliers of zero, so all that they add to any check is their hinge. That
    is summed here by brute force, and not by the neighbour search that the solvers use.
    """

    def __init__(self, whole: UnlistedPlacement, positions: Any) -> None:
        super().__init__(replace(whole.problem, terms=whole.listed_terms(positions)))
        self._whole = whole
        self.loss_at_zero = sum(loss_at_zero(term) for term in whole.terms)
        self.term_shares = [term.comparisons.total_share() for term in whole.terms]

    def at(self, metric: Metric) -> Evaluation:
        point = super().at(metric)
        push, impostors = self._whole.terms[-1], self._whole.impostors
        listed = np.sum(self.terms.weights[-1] * np.maximum(push.offset + point.measured[-1], 0))
        n_rows = self.terms.rows.shape[0]
        # The column of zeros keeps M = 0 from being a special case.
        embedding = np.hstack([np.zeros((n_rows, 1)), *embed(self.terms.rows, metric)])
        if not np.isfinite(embedding).all():
            return replace(point, loss=np.inf)
        embedding -= embedding.mean(axis=0)
        total = 0.0
        for block in blocks(len(impostors.targets), Backend().memory_block // (4 * n_rows)):
            anchors, targets = impostors.targets[block].T
            radii = push.offset + np.sum((embedding[anchors] - embedding[targets]) ** 2, axis=1)
            distances = euclidean_distances(embedding[anchors], embedding, squared=True)
            hinges = np.maximum(radii[:, None] - distances, 0)
            hinges[impostors.relation.related(anchors, np.arange(n_rows))] = 0
            total += impostors.shares[block] @ hinges.sum(axis=1)
        return replace(point, loss=float(point.loss - listed + push.weight * total))


class Listing(NamedTuple):
    """The answer and the multipliers on the listed triplets, and any metric found on the way."""

    objective: Objective
    answer: Any
    dual: Dual | None
    found: Metric | None


def list_triplets(
    whole: UnlistedPlacement, answer: Any, dual: Dual | None, tol: float, max_time: float | None
) -> Listing:
    """List the triplets that any dual point uses. Without one, solve the problem to get one."""
    claimed = answer.dual if isinstance(answer, Result) else None
    found = None
    if dual is None and claimed is None:
        rival = quiet_solve(whole.problem, "auto", tol=tol / 100, max_time=max_time)
        dual, found = rival.dual, rival.metric
    supports = [whole.support(point) for point in (claimed, dual) if point is not None]
    positions = np.unique(np.concatenate(supports))
    if claimed is not None:
        # An ADMM run saw only the last working set, which is not the list made here.
        answer = replace(answer, dual=whole.listed_dual(claimed, positions), admm=None)
    dual = None if dual is None else whole.listed_dual(dual, positions)
    on_host = UnlistedPlacement(replace(whole.problem, X=to_host(whole.problem.X)), Backend())
    return Listing(AllImpostorsObjective(on_host, positions), answer, dual, found)
