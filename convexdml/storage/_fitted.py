"""An estimator as named parts, and back. Only this module knows its private attributes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexdml._cluster import ClusterProblem
from convexdml._metric import Metric
from convexdml._problem.result import Result
from convexdml.estimators._base import Model, mapping_of, without_remote_parts
from convexdml.estimators._inputs import encoder_of, upgrade_encoder
from convexdml.estimators._mapping import Mapping
from convexdml.storage._declaration import Declaration

# The name in the file, which never changes, of each private attribute that is stored.
PRIVATE_ATTRIBUTES = {
    "map": "_mapping",
    "encoding": "_encoding",
    "gallery": "_gallery",
    "gallery_targets": "_gallery_targets",
    "output": "_sklearn_output_config",
}


@dataclass(frozen=True, eq=False)
class Loaded:
    """What a file held beside the estimator. It is void once a new fit replaces `mapping`."""

    mapping: Mapping
    declaration: Declaration | None
    metadata: dict[str, Any]


def loaded_with(estimator: Model) -> Loaded | None:
    """Return what came from the estimator's file, unless it has been fitted since."""
    loaded: Loaded | None = getattr(estimator, "_loaded", None)
    return loaded if loaded and loaded.mapping is mapping_of(estimator) else None


def keep_metadata(estimator: Model, metadata: dict[str, Any]) -> None:
    """Attach its file's metadata to an estimator that was just loaded."""
    estimator._loaded = replace(estimator._loaded, metadata=metadata)


def declaration_of(estimator: Model) -> Declaration | None:
    """Return the problem that was solved, from the fit or from the file."""
    if isinstance(estimator.problem_, ClusterProblem):
        return None
    if estimator.problem_ is not None:
        # A kernel's coordinates round differently from run to run, so its input is hashed.
        rows = getattr(estimator, "_source_rows", None)
        problem = estimator.problem_
        return Declaration.of(problem if rows is None else replace(problem, X=rows))
    loaded = loaded_with(estimator)
    return loaded.declaration if loaded else None


def take_apart(estimator: Model) -> dict[str, Any]:
    """Return the parameters and, of a fitted estimator, what the fit left."""
    parameters = estimator.get_params(deep=False)
    if "preprocessor" in parameters:
        # It is the user's rows, or code that fetches them.
        parameters["preprocessor"] = None
    if "checkpoint" in parameters:
        # A path belongs to one machine and one fit.
        parameters["checkpoint"] = None
    if not estimator.__sklearn_is_fitted__():
        return {"parameters": parameters}
    state = vars(estimator)
    attributes = {name: state[name] for name in sorted(state) if _is_public_attribute(name)}
    if estimator.result_ is not None:
        attributes["result_"] = without_remote_parts(estimator.result_)
    private = {part: state[name] for part, name in PRIVATE_ATTRIBUTES.items() if name in state}
    return {
        "parameters": parameters,
        "attributes": attributes | {"problem_": declaration_of(estimator)},
        **private,
    }


def assemble(estimator: Any, attributes: dict[str, Any], private: dict[str, Any]) -> Any:
    """Make `estimator` the fitted one that these parts came from."""
    if not all(map(_is_public_attribute, attributes)):
        raise ValueError("a fitted attribute has an invalid name")
    vars(estimator).update(attributes, problem_=None)
    vars(estimator).update({PRIVATE_ATTRIBUTES[part]: value for part, value in private.items()})
    upgrade_encoder(estimator)
    estimator._loaded = Loaded(private["map"], attributes["problem_"], {})
    _check_consistent(estimator, private)
    return estimator


def _is_public_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _check_consistent(estimator: Model, private: dict[str, Any]) -> None:
    mapping, result, n_features = private["map"], estimator.result_, estimator.n_features_in_
    names, encoding = getattr(estimator, "feature_names_in_", None), encoder_of(estimator)
    n_columns = n_features if encoding is None else len(encoding.owners)
    declaration = estimator._loaded.declaration
    basis = getattr(estimator, "basis_", None)
    is_consistent = (
        isinstance(mapping, Mapping)
        and isinstance(mapping.metric, Metric)
        and mapping.metric.n_features == mapping.n_coordinates
        and mapping.scales.shape == estimator.scale_.shape == (n_columns,)
        and (names is None or names.shape == (n_features,))
        and (encoding is None or encoding.n_features_in_ == n_features)
        and mapping.scales.dtype == np.float64
        and np.isfinite(mapping.scales).all()
        and type(mapping.width) is int
        and Mapping.of(mapping.scales, mapping.metric).width
        <= mapping.width
        <= max(n_columns, mapping.n_coordinates)
        and (
            result is None
            or (
                isinstance(result, Result)
                and result.metric.n_features
                == (mapping.n_coordinates if basis is None else len(basis))
            )
        )
        and (declaration is None or (isinstance(declaration, Declaration) and result is not None))
    )
    if is_consistent and "gallery" in private:
        targets = private["gallery_targets"]
        is_consistent = private["gallery"].shape == (len(targets), mapping.width) and (
            targets.ndim == 2 or 0 <= targets.min() <= targets.max() < len(estimator.classes_)
        )
    if not is_consistent:
        raise ValueError("its parts do not fit together")
