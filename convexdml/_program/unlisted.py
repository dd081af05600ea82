"""A problem whose last term is over all impostors, and the problems that list some of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import scipy.sparse

from convexdml._base.backend import Floats, Indices
from convexdml._metric import Metric
from convexdml._program.dual import Dual
from convexdml._program.placement import Placement
from convexdml._terms.impostors import Impostors, Scan
from convexdml._terms.term import Term


class UnlistedPlacement(Placement):
    """A problem whose last term is a hinge on `Impostors`.

    That term's multipliers are a sparse matrix, with a row for each target pair and a column for
    each row of X.
    """

    @property
    def impostors(self) -> Impostors:
        return cast(Impostors, self.terms[-1].comparisons)

    def term_values(self, metric: Metric) -> list[float]:
        push = float(self.terms[-1].weight * self.scan(metric).total)
        return [*self._values_of(metric, self.terms[:-1]), push]

    def losses(self, metric: Metric) -> tuple[Floats, ...]:
        push = self.terms[-1].weight * self.scan(metric).by_target
        return (*self._losses_of(metric, self.terms[:-1]), push)

    def dual_value(self, dual: Dual) -> float:
        positions = self.support(dual)
        return self.listed(positions).dual_value(self.listed_dual(dual, positions))

    def to_cvxpy(self) -> tuple[Any, Any]:
        return self.listed(self.impostors.all_positions()).to_cvxpy()

    def scan(self, metric: Metric) -> Scan:
        embedding = self.backend.xp.concat(list(self._embeddings(metric)), axis=1)
        return self.impostors.scan(embedding, self.terms[-1].offset, backend=self.backend)

    def listed_terms(self, positions: Indices) -> Sequence[Term]:
        push = self.terms[-1]
        triplets, shares = self.impostors.triplets(positions)
        weight = push.weight * (shares[0] if np.ptp(shares) == 0 else shares)
        return (*self.terms[:-1], Term(triplets, push.loss, weight=weight, offset=push.offset))

    def listed(self, positions: Indices) -> Placement:
        """Return the problem on these triplets alone. Its objective is nowhere higher."""
        terms = self.listed_terms(positions)
        return Placement(replace(self.problem, X=self.rows, terms=terms), self.backend)

    def fits(self, dual: Dual) -> bool:
        """Return whether the last multipliers have the shape of this problem's."""
        last = dual.multipliers[-1]
        return bool(scipy.sparse.issparse(last)) and last.shape == self.impostors.shape

    def support(self, dual: Dual) -> Indices:
        """Return the sorted positions of the nonzero multipliers, and at least one position."""
        impostors = self.impostors
        if not isinstance(dual, Dual) or not self.fits(dual):
            raise ValueError("dual belongs to another problem: its shapes do not match the terms.")
        pairs, rows = (part.astype(np.int64) for part in dual.multipliers[-1].nonzero())
        # A multiplier of a similar row would prove a bound for some other problem.
        real = ~impostors.relation.are_related(impostors.targets[pairs, 0], rows)
        return np.union1d(pairs[real] * self.n_rows + rows[real], impostors.one_position())

    def listed_dual(self, dual: Dual, positions: Indices) -> Dual:
        """Return the multipliers of the problem that lists `positions`."""
        listed = scipy.sparse.csr_array(dual.multipliers[-1])[np.divmod(positions, self.n_rows)]
        return replace(dual, multipliers=(*dual.multipliers[:-1], listed))

    def full_dual(self, dual: Dual, positions: Indices) -> Dual:
        """Return the multipliers of all triplets, given those at `positions`."""
        entries = dual.multipliers[-1], np.divmod(positions, self.n_rows)
        multipliers = scipy.sparse.csr_array(entries, shape=self.impostors.shape)
        multipliers.eliminate_zeros()
        return replace(dual, multipliers=(*dual.multipliers[:-1], multipliers))
