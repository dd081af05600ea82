"""Convex distance and similarity metric learning, with a duality gap for every answer."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from convexdml._migrations import paths as _paths  # noqa: F401 - Old pickles need its finder.

if _TYPE_CHECKING:
    from convexdml import (
        closed_forms,
        comparisons,
        evaluation,
        export,
        losses,
        objectives,
        plots,
        regularizers,
        report,
        sampling,
        solvers,
        storage,
        tables,
        verification,
    )
    from convexdml._metric import Metric
    from convexdml._problem.problem import Problem
    from convexdml._problem.result import Record, Result
    from convexdml._program.collapse import CollapseWarning
    from convexdml._program.dual import Dual
    from convexdml._terms.softmax import SoftmaxTerm
    from convexdml._terms.term import Term
    from convexdml.estimators import (
        GMML,
        ITML,
        KISSME,
        LDML,
        LMNN,
        LRSML,
        MDML,
        MLR,
        MMC,
        NCA,
        MetricLearnerCV,
        OnlineReg,
        PairClassifier,
        RetrievalAdapter,
        TripletClassifier,
    )
    from convexdml.solvers import solve
    from convexdml.storage import load
    from convexdml.verification import verify

__all__ = [
    "GMML",
    "ITML",
    "KISSME",
    "LDML",
    "LMNN",
    "LRSML",
    "MDML",
    "MLR",
    "MMC",
    "NCA",
    "CollapseWarning",
    "Dual",
    "Metric",
    "MetricLearnerCV",
    "OnlineReg",
    "PairClassifier",
    "Problem",
    "Record",
    "Result",
    "RetrievalAdapter",
    "SoftmaxTerm",
    "Term",
    "TripletClassifier",
    "closed_forms",
    "comparisons",
    "evaluation",
    "export",
    "load",
    "losses",
    "objectives",
    "plots",
    "regularizers",
    "report",
    "sampling",
    "solve",
    "solvers",
    "storage",
    "tables",
    "verification",
    "verify",
]

# Each name loads on first use, so that the command starts at once. Of the names that are not
# here, those in lower case are submodules and the others are estimators.
_HOMES = {
    "CollapseWarning": "_program.collapse",
    "Dual": "_program.dual",
    "Metric": "_metric",
    "Problem": "_problem.problem",
    "Record": "_problem.result",
    "Result": "_problem.result",
    "SoftmaxTerm": "_terms.softmax",
    "Term": "_terms.term",
    "load": "storage",
    "solve": "solvers",
    "verify": "verification",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name.islower() and name not in _HOMES:
        return _import_module(f"{__name__}.{name}")
    return getattr(_import_module(f"{__name__}.{_HOMES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
