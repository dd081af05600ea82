"""MDML with dropout on the entries of M."""

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._base.validation import check_number
from convexdml.estimators._base import parameters
from convexdml.sampling import sample_pairs
from verification.methods.base import LinearMethod
from verification.methods.loop import descend
from verification.methods.pair_loss import differences, pair_loss, unit_scale
from verification.methods.penalties import Evaluation


def draw_mask(order: int, probability: float, rng: np.random.Generator) -> Floats:
    """Return a symmetric matrix of mean one, whose entries are zero with that probability."""
    kept = np.triu(rng.random((order, order)) >= probability)
    mask: Floats = (kept | kept.T) / (1 - probability)
    return mask


def masked_loss(M: Floats, mask: Floats, gaps: Floats) -> Evaluation:
    """Return `pair_loss` at ``mask * M`` for (2 m, d) differences, and its subgradient in M."""
    value, slopes = pair_loss(np.vecdot(gaps @ (mask * M), gaps), margin=1.0)
    return value, mask * ((gaps.T * slopes) @ gaps)


def _positive_factor(M: Floats) -> Floats:
    """Return the L for which ``L'L`` is the nearest positive semidefinite matrix."""
    values, vectors = np.linalg.eigh(M)
    factor: Floats = (vectors * np.sqrt(np.maximum(values, 0))).T
    return factor


@parameters
class MDMLDrop(LinearMethod):
    """Projected stochastic subgradient descent on MDML's loss, with a fresh mask on M each step.

    Parameters
    ----------
    probability : float, default=0.1
        The chance that an entry is dropped, below 1.
    n_pairs : int, default=20000
        How many similar pairs to draw, and as many dissimilar.
    n_steps, batch_size, step_size
        The steps, the pairs of each kind in a step, and the first step size over d.
    random_state : int, optional
        Seeds the pairs, the batches and the masks.
    """

    probability: float = 0.1
    n_pairs: int = 20_000
    n_steps: int = 300
    batch_size: int = 200
    step_size: float = 3.0

    def _learn(self, X: Floats, codes: Indices, rng: np.random.Generator) -> None:
        if check_number(self.probability, "probability", minimum=0) >= 1:
            raise ValueError(f"probability must be below 1, but is {self.probability:g}.")
        pairs = sample_pairs(codes, self.n_pairs, self.n_pairs, random_state=rng)
        # Scaling the features commutes with the mask, so it changes only the speed of descent.
        deviations = X.std(axis=0)
        scales = 1 / np.where(deviations > 0, deviations, np.inf)
        scales *= unit_scale(differences(X * scales, pairs[1]))
        rows, order = X * scales, X.shape[1]

        def update(factor: Floats, batches: list[Indices], decay: float) -> Floats:
            M, mask = factor.T @ factor, draw_mask(order, self.probability, rng)
            _, gradient = masked_loss(M, mask, differences(rows, *batches))
            return _positive_factor(M - decay * self.step_size * order * gradient)

        self.components_ = scales * descend(
            np.eye(order), update, pairs, n_steps=self.n_steps, batch_size=self.batch_size, rng=rng
        )
