"""The declaration of a problem, with its primal value, dual value and CVXPY form."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from convexdml._base.backend import Array, Backend, Data, is_sparse, to_host
from convexdml._base.fingerprint import Fingerprint
from convexdml._base.memory import require_memory
from convexdml._base.stored import LARGEST_LOADED, StoredRows, select_rows
from convexdml._base.validation import check_rows
from convexdml._pickles import stable_path
from convexdml._program.bound_term import BoundTerm
from convexdml._program.cvxpy_form import cvxpy_form
from convexdml._program.dual import Dual, from_dual
from convexdml._program.duality import DualFunction
from convexdml._program.metric import Metric, NotSemidefiniteError, embedding_blocks, factor_of
from convexdml._program.prior import Prior, check_prior
from convexdml._program.reduction import Reduction, center, is_reducible
from convexdml._program.shard import Shard, Shards
from convexdml._program.sharded import ShardedProgram, declared_loss
from convexdml._program.term import Term, loss_at_zero, renumbered
from convexdml.comparisons._base import Listed
from convexdml.regularizers import Regularizer, SpectralRegularizer, Trace

# Separable data has its optimum on the floor, so the gap needs a second scale.
_SMALLEST_SCALE = 1e-6


@stable_path
@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Minimise ``sum of the terms + regularizer(M)`` over positive semidefinite M.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows that the terms compare. A float array is referred to, not copied. A large memory
        map is read in blocks, and the attribute is then a view that `numpy.asarray` loads.
    terms : sequence of Term
        The losses.
    regularizer : Regularizer, optional
        None is no regulariser.
    prior : array-like of shape (d, d), optional
        A positive definite matrix P to take the place of the identity: the regulariser, which
        must be a spectral one, is applied to ``P^(-1/2) M P^(-1/2)``.

    See Also
    --------
    convexdml.objectives : Ready-made declarations.
    """

    X: Data
    terms: Sequence[Term]
    _: KW_ONLY
    regularizer: Regularizer | None = None
    prior: Any = None

    # What a certificate has to add about the comparisons that it covers.
    _scope = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "X", check_rows(self.X))
        terms = (self.terms,) if isinstance(self.terms, Term) else tuple(self.terms)
        object.__setattr__(self, "terms", terms)
        if not terms or not all(isinstance(term, Term) for term in terms):
            raise ValueError("terms must be one or more Term objects.")
        for term in terms:
            term.comparisons.check_n_rows(self.X.shape[0])
        if self.regularizer is not None and not isinstance(self.regularizer, Regularizer):
            raise ValueError(
                "regularizer must be None or an object from convexdml.regularizers, "
                f"such as CVND(0.01), not {self.regularizer!r}."
            )
        if self.prior is not None:
            if not is_reducible(self._regularizer):
                raise ValueError(f"A prior needs a spectral regulariser, not {self.regularizer}.")
            object.__setattr__(self, "prior", check_prior(self.prior, self.X.shape[1]))

    @cached_property
    def floor(self) -> float:
        """The least value of the regulariser alone, which is a lower bound on the objective."""
        return self._regularizer.least_value(self.X.shape[1])

    def value(self, M: Any) -> float:
        """Return the objective, in float64.

        Parameters
        ----------
        M : Metric or array-like of shape (d, d)
            A dense matrix is read by `Metric.from_dense`.

        Returns
        -------
        float
            Infinite if M is not symmetric and positive semidefinite.
        """
        try:
            metric = self._check_metric(M)
        except NotSemidefiniteError:
            return math.inf
        with self._backend.session():
            if self._shards is not None:
                return declared_loss(self._shards, factor_of(metric)) + self._penalty(metric)
            return self._in_memory()._loss(metric) + self._penalty(metric)

    def dual_value(self, dual: Dual) -> float:
        """Return the lower bound on the optimum that `dual` proves, in float64.

        Multipliers that are not feasible are scaled down until they are, so any `Dual` of the
        right shapes gives a valid bound, of `floor` or more.
        """
        with self._backend.session():
            reduction = self._reduce()
            bound = DualFunction(reduction.program).bound(*from_dual(reduction.program, dual))
        return max(bound.value + reduction.constant, self.floor)

    def gap(self, objective: float, lower_bound: float) -> float:
        """Return the relative duality gap of two values.

        ``|objective - lower_bound| / max(objective - floor, 1e-6 * the loss at M = 0)``

        Subtracting the floor keeps a regulariser's constant from making the gap look small.
        """
        if not math.isfinite(objective):
            return math.inf
        scale = self._gap_scale(objective)
        difference = abs(objective - lower_bound)
        return difference / scale if scale > 0 else (math.inf if difference else 0.0)

    def to_cvxpy(self) -> tuple[Any, Any]:
        """Return the problem in CVXPY, unreduced, to solve or to add constraints to.

        Returns
        -------
        problem : cvxpy.Problem
            Its optimal value is that of this problem.
        M : cvxpy.Variable of shape (d, d)
            The matrix.
        """
        n_features = self.X.shape[1]
        n_coefficients = (self._n_nonlinear + 1) * n_features**2
        require_memory(4 * n_coefficients, "The CVXPY form", "solve() needs far less.")
        held = self._in_memory()
        rows = center(to_host(held.X), held.terms)
        form = cvxpy_form(rows, held.terms, self._regularizer, self._prior)
        return form.problem, form.matrix

    def __getstate__(self) -> dict[str, Any]:
        # What was cached can be found again, and a backend holds a module, which has no pickle.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        terms = ", ".join(f"{term.loss} of {term.comparisons}" for term in self.terms)
        return f"Problem(X of shape {tuple(self.X.shape)}, {terms}, {self.regularizer})"

    @cached_property
    def _regularizer(self) -> Regularizer:
        """The regulariser, with all ways of saying "none" made the same."""
        if self.regularizer is None or self.regularizer.weight == 0:
            return Trace(0.0)
        return self.regularizer

    @cached_property
    def _prior(self) -> Prior | None:
        return None if self.prior is None else Prior.of(self.prior)

    @property
    def _order(self) -> int:
        """An upper bound on the order of the matrix that is left after the reduction."""
        return int(min(self.X.shape) if is_reducible(self._regularizer) else self.X.shape[1])

    @property
    def _n_nonlinear(self) -> int:
        return sum(len(term.comparisons) for term in self.terms if not term.loss.is_linear)

    @cached_property
    def _loss_at_zero(self) -> float:
        return sum(loss_at_zero(term) for term in self.terms)

    def _gap_scale(self, objective: float) -> float:
        return max(objective - self.floor, _SMALLEST_SCALE * self._loss_at_zero)

    @cached_property
    def _backend(self) -> Backend:
        return Backend.of(self.X)

    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.X, self.terms, self._regularizer, self.prior)

    @cached_property
    def _shards(self) -> Shards | None:
        """The comparisons in blocks, if the rows are stored and that spares loading them."""
        listed = self._listed_comparisons
        if not isinstance(self.X, StoredRows) or not listed or not self._n_nonlinear:
            return None
        n_named = sum(comparisons.row_indices.size for comparisons in listed)
        is_separable = all(term.loss.is_separable for term in self.terms)
        if not is_separable or n_named * self.X.shape[1] <= LARGEST_LOADED // 4:
            return None
        return Shard(self.X, self.terms, self._backend)

    @property
    def _listed_comparisons(self) -> list[Listed]:
        """Those of each term, or none unless all terms list theirs."""
        listed = [term.comparisons for term in self.terms if isinstance(term.comparisons, Listed)]
        return listed if len(listed) == len(self.terms) else []

    def _on_named_rows(self) -> "Problem":
        """Return the same problem without the stored rows that no comparison names."""
        listed = self._listed_comparisons
        if not isinstance(self.X, StoredRows) or not listed:
            return self
        is_named = np.zeros(len(self.X), dtype=bool)
        for comparisons in listed:
            is_named[comparisons.row_indices] = True
        numbers = np.cumsum(is_named) - 1
        terms = [renumbered(term, numbers) for term in self.terms]
        return replace(self, X=select_rows(self.X, np.flatnonzero(is_named)), terms=terms)

    def _in_memory(self, *, all_rows: bool = False) -> "Problem":
        """Return the same problem, having loaded the stored rows that it needs."""
        if not isinstance(self.X, StoredRows):
            return self
        held = copy.copy(self if all_rows else self._on_named_rows())
        vars(held).update(X=np.array(held.X), _backend=self._backend)
        return held

    def _on(self, backend: Backend) -> Self:
        """Return the same problem, to be computed on `backend`. Dense rows go there, once."""
        moved = copy.copy(self)
        if isinstance(self.X, StoredRows):
            vars(moved).update(_backend=backend)
            return moved
        rows = to_host(self.X) if is_sparse(self.X) else backend.upload(self.X)
        vars(moved).update(X=center(rows, self.terms), _backend=backend)
        return moved

    def _reduce(self, *, reduce: bool = True) -> Reduction:
        regularizer, prior, n_features = self._regularizer, self._prior, self.X.shape[1]
        if self._shards is not None:
            root = None if prior is None else prior.root
            program = ShardedProgram.build(self._shards, n_features, regularizer, root)
            return Reduction(program, None, n_features, prior)
        held = self._in_memory()
        return Reduction.build(
            held.X, held.terms, regularizer, prior, reduce=reduce, backend=self._backend
        )

    def _check_metric(self, M: Any) -> Metric:
        metric = M if isinstance(M, Metric) else Metric.from_dense(M)
        if metric.n_features != self.X.shape[1]:
            raise ValueError(
                f"M is of order {metric.n_features}, but X has {self.X.shape[1]} features."
            )
        return metric

    def _embeddings(self, metric: Metric) -> Iterator[Array]:
        """Yield blocks of columns of an E with ``E E' = X M X'``, from the declared rows."""
        return map(self._backend.upload, embedding_blocks(metric, center(self.X, self.terms)))

    def _loss(self, metric: Metric, terms: Sequence[Term] | None = None) -> float:
        backend, n_rows = self._backend, self.X.shape[0]
        bound = [BoundTerm.bind(term, backend, n_rows) for term in terms or self.terms]
        totals = [backend.zeros(term.size) for term in bound]
        for embedding in self._embeddings(metric):
            for term, total in zip(bound, totals, strict=True):
                total += term.operator.measure(embedding)
        return sum(
            term.total_loss(term.offset + term.scale * total)
            for term, total in zip(bound, totals, strict=True)
        )

    def _penalty(self, metric: Metric) -> float:
        if not isinstance(self._regularizer, SpectralRegularizer):
            return self._regularizer.value(metric.to_dense())
        if self._prior is not None:
            metric = self._prior.to_relative(metric)
        outside = np.full(metric.n_features - len(metric.eigenvalues), metric.rest_value)
        return self._regularizer.total_penalty(np.concatenate([metric.eigenvalues, outside]))
