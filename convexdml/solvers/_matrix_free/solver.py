"""The matrix-free solver's options, and the problems that it takes."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from convexdml._base.backend import (
    Backend,
    Data,
    cast,
    is_dask,
    is_on_host,
    is_sparse,
    namespace,
    to_host,
)
from convexdml._base.memory import require_memory
from convexdml._base.stored import parts_of
from convexdml._base.validation import check_choice
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._program.dual import Dual
from convexdml._program.placement import Placement
from convexdml._program.sizes import Sizes
from convexdml._program.tiled.placement import TiledPlacement
from convexdml._terms.class_pairs import ClassPairTerm
from convexdml.losses import Hinge
from convexdml.regularizers import Trace
from convexdml.solvers._base import Solver
from convexdml.solvers._driver.steps import Start, Steps
from convexdml.solvers._matrix_free.incumbent import MatrixFreeIncumbent
from convexdml.solvers._matrix_free.run import Run

# `Factored` takes fewer steps, so it wins where they are cheap or the gap must be tight.
_LOOSE_TOLERANCE = 1e-3
_ROWS_OF_TEXT = {"loose": 500, "tight": 2500}
_ROWS_OF_ANYTHING = 6000
_FLOAT32_TOLERANCE = 1e-5
# Fourth powers of the norm of X must fit in float32.
_LARGEST_SIZE = 1e7
_MOST_UNEVEN = 100


@dataclass(frozen=True, kw_only=True)
class MatrixFree(Solver):
    """The method of `Factored` for LRSML on many rows, with no SVD and no dense array of pairs.

    A step is two products with X and one pass over the pairs, whose multipliers stay sparse.
    Lanczos estimates the eigenvalue that the lower bound rests on, and a Cholesky factorisation
    confirms it. `solve` takes it for `Factored` where it is the faster.

    Parameters
    ----------
    precision : {"auto", "float64", "float32"}, default="auto"
        The precision of the steps; the gap is always in float64. "auto" is float32 unless the
        tolerance is below 1e-5.
    """

    precision: Literal["auto", "float64", "float32"] = "auto"

    name = "matrix_free"
    default_max_iter = 20_000
    needs_prox = finds_multipliers = True

    def __post_init__(self) -> None:
        check_choice(self.precision, "precision", ("auto", "float64", "float32"))

    def refusal(self, problem: Problem) -> str | None:
        if problem.constraints:
            return "it takes no constraints; use factored"
        term, *others = problem.terms
        if others or not isinstance(term, ClassPairTerm) or type(term.loss) is not Hinge:
            return "it takes only objectives.lrsml"
        if not isinstance(problem.regularizer, Trace) or not problem.regularizer.weight:
            return "it needs a positive weight on the trace"
        if any(p is not None for p in (term.relation.label_sets, term.row_weights, problem.prior)):
            return "it takes one label a row, no sample weights and no prior"
        if not _is_well_scaled(problem.X):
            return "the features are huge, tiny or of very different sizes, and it does not whiten"
        return None

    def is_faster(self, problem: Problem, tol: float) -> bool:
        """Return whether this solver takes the problem, at a size at which it beats `Factored`."""
        (n_rows, n_features), least_rows = problem.X.shape, _ROWS_OF_ANYTHING
        if is_sparse(problem.X) and n_features > n_rows:
            least_rows = _ROWS_OF_TEXT["loose" if tol >= _LOOSE_TOLERANCE else "tight"]
        # The terms of a problem on a cluster must not be fetched to find out.
        return n_rows >= least_rows and not is_dask(problem.X) and self.refusal(problem) is None

    def peak_floats(self, sizes: Sizes) -> float:
        return 2 * min(sizes.n_rows, sizes.n_features) ** 2 + 8 * sizes.n_held

    def scorer(
        self, placement: Placement, tol: float, metric: Metric | None, dual: Dual | None
    ) -> MatrixFreeIncumbent:
        placement = TiledPlacement(placement.problem, placement.backend)
        job = f"LRSML's certificate on {placement.n_rows:,} rows"
        require_memory(self.peak_floats(placement.sizes), job, "Use fewer rows.")
        automatic = "float32" if tol >= _FLOAT32_TOLERANCE else "float64"
        dtype = automatic if self.precision == "auto" else self.precision
        return MatrixFreeIncumbent(placement, tol, dtype)

    def steps(self, program: Run, start: Start) -> Steps:
        return program.steps(start)


def _is_well_scaled(X: Data) -> bool:
    if is_sparse(X):
        # Words differ widely in frequency, and the preconditioner is made for that.
        squares = np.square(to_host(X.data), dtype=np.float64).sum(keepdims=True)
    elif not is_on_host(X):
        with Backend.of(X).session():
            squares = to_host(namespace(X).sum(cast(X, "float64") ** 2, axis=0))
    else:
        parts = [np.einsum("ij,ij->j", part, part, dtype=np.float64) for part in parts_of(X)]
        squares = np.sum(parts, axis=0)
    return bool(
        1 / _LARGEST_SIZE <= math.sqrt(squares.sum()) <= _LARGEST_SIZE
        and squares.max() <= _MOST_UNEVEN**2 * np.median(squares[squares > 0])
    )
