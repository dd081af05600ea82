"""Estimators whose metric is a formula of the pairs."""

import numpy as np

from convexdml import closed_forms
from convexdml._base.backend import Data, Indices
from convexdml._base.memory import require_memory
from convexdml.estimators._base import parameters
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._pairwise import PairEstimator
from convexdml.estimators._scaling import scaled_rows


class _ClosedForm(PairEstimator):
    def _require_room(self, X: Data, n_comparisons: int) -> None:
        scaled_copy = X.size if isinstance(X, np.ndarray) else 0
        n_floats = scaled_copy + 12 * (min(X.shape) ** 2 + n_comparisons)
        require_memory(n_floats, "The closed form", "Use fewer rows, pairs or features.")


@shared_docs
@parameters
class GMML(_ClosedForm):
    """Geometric mean metric learning: `closed_forms.gmml` on pairs drawn from the labels.

    Parameters
    ----------
    ridge : float, default=0.1
        What is added to the diagonal of both sums of ``z z'``, in the scaled units.
    t : float, default=0.3
        From 0, which only shrinks the similar pairs, to 1, which only stretches the others.
    """

    ridge: float = 0.1
    t: float = 0.3

    def _fit_pairs(
        self, X: Data, similar: Indices, dissimilar: Indices, rng: np.random.Generator
    ) -> None:
        rows, scales = scaled_rows(X, self.scale, dissimilar, 1.0)
        result = closed_forms.gmml(rows, similar, dissimilar, ridge=self.ridge, t=self.t)
        self._store(rows, scales, None, result)


@shared_docs
@parameters
class KISSME(_ClosedForm):
    """The KISS metric: `closed_forms.kissme` on pairs drawn from the labels.

    Parameters
    ----------
    ridge : float, default=1e-4
        What is added to the diagonal of both means of ``z z'``, in the scaled units.
    """

    ridge: float = 1e-4

    def _fit_pairs(
        self, X: Data, similar: Indices, dissimilar: Indices, rng: np.random.Generator
    ) -> None:
        rows, scales = scaled_rows(X, self.scale, dissimilar, 1.0)
        self._store(
            rows, scales, None, closed_forms.kissme(rows, similar, dissimilar, ridge=self.ridge)
        )
