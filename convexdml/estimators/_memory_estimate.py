"""Refusing a fit that cannot be solved in memory, from its sizes alone and before its set-up."""

from collections.abc import Sequence
from typing import Any

from convexdml._base.backend import Backend, Data, is_sparse
from convexdml._base.memory import require_memory
from convexdml._base.stored import StoredRows
from convexdml._program.sizes import Sizes
from convexdml._program.tiled.placement import held_under_hinge
from convexdml._supervision.relation import Relation
from convexdml.constraints import Constraint, Structure
from convexdml.regularizers import Regularizer, Trace
from convexdml.solvers import Factored, MatrixFree


def check_memory(
    X: Data,
    n_comparisons: int,
    regularizer: Regularizer | None,
    solver: Any,
    backend: Backend,
    *,
    n_rows: int | None = None,
    constraints: Sequence[Any] = (),
) -> None:
    """Raise the MemoryError that `solve` would, for at least this many comparisons on X.

    With `n_rows`, only so many rows are used, and they are loaded.
    """
    # Stored rows are loaded only as far as the comparisons name them, and maybe never.
    is_stored = isinstance(X, StoredRows) and n_rows is None
    n_rows = min(X.shape[1], n_comparisons) if is_stored else n_rows or X.shape[0]
    sizes = Sizes(
        n_rows=n_rows,
        n_features=X.shape[1],
        is_sparse=is_stored or is_sparse(X),
        regularizer=regularizer if regularizer and regularizer.weight else Trace(0.0),
        n_nonlinear=n_comparisons,
        n_held=n_comparisons,
        constraints=_structures(constraints, X.shape[1]),
    )
    is_factored = isinstance(solver, Factored) or solver in ("auto", Factored.name)
    n_floats = Factored().peak_floats(sizes) if is_factored else 0
    n_floats += n_rows * X.shape[1] if backend.is_host and not sizes.is_sparse else 0
    sizes.require_memory(n_floats, Backend() if is_stored else backend)


def check_memory_for_all_pairs(X: Data, relation: Relation, backend: Backend) -> None:
    """Do as `check_memory` for LRSML on the rows that `relation` labels, by its leanest solver."""
    sizes = Sizes(
        n_rows=len(relation),
        n_features=X.shape[1],
        is_sparse=is_sparse(X),
        regularizer=Trace(0.0),
        n_nonlinear=len(relation) ** 2,
        n_held=held_under_hinge(relation),
    )
    if relation.label_sets is None:
        job = f"LRSML on {len(relation):,} rows"
        require_memory(MatrixFree().peak_floats(sizes), job, "Lower max_rows.")
    else:
        sizes.require_memory(Factored().peak_floats(sizes), backend)


def _structures(constraints: Sequence[Any], n_features: int) -> list[Constraint]:
    """Return the constraints that lower the need. They have not been checked yet."""
    structures = [each for each in constraints if isinstance(each, Structure)]
    return [each for each in structures if len(each.codes(n_features)) == n_features]
