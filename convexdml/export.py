"""Taking a learned metric to a search index."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexdml._base.atomic import FilePath, replacing
from convexdml.estimators._adapter.estimator import RetrievalAdapter
from convexdml.estimators._base import Model, mapping_of, vector_mapping
from convexdml.estimators._lrsml import LRSML, is_cosine

__all__ = ["LinearMap", "to_faiss", "to_matrix", "to_sentence_transformers"]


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


def to_matrix(estimator: Model) -> LinearMap:
    """Return the learned map as a plain matrix, with the way to compare mapped rows.

    Parameters
    ----------
    estimator : fitted convexdml estimator
        `LRSML` gives its `similarity` as the metric, and all others "euclidean". The matrix of a
        `RetrievalAdapter` is for rows of unit length or, with ``side="query"``, for queries alone.

    Returns
    -------
    LinearMap

    Raises
    ------
    ValueError
        If the model has a kernel or encodes categories. Index the output of `transform` then.
    MemoryError
        If the data is wide and the map is d x d. Fit with `n_components`.
    """
    mapping = vector_mapping(estimator)
    if isinstance(estimator, RetrievalAdapter):
        metric: Any = (
            "cosine" if estimator.normalize and estimator.side == "both" else estimator.metric_
        )
        return LinearMap(np.array(estimator.matrix_, order="C"), metric)
    matrix = np.ascontiguousarray(mapping.components())
    if not isinstance(estimator, LRSML):
        return LinearMap(matrix, "euclidean")
    return LinearMap(matrix, "cosine" if is_cosine(estimator) else "inner")


def to_faiss(estimator: Model, index: str = "Flat") -> Any:
    """Return an empty FAISS index that applies the learned map to whatever it is given.

    Add and search raw rows. The scores are the squares of `pair_distance`, or for `LRSML` those
    of `pair_score`. ``faiss.write_index`` stores the map with the index.

    For a `RetrievalAdapter` the neighbours are those of its two transforms. With ``side="query"``
    an index that exists needs no export: search it with the output of `transform_queries`.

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
    side = estimator.side if isinstance(estimator, RetrievalAdapter) else None
    if side == "query":
        # FAISS maps both sides alike, and the root of M on both gives the same products.
        matrix = mapping_of(estimator).components()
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
    if side == "both":
        chain.prepend_transform(faiss.NormalizationTransform(n_inputs, 2.0))
    return chain


def to_sentence_transformers(estimator: Model, folder: FilePath) -> None:
    """Write the matrix of `to_matrix` as a `Dense` module of sentence-transformers.

    ``model.append(Dense.load(folder))`` makes it the model's last step. For a
    `RetrievalAdapter` with ``side="both"``, the step before it must be `Normalize`, and with
    ``normalize=True`` another must follow. With ``side="query"``, encode only queries with it.

    Parameters
    ----------
    estimator : fitted convexdml estimator
        The map.
    folder : str or path-like
        Where to write config.json and model.safetensors. It is made if it is missing, and must
        hold nothing else.
    """
    try:
        from safetensors.numpy import save
    except ImportError as error:
        raise ImportError("This export needs safetensors: pip install safetensors") from error
    matrix, folder = to_matrix(estimator).matrix.astype(np.float32), Path(folder)
    config = {
        "in_features": matrix.shape[1],
        "out_features": matrix.shape[0],
        "bias": False,
        "activation_function": "torch.nn.modules.linear.Identity",
    }
    files = {
        "model.safetensors": save({"linear.weight": matrix}),
        "config.json": json.dumps(config, indent=2).encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    # A whole model's folder has files of the same two names.
    if others := sorted({path.name for path in folder.iterdir()} - files.keys()):
        raise ValueError(f"{folder} holds {others[0]}. Give the module a folder of its own.")
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)
