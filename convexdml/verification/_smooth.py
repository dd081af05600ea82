"""Problems with smooth terms, each of which is bounded by a hinge on its tangents."""

from dataclasses import replace
from typing import Any

import numpy as np

from convexdml._base.backend import Floats, to_host
from convexdml._base.linalg import EPSILON
from convexdml._metric import Metric, check_metric
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml._program.dual import Dual
from convexdml._program.reduction import center
from convexdml._terms.term import Term, loss_at_zero
from convexdml.losses import Hinge
from convexdml.verification._linearized import Linearized
from convexdml.verification._objective import Evaluation, Objective
from convexdml.verification._reference import quiet_solve
from convexdml.verification._terms import embed


class SmoothObjective(Objective):
    """The declared objective, whose `terms` hold the tangents at the point of a dual.

    A smooth loss is convex and not negative, so the hinge of its tangent is nowhere
    above it. A lower bound for those hinges is therefore one for the declared problem.
    """

    def __init__(self, problem: Problem, dual: Dual) -> None:
        self._rows = center(to_host(problem.X), problem.terms)
        n_features = self._rows.shape[1]
        touching = getattr(dual, "tangent_point", None) or Metric(np.zeros((n_features, 0)), [])
        embedding = self._embedding(check_metric(touching, n_features))
        self._tangents = {
            place: Linearized.of(term, embedding)
            for place, term in enumerate(problem.terms)
            if term.loss.is_smooth
        }
        terms = list(problem.terms)
        for place, tangents in self._tangents.items():
            values, sizes = tangents.losses(embedding)
            offsets = values - tangents.measure(embedding) - 8 * EPSILON * sizes
            if not np.isfinite(offsets).all():
                raise ValueError("dual belongs to another problem: its tangents overflow.")
            terms[place] = Term(tangents, Hinge(), weight=terms[place].weight, offset=offsets)
        super().__init__(replace(problem, terms=terms))
        self.loss_at_zero = sum(map(loss_at_zero, problem.terms))

    def at(self, metric: Metric) -> Evaluation:
        point, embedding, terms = super().at(metric), self._embedding(metric), self.terms
        losses, rounding = terms.losses(terms.arguments(point.measured)), 0.0
        for place, tangents in self._tangents.items():
            losses[place], sizes = tangents.losses(embedding)
            rounding += 64 * EPSILON * float(np.sum(terms.weights[place] * sizes))
        return replace(point, loss=terms.total(losses), score_rounding=rounding)

    def _embedding(self, metric: Metric) -> Floats:
        return np.hstack(list(embed(self._rows, metric)))


def linearize(
    problem: Problem, answer: Any, dual: Dual | None, tol: float, max_time: float | None
) -> tuple[Objective, Dual | None, Metric | None]:
    """Return the objective at a dual point's tangents, solving for one if none is given."""
    if dual is None and not isinstance(answer, Result):
        rival = quiet_solve(problem, "auto", tol=tol / 100, max_time=max_time)
        return SmoothObjective(problem, rival.dual), rival.dual, rival.metric
    return SmoothObjective(problem, answer.dual if dual is None else dual), dual, None
