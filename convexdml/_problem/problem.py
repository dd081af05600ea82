"""The declaration of a problem, and the choice of where it is computed."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexdml._base.backend import Backend, Data, Floats, Indices, is_dask
from convexdml._base.fingerprint import Fingerprint
from convexdml._base.stored import LARGEST_LOADED, StoredRows, loaded, select_rows
from convexdml._base.validation import check_rows
from convexdml._metric import (
    NotSemidefiniteError,
    check_metric,
)
from convexdml._problem.formula import as_latex, as_text
from convexdml._program.consistency import check_parts
from convexdml._program.dual import Dual
from convexdml._program.placement import Placement, ShardedPlacement, floor_of, regularizer_of
from convexdml._program.prior import check_prior
from convexdml._program.reduction import row_bounds
from convexdml._program.shard import Shard
from convexdml._program.tiled.placement import TiledPlacement, is_worth_tiles
from convexdml._program.unlisted import UnlistedPlacement
from convexdml._terms.impostors import Impostors
from convexdml._terms.term import Term, describe, renumbered
from convexdml.comparisons._base import Listed
from convexdml.constraints import ComparisonBounds, Constraint, Structure, check_constraints
from convexdml.regularizers import Regularizer


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Minimise ``sum of the terms + regularizer(M)`` over semidefinite M, under constraints.

    ``print(problem)`` writes the formula out, and so does a notebook.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows that the terms compare. A float array is referred to, not copied. A large memory
        map is read in blocks, and the attribute is then a view that `numpy.asarray` loads.
    terms : sequence of Term
        The losses. There may be none if there are constraints.
    regularizer : Regularizer, optional
        None is no regulariser.
    prior : array-like of shape (d, d), optional
        A positive definite matrix P to take the place of the identity: the regulariser, which
        must be a spectral one, is applied to ``P^(-1/2) M P^(-1/2)``.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`. They are on M itself, with or without a prior.

    See Also
    --------
    convexdml.objectives : Ready-made declarations.
    """

    X: Data
    terms: Sequence[Term]
    _: KW_ONLY
    regularizer: Regularizer | None = None
    prior: Any = None
    constraints: Sequence[Constraint] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "X", check_rows(self.X))
        terms = (self.terms,) if isinstance(self.terms, Term) else tuple(self.terms)
        object.__setattr__(self, "terms", terms)
        object.__setattr__(self, "constraints", check_constraints(self.constraints, self.X.shape))
        if not (terms or self.constraints) or not all(isinstance(term, Term) for term in terms):
            raise ValueError("terms must be one or more Term objects.")
        for term in terms:
            term.comparisons.check_n_rows(self.X.shape[0])
        if self._has_impostors and any(t.loss.is_smooth for t in terms):
            raise ValueError(
                "A SoftmaxTerm or a SmoothLoss cannot join all of LMNN's impostors. "
                "Set n_impostors."
            )
        if self.regularizer is not None and not isinstance(self.regularizer, Regularizer):
            raise ValueError(
                "regularizer must be None or an object from convexdml.regularizers, "
                f"such as CVND(0.01), not {self.regularizer!r}."
            )
        if self.prior is not None:
            if not regularizer_of(self).is_spectral:
                raise ValueError(f"A prior needs a spectral regulariser, not {self.regularizer}.")
            object.__setattr__(self, "prior", check_prior(self.prior, self.X.shape[1]))

    @cached_property
    def floor(self) -> float:
        """The least value of the regulariser alone, which is a lower bound on the objective.

        Without a prior, it is taken within the bounds on the trace and the eigenvalues.
        """
        return floor_of(self)

    def value(self, M: Any) -> float:
        """Return the objective, in float64.

        Parameters
        ----------
        M : Metric or array-like of shape (d, d)
            A dense matrix is read by `Metric.from_dense`.

        Returns
        -------
        float
            Infinite if M is not symmetric and positive semidefinite, or misses a constraint by
            more than `constraints.TOLERANCE`.
        """
        try:
            metric = check_metric(M, self.X.shape[1])
        except NotSemidefiniteError:
            return math.inf
        placement = place(self)
        with placement.backend.session():
            return placement.value(metric)

    def losses(self, M: Any) -> tuple[Floats, ...]:
        """Return what each comparison adds to the objective, such as to list the costliest pairs.

        Parameters
        ----------
        M : Metric or array-like of shape (d, d)
            Such as ``result.metric``.

        Returns
        -------
        tuple of ndarray
            For each term, the weight times the loss of each comparison. A softmax has one number
            for each anchor, and the term on all of LMNN's impostors one for each target pair.
        """
        metric, placement = check_metric(M, self.X.shape[1]), place(self, in_parts=False)
        with placement.backend.session():
            return placement.losses(metric)

    def dual_value(self, dual: Dual) -> float:
        """Return the lower bound on the optimum that `dual` proves, in float64.

        Multipliers that are not feasible are scaled down until they are, so any `Dual` of the
        right shapes gives a valid bound, of `floor` or more.
        """
        placement = place(self)
        with placement.backend.session():
            return placement.dual_value(dual)

    def gap(self, objective: float, lower_bound: float) -> float:
        """Return the relative duality gap of two values.

        ``|objective - lower_bound| / (objective - floor)``

        Subtracting the floor keeps a regulariser's constant from making the gap look small.
        The floor's own rounding is taken off the difference, and the gap is zero if float64
        cannot tell either value from the floor.
        """
        return place(self).gap(objective, lower_bound)

    def to_cvxpy(self) -> tuple[Any, Any]:
        """Return the problem in CVXPY, unreduced, to solve or to add constraints to.

        Returns
        -------
        problem : cvxpy.Problem
            Its optimal value is that of this problem.
        M : cvxpy.Expression of shape (d, d)
            The matrix: a symmetric variable or, under `Diagonal`, the diagonal of a vector.
        """
        return place(self, Backend(), in_parts=False).to_cvxpy()

    def __str__(self) -> str:
        return as_text(self)

    def _repr_latex_(self) -> str:
        return as_latex(self)

    def __repr__(self) -> str:
        parts = ", ".join(
            [*map(describe, self.terms), *map(str, [self.regularizer, *self.constraints])]
        )
        return f"Problem(X of shape {tuple(self.X.shape)}, {parts})"

    @property
    def _has_impostors(self) -> bool:
        return any(isinstance(term.comparisons, Impostors) for term in self.terms[-1:])

    def _place(self, backend: Backend, in_parts: bool) -> Placement:
        if in_parts and not self.constraints and _is_worth_shards(self):
            return ShardedPlacement(self, backend, Shard(self.X, self.terms, backend))
        if self._has_impostors:
            return UnlistedPlacement(self, backend)
        is_whole = not any(isinstance(each, Structure) for each in self.constraints)
        if in_parts and is_whole and self.terms and is_worth_tiles(self.terms):
            return TiledPlacement(self, backend)
        return Placement(on_named_rows(self), backend)

    def _in_memory(self, all_rows: bool) -> "Problem":
        held = self if all_rows else on_named_rows(self)
        rows = loaded(held.X)
        return held if rows is held.X else replace(held, X=np.array(rows))

    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.of(
            self.X, self.terms, regularizer_of(self), self.prior, *self.constraints
        )


def place(problem: Problem, backend: Backend | None = None, *, in_parts: bool = True) -> Placement:
    """Return the problem on a device, by default that of its rows. Nothing moves until it is used.

    With `in_parts`, the comparisons are cut into shards or tiles where that pays.
    """
    return problem._place(backend or Backend.choose("cpu", problem.X), in_parts)


def in_memory(problem: Problem, *, all_rows: bool = False) -> Problem:
    """Return the same problem, having loaded the rows that it compares, or else all of them."""
    return problem._in_memory(all_rows)


def check_declared_parts(problem: Problem) -> None:
    """Raise if a user's loss or regulariser would give a wrong bound."""
    # The terms on a cluster are our own, and must not be fetched to find that out.
    check_parts([] if is_dask(problem.X) else list(problem.terms), regularizer_of(problem))


def fingerprint_of(problem: Problem) -> Fingerprint:
    """Return what tells this problem from any other."""
    return problem._fingerprint()


def on_named_rows(problem: Problem) -> Problem:
    """Return the same problem without the stored rows that no comparison names."""
    indices = _indices_into_stored_rows(problem)
    if not indices:
        return problem
    is_named = np.zeros(len(problem.X), dtype=bool)
    for named in indices:
        is_named[named] = True
    numbers = np.cumsum(is_named) - 1
    return replace(
        problem,
        X=select_rows(problem.X, np.flatnonzero(is_named)),
        terms=[renumbered(term, numbers) for term in problem.terms],
        constraints=[
            renumbered(each, numbers) if isinstance(each, ComparisonBounds) else each
            for each in problem.constraints
        ],
    )


def _is_worth_shards(problem: Problem) -> bool:
    """Return whether going through the comparisons in blocks spares loading many stored rows."""
    n_named = sum(named.size for named in _indices_into_stored_rows(problem))
    losses = [term.loss for term in problem.terms]
    is_suited = all(loss.is_separable for loss in losses) and not all(f.is_linear for f in losses)
    return is_suited and n_named * problem.X.shape[1] > LARGEST_LOADED // 4


def _indices_into_stored_rows(problem: Problem) -> list[Indices]:
    """Return each term's row indices, if the rows are stored and all terms list theirs."""
    compared = [term.comparisons for term in problem.terms]
    compared += [each.comparisons for each in row_bounds(problem.constraints)]
    listed = [comparisons for comparisons in compared if isinstance(comparisons, Listed)]
    is_complete = isinstance(problem.X, StoredRows) and len(listed) == len(compared)
    return [comparisons.row_indices for comparisons in listed] if is_complete else []
