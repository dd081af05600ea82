"""The paths by which pickles name our classes, so that a module can move and they still load.

A public class or function is named by its public path, and any other class as a member of this
module. Version 0.1.0 named the private module that held each, and those that are gone are here too.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

_Named = TypeVar("_Named", bound=Callable[..., Any])

# The private classes that a pickle can hold, and where each is now.
_HOMES = {
    "AdmmRun": "_problem.admm_run",
    "Basis": "_base.span",
    "CandidateDistances": "comparisons._candidates",
    "CandidateSimilarities": "comparisons._candidates",
    "ClassPairTerm": "_problem.class_pairs",
    "Declaration": "storage._declaration",
    "Encoding": "storage._migrations",
    "Impostors": "_problem.impostors",
    "Kernel": "estimators._kernel",
    "KernelMapping": "estimators._kernel",
    "Loaded": "storage._fitted",
    "Mapping": "estimators._mapping",
    "MeanRootShortfall": "losses._mean_root",
    "OnColumns": "estimators._mapping",
    "Relation": "_supervision.relation",
    "RowDigests": "storage._digests",
    "StoredRows": "_base.stored",
}
_MODULES_OF_0_1 = {
    "_admm_run": ["AdmmRun"],
    "_class_pairs": ["ClassPairTerm"],
    "_dual": ["Dual"],
    "_impostors": ["ImpostorProblem", "Impostors"],
    "_metric": ["Metric"],
    "_relation": ["Relation"],
    "_result": ["Record", "Result"],
    "_span": ["Basis"],
    "_stored": ["StoredRows"],
    "_term": ["Term"],
    "estimators._cv": ["MetricLearnerCV"],
    "solvers.factored": ["Factored"],
    "solvers.factored._solver": ["Factored"],
}


def stable_path(cls: _Named) -> _Named:
    """Name a class by its place at the top of the package, or else in this module."""
    cls.__module__ = __name__ if cls.__name__ in _HOMES else "convexdml"
    return cls


def publish(package: dict[str, Any]) -> None:
    """Name all that a package exports by its shortest public path, given its globals."""
    at_top = sys.modules["convexdml"].__all__
    for name in package["__all__"]:
        if callable(package[name]):
            package[name].__module__ = "convexdml" if name in at_top else package["__name__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"convexdml.{_HOMES[name]}"), name)


class _OldModule(ModuleType):
    """Stands in for a module that is gone. It imports nothing until a pickle asks."""

    def __getattr__(self, name: str) -> Any:
        if name not in _MODULES_OF_0_1[self.__name__.removeprefix("convexdml.")]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        home = "convexdml.solvers" if name == "Factored" else "convexdml"
        name = "Problem" if name == "ImpostorProblem" else name
        return __getattr__(name) if name in _HOMES else getattr(import_module(home), name)


sys.modules.update({f"convexdml.{old}": _OldModule(f"convexdml.{old}") for old in _MODULES_OF_0_1})
