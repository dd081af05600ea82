"""The only classes that a file can hold, each under a name that never changes."""

import dataclasses
import datetime
import decimal
import inspect
import uuid
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import model_selection

from convexdml import comparisons, constraints, estimators, losses, regularizers, solvers
from convexdml._base.backend import Floats, is_sparse
from convexdml._base.span import Basis
from convexdml._base.validation import check_indices, check_number
from convexdml._metric import Metric, basis_of, is_diagonal
from convexdml._migrations.encoding import Encoding
from convexdml._problem.result import Record, Result
from convexdml._program.dual import Dual
from convexdml._supervision.relation import Relation
from convexdml._terms.class_pairs import ClassPairTerm
from convexdml._terms.impostors import Impostors
from convexdml._terms.softmax import SoftmaxTerm
from convexdml._terms.term import Term
from convexdml.estimators._basis import OnBasis
from convexdml.estimators._kernel import Kernel, KernelMapping, LaplaceKernel
from convexdml.estimators._mapping import Mapping
from convexdml.estimators._sdml import AsSDML
from convexdml.losses._mean_root import MeanRootShortfall
from convexdml.objectives._arguments import check_sample_weight
from convexdml.regularizers._sums import SpectralSum, Sum
from convexdml.storage._declaration import Declaration
from convexdml.storage._digests import RowDigests
from convexdml.tables._encoder import TableEncoder, encoder_from_parts, encoder_parts

_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


class Kind(NamedTuple):
    """A class, the fields of one of its objects, and the function that takes them as keywords."""

    cls: type
    fields: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]


def _plain(cls: type, *names: str, build: Callable[..., Any] | None = None) -> Kind:
    """Store the named attributes. One such as "relation.groups" goes under its last word."""
    getters = {name.split(".")[-1]: attrgetter(name) for name in names}
    return Kind(cls, lambda item: {name: get(item) for name, get in getters.items()}, build or cls)


def _text(cls: type, write: Callable[[Any], str], read: Callable[[str], Any]) -> Kind:
    return Kind(cls, lambda item: {"text": write(item)}, lambda text: read(text))


def _options(cls: type) -> Kind:
    return _plain(cls, *(field.name for field in dataclasses.fields(cls) if field.init))


def _splitter(cls: type) -> Kind:
    def fields(splitter: Any) -> dict[str, Any]:
        # The repeated splitters keep some of their arguments in a dict.
        known = getattr(splitter, "cvargs", {}) | vars(splitter)
        return {name: known[name] for name in inspect.signature(cls).parameters}

    return Kind(cls, fields, cls)


def _public_classes(module: ModuleType) -> Iterator[type]:
    members = (getattr(module, name) for name in module.__all__)
    return (item for item in members if inspect.isclass(item) and not inspect.isabstract(item))


def _metric_fields(metric: Metric) -> dict[str, Any]:
    # Equal weights can stand in any order, but the same metric must give the same bytes.
    metric = Metric.from_diagonal(metric.diagonal()) if is_diagonal(metric) else metric
    basis = basis_of(metric).coefficients if is_diagonal(metric) else metric.basis
    return {"basis": basis, "eigenvalues": metric.eigenvalues, "rest_value": metric.rest_value}


def _metric(basis: Any, eigenvalues: Floats, rest_value: float) -> Metric:
    if is_sparse(basis):
        return Metric.from_diagonal(basis @ eigenvalues)
    if basis.ndim != 2 or basis.dtype != np.float64 or not np.isfinite(basis).all():
        raise ValueError("the basis of a metric is not a finite matrix")
    return Metric(Basis(basis), eigenvalues, rest_value)


def _impostors(targets: Any, shares: Floats, groups: Any, label_sets: Any) -> Impostors:
    n_groups = len(groups if label_sets is None else label_sets)
    if not 0 <= groups.min() <= groups.max() < n_groups or shares.shape != (len(targets),):
        raise ValueError("the impostors do not fit their rows")
    targets = check_indices(targets, "targets", 2, len(groups))
    return Impostors(targets, shares, Relation(groups, label_sets))


def _class_pairs(
    groups: Any, label_sets: Any, loss: Any, dissimilar_max: float, row_weights: Any = None
) -> ClassPairTerm:
    relation = Relation.from_labels(groups if label_sets is None else label_sets[groups])
    weights = check_sample_weight(row_weights, len(relation))
    return ClassPairTerm(relation, loss, check_number(dissimilar_max, "dissimilar_max"), weights)


def _sparse(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> Any:
    matrix = scipy.sparse.csr_array((data, indices, indptr), shape=shape)
    # SciPy's compiled code trusts the indices.
    matrix.check_format(full_check=True)
    return matrix


def _bit_generator(state: dict[str, Any]) -> Any:
    # NumPy uses these positions in its buffers without checking them.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("the state of a random generator is invalid")
    generator = _BIT_GENERATORS[state["bit_generator"]](0)
    generator.state = state
    return generator


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)
    return generator


def _timedelta(days: int, seconds: int, microseconds: int) -> datetime.timedelta:
    return datetime.timedelta(days, seconds, microseconds)


def _interval(left: Any, right: Any, closed: Any) -> Any:
    return pd.Interval(left, right, closed)


_SPLITTERS = (
    "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut "
    "PredefinedSplit RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold "
    "StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"
)
_RELATION = ("relation.groups", "relation.label_sets")
_CANDIDATES = ("comparisons.anchors", "comparisons.candidates", "comparisons.targets")
_RESULT_FIELDS = (
    "metric objective lower_bound gap status message dual solver n_iter history "
    "term_values regularizer_value"
)

ESTIMATORS = {cls.__name__: cls for cls in _public_classes(estimators)}

KINDS: dict[str, Kind] = {
    **{f"regularizers.{cls.__name__}": _options(cls) for cls in _public_classes(regularizers)},
    **{
        f"solvers.{cls.__name__}": _options(cls)
        for cls in _public_classes(solvers)
        if getattr(cls, "finds_multipliers", False)
    },
    **{f"constraints.{cls.__name__}": _options(cls) for cls in _public_classes(constraints)},
    "regularizers.Sum": _options(Sum),
    "regularizers.SpectralSum": _options(SpectralSum),
    **{f"losses.{cls.__name__}": _options(cls) for cls in _public_classes(losses)},
    "losses.MeanRootShortfall": _options(MeanRootShortfall),
    "comparisons.AllSimilarities": _plain(comparisons.AllSimilarities, "n_rows"),
    "comparisons.Distances": _plain(comparisons.Distances, "pairs"),
    "comparisons.Similarities": _plain(comparisons.Similarities, "pairs"),
    "comparisons.Triplets": _plain(comparisons.Triplets, "indices"),
    "comparisons.Quadruplets": _plain(comparisons.Quadruplets, "indices"),
    "comparisons.Impostors": _plain(Impostors, "targets", "shares", *_RELATION, build=_impostors),
    "Map": _plain(Mapping, "scales", "metric", "width"),
    "KernelMap": _plain(KernelMapping, "scales", "metric", "width", "kernel"),
    "Kernel": _options(Kernel),
    "LaplaceKernel": _options(LaplaceKernel),
    "Encoding": _options(Encoding),
    "TableEncoder": Kind(TableEncoder, encoder_parts, encoder_from_parts),
    "Metric": Kind(Metric, _metric_fields, _metric),
    "Result": _plain(Result, *_RESULT_FIELDS.split()),
    "Record": _plain(Record, "n_iter", "seconds", "objective", "lower_bound", "gap"),
    "Dual": _plain(Dual, "multipliers", "matrix", "tangent_point", "constraints"),
    "Problem": _options(Declaration),
    "AsSDML": _options(AsSDML),
    "OnBasis": _options(OnBasis),
    "Term": _plain(Term, "comparisons", "loss", "weight", "scale", "offset"),
    "SoftmaxTerm": _plain(SoftmaxTerm, *_CANDIDATES, "score", "weight", "scale"),
    "ClassPairTerm": _plain(
        ClassPairTerm, *_RELATION, "loss", "dissimilar_max", "row_weights", build=_class_pairs
    ),
    "RowDigests": _plain(RowDigests, "step", "shift", "digests", "sha256"),
    "csr": _plain(scipy.sparse.csr_array, "data", "indices", "indptr", "shape", build=_sparse),
    **{f"sklearn.{name}": _splitter(getattr(model_selection, name)) for name in _SPLITTERS.split()},
    "numpy.Generator": Kind(
        np.random.Generator,
        lambda generator: {"state": generator.bit_generator.state},
        lambda state: np.random.Generator(_bit_generator(state)),
    ),
    "numpy.RandomState": Kind(
        np.random.RandomState,
        lambda generator: {"state": generator.get_state(legacy=False)},
        _random_state,
    ),
    "tuple": Kind(tuple, lambda items: {"items": list(items)}, lambda items: tuple(items)),
    "frozenset": Kind(frozenset, lambda s: {"items": list(s)}, lambda items: frozenset(items)),
    "float": _text(float, str, float),
    "bytes": _text(bytes, bytes.hex, bytes.fromhex),
    "complex": _text(complex, repr, complex),
    "date": _text(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": _text(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "datetime": _text(
        datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat
    ),
    "timedelta": _plain(datetime.timedelta, "days", "seconds", "microseconds", build=_timedelta),
    "decimal": _text(decimal.Decimal, str, decimal.Decimal),
    "uuid": _text(uuid.UUID, str, uuid.UUID),
    "pandas.NA": _plain(type(pd.NA), build=lambda: pd.NA),
    "pandas.NaT": _plain(type(pd.NaT), build=lambda: pd.NaT),
    "pandas.Interval": _plain(pd.Interval, "left", "right", "closed", build=_interval),
    "pandas.Period": Kind(
        pd.Period, lambda p: {"ordinal": p.ordinal, "freq": p.freqstr}, pd.Period
    ),
    "pandas.Timestamp": _text(pd.Timestamp, pd.Timestamp.isoformat, pd.Timestamp),
    "pandas.Timedelta": _text(pd.Timedelta, pd.Timedelta.isoformat, pd.Timedelta),
}

NAMES = {kind.cls: name for name, kind in KINDS.items()}
