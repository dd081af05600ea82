"""Projection-based distance metric learning, the non-convex form of MDML."""

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._base.validation import check_choice, check_count, check_number
from convexdml.estimators._base import parameters
from convexdml.sampling import sample_pairs
from verification.methods.base import LinearMethod
from verification.methods.loop import Adam, descend
from verification.methods.pair_loss import differences, pair_loss, unit_scale
from verification.methods.penalties import PENALTIES, Evaluation


def projection_loss(A: Floats, gaps: Floats, margin: float) -> Evaluation:
    """Return `pair_loss` at ``M = A'A`` for (2 m, d) differences, and its subgradient in A."""
    projected = gaps @ A.T
    value, slopes = pair_loss(np.vecdot(projected, projected), margin)
    return value, 2 * (projected.T * slopes) @ gaps


def cayley_step(A: Floats, step: Floats) -> Floats:
    """Move orthonormal rows A against a step of the same shape, and keep them orthonormal.

    With ``W = step' A - A' step``, the new A' is ``(I + W / 2)^-1 (I - W / 2) A'``, in the
    low-rank form of Wen and Yin (2013).
    """
    left, right = np.vstack([step, A]), np.vstack([A, -step])
    inner = np.eye(len(left)) + right @ left.T / 2
    moved: Floats = A - np.linalg.solve(inner, right @ A.T).T @ left
    return moved


@parameters
class PDML(LinearMethod):
    """Minimise MDML's loss at ``M = A'A`` plus ``weight * penalty(A)``, from a random start.

    Parameters
    ----------
    penalty : str, optional
        A key of `PENALTIES`, or "OC" for the constraint ``A A' = I``.
    weight : float, default=1e-3
        The penalty's weight.
    n_components : int, default=50
        The number of rows of A, from 2 to d - 1.
    margin : float, default=1
        The squared distance that dissimilar pairs should reach.
    rescale : bool, default=True
        Multiply the rows by one number, so that dissimilar pairs start at a mean squared
        distance of one, as the package's estimators do.
    balanced : bool, default=False
        Over-sample the small classes.
    n_pairs : int, default=20000
        How many similar pairs to draw, and as many dissimilar.
    n_steps, batch_size, step_size
        The steps, the pairs of each kind in a step, and about how far the first moves a row.
    random_state : int, optional
        Seeds the pairs, the start and the batches.
    """

    penalty: str | None = None
    weight: float = 1e-3
    n_components: int = 50
    margin: float = 1.0
    rescale: bool = True
    balanced: bool = False
    n_pairs: int = 20_000
    n_steps: int = 1000
    batch_size: int = 50
    step_size: float = 0.1

    def _learn(self, X: Floats, codes: Indices, rng: np.random.Generator) -> None:
        check_choice(self.penalty, "penalty", (*PENALTIES, "OC", None))
        check_number(self.weight, "weight", minimum=0)
        n_features = X.shape[1]
        if check_count(self.n_components, "n_components", minimum=2) >= n_features:
            raise ValueError(
                f"n_components={self.n_components} must be below the {n_features} features of X."
            )
        pairs = sample_pairs(
            codes, self.n_pairs, self.n_pairs, balanced=self.balanced, random_state=rng
        )
        start = np.linalg.qr(rng.normal(size=(n_features, self.n_components))).Q.T
        scale = unit_scale(differences(X @ start.T, pairs[1])) if self.rescale else 1.0
        rows, adam = scale * X, Adam(start.shape)

        def update(A: Floats, batches: list[Indices], decay: float) -> Floats:
            _, gradient = projection_loss(A, differences(rows, *batches), self.margin)
            if self.penalty == "OC":
                # The part of the gradient that leaves the constraint would mislead Adam.
                gradient = gradient - A @ gradient.T @ A
            elif self.penalty is not None:
                _, slope = PENALTIES[self.penalty](A, rows[np.concatenate(batches)[:, 0]])
                gradient += self.weight * slope
            step = decay * self.step_size / np.sqrt(n_features) * adam(gradient)
            return cayley_step(A, step) if self.penalty == "OC" else A - step

        self.components_ = scale * descend(
            start, update, pairs, n_steps=self.n_steps, batch_size=self.batch_size, rng=rng
        )
