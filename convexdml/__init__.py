"""Convex distance and similarity metric learning, with a duality gap for every answer."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from convexdml import (
        comparisons,
        evaluation,
        losses,
        objectives,
        regularizers,
        sampling,
        solvers,
    )
    from convexdml._dual import Dual
    from convexdml._metric import Metric
    from convexdml._problem import Problem
    from convexdml._result import Record, Result
    from convexdml._term import Term
    from convexdml.estimators import LRSML, MDML
    from convexdml.solvers import solve

__all__ = [
    "LRSML",
    "MDML",
    "Dual",
    "Metric",
    "Problem",
    "Record",
    "Result",
    "Term",
    "comparisons",
    "evaluation",
    "losses",
    "objectives",
    "regularizers",
    "sampling",
    "solve",
    "solvers",
]

# Each name loads on first use, so that the command starts at once. Other names are submodules.
_HOMES = {
    "Dual": "_dual",
    "LRSML": "estimators",
    "MDML": "estimators",
    "Metric": "_metric",
    "Problem": "_problem",
    "Record": "_result",
    "Result": "_result",
    "Term": "_term",
    "solve": "solvers",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    if name in _HOMES:
        return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
