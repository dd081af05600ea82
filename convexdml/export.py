"""Taking a learned metric to a search index."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexdml.estimators._base import MetricEstimator, mapping_of
from convexdml.estimators._lrsml import LRSML, is_cosine

__all__ = ["LinearMap", "to_faiss", "to_matrix"]


class LinearMap(NamedTuple):
    """What a vector database needs: store and query ``X @ matrix.T``, and compare by `metric`.

    Attributes
    ----------
    matrix : ndarray of shape (k, d)
        The map, in the input's units.
    metric : {"euclidean", "cosine", "inner"}
        How mapped rows are compared.
    """

    matrix: NDArray[np.float64]
    metric: Literal["euclidean", "cosine", "inner"]


def to_matrix(estimator: MetricEstimator) -> LinearMap:
    """Return the learned map as a plain matrix, with the way to compare mapped rows.

    Parameters
    ----------
    estimator : fitted convexdml estimator
        `LRSML` gives its `similarity` as the metric, and all others "euclidean".

    Returns
    -------
    LinearMap

    Raises
    ------
    MemoryError
        If the data is wide and the map is d x d. Fit with `n_components`.
    """
    matrix = np.ascontiguousarray(mapping_of(estimator).components())
    if not isinstance(estimator, LRSML):
        return LinearMap(matrix, "euclidean")
    return LinearMap(matrix, "cosine" if is_cosine(estimator) else "inner")


def to_faiss(estimator: MetricEstimator, index: str = "Flat") -> Any:
    """Return an empty FAISS index that applies the learned map to whatever it is given.

    Add and search raw rows. The scores are the squares of `pair_distance`, or for `LRSML` those
    of `pair_score`. ``faiss.write_index`` stores the map with the index.

    Parameters
    ----------
    estimator : fitted convexdml estimator
        The metric.
    index : str, default="Flat"
        The index behind the map, as for ``faiss.index_factory``: "HNSW32" or "IVF256,PQ8", say.

    Returns
    -------
    faiss.IndexPreTransform
    """
    try:
        import faiss
    except ImportError as error:
        raise ImportError("to_faiss needs FAISS: pip install faiss-cpu") from error
    matrix, metric = to_matrix(estimator)
    largest = np.abs(matrix).max()
    if largest and not np.finfo(np.float32).tiny <= largest <= np.finfo(np.float32).max:
        raise ValueError(
            f"FAISS computes in float32, which cannot hold a map with entries of {largest:.1e}. "
            "Rescale the data, or add the output of transform to a plain index."
        )
    n_outputs, n_inputs = matrix.shape
    comparison = faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_INNER_PRODUCT
    try:
        inner = faiss.index_factory(n_outputs, index, comparison)
    except RuntimeError as error:
        raise ValueError(
            f"FAISS cannot build the index {index!r} on {n_outputs} dimensions: {error}"
        ) from error
    linear = faiss.LinearTransform(n_inputs, n_outputs, False)
    faiss.copy_array_to_vector(matrix.astype(np.float32).ravel(), linear.A)
    linear.is_trained = True
    chain = faiss.IndexPreTransform(inner)
    if metric == "cosine":
        chain.prepend_transform(faiss.NormalizationTransform(n_outputs, 2.0))
    chain.prepend_transform(linear)
    return chain
