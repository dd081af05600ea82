"""The `fit` of the estimators that learn from class labels."""

from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import column_or_1d

from convexdml._base.backend import Data, fetch, is_dask, refuse_dask
from convexdml._base.stored import select_rows
from convexdml.estimators._base import MetricEstimator, fitting, generator_of, parameters
from convexdml.estimators._inputs import check_n_components, read_training_rows
from convexdml.estimators._targets import labeled_rows


@parameters
class LabelEstimator(MetricEstimator):
    """Learns from the rows that have a label."""

    n_components: int | None = None
    scale: str | None = "auto"
    random_state: Any = None
    class_weight: str | None = None
    unlabeled: Any = None

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the metric from labels.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n, d)
            The rows. A DataFrame may have text, dates and gaps, which `tables.TableEncoder` reads.
            `MDML` and `LMNN` also take a Dask array or DataFrame, and then fit on the
            cluster of the current `distributed.Client`.
        y : array-like of shape (n,), or 0/1 matrix of shape (n, n_labels)
            The class of each row. With several labels a row, rows that share one are similar.
            Rows with no label are left out, and `n_unlabeled_` counts them.

        Returns
        -------
        self
        """
        rng = generator_of(self)
        with fitting(self, X):
            if is_dask(X):
                self._fit_cluster(X, y, rng)
                return self
            X = read_training_rows(self, X).rows
            kept, labels = labeled_rows(X, y, self.unlabeled, for_classifier=is_classifier(self))
            if is_classifier(self) and labels.ndim == 1 and np.asarray(fetch(y)).ndim == 2:
                # Classifiers are expected to warn of a column of labels.
                column_or_1d(labels[:, None], warn=True)
            self.n_unlabeled_ = X.shape[0] - len(kept)
            check_n_components(self.n_components, X.shape[1])
            # Constraints name rows of the input, whichever of them the fit goes on to use.
            self._input_rows = X
            self._fit_labels(X if len(kept) == X.shape[0] else select_rows(X, kept), labels, rng)
            del self._input_rows
        return self

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def _fit_cluster(self, X: Any, y: Any, rng: np.random.Generator) -> None:
        refuse_dask(X)
