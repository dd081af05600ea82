"""Solving over all of LMNN's triplets, with any solver, by listing only those that matter.

Leaving triplets out lowers the objective, so multipliers of the listed ones bound the whole
problem from below. A scan gives the whole objective, and the triplets to list next.
"""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from convexdml._base.backend import Indices, to_dense, to_host
from convexdml._base.linalg import Spectrum
from convexdml._base.memory import require_memory
from convexdml._metric import Metric
from convexdml._program.collapse import largest_useful_weight
from convexdml._program.dual import Dual, to_dual
from convexdml._program.duality import dual_function
from convexdml._program.reduction import Reduction, build_program
from convexdml._program.smooth import Tangent
from convexdml._program.unlisted import UnlistedPlacement
from convexdml.solvers._driver.incumbent import Incumbent
from convexdml.solvers._driver.steps import Candidate, Feedback, Iteration, Start, Steps

_ROUNDS_THAT_DROP = 4
_CHECKS_BETWEEN_SCANS = 12


class WorkingSet(Incumbent):
    """Scores candidates on the whole problem, and keeps the list of triplets."""

    placement: UnlistedPlacement

    def __init__(
        self, placement: UnlistedPlacement, reduction: Reduction, positions: Indices
    ) -> None:
        self.positions = positions
        self._depth = 16
        self._unlisted = replace(reduction.whole, terms=())
        self._rounds = 0
        super().__init__(placement, reduction)
        self._bound_dual = self._full_dual()

    def warm_start(self, metric: Metric, dual: Dual | None) -> Candidate:
        if dual is None or not self.placement.fits(dual):
            return super().warm_start(metric, None)
        return super().warm_start(metric, self.placement.listed_dual(dual, self.positions))

    def offer(self, candidate: Candidate) -> Feedback:
        before = self.bound
        feedback = super().offer(candidate)
        if self.bound is not before:
            self._bound_dual = self._full_dual()
        return feedback

    def dual(self) -> Dual:
        if self.conflict is not None:
            return self.placement.full_dual(super().dual(), self.positions)
        return self._bound_dual

    def largest_useful_weight(self) -> float:
        program = self.reduction.whole
        gradient = self.placement.impostors.gradient_at_zero(to_dense(to_host(program.X)))
        gradient = program.layout.pack(program.backend.upload(gradient))
        return largest_useful_weight(program, self.placement.terms[-1].weight * gradient)

    def steps(self, solver_steps: Iteration, start: Start) -> Steps:
        """Run the solver on the list, and again from there whenever the list has to grow."""
        taken = 0
        while True:
            listed = Incumbent(self.placement, self.reduction)
            n_checks, feedback, step = 0, None, None
            with closing(solver_steps(self.reduction.program, start)) as steps:
                while True:
                    try:
                        step = steps.send(feedback)
                    except StopIteration:
                        return
                    feedback = listed.offer(step.candidate()) if step.due else None
                    n_checks += step.due
                    shifted = step._replace(n_iter=taken + step.n_iter, due=False)
                    if listed.conflict is not None:
                        yield shifted._replace(due=True)
                    if feedback is None or not self._is_worth_a_scan(listed, n_checks, start.tol):
                        yield shifted
                        continue
                    bound = listed.bound
                    best = Candidate(
                        listed.primal.spectrum, bound.slopes, bound.matrix, bound.multipliers
                    )
                    yield shifted._replace(candidate=partial(Candidate, *best), due=True)
                    if self._has_missed_triplets(listed):
                        break
            taken += step.n_iter
            start = start._replace(
                spectrum=best.spectrum,
                slopes=self._relist(feedback.candidate),
                matrix=best.matrix,
                multipliers=best.multipliers,
            )

    def _is_worth_a_scan(self, listed: Incumbent, n_checks: int, tol: float) -> bool:
        is_solved_enough = listed.gap <= max(0.9 * tol, 0.03 * min(self.gap, 1.0))
        return is_solved_enough or n_checks % _CHECKS_BETWEEN_SCANS == 0

    def _has_missed_triplets(self, listed: Incumbent) -> bool:
        missed = self._scanned_value - listed.primal.value
        return missed > 0.1 * (listed.objective - listed.lower_bound) and not (
            self._scan.is_complete
            and np.isin(self._scan.near[self._scan.is_violated], self.positions).all()
        )

    def _relist(self, candidate: Candidate) -> list[np.ndarray]:
        """List the triplets near their margin, and return the slopes in the new order."""
        slopes = to_host(candidate.slopes[-1])
        self._rounds += 1
        # Dropping idle triplets keeps the list short, but only a list that grows cannot cycle.
        kept = (slopes != 0) | (self._rounds > _ROUNDS_THAT_DROP)
        if not self._scan.is_complete:
            self._depth = min(2 * self._depth, self._unlisted.X.shape[0])
        near = self._scan.near
        if len(near) == 0:
            near = self.placement.impostors.nearest_positions(self._unlisted.X, self._depth)
        positions = np.union1d(self.positions[kept], near)
        require_memory(
            40 * len(positions) + 6 * self._depth * self.placement.impostors.shape[0],
            f"A working set of {len(positions):,} triplets",
            "The classes overlap heavily: set n_impostors.",
        )
        moved = np.zeros(len(positions))
        moved[np.searchsorted(positions, self.positions[kept])] = slopes[kept]
        old = self.reduction.whole
        terms = self.placement.listed_terms(positions)
        program = build_program(old.X, terms, old.regularizer, old.layout)
        program = replace(program, feasible=old.feasible)
        self.positions, self.reduction = positions, replace(self.reduction, program=program)
        self.dual_function = dual_function(program)
        return [program.backend.upload(moved)]

    def _value(self, spectrum: Spectrum, tangent: Tangent | None) -> float:
        push = self.placement.terms[-1]
        layout = self._unlisted.layout
        embedding = layout.embed(self._unlisted.X, layout.factor(spectrum))
        self._scan = self.placement.impostors.scan(embedding, push.offset, self._depth)
        self._scanned_value = float(self._unlisted.value(spectrum) + push.weight * self._scan.total)
        return self._scanned_value

    def _full_dual(self) -> Dual:
        return self.placement.full_dual(to_dual(self.reduction.program, self.bound), self.positions)
