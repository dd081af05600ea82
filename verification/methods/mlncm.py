"""Metric learning for nearest class mean classifiers (Mensink et al., 2013)."""

from typing import Any

import numpy as np
from scipy.special import log_softmax

from convexdml._base.backend import Floats, Indices
from convexdml._base.validation import check_count
from convexdml.estimators._base import parameters
from verification.methods.base import LinearMethod
from verification.methods.loop import Adam, descend
from verification.methods.pair_loss import unit_scale
from verification.methods.penalties import Evaluation
from verification.methods.subspaces import class_means, span_basis


def softmax_loss(L: Floats, rows: Floats, codes: Indices, means: Floats) -> Evaluation:
    """Return the mean negative log-likelihood of (m, d) rows, and its gradient in the (r, d) L.

    The probability of class c is proportional to ``exp(-||L (x - means[c])||^2 / 2)``.
    """
    points, centres = rows @ L.T, means @ L.T
    logs = log_softmax(points @ centres.T - np.vecdot(centres, centres) / 2, axis=1)
    errors = (np.exp(logs) - np.eye(len(means))[codes]) / len(rows)
    by_centre = errors.T @ points - errors.sum(axis=0)[:, None] * centres
    gradient = (errors @ centres).T @ rows + by_centre.T @ means
    return -float(logs[np.arange(len(rows)), codes].mean()), gradient


@parameters
class MLNCM(LinearMethod):
    """Minimise `softmax_loss`, starting from the LSA basis. Few steps are its only regulariser.

    Parameters
    ----------
    n_components : int, default=100
        The number of rows of L, or the rank of X if that is lower.
    n_steps, batch_size, step_size
        The steps, the rows in a step, and about how far the first moves a row of L.
    random_state : int, optional
        Seeds the batches.
    """

    n_components: int = 100
    n_steps: int = 100
    batch_size: int = 100
    step_size: float = 0.3

    _sparse_format = "csr"

    def _learn(self, X: Any, codes: Indices, rng: np.random.Generator) -> None:
        n_components = check_count(self.n_components, "n_components")
        # Every gradient lies in the span of the rows, which is much smaller than a vocabulary.
        basis = span_basis(X)
        rows = X @ basis.T
        scale = unit_scale(rows - rows.mean(axis=0))
        rows *= scale
        means, start = class_means(rows, codes), np.eye(len(basis))[:n_components]
        adam = Adam(start.shape)

        def update(L: Floats, batches: list[Indices], decay: float) -> Floats:
            _, gradient = softmax_loss(L, rows[batches[0]], codes[batches[0]], means)
            moved: Floats = L - decay * self.step_size / np.sqrt(len(basis)) * adam(gradient)
            return moved

        examples = [np.arange(len(rows))]
        L = descend(
            start, update, examples, n_steps=self.n_steps, batch_size=self.batch_size, rng=rng
        )
        self.components_ = scale * L @ basis
