"""Adaptive regularisation of matrices (Crammer and Chechik, 2012), in its diagonal form."""

from typing import Any, TypeAlias

import numpy as np

from convexdml._base.backend import Floats, Indices, is_sparse, to_dense
from convexdml._base.validation import check_count, check_number
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import draw_triplets
from convexdml.estimators._base import parameters
from verification.methods.base import Method
from verification.methods.loop import descend

_Belief: TypeAlias = tuple[Floats, Floats]


def absorb(W: Floats, variances: Floats, V: Floats, damping: float) -> None:
    """Update W and its entries' variances S in place, for one triplet's ``V = q (p+ - p-)'``.

    If the hinge ``h = 1 - <W, V>`` is positive, then with ``n = damping + <V, S * V>``::

        W += h S * V / n,    S -= (S * V)^2 / n
    """
    hinge = 1 - np.vdot(W, V)
    if hinge > 0:
        spread = variances * V
        total = damping + np.vdot(spread, V)
        W += hinge / total * spread
        spread *= spread
        variances -= spread / total


@parameters
class AROMA(Method):
    """Learn the similarity ``q' W p`` online from triplets, and classify by the most similar row.

    Parameters
    ----------
    damping : float, default=1
        The paper's r. A larger one takes smaller steps.
    n_steps : int, default=5000
        The number of triplets.
    max_features : int, default=4000
        W is dense, so it covers only this many features: those that most rows have.
    random_state : int, optional
        Seeds the triplets.
    """

    damping: float = 1.0
    n_steps: int = 5000
    max_features: int = 4000

    _sparse_format = "csr"

    def predict(self, X: Any) -> Any:
        """Return the label of the most similar training row, for each of the (n, d) rows."""
        similarities = self._check_rows(X)[:, self.features_] @ self.responses_
        return self.classes_[self.codes_[np.argmax(similarities, axis=1)]]

    def _learn(self, X: Any, codes: Indices, rng: np.random.Generator) -> None:
        damping = check_number(self.damping, "damping", minimum=0, strict=True)
        counts = np.ravel((X != 0).sum(axis=0))
        n_features = check_count(self.max_features, "max_features")
        self.features_ = np.sort(np.argsort(-counts, kind="stable")[:n_features])
        rows = to_dense(X[:, self.features_]).astype(np.float32)
        relation = Relation.from_labels(codes)
        n_steps = check_count(self.n_steps, "n_steps")
        triplets = draw_triplets(relation, relation.anchor_shares(), n_steps, rng)

        def update(belief: _Belief, batches: list[Indices], decay: float) -> _Belief:
            query, near, far = rows[batches[0][0]]
            gap = near - far
            if not is_sparse(X):
                absorb(*belief, np.outer(query, gap), damping)
                return belief
            left, right = np.flatnonzero(query), np.flatnonzero(gap)
            touched = left[:, None] * len(gap) + right
            W, variances = (matrix.take(touched) for matrix in belief)
            absorb(W, variances, np.outer(query[left], gap[right]), damping)
            belief[0].put(touched, W)
            belief[1].put(touched, variances)
            return belief

        shape = (rows.shape[1],) * 2
        start = np.zeros(shape, rows.dtype), np.ones(shape, rows.dtype)
        W, _ = descend(start, update, [triplets], n_steps=n_steps, batch_size=1, rng=rng)
        self.responses_, self.codes_ = W @ rows.T, codes
