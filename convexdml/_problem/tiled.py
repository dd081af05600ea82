"""A problem on all pairs of rows, such as LRSML, whose value and program are taken by tiles."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from convexdml._base.backend import to_dense
from convexdml._problem.placement import Placement
from convexdml._problem.tiled_program import TiledProgram
from convexdml._problem.tiles import Tile, cut_into_tiles
from convexdml._program.bound_term import BoundTerm
from convexdml._program.metric import Metric
from convexdml._program.reduction import Reduction
from convexdml._program.term import Term


class TiledPlacement(Placement):
    """A problem of one term that `is_worth_tiles`, on the CPU."""

    is_in_parts = True

    def reduction(self, *, reduce: bool = True) -> Reduction:
        (term,) = self.terms
        # The span does not depend on the coefficients, which need not be listed for it.
        reduction = self._reduction_of([Term(term.comparisons, term.loss)], reduce)
        whole = reduction.whole
        parts = to_dense(whole.X), (term,), self._bound_terms, self._tiles
        program = TiledProgram(*parts, linear=whole.linear, regularizer=whole.regularizer)
        return replace(reduction, program=program)

    def loss(self, metric: Metric) -> float:
        totals = [np.zeros(term.size) for term in self._bound_terms]
        for embedding in self._embeddings(metric):
            for tile, term, total in zip(self._tiles, self._bound_terms, totals, strict=True):
                total += term.operator.measure(embedding[tile.members])
        return sum(
            term.total_loss(term.offset + term.scale * total)
            for term, total in zip(self._bound_terms, totals, strict=True)
        )

    @cached_property
    def _tiles(self) -> tuple[Tile, ...]:
        return tuple(cut_into_tiles(self.terms[0], self.n_rows))

    @cached_property
    def _bound_terms(self) -> tuple[BoundTerm, ...]:
        return tuple(
            BoundTerm.bind(tile.term, self.backend, len(tile.members)) for tile in self._tiles
        )
