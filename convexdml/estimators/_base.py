"""What every fitted metric offers, and the steps that all fits share."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from convexdml._base.backend import Backend, Data, Floats, is_dask, is_sparse
from convexdml._base.deadline import time_limit
from convexdml._base.validation import check_number, check_random_state, check_rows
from convexdml._cluster import ClusterProblem, map_rows
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml._program.dual import Dual
from convexdml.estimators._inputs import encoder_of, read_collection, read_rows, upgrade_encoder
from convexdml.estimators._mapping import Mapping, NoMatrixError, OnColumns
from convexdml.estimators._tuples import tuple_array
from convexdml.tables._encoder import TableEncoder

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(kw_only_default=True)
def parameters(cls: _Class) -> _Class:
    """Make the annotated attributes of a class, and of its bases, its constructor's keywords.

    scikit-learn wants each parameter spelled out in ``__init__`` and stored untouched, which is
    the constructor that a dataclass writes.
    """
    return dataclass(kw_only=True, repr=False, eq=False)(cls)  # type: ignore[return-value]


def without_remote_parts(result: Result) -> Result:
    """Return the result without multipliers that last only as long as their cluster."""
    is_remote = any(map(is_dask, result.dual.multipliers))
    return replace(result, dual=Dual(())) if is_remote else result


class Model(BaseEstimator):
    """A learned map with its problem and its certificate, which a model file can hold."""

    problem_: Problem | None
    result_: Result | None
    _mapping: Mapping
    _backend: Backend

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file, atomically and without pickle. `load` reads it."""
        from convexdml import storage

        storage.save(self, path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_mapping")

    def __getstate__(self) -> dict[str, Any]:
        # The problem and ADMM's iterates hold the training rows, which a pickle must not.
        state = dict(super().__getstate__())
        if "problem_" in state:
            state["problem_"] = None
        if state.get("result_") is not None:
            state["result_"] = without_remote_parts(replace(state["result_"], admm=None))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade_encoder(self)

    def _choose_backend(self, data: Any) -> Backend:
        return Backend()

    def _unscaled_rows(self, X: Data) -> Data:
        """Return the input's rows as the problem has them, before `scale_` is applied."""
        return X


class MetricEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """A transformer whose output space has the learned metric as its Euclidean one."""

    n_components: int | None
    _learns_distances: ClassVar[bool] = True

    def transform(self, X: Any) -> Any:
        """Map rows to the space in which plain distances are the learned ones.

        Parameters
        ----------
        X : array-like, sparse matrix, or Dask array or DataFrame of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, k)
            ``X @ components_.T``, in float32 if X is. A Dask collection gives a lazy Dask array.
        """
        mapping = mapping_of(self)
        if is_dask(X):
            transform, rows = vector_mapping(self).transform_block, read_collection(self, X)
            return map_rows(transform, rows, mapping.width)
        return mapping.transform(read_rows(self, X))

    @property
    def components_(self) -> Floats:
        """The linear map L, of shape (k, d), in the input's units. It is built on demand."""
        return vector_mapping(self).components()

    @property
    def encoder_(self) -> TableEncoder | None:
        """The roles that the fit gave to a DataFrame's columns. It is None after other input."""
        mapping_of(self)
        return encoder_of(self)

    def get_mahalanobis_matrix(self) -> Floats:
        """Return ``M = L'L``, of shape (d, d), in the input's units."""
        return vector_mapping(self).matrix()

    def get_metric(self) -> Callable[..., float]:
        """Return the distance as a function ``f(u, v, squared=False)`` of two vectors.

        It can be pickled, and a later fit does not change it.
        """
        return vector_mapping(self)

    def pair_distance(self, pairs: Any, others: Any = None) -> Floats:
        """Return the learned distance of each pair, which is not squared.

        Parameters
        ----------
        pairs : array-like of shape (m, 2, d), or array-like or sparse matrix of shape (m, d)
            The pairs, or their first rows.
        others : array-like or sparse matrix of shape (m, d), optional
            Their second rows.

        Returns
        -------
        ndarray of shape (m,)
        """
        return mapping_of(self).distance(*self._check_pairs(pairs, others))

    def pair_score(self, pairs: Any, others: Any = None) -> Floats:
        """Return minus `pair_distance`, so that similar pairs score high."""
        return -self.pair_distance(pairs, others)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return mapping_of(self).width

    def _check_memory(self, X: Data, n_comparisons: int) -> None:
        """Raise before the set-up, if at least so many comparisons on X cannot fit in memory."""
        raise NotImplementedError

    def _check_pairs(self, pairs: Any, others: Any) -> tuple[Data, Data]:
        if others is not None:
            return read_rows(self, pairs), read_rows(self, others)
        mapping = vector_mapping(self)
        pairs = pairs if is_sparse(pairs) else tuple_array(pairs, "pairs")
        if pairs.shape[1:] != (2, self.n_features_in_):
            raise ValueError(
                f"pairs must have shape (m, 2, {self.n_features_in_}), but has shape "
                f"{pairs.shape}. Or pass the first and the second rows as two matrices."
            )
        pairs = pairs[:, :, mapping.columns] if isinstance(mapping, OnColumns) else pairs
        return check_rows(pairs[:, 0], "pairs[:, 0]"), check_rows(pairs[:, 1], "pairs[:, 1]")

    def _store(self, rows: Data, scales: Floats, problem: Problem | None, result: Result) -> None:
        """Keep the answer for the scaled `rows`, truncated to `n_components`."""
        mapping = Mapping.of(scales, result.metric)
        cost = 0.0
        if self.n_components is not None:
            rows = problem.moments() if isinstance(problem, ClusterProblem) else rows
            mapping = mapping.truncate(rows, self.n_components, center=self._learns_distances)
        if mapping.metric is not result.metric:
            cost = problem.value(mapping.metric) - result.objective if problem else np.nan
        self.problem_, self.result_, self._mapping = problem, result, mapping
        self.scale_, self.truncation_cost_, self.n_iter_ = scales, cost, result.n_iter


def generator_of(estimator: Any, seed: Any = None) -> np.random.Generator:
    """Return what a fit draws from. A fit with a checkpoint has to draw the same every time."""
    seed = estimator.random_state if seed is None else seed
    resumes = seed is None and getattr(estimator, "checkpoint", None) is not None
    return check_random_state(0 if resumes else seed)


def mapping_of(estimator: Any) -> Mapping:
    """Return the learned map, or raise unless this is one of our estimators and fitted."""
    if not isinstance(estimator, Model):
        raise ValueError(f"estimator must be one of convexdml's, not {type(estimator).__name__}.")
    check_is_fitted(estimator)
    return estimator._mapping


def vector_mapping(estimator: Any) -> Mapping | OnColumns:
    """Return the learned map, or raise unless it applies to the input's own columns."""
    mapping, encoder = mapping_of(estimator), encoder_of(estimator)
    if encoder is None or encoder.keeps_columns:
        return mapping
    if not encoder.is_linear:
        raise NoMatrixError(
            "This model encodes its table's categories and gaps, so it has no matrix and takes no "
            "vectors. Give DataFrames to transform or pair_distance, or read feature_importances_."
        )
    return OnColumns(mapping, encoder.owners, encoder.n_features_in_)


def require_transformer(estimator: Any, wanted: str) -> None:
    """Raise for an adapter, which has no single space of labelled rows to draw."""
    mapping_of(estimator)
    if not isinstance(estimator, MetricEstimator):
        raise ValueError(
            f"{wanted} shows labelled rows, which a {type(estimator).__name__} does not have. "
            "Use its verdict_, evaluation.retrieval_scores, plots.convergence or plots.spectrum."
        )


@contextmanager
def fitting(estimator: Model, data: Any = None) -> Iterator[None]:
    """Run a fit on the device that is asked for or that holds `data`, and start its clock.

    If the fit fails, the estimator is left as it was.
    """
    before, seconds = dict(vars(estimator)), getattr(estimator, "max_time", None)
    seconds = None if seconds is None else check_number(seconds, "max_time", minimum=0)
    estimator._backend = estimator._choose_backend(data)
    try:
        with time_limit(seconds), estimator._backend.session():
            yield
    except BaseException:
        estimator.__dict__ = before
        raise
    del estimator._backend


def copy_fit(source: MetricEstimator, target: MetricEstimator) -> None:
    """Give `target` the metric, the problem and the result of the fitted `source`."""
    for name in ("problem_", "result_", "_mapping", "scale_", "truncation_cost_", "n_iter_"):
        setattr(target, name, getattr(source, name))
