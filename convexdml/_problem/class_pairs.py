"""LRSML's term, whose coefficients follow from the labels."""

from functools import cached_property

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._base.memory import require_memory
from convexdml._base.validation import frozen
from convexdml._pickles import stable_path
from convexdml._program.term import Term
from convexdml._supervision.relation import Relation
from convexdml.comparisons import AllSimilarities
from convexdml.losses import Loss


@stable_path
class ClassPairTerm(Term):
    """``loss(1 - s)`` within classes and ``loss(s - dissimilar_max)`` across, over all pairs.

    Its n^2 scales and offsets are built on first use, and a solver that works from the labels
    never asks for them.
    """

    relation: Relation
    dissimilar_max: float

    def __init__(self, relation: Relation, loss: Loss, dissimilar_max: float) -> None:
        checked = Term(AllSimilarities(len(relation)), loss)
        vars(self).update(
            comparisons=checked.comparisons,
            loss=loss,
            weight=1.0,
            relation=relation,
            dissimilar_max=dissimilar_max,
        )

    @cached_property
    def scale(self) -> Floats:
        return self._listed[0]

    @cached_property
    def offset(self) -> Floats:
        return self._listed[1]

    def coefficients(self, rows: Indices, columns: Indices) -> tuple[Floats, Floats]:
        """Return the scales and the offsets of each of `rows` with each of `columns`."""
        same = self.relation.related(rows, columns).ravel()
        return np.where(same, -1.0, 1.0), np.where(same, 1.0, -self.dissimilar_max)

    def __repr__(self) -> str:
        return f"Term({self.comparisons}, {self.loss}, dissimilar_max={self.dissimilar_max:g})"

    @cached_property
    def _listed(self) -> list[Floats]:
        rows = np.arange(len(self.relation))
        job = f"Listing all pairs of {len(rows):,} rows"
        require_memory(2 * len(rows) ** 2, job, "Use fewer rows.")
        return [frozen(part) for part in self.coefficients(rows, rows)]

    def _loss_at_zero(self) -> float:
        n_across = self.relation.n_unrelated.sum(dtype=float)
        losses = self.loss.value(np.array([1.0, -self.dissimilar_max]))
        return float(
            np.nan_to_num(losses, posinf=1.0) @ [len(self.comparisons) - n_across, n_across]
        )

    def _coefficient_values(self) -> tuple[Floats, ...]:
        return np.ones(2), np.array([-1.0, 1.0]), np.array([1.0, -self.dissimilar_max])
