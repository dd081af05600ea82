"""The paths by which the pickles of earlier versions name our classes.

A pickle imports a module and takes a name from it. If one of `OLD_MODULES` is gone, the finder
below answers that import, and looks the name up where it is now.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# Version 0.1 named the module that defined a class. Version 0.2 named a public one by its public
# path, and the others as members of `_pickles`.
OLD_MODULES = {
    "": "_admm_run _class_pairs _dual _impostors _pickles _relation _result _span _stored _term",
    "comparisons.": "_base _differences _distances _similarities",
    "estimators.": "_classifiers _closed_forms _cv _lrsml _mapping _neighbors _pairwise",
    "evaluation.": "_balance _neighbors _pairs _ranking",
    "losses.": "_base _mean_root _piecewise_linear _smooth",
    "objectives.": "_neighbors _pairwise _papers",
    "regularizers.": "_base _classic _norms _orthogonality _spectral",
    "report.": "_page",
    "solvers.": "_admm _base _cvxpy _prox_ssd _solve factored factored._solver",
    "storage.": "_declaration _digests _fitted _models",
    "verification.": "_report _verify",
}

# Where each private class is now. A public name is found in its public module.
PRIVATE_CLASSES = {
    "AdmmRun": "_problem.result:AdmmRun",
    "Basis": "_base.span:Basis",
    "CandidateDistances": "_terms.candidates:CandidateDistances",
    "CandidateSimilarities": "_terms.candidates:CandidateSimilarities",
    "ClassPairTerm": "_terms.class_pairs:ClassPairTerm",
    "Declaration": "storage._declaration:Declaration",
    "Encoding": "_migrations.encoding:Encoding",
    "ImpostorProblem": "_problem.problem:Problem",
    "Impostors": "_terms.impostors:Impostors",
    "Kernel": "estimators._kernel:Kernel",
    "KernelMapping": "estimators._kernel:KernelMapping",
    "Loaded": "storage._fitted:Loaded",
    "Mapping": "estimators._mapping:Mapping",
    "MeanRootShortfall": "losses._mean_root:MeanRootShortfall",
    "OnColumns": "estimators._mapping:OnColumns",
    "Relation": "_supervision.relation:Relation",
    "RowDigests": "storage._digests:RowDigests",
    "StoredRows": "_base.stored:StoredRows",
}

_FULL_NAMES = {
    f"convexdml.{package}{module}"
    for package, modules in OLD_MODULES.items()
    for module in modules.split()
}


class _OldModules(MetaPathFinder, Loader):
    """Comes last among the finders, so it is asked only for a module that does not exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _FULL_NAMES else None

    def exec_module(self, module: ModuleType) -> None:
        # The public module is the package above the first private name, or else the top one.
        package = module.__name__.split(".")[1]
        public = import_module("convexdml" if package.startswith("_") else f"convexdml.{package}")

        def find(name: str) -> Any:
            if name in PRIVATE_CLASSES:
                return resolve_name(f"convexdml.{PRIVATE_CLASSES[name]}")
            if name in public.__all__:
                return getattr(public, name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = find


sys.meta_path.append(_OldModules())
