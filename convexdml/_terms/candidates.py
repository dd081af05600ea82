"""Anchors that each choose among candidates, which is what a softmax looks at."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
import scipy.special

from convexdml._base.backend import Backend, Floats, Indices, to_host
from convexdml._base.fingerprint import StoredForm, stored_form
from convexdml._base.validation import check_data, check_indices
from convexdml.comparisons._base import Comparisons, ListedPairs, Operator
from convexdml.comparisons._distances import Distances
from convexdml.comparisons._similarities import Similarities


class Candidates(Comparisons):
    """Counts as one comparison for each anchor. No anchor is a candidate of its own.

    `candidates` has shape (k,) if all anchors share them, and (m, k) otherwise. `targets` is a
    sparse (m, k) matrix, whose rows are scaled to sum to one.
    """

    pair_kind: ClassVar[type[ListedPairs]]
    # A score is this times the comparison of a pair.
    sign: ClassVar[float]

    def __init__(self, anchors: Any, candidates: Any, targets: Any) -> None:
        anchors, candidates = np.asarray(to_host(anchors)), np.asarray(to_host(candidates))
        if anchors.ndim != 1:
            raise ValueError(f"anchors must be a vector of row indices, not {anchors.ndim}-D.")
        self.anchors = check_indices(anchors[:, None], "anchors", 1)[:, 0]
        if candidates.ndim == 0 or candidates.shape[:-1] not in ((), anchors.shape):
            raise ValueError(
                f"candidates must have shape (k,) or ({len(anchors)}, k), not {candidates.shape}."
            )
        listed = check_indices(np.atleast_2d(candidates), "candidates", candidates.shape[-1])
        self.candidates = listed.reshape(candidates.shape)
        self.targets = self._check_targets(targets)

    def __len__(self) -> int:
        return len(self.anchors)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of anchors, and of candidates for each."""
        return len(self.anchors), self.candidates.shape[-1]

    @property
    def all_candidates(self) -> Indices:
        """An (m, k) view of the candidates, which takes no memory where they are shared."""
        return np.broadcast_to(self.candidates, self.shape)

    @cached_property
    def n_own(self) -> Indices:
        """How often each anchor is among its candidates."""
        if self.candidates.ndim == 2:
            return np.asarray(np.sum(self.candidates == self.anchors[:, None], axis=1))
        return np.bincount(self.candidates, minlength=self.anchors.max() + 1)[self.anchors]

    @cached_property
    def entropies(self) -> Floats:
        """The entropy of each anchor's targets."""
        parts = scipy.special.entr(self.targets.data)
        return np.add.reduceat(parts, self.targets.indptr[:-1])

    def check_n_rows(self, n_rows: int) -> None:
        check_indices(self.anchors[:, None], "anchors", 1, n_rows)
        check_indices(np.atleast_2d(self.candidates), "candidates", self.shape[1], n_rows)

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        raise ValueError("The candidates of a SoftmaxTerm cannot be used in another term.")

    def __repr__(self) -> str:
        return "{}(<{} anchors, {} candidates each>)".format(type(self).__name__, *self.shape)

    def _stored_form(self) -> StoredForm:
        name = "CandidateDistances" if self.is_translation_invariant else "CandidateSimilarities"
        return stored_form(name, self, "anchors", "candidates", "targets")

    def _check_targets(self, targets: Any) -> Any:
        checked = scipy.sparse.csr_array(check_data(to_host(targets), "targets"), dtype=np.float64)
        if checked.shape != self.shape:
            raise ValueError(
                f"targets must have a row for each anchor and a column for each candidate, "
                f"{self.shape}, but has shape {checked.shape}."
            )
        checked = checked.copy()
        checked.eliminate_zeros()
        entries, totals = checked.tocoo(), checked.sum(axis=1)
        is_own = self.all_candidates[entries.row, entries.col] == self.anchors[entries.row]
        for rows, fault in (
            (entries.row[entries.data < 0], "has a negative weight"),
            (entries.row[is_own], "makes the anchor its own target"),
            (np.flatnonzero(totals == 0), "has no positive weight"),
        ):
            if len(rows):
                raise ValueError(f"Row {rows[0]} of targets {fault}.")
        # Rows that were scaled before keep their bits, so that a saved term loads as it was.
        checked.data /= np.where(abs(totals - 1) < 1e-14, 1.0, totals)[entries.row]
        return checked


class CandidateDistances(Candidates):
    """The score of a candidate is minus its squared distance from the anchor."""

    pair_kind, sign = Distances, -1.0


class CandidateSimilarities(Candidates):
    """The score of a candidate is its similarity to the anchor."""

    pair_kind, sign = Similarities, 1.0
    is_translation_invariant = False
