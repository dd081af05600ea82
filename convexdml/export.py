"""Taking a learned metric to a search index."""

import json
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexdml._base.atomic import FilePath, replacing
from convexdml.estimators._adapter.estimator import RetrievalAdapter, takes_unit_rows
from convexdml.estimators._base import Model, mapping_of, vector_mapping
from convexdml.estimators._lrsml import LRSML, is_cosine

__all__ = ["LinearMap", "append_to_encoder", "to_faiss", "to_matrix", "to_sentence_transformers"]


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
        `RetrievalAdapter` is for rows of unit length if `unit_rows_` is true, and with
        ``side="query"`` for queries alone.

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
        is_cosine_index = estimator.normalize and estimator.side == "both"
        metric = "cosine" if is_cosine_index else estimator.metric_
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
    is_unit, maps_documents = _input_of(estimator)
    if not maps_documents:
        # FAISS maps both sides alike, and the root of M on both gives the same products.
        matrix, metric = mapping_of(estimator).components(), "inner" if is_unit else metric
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
    if is_unit:
        chain.prepend_transform(faiss.NormalizationTransform(n_inputs, 2.0))
    return chain


def append_to_encoder(estimator: Model, encoder: Any) -> None:
    """Change a sentence-transformers model in place, so that it ranks as the estimator does.

    `encode_query` and `encode_document` then give mapped rows, and `similarity` compares them in
    the right way. The new steps are the library's own, so ``encoder.save`` keeps them. They compute
    in float32, until the library loads a saved model in the precision of its first step.

    Parameters
    ----------
    estimator : fitted convexdml estimator
        The map.
    encoder : sentence_transformers.SentenceTransformer
        The model whose output the estimator was fitted to.

    Raises
    ------
    ValueError
        If the encoder's output has another width than the estimator's input.
    """
    try:
        import torch
        from sentence_transformers.sentence_transformer import modules
    except ImportError as error:
        raise ImportError(
            "append_to_encoder needs its library: pip install 'sentence-transformers>=6'"
        ) from error
    (matrix, metric), (is_unit, maps_documents) = to_matrix(estimator), _input_of(estimator)
    if (width := encoder.get_embedding_dimension()) not in (None, matrix.shape[1]):
        raise ValueError(
            f"The encoder gives {width} columns, but the estimator was fitted to {matrix.shape[1]}."
        )

    def dense(weights: Any) -> Any:
        tensor = torch.tensor(weights, dtype=torch.float32, device=encoder.device)
        return modules.Dense(*weights.shape[::-1], False, None, init_weight=tensor)

    linear = dense(matrix)
    steps = [modules.Normalize(), linear] if is_unit else [linear]
    if isinstance(estimator, RetrievalAdapter) and estimator.normalize:
        steps.append(modules.Normalize())
    if not maps_documents:
        # A route cannot be empty. With no default route, no query goes unmapped by mistake.
        routes = {"query": steps, "document": [modules.Dropout(0.0)]}
        steps = [modules.Router(routes, allow_empty_key=False)]
    # The library cuts its output last, but the map was fitted to rows that were cut already.
    encoder.truncate_dim = None
    if (full_width := encoder.get_embedding_dimension()) != width:
        steps.insert(0, dense(np.eye(matrix.shape[1], full_width)))
    steps[0].register_forward_pre_hook(partial(_cast_embeddings, linear))
    for step in steps:
        encoder.append(step)
    encoder.similarity_fn_name = "dot" if metric == "inner" else metric


def to_sentence_transformers(estimator: Model, folder: FilePath) -> None:
    """Write the matrix of `to_matrix` as a `Dense` module of sentence-transformers.

    This needs no PyTorch, and writes only the matrix. `append_to_encoder` gives a whole encoder,
    with the scaling of rows, the precision and the similarity that go with it.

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


def _input_of(estimator: Model) -> tuple[bool, bool]:
    """Return whether the map takes rows of unit length, and whether it takes documents too."""
    if isinstance(estimator, RetrievalAdapter):
        return takes_unit_rows(estimator), estimator.side == "both"
    return False, True


def _cast_embeddings(dense: Any, _: Any, inputs: tuple[dict[str, Any]]) -> None:
    # In 16 bits the map's own rounding would swap close documents.
    features = inputs[0]
    features["sentence_embedding"] = features["sentence_embedding"].to(dense.linear.weight.dtype)
