"""LRSML's term, whose coefficients follow from the labels."""

import copy
from functools import cached_property

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._base.fingerprint import StoredForm, stored_form
from convexdml._base.memory import require_memory
from convexdml._base.validation import frozen
from convexdml._supervision.relation import Relation
from convexdml._terms.term import Term
from convexdml.comparisons import AllSimilarities
from convexdml.losses import Loss


class ClassPairTerm(Term):
    """``loss(1 - s)`` within classes and ``loss(s - dissimilar_max)`` across, over all pairs.

    A pair's weight is the product of its `row_weights`, if there are any. The n^2 coefficients
    are built on first use, and a solver that works from the labels never asks for them.
    """

    relation: Relation
    dissimilar_max: float
    row_weights: Floats | None = None

    def __init__(
        self,
        relation: Relation,
        loss: Loss,
        dissimilar_max: float,
        row_weights: Floats | None = None,
    ) -> None:
        checked = Term(AllSimilarities(len(relation)), loss)
        vars(self).update(
            {"weight": 1.0} if row_weights is None else {"row_weights": row_weights},
            comparisons=checked.comparisons,
            loss=loss,
            relation=relation,
            dissimilar_max=dissimilar_max,
        )

    @cached_property
    def weight(self) -> Floats:
        return frozen(np.ravel(self.pair_weights(*self._all_pairs())))

    @cached_property
    def scale(self) -> Floats:
        return self._listed[0]

    @cached_property
    def offset(self) -> Floats:
        return self._listed[1]

    @property
    def total_weight(self) -> float:
        return float(self._weights.sum()) ** 2

    def pair_weights(self, first: Indices, second: Indices) -> Floats:
        """Return the weight of each row of `first` with the matching row of `second`."""
        return self._weights[first] * self._weights[second]

    def __repr__(self) -> str:
        return f"Term({self.comparisons}, {self.loss}, dissimilar_max={self.dissimilar_max:g})"

    @cached_property
    def _weights(self) -> Floats:
        return np.ones(len(self.relation)) if self.row_weights is None else self.row_weights

    @cached_property
    def _listed(self) -> list[Floats]:
        _, rows = self._all_pairs()
        same = self.relation.related(rows, rows).ravel()
        scale, offset = np.where(same, -1.0, 1.0), np.where(same, 1.0, -self.dissimilar_max)
        return [frozen(scale), frozen(offset)]

    def _all_pairs(self) -> tuple[Indices, Indices]:
        rows = np.arange(len(self.relation))
        job = f"Listing all pairs of {len(rows):,} rows"
        require_memory(2 * len(rows) ** 2, job, "Use fewer rows.")
        return rows[:, None], rows

    def _stored_form(self) -> StoredForm:
        if self.row_weights is None:
            names = "comparisons", "dissimilar_max", "loss", "relation", "weight"
            return stored_form("ClassPairTerm", self, *names)
        # A weighted term is known by its listed coefficients. A copy does not keep them.
        names = "comparisons", "loss", "offset", "scale", "weight"
        return stored_form("Term", copy.copy(self), *names)

    def _loss_at_zero(self) -> float:
        within = self.relation.similar_weight(self._weights)
        losses = self.loss.value(np.array([1.0, -self.dissimilar_max]))
        return float(np.nan_to_num(losses, posinf=1.0) @ [within, self.total_weight - within])

    def _coefficient_values(self) -> tuple[Floats, ...]:
        lightest = np.full(2, self._weights[self._weights > 0].min() ** 2)
        return lightest, np.array([-1.0, 1.0]), np.array([1.0, -self.dissimilar_max])
