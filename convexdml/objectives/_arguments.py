"""Arguments that several objectives take."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convexdml._base.backend import Data, Floats
from convexdml._base.validation import check_coefficients, check_indices, check_rows
from convexdml.comparisons import Distances


def labeled_pairs(
    X: Any, similar: ArrayLike, dissimilar: ArrayLike
) -> tuple[Data, Distances, Distances]:
    """Return the checked rows, and the distances of the similar and the dissimilar pairs."""
    X = check_rows(X)
    near = Distances(check_indices(similar, "similar", 2, X.shape[0]))
    return X, near, Distances(check_indices(dissimilar, "dissimilar", 2, X.shape[0]))


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """Return one weight for each row, or None."""
    if sample_weight is None:
        return None
    if np.shape(sample_weight) != (n_rows,):
        raise ValueError(
            f"sample_weight must have shape ({n_rows},), but has shape {np.shape(sample_weight)}."
        )
    weights = np.asarray(check_coefficients(sample_weight, "sample_weight", n_rows))
    if weights.min() < 0:
        place = int(weights.argmin())
        raise ValueError(f"sample_weight[{place}] is negative: {weights[place]:g}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, which leaves nothing to learn from.")
    return weights
