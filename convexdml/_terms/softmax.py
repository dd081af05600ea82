"""The softmax loss, as it is declared."""

import math
from typing import Any, Literal

import numpy as np
import scipy.sparse

from convexdml._base.backend import Array, Data, namespace
from convexdml._base.fingerprint import StoredForm, stored_form
from convexdml._base.validation import check_choice, check_number
from convexdml._terms.candidates import CandidateDistances, Candidates, CandidateSimilarities
from convexdml._terms.term import Term
from convexdml.losses import SmoothLoss

_KINDS = {"distance": CandidateDistances, "similarity": CandidateSimilarities}


class Divergences(SmoothLoss):
    """The sum of the anchors' divergences, each of which may have its own weight."""

    is_separable = True

    def value(self, t: Array) -> Array:
        return t

    def total(self, t: Array) -> Array:
        return namespace(t).sum(t)

    def gradient(self, t: Array) -> Array:
        return namespace(t).ones_like(t)

    def expression(self, t: Any) -> Any:
        return t.sum()


class SoftmaxTerm(Term):
    """``sum_i weight_i KL(t_i || p_i)``, where p_i is the softmax of anchor i's scores.

    With scores s and targets t, an anchor's loss is ::

        log sum_l exp(s_il)  -  sum_l t_il s_il  +  sum_l t_il log t_il

    With one target this is the N-pair or InfoNCE loss (Sohn, 2016). With an anchor's whole class
    as equal targets it is MCML (Globerson and Roweis, 2005). The scores are computed in blocks,
    and no (m, k) array of them is held.

    Parameters
    ----------
    anchors : array-like of shape (m,)
        Row indices.
    candidates : array-like of shape (k,) or (m, k)
        The rows among which all anchors choose, or a list for each. An anchor is never its own
        candidate, so a shorter list can be padded with the anchor.
    targets : array-like or sparse matrix of shape (m, k)
        How much each anchor should favour each of its candidates. A row is scaled to sum to one.
    score : {"distance", "similarity"}, default="distance"
        ``s_il = -scale (x_i - x_l)' M (x_i - x_l)``, or ``s_il = scale x_i' M x_l``.
    weight : float or array-like of shape (m,), default=1
        One weight for all anchors, or one for each.
    scale : float, default=1
        The inverse of the temperature.

    Examples
    --------
    Row 0 should be nearest to row 2 and row 1 to row 3, among the rows 2, 3 and 4:

    >>> term = SoftmaxTerm([0, 1], [2, 3, 4], [[1, 0, 0], [0, 1, 0]], weight=1 / 2)
    """

    comparisons: Candidates

    def __init__(
        self,
        anchors: Any,
        candidates: Any,
        targets: Any,
        *,
        score: Literal["distance", "similarity"] = "distance",
        weight: Any = 1.0,
        scale: float = 1.0,
    ) -> None:
        check_choice(score, "score", tuple(_KINDS))
        scale = check_number(scale, "scale", minimum=0, strict=True)
        compared = _KINDS[score](anchors, candidates, targets)
        super().__init__(compared, Divergences(), weight=weight, scale=scale)

    @property
    def score(self) -> Literal["distance", "similarity"]:
        return "distance" if isinstance(self.comparisons, CandidateDistances) else "similarity"

    def __repr__(self) -> str:
        return f"SoftmaxTerm({self.comparisons}, scale={self.scale:g})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The pickles of 0.2 hold a hinge here.
        vars(self).update(state, loss=Divergences())

    def _stored_form(self) -> StoredForm:
        names = "comparisons", "offset", "scale", "weight"
        return stored_form("SoftmaxTerm", self, *names, loss=("Hinge", []))

    def _describe(self) -> str:
        return f"Softmax of {self.comparisons}"

    def _loss_at_zero(self) -> float:
        choices = self.comparisons
        divergences = np.log(choices.shape[1] - choices.n_own) - choices.entropies
        return float(np.sum(self.weight * divergences))

    def _n_scores(self) -> int:
        return math.prod(self.comparisons.shape)

    def _smooth_to_cvxpy(self, X: Data, matrix: Any) -> tuple[Any, list[Any]]:
        import cvxpy as cp

        choices, weights = self.comparisons, np.full(len(self.comparisons), self.weight)
        rows, columns = np.nonzero(choices.all_candidates != choices.anchors[:, None])
        pairs = np.column_stack([choices.anchors[rows], choices.all_candidates[rows, columns]])
        scores = choices.sign * self.scale * choices.pair_kind(pairs).to_cvxpy(X, matrix)
        by_anchor = scipy.sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))
        # The constraint makes each of these variables a log-sum-exp.
        logs = cp.Variable(len(choices))
        targets = weights[rows] * choices.targets.toarray()[rows, columns]
        loss = weights @ (logs - choices.entropies) - targets @ scores
        return loss, [by_anchor @ cp.exp(scores - logs[rows]) <= 1]
