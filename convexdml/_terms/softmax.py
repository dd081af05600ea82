"""The softmax loss, as it is declared."""

from typing import Any, Literal

import numpy as np
import scipy.sparse

from convexdml._base.backend import Data
from convexdml._base.validation import check_choice, check_number
from convexdml._terms.candidates import CandidateDistances, Candidates, CandidateSimilarities
from convexdml._terms.term import Term
from convexdml.losses import Hinge

_KINDS = {"distance": CandidateDistances, "similarity": CandidateSimilarities}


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
    is_softmax = True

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
        # A divergence is its own hinge, which says that its multiplier is from 0 to its weight.
        super().__init__(
            _KINDS[score](anchors, candidates, targets), Hinge(), weight=weight, scale=scale
        )

    @property
    def score(self) -> Literal["distance", "similarity"]:
        return "distance" if isinstance(self.comparisons, CandidateDistances) else "similarity"

    def __repr__(self) -> str:
        return f"SoftmaxTerm({self.comparisons}, scale={self.scale:g})"

    def _describe(self) -> str:
        return f"Softmax of {self.comparisons}"

    def _loss_at_zero(self) -> float:
        choices = self.comparisons
        divergences = np.log(choices.shape[1] - choices.n_own) - choices.entropies
        return float(np.sum(self.weight * divergences))


def softmax_to_cvxpy(term: SoftmaxTerm, X: Data, matrix: Any) -> tuple[Any, Any]:
    """Return the term in CVXPY, and the constraint that makes a variable each log-sum-exp."""
    import cvxpy as cp

    choices, weights = term.comparisons, np.full(len(term.comparisons), term.weight)
    rows, columns = np.nonzero(choices.all_candidates != choices.anchors[:, None])
    pairs = np.column_stack([choices.anchors[rows], choices.all_candidates[rows, columns]])
    scores = choices.sign * term.scale * choices.pair_kind(pairs).to_cvxpy(X, matrix)
    by_anchor = scipy.sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))
    logs = cp.Variable(len(choices))
    targets = weights[rows] * choices.targets.toarray()[rows, columns]
    loss = weights @ (logs - choices.entropies) - targets @ scores
    return loss, by_anchor @ cp.exp(scores - logs[rows]) <= 1
