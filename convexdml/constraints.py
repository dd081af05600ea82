"""Constraints: convex sets in which M has to lie. They combine freely.

The structure and the spectrum of an answer are exact. A bound on comparisons or on ``<A, M>``
holds to within `TOLERANCE` of its size.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexdml._base.backend import Data, Floats, Indices, cast, to_dense, to_host
from convexdml._base.validation import check_data, check_number, frozen
from convexdml.comparisons import Comparisons

__all__ = [
    "BlockDiagonal",
    "ComparisonBounds",
    "Constraint",
    "Diagonal",
    "EigenvalueBounds",
    "LinearBound",
    "TraceBound",
]

TOLERANCE = 1e-6
"""The share of a bound by which a feasible M may miss it.

A bound of zero counts as one of size 1 on comparisons, and on ``<A, M>`` as the sum of A's entries
over the ranges of their features. If A's norm times M's largest eigenvalue is less, that counts.
"""


class Constraint(ABC):
    """A convex set of matrices. The set of kinds is closed: each has its share of the proof."""

    @abstractmethod
    def to_cvxpy(self, X: Data, matrix: Any) -> list[Any]:
        """Return the CVXPY constraints on the symmetric variable `matrix`, for the rows X."""

    @property
    def n_multipliers(self) -> int:
        """The length of this constraint's array in `Dual.constraints`."""
        return 0

    def check_shape(self, n_rows: int, n_features: int) -> None:  # noqa: B027
        """Raise unless the constraint fits data of this shape."""


@dataclass(frozen=True)
class TraceBound(Constraint):
    """``tr M <= upper``.

    Parameters
    ----------
    upper : float
        A positive number.
    """

    upper: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "upper", check_number(self.upper, "upper", minimum=0, strict=True))

    @property
    def n_multipliers(self) -> int:
        return 1

    def to_cvxpy(self, X: Data, matrix: Any) -> list[Any]:
        import cvxpy as cp

        return [cp.trace(matrix) <= self.upper]


@dataclass(frozen=True)
class EigenvalueBounds(Constraint):
    """``lower <= each eigenvalue of M <= upper``.

    Parameters
    ----------
    lower : float, default=0
        A positive one keeps every direction, so that M has full rank.
    upper : float, default=inf
        A positive number, of at least `lower`.
    """

    lower: float = 0.0
    upper: float = math.inf

    def __post_init__(self) -> None:
        object.__setattr__(self, "lower", check_number(self.lower, "lower", minimum=0))
        if self.upper != math.inf:
            upper = check_number(self.upper, "upper", minimum=0, strict=True)
            object.__setattr__(self, "upper", upper)
        _check_order(self.lower, self.upper)

    @property
    def n_multipliers(self) -> int:
        return 2

    def to_cvxpy(self, X: Data, matrix: Any) -> list[Any]:
        identity = np.eye(matrix.shape[0])
        above = [matrix >> self.lower * identity] if self.lower else []
        return above + ([matrix << self.upper * identity] if self.upper < math.inf else [])


class Structure(Constraint):
    """Zeros between groups of features."""

    @abstractmethod
    def codes(self, n_features: int) -> Indices:
        """Return the number of each feature's group."""

    def violation(self, X: Data, matrix: Floats) -> float:
        """Return the largest entry between two blocks, as a share of its features' own size."""
        codes, roots, units = (
            self.codes(len(matrix)),
            np.sqrt(matrix.diagonal()),
            _inverse_ranges(X),
        )
        sizes = np.minimum(np.outer(roots, roots) + np.outer(units, units), matrix.trace())
        return float(
            np.max(abs(matrix) / (sizes + 1e-300), where=codes[:, None] != codes, initial=0)
        )

    def to_cvxpy(self, X: Data, matrix: Any) -> list[Any]:
        codes = self.codes(matrix.shape[0])
        between = np.nonzero(np.triu(codes[:, None] != codes))
        return [matrix[between] == 0] if len(between[0]) else []


@dataclass(frozen=True)
class Diagonal(Structure):
    """``M = diag(m)``: a weight for each feature, which `Metric.diagonal` returns.

    A solve then holds no (d, d) array and keeps sparse rows sparse, unless the problem has a
    prior or a smooth term.
    """

    def codes(self, n_features: int) -> Indices:
        return np.arange(n_features)


@dataclass(frozen=True)
class BlockDiagonal(Structure):
    """``M[i, j] = 0`` unless the features i and j are in one group.

    Parameters
    ----------
    groups : array-like of shape (d,)
        The name of each feature's group: numbers or strings. A group need not be contiguous.
    """

    groups: Any

    def __post_init__(self) -> None:
        groups = np.asarray(to_host(self.groups), dtype=object)
        names = tuple(name.item() if isinstance(name, np.generic) else name for name in groups.flat)
        is_named = all(isinstance(name, str | int | float) and name == name for name in names)
        if groups.ndim != 1 or not is_named:
            raise ValueError(
                "groups must name a group for each feature, such as [0, 0, 1] or "
                f"['size', 'size', 'colour'], not {self.groups!r:.80}."
            )
        object.__setattr__(self, "groups", names)

    def codes(self, n_features: int) -> Indices:
        numbers = {name: number for number, name in enumerate(dict.fromkeys(self.groups))}
        return np.array([numbers[name] for name in self.groups])

    def check_shape(self, n_rows: int, n_features: int) -> None:
        if len(self.groups) != n_features:
            raise ValueError(
                f"groups has {len(self.groups)} names, but X has {n_features} features."
            )

    def __repr__(self) -> str:
        return f"BlockDiagonal(<{len(set(self.groups))} groups of {len(self.groups)} features>)"


class Bounds(Constraint):
    """``lower <= values <= upper``, for some linear functions of M."""

    lower: Any
    upper: Any

    @abstractmethod
    def expression(self, X: Data, matrix: Any) -> Any:
        """Return the vector of the values, in CVXPY."""

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """The lower and the upper bound of each value, which are infinite where there is none."""
        lower = np.full(self.n_multipliers, -math.inf if self.lower is None else self.lower)
        return lower, np.full(self.n_multipliers, math.inf if self.upper is None else self.upper)

    def size_of_zero(self, X: Data) -> float:
        """Return the most that a bound of zero counts as. See `TOLERANCE`."""
        return 1.0

    def to_cvxpy(self, X: Data, matrix: Any) -> list[Any]:
        """Return the constraints. The dual value of the first is the vector of multipliers."""
        import cvxpy as cp

        (lower, upper), values = self.limits, cp.Variable(self.n_multipliers)
        fixed = np.flatnonzero(lower == upper)
        above, below = (np.flatnonzero(np.isfinite(b) & (lower < upper)) for b in (lower, upper))
        return [
            self.expression(X, matrix) - values == 0,
            *([values[fixed] == lower[fixed]] if len(fixed) else []),
            *([values[above] >= lower[above]] if len(above) else []),
            *([values[below] <= upper[below]] if len(below) else []),
        ]

    def _check_limits(self) -> None:
        for name, missing in (("lower", -math.inf), ("upper", math.inf)):
            if (value := getattr(self, name)) is not None:
                checked = _check_limit(value, name, self.n_multipliers, missing)
                object.__setattr__(self, name, checked)
        if not np.isfinite(self.limits).any():
            raise ValueError(f"{type(self).__name__} needs a lower or an upper bound.")
        _check_order(*self.limits)

    def _describe(self, subject: str) -> str:
        given = {name: getattr(self, name) for name in ("lower", "upper")}
        limits = [
            f"{name}=<{len(value)} numbers>" if np.ndim(value) else f"{name}={value:g}"
            for name, value in given.items()
            if value is not None
        ]
        return f"{type(self).__name__}({', '.join([subject, *limits])})"


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonBounds(Bounds):
    """``lower_i <= c_i(M) <= upper_i`` for each of the comparisons ``c_i``.

    Parameters
    ----------
    comparisons : Comparisons
        Such as ``Distances(pairs)``, whose values are squared distances.
    lower, upper : float or array-like of shape (m,), optional
        One bound for all comparisons, or one for each. An infinite one is no bound, and equal
        ones make an equality.
    """

    comparisons: Comparisons
    lower: Any = None
    upper: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.comparisons, Comparisons) or not self.comparisons.is_selectable:
            raise ValueError(
                "comparisons must be an object from convexdml.comparisons, such as "
                f"Distances(pairs), not {type(self.comparisons).__name__}."
            )
        self._check_limits()

    @property
    def n_multipliers(self) -> int:
        return len(self.comparisons)

    def check_shape(self, n_rows: int, n_features: int) -> None:
        self.comparisons.check_n_rows(n_rows)

    def expression(self, X: Data, matrix: Any) -> Any:
        return self.comparisons.to_cvxpy(X, matrix)

    def __repr__(self) -> str:
        return self._describe(repr(self.comparisons))


@dataclass(frozen=True, eq=False, repr=False)
class LinearBound(Bounds):
    """``lower <= <A, M> <= upper``, where ``<A, M>`` is the sum of ``A_ij M_ij``.

    Parameters
    ----------
    A : array-like or sparse matrix of shape (d, d)
        Only its symmetric part counts, and is kept. A single 1 at (i, j) bounds ``M[i, j]``.
    lower, upper : float, optional
        Equal bounds make an equality.
    """

    A: Any
    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        matrix = cast(to_host(check_data(self.A, "A")), "float64")
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"A must be square, but has shape {matrix.shape}.")
        object.__setattr__(self, "A", (matrix + matrix.T) / 2)
        self._check_limits()

    @property
    def n_multipliers(self) -> int:
        return 1

    def check_shape(self, n_rows: int, n_features: int) -> None:
        if self.A.shape[0] != n_features:
            raise ValueError(f"A has shape {self.A.shape}, but X has {n_features} features.")

    def expression(self, X: Data, matrix: Any) -> Any:
        import cvxpy as cp

        return cp.sum(cp.multiply(to_dense(self.A), matrix))

    def size_of_zero(self, X: Data) -> float:
        units = _inverse_ranges(X)
        return float(units @ (abs(self.A) @ units))

    def __repr__(self) -> str:
        return self._describe("<{} x {} matrix>".format(*self.A.shape))


def check_constraints(constraints: Any, shape: tuple[int, int]) -> tuple[Constraint, ...]:
    """Return one constraint, several or None as a tuple, if they fit data of this shape."""
    given = constraints if isinstance(constraints, list | tuple) else [constraints]
    checked = () if constraints is None else tuple(given)
    for constraint in checked:
        if not isinstance(constraint, TraceBound | EigenvalueBounds | Structure | Bounds):
            raise ValueError(
                "constraints must be a list of objects from convexdml.constraints, such as "
                f"[TraceBound(1.0)], but it has {constraint!r:.80}."
            )
        constraint.check_shape(*shape)
    return checked


def _inverse_ranges(X: Data) -> Floats:
    X = to_host(X)
    ranges = np.ravel(to_dense(X.max(axis=0) - X.min(axis=0)))
    return np.asarray(1 / np.maximum(ranges, 1e-100, dtype=np.float64))


def _check_limit(value: Any, name: str, size: int, missing: float) -> float | Floats:
    limits = np.asarray(to_host(value))
    if limits.dtype.kind not in "iuf" or limits.shape not in ((), (size,)):
        each = f" or one for each of the {size} comparisons" if size > 1 else ""
        raise ValueError(f"{name} must be one number{each}, not {value!r:.80}.")
    if not np.all(np.isfinite(limits) | (limits == missing)):
        raise ValueError(f"{name} must be finite, or {missing} for no bound.")
    return frozen(limits.astype(np.float64)) if limits.size > 1 else float(limits.item())


def _check_order(lower: Any, upper: Any) -> None:
    lower, upper = np.atleast_1d(lower, upper)
    if np.any(lower > upper):
        place = int(np.argmax(lower > upper))
        where = f" at comparison {place}" if len(lower) > 1 else ""
        raise ValueError(f"lower = {lower[place]:g} is above upper = {upper[place]:g}{where}.")
