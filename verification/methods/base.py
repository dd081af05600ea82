"""The interface that the methods share."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from convexdml._base.backend import Floats, Indices
from convexdml.estimators._base import parameters


@parameters
class Method(BaseEstimator):  # type: ignore[misc]
    """Checks the input, and hands `_learn` float64 rows, class numbers and a seeded generator."""

    random_state: int | None = None

    _sparse_format: ClassVar[str | bool] = False

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from rows of shape (n, d) and their labels, of shape (n,)."""
        X, y = validate_data(self, X, y, accept_sparse=self._sparse_format, dtype=np.float64)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"{type(self).__name__} needs two classes or more, but y has one.")
        self._learn(X, codes, np.random.default_rng(self.random_state))
        self.classes_ = classes
        return self

    def _learn(self, X: Any, codes: Indices, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def _check_rows(self, X: Any) -> Any:
        check_is_fitted(self, "classes_")
        return validate_data(self, X, reset=False, accept_sparse=self._sparse_format)


@parameters
class LinearMethod(TransformerMixin, Method):  # type: ignore[misc]
    """A method that learns a linear map, `components_`, of shape (r, d)."""

    def transform(self, X: Any) -> Floats:
        """Return ``X @ components_.T``, of shape (n, r)."""
        return np.asarray(self._check_rows(X) @ self.components_.T)
