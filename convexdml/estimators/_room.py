"""Refusing a fit that cannot be solved in memory, from its sizes alone and before its set-up."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from convexdml._base.backend import Backend, Data, is_sparse
from convexdml._base.memory import require_memory
from convexdml._base.stored import StoredRows
from convexdml._problem.problem import Problem
from convexdml._program.placement import Placement
from convexdml._program.tiled.placement import held_under_hinge
from convexdml._supervision.relation import Relation
from convexdml._terms.term import Term
from convexdml.comparisons import Distances
from convexdml.losses import Hinge
from convexdml.regularizers import Regularizer
from convexdml.solvers import Factored, MatrixFree


@dataclass(frozen=True, eq=False)
class _Planned(Placement):
    """A stand-in that reports the sizes of a problem which is yet to be declared."""

    shape: tuple[int, int]
    n_comparisons: int
    n_in_tiles: int | None = None

    @property
    def n_rows(self) -> int:
        return self.shape[0]

    @property
    def n_features(self) -> int:
        return self.shape[1]

    @property
    def n_nonlinear(self) -> int:
        return self.n_comparisons

    @property
    def n_held(self) -> int:
        return self.n_comparisons if self.n_in_tiles is None else self.n_in_tiles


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
    problem = _stand_in(regularizer, has_sparse_rows=is_stored or is_sparse(X))
    planned = _Planned(problem, Backend() if is_stored else backend, shape, n_comparisons)
    is_factored = isinstance(solver, Factored) or solver in ("auto", Factored.name)
    n_floats = Factored().peak_floats(planned) if is_factored else 0
    has_scaled_copy = backend.is_host and not (is_stored or is_sparse(X))
    planned.require_memory(n_floats + (math.prod(shape) if has_scaled_copy else 0))


def require_room_for_all_pairs(X: Data, relation: Relation, backend: Backend) -> None:
    """Do as `require_room` for LRSML on the rows that `relation` labels, by its leanest solver."""
    n_rows, problem = len(relation), _stand_in(None, has_sparse_rows=is_sparse(X))
    shape = n_rows, X.shape[1]
    planned = _Planned(problem, backend, shape, n_rows**2, held_under_hinge(relation))
    if relation.label_sets is None:
        job = f"LRSML on {n_rows:,} rows"
        require_memory(MatrixFree().peak_floats(planned), job, "Lower max_rows.")
    else:
        planned.require_memory(Factored().peak_floats(planned))


def _stand_in(regularizer: Regularizer | None, *, has_sparse_rows: bool) -> Problem:
    rows = scipy.sparse.eye_array(2) if has_sparse_rows else np.eye(2)
    return Problem(rows, [Term(Distances([[0, 1]]), Hinge())], regularizer=regularizer)
