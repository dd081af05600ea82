"""A problem on all pairs of rows, such as LRSML, whose value and program are taken by tiles."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from convexdml._base.backend import take_rows, to_dense
from convexdml._base.linalg import qr
from convexdml._metric import Metric
from convexdml._program.placement import Placement
from convexdml._program.reduction import Reduction
from convexdml._program.sizes import Sizes
from convexdml._program.tiled.all_pairs import AllPairs
from convexdml._program.tiled.program import TiledProgram
from convexdml._supervision.relation import Relation
from convexdml._terms.class_pairs import ClassPairTerm
from convexdml._terms.term import Term

# Up to this many rows, an array of all pairs is no larger than a few tiles.
_MOST_UNTILED = 512


def is_worth_tiles(terms: Sequence[Term]) -> bool:
    """Return whether the only term is on all pairs of many rows, and follows from their labels."""
    term, *others = terms
    is_suited = not others and isinstance(term, ClassPairTerm) and term.loss.is_separable
    return is_suited and len(term.comparisons) > _MOST_UNTILED**2


def held_under_hinge(relation: Relation) -> int:
    """Return about how many doubles the multipliers of a hinge on all pairs take, in tiles."""
    # About as many dissimilar pairs as similar ones have a multiplier.
    n_similar = int(relation.n_related.sum()) + len(relation)
    return min(2 * n_similar, len(relation) ** 2) // 4


class TiledPlacement(Placement):
    """A problem of one `ClassPairTerm`."""

    is_in_parts = True

    @cached_property
    def pairs(self) -> AllPairs:
        (term,) = self.terms
        assert isinstance(term, ClassPairTerm)
        return AllPairs(term, self.backend)

    @cached_property
    def sizes(self) -> Sizes:
        is_hinge, relation = self.pairs.is_hinge, self.pairs.term.relation
        n_held = held_under_hinge(relation) if is_hinge else self.n_rows**2 // 4
        return replace(super().sizes, n_held=n_held)

    def reduction(self, *, reduce: bool = True) -> Reduction:
        (term,) = self.terms
        # The span does not depend on the coefficients, which need not be listed for it.
        reduction = self._reduction_of([Term(term.comparisons, term.loss)], reduce)
        whole = reduction.whole
        X = take_rows(to_dense(whole.X), self.backend.upload(self.pairs.order))
        program = TiledProgram(
            X,
            self.pairs,
            linear=whole.linear,
            regularizer=whole.regularizer,
            feasible=whole.feasible,
        )
        return replace(reduction, program=program)

    def term_values(self, metric: Metric) -> list[float]:
        embedding = self.backend.zeros(self.n_rows, 0)
        for columns in self._embeddings(metric):
            embedding = self.backend.xp.concat([embedding, columns], axis=1)
            if embedding.shape[1] > 2 * self.n_rows:
                embedding = qr(embedding.T)[1].T
        return [self.pairs.loss(take_rows(embedding, self.backend.upload(self.pairs.order)))]
