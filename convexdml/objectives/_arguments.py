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


def check_sample_weight(
    values: ArrayLike | None, size: int, name: str = "sample_weight"
) -> Floats | None:
    """Return `size` weights that are not negative and not all zero, or None."""
    if values is None:
        return None
    if np.shape(values) != (size,):
        raise ValueError(f"{name} must have shape ({size},), but has shape {np.shape(values)}.")
    weights = np.asarray(check_coefficients(values, name, size))
    if weights.min() < 0:
        raise ValueError(f"{name}[{weights.argmin()}] is negative: {weights.min():g}.")
    if not weights.any():
        raise ValueError(
            f"Every {name.removesuffix('s')} is zero, which leaves nothing to learn from."
        )
    return weights
