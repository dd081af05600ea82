"""Refusing a fit that cannot be solved in memory, from its sizes alone and before its set-up."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from convexdml._base.backend import Backend, Data, is_sparse
from convexdml._base.stored import StoredRows
from convexdml._problem.placement import Placement
from convexdml._problem.problem import Problem
from convexdml._program.term import Term
from convexdml.comparisons import Distances
from convexdml.losses import Hinge
from convexdml.regularizers import Regularizer
from convexdml.solvers import Factored


@dataclass(frozen=True, eq=False)
class _Planned(Placement):
    """A stand-in that reports the sizes of a problem which is yet to be declared."""

    shape: tuple[int, int]
    n_comparisons: int

    @property
    def n_rows(self) -> int:
        return self.shape[0]

    @property
    def n_features(self) -> int:
        return self.shape[1]

    @property
    def n_nonlinear(self) -> int:
        return self.n_comparisons


def require_room(
    X: Data,
    n_comparisons: int,
    regularizer: Regularizer | None,
    solver: Any,
    backend: Backend,
    *,
    n_rows: int | None = None,
) -> None:
    """Raise the MemoryError that `solve` would, for at least this many comparisons on X.

    With `n_rows`, only so many rows are used, and they are loaded.
    """
    # Stored rows are loaded only as far as the comparisons name them, and maybe never.
    is_stored = isinstance(X, StoredRows) and n_rows is None
    n_rows = min(X.shape[1], n_comparisons) if is_stored else n_rows or X.shape[0]
    shape = n_rows, X.shape[1]
    rows = scipy.sparse.eye_array(2) if is_stored or is_sparse(X) else np.eye(2)
    problem = Problem(rows, [Term(Distances([[0, 1]]), Hinge())], regularizer=regularizer)
    planned = _Planned(problem, Backend() if is_stored else backend, shape, n_comparisons)
    is_factored = isinstance(solver, Factored) or solver in ("auto", Factored.name)
    n_floats = Factored().peak_floats(planned) if is_factored else 0
    has_scaled_copy = backend.is_host and not (is_stored or is_sparse(X))
    planned.require_memory(n_floats + (math.prod(shape) if has_scaled_copy else 0))
