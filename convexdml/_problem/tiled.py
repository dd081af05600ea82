"""A problem on all pairs of rows, whose value and program are both taken by tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexdml._base.backend import to_dense
from convexdml._problem.problem import Problem
from convexdml._problem.tiled_program import TiledProgram
from convexdml._problem.tiles import Tile, cut_into_tiles, is_worth_tiles
from convexdml._program.bound_term import BoundTerm
from convexdml._program.metric import Metric
from convexdml._program.reduction import Reduction
from convexdml._program.term import Term


def tiled_if_worthwhile(problem: Problem) -> Problem:
    """Return the same problem, in tiles if it is on the CPU and has one term that suits them."""
    backend, terms = problem._backend, problem.terms
    if not (backend.is_host and len(terms) == 1 and is_worth_tiles(terms[0])):
        return problem
    tiled = _TiledProblem(problem.X, terms, regularizer=problem.regularizer, prior=problem.prior)
    vars(tiled)["_backend"] = backend
    return tiled


@dataclass(frozen=True, eq=False, repr=False)
class _TiledProblem(Problem):
    @cached_property
    def _tiles(self) -> tuple[Tile, ...]:
        return tuple(cut_into_tiles(self.terms[0], self.X.shape[0]))

    @cached_property
    def _bound_terms(self) -> tuple[BoundTerm, ...]:
        return tuple(
            BoundTerm.bind(tile.term, self._backend, len(tile.members)) for tile in self._tiles
        )

    def _reduce(self, *, reduce: bool = True) -> Reduction:
        (term,) = self.terms
        # The span does not depend on the coefficients, which need not be listed for it.
        bare = [Term(term.comparisons, term.loss)]
        reduction = Reduction.build(
            self.X, bare, self._regularizer, self._prior, reduce=reduce, backend=self._backend
        )
        whole = reduction.whole
        parts = to_dense(whole.X), term, self._tiles, self._bound_terms
        program = TiledProgram(*parts, linear=whole.linear, regularizer=whole.regularizer)
        return replace(reduction, program=program)

    def _loss(self, metric: Metric, terms: Sequence[Term] | None = None) -> float:
        totals = [np.zeros(term.size) for term in self._bound_terms]
        for embedding in self._embeddings(metric):
            for tile, term, total in zip(self._tiles, self._bound_terms, totals, strict=True):
                total += term.operator.measure(embedding[tile.members])
        return sum(
            term.total_loss(term.offset + term.scale * total)
            for term, total in zip(self._bound_terms, totals, strict=True)
        )
