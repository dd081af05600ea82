"""Estimators whose metric is a formula of the pairs or the labels."""

from typing import Any

import numpy as np

from convexdml import closed_forms
from convexdml._base.backend import Data, Indices
from convexdml._base.memory import require_memory
from convexdml._base.stored import loaded
from convexdml._base.validation import check_number
from convexdml._problem.result import Result
from convexdml._supervision.relation import Relation
from convexdml.estimators._base import parameters
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._labels import LabelEstimator
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._pairwise import PairEstimator
from convexdml.estimators._scaling import feature_scales, scaled_rows, total_variance, unit_factor
from convexdml.estimators._targets import is_balanced


class _ClosedForm(LabelEstimator):
    def _check_memory(self, X: Data, n_comparisons: int) -> None:
        scaled_copy = X.size if isinstance(X, np.ndarray) else 0
        n_floats = scaled_copy + 12 * (min(X.shape) ** 2 + n_comparisons)
        require_memory(n_floats, "The closed form", "Use fewer rows, pairs or features.")


@shared_docs
@parameters
class GMML(_ClosedForm, PairEstimator):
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
class KISSME(_ClosedForm, PairEstimator):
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


class _OfGroups(_ClosedForm):
    """A formula of the rows of each class. With label sets, a class is one set."""

    ridge: float

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        share, groups = check_number(self.ridge, "ridge", minimum=0), Relation.from_labels(y).groups
        self._check_memory(X, 0)
        scales = feature_scales(X, self.scale)
        rows = loaded(scale_features(X, scales))
        variance = total_variance(rows)
        factor = 1.0 if self.scale is None else unit_factor(2 * variance, 1.0)
        rows *= factor
        ridge = share * (factor**2 * variance / min(rows.shape) or 1.0)
        self._store(rows, factor * scales, None, self._formula(rows, groups, ridge))

    def _formula(self, rows: Data, groups: Indices, ridge: float) -> Result:
        raise NotImplementedError


@shared_docs
@parameters
class RCA(_OfGroups):
    """Relevant component analysis: `closed_forms.rca`, which whitens the rows within chunks.

    y names each row's chunk or class. Here `unlabeled` is -1 by default, for a row in no chunk.

    Parameters
    ----------
    ridge : float, default=0.1
        What is added to the diagonal of the covariance, as a share of the data's mean variance.
    """

    ridge: float = 0.1
    unlabeled: Any = -1

    def _formula(self, rows: Data, groups: Indices, ridge: float) -> Result:
        return closed_forms.rca(rows, groups, ridge=ridge, balanced=is_balanced(self.class_weight))


@shared_docs
@parameters
class LFDA(_OfGroups):
    """Local Fisher discriminant analysis: `closed_forms.lfda`, for classes of several clusters.

    Parameters
    ----------
    n_neighbors : int, default=7
        The distance to this neighbour in its class sets how far a row's affinity reaches.
    ridge : float, default=0.03
        What is added to the diagonal of the scatter within classes, as a share of the data's mean
        variance.
    """

    n_neighbors: int = 7
    ridge: float = 0.03

    def _formula(self, rows: Data, groups: Indices, ridge: float) -> Result:
        balanced = is_balanced(self.class_weight)
        return closed_forms.lfda(
            rows, groups, n_neighbors=self.n_neighbors, ridge=ridge, balanced=balanced
        )
