"""Saving and loading an estimator, and rebuilding the problem that it solved."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from convexdml._base.atomic import FilePath
from convexdml._base.backend import to_host
from convexdml._base.validation import check_rows
from convexdml._cluster import ClusterProblem
from convexdml._problem.problem import Problem
from convexdml.estimators._base import Model, mapping_of
from convexdml.estimators._inputs import encoder_of, read_rows
from convexdml.estimators._mapping import scale_features
from convexdml.storage._archive import Writer, reading
from convexdml.storage._fitted import declaration_of, keep_metadata, loaded_with
from convexdml.storage._values import Decoder, Encoder


def save(estimator: Model, path: FilePath, *, metadata: dict[str, Any] | None = None) -> None:
    """Write a fitted estimator to one file. An earlier file stays whole until the new one is.

    The file holds neither the training rows nor a `preprocessor`. Of `LRSML` it holds the
    mapped rows, which `predict` compares with. Labels may be NumPy's, or Python's strings, bytes,
    numbers, tuples, dates, decimals and UUIDs, or pandas' timestamps, periods and intervals. A
    named time zone becomes its offset. A killed process leaves a hidden ``.tmp`` draft behind.

    Parameters
    ----------
    estimator : fitted convexdml estimator
        The model.
    path : str or path-like
        Where to write. No suffix is added.
    metadata : dict, optional
        JSON data of your own, for `read_metadata`. By default a loaded model keeps its file's.

    Raises
    ------
    ValueError
        If a parameter or a label is code or an object of an unknown class. Nothing is written.
    """
    mapping_of(estimator)
    if metadata is None:
        loaded = loaded_with(estimator)
        metadata = loaded.metadata if loaded else {}
    writer = Writer()
    model = Encoder(writer).encode(estimator, "estimator")
    writer.write(path, {"metadata": _as_json(metadata), "model": model})


def load(path: FilePath) -> Any:
    """Read an estimator that `save` wrote. No code in the file is run.

    On the same machine it gives the same bits as the saved one, except that a fit on wide sparse
    data agrees only to rounding. Its result has no `admm`, so `verify` skips those checks.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        Fitted, and with ``problem_ = None``: `restore_problem` rebuilds that from the data.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or needs a later version of convexdml.
    """
    with reading(path) as reader:
        estimator = Decoder(reader).decode(reader.document["model"])
        if not isinstance(estimator, Model) or not estimator.__sklearn_is_fitted__():
            raise ValueError("it holds no fitted estimator")
        keep_metadata(estimator, reader.document["metadata"])
    return estimator


def read_metadata(path: FilePath) -> dict[str, Any]:
    """Return the `metadata` that `save` was given, or an empty dict, without reading the model.

    Raises
    ------
    ValueError
        As for `load`.
    """
    with reading(path) as reader:
        return dict(reader.document["metadata"])


def restore_problem(estimator: Model, X: Any) -> Problem:
    """Rebuild the problem that ``estimator.result_`` certifies, to pass both to `verify`.

    Parameters
    ----------
    estimator : fitted convexdml estimator
        Usually from `load`.
    X : array-like, DataFrame or sparse matrix of shape (n, d), or array of shape (m, k, d)
        The unscaled training data: rows, or the vectors of pairs or triplets. The problem's rows
        are found by their hashes, so their order is free and other rows are ignored.

    Returns
    -------
    Problem

    Raises
    ------
    ValueError
        If X lacks a row of the problem, or if the model has no problem.
    """
    mapping_of(estimator)
    declaration = declaration_of(estimator)
    if declaration is None:
        raise ValueError(f"This model has no problem to verify: {_why_no_problem(estimator)}.")
    X, encoder = to_host(X), encoder_of(estimator)
    if hasattr(X, "columns") and (hasattr(estimator, "feature_names_in_") or encoder):
        X = read_rows(estimator, X)
    elif encoder and encoder.is_linear and np.shape(X)[1:] == (encoder.n_features_in_,):
        X = X if encoder.keeps_columns else read_rows(estimator, X)
    elif getattr(X, "ndim", 2) == 3:
        X = X.reshape(-1, X.shape[2])
    rows = check_rows(X)
    if rows.shape[1] != len(estimator.scale_):
        raise ValueError(
            f"X is not the training data: it has {rows.shape[1]} features, but the model has "
            f"{estimator.n_features_in_}."
        )
    problem = declaration.on(scale_features(estimator._unscaled_rows(rows), estimator.scale_))
    coordinates = mapping_of(estimator).coordinates(problem.X)
    return problem if coordinates is problem.X else replace(problem, X=coordinates)


def _why_no_problem(estimator: Model) -> str:
    if estimator.result_ is None:
        return "it is the Euclidean metric, for which nothing was solved"
    if estimator.result_.status == "closed_form":
        return "its metric is a closed form, for which nothing was solved"
    if not estimator.result_.history:
        return "its fit ran out of time before there was one"
    if not estimator.result_.dual.multipliers or isinstance(estimator.problem_, ClusterProblem):
        return "it was fitted on a cluster, where its comparisons and multipliers stayed"
    return "pickling or copying an estimator drops it, while save keeps it"


def _as_json(metadata: Any) -> Any:
    if not isinstance(metadata, dict):
        raise ValueError(f"metadata must be a dict, not {type(metadata).__name__}.")
    try:
        return json.loads(json.dumps(metadata, allow_nan=False, default=_from_numpy))
    except (TypeError, ValueError) as error:
        raise ValueError(f"metadata must be JSON data: {error}.") from error


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"it holds a value of type {type(value).__name__}")
