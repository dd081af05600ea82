"""The sizes from which a solve's memory is estimated. They need no rows and no comparisons."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexdml._base.backend import Backend
from convexdml._base.memory import require_memory
from convexdml._program.feasible_set import group_codes
from convexdml._program.reduction import keeps_span, row_bounds
from convexdml.constraints import Constraint
from convexdml.regularizers import Regularizer


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The shape of a problem.

    `n_nonlinear` counts the comparisons of the terms that are not linear, and `n_held` about how
    many numbers their multipliers take. `n_scores` counts the candidates of the softmax terms.
    """

    n_rows: int
    n_features: int
    is_sparse: bool
    regularizer: Regularizer
    n_nonlinear: int
    n_held: int
    term_sizes: Sequence[int] = ()
    n_scores: int = 0
    constraints: Sequence[Constraint] = ()
    has_prior: bool = False
    has_smooth_term: bool = False

    @property
    def order(self) -> int:
        """An upper bound on the order of the matrix that is left after the reduction."""
        is_reduced = keeps_span(self.regularizer, self.constraints, self.has_prior)
        return min(self.n_rows, self.n_features) if is_reduced else self.n_features

    @cached_property
    def width(self) -> int:
        """An upper bound on the order of the largest matrix that a solver works on."""
        codes = group_codes(self.constraints, self.n_features)
        if codes is None or self.has_prior or self.has_smooth_term:
            return self.order
        largest = int(np.bincount(codes).max())
        return largest if largest == 1 or self.regularizer.is_spectral else self.order

    @property
    def n_listed(self) -> int:
        """The number of comparisons that CVXPY lists, with each candidate of a softmax."""
        n_bounded = sum(each.n_multipliers for each in row_bounds(self.constraints))
        return self.n_nonlinear + self.n_scores + n_bounded

    def require_memory(self, solver_floats: float, backend: Backend) -> None:
        """Raise unless there is room for the rows, the certificate and a solver's own arrays."""
        is_reduced = self.order < self.n_features
        is_kept_sparse = self.is_sparse and not self.has_prior and self.width in (1, self.order)
        copies = 2 * self.n_rows * self.n_features
        copies = 0 if is_kept_sparse and (backend.is_host or is_reduced) else copies
        coordinates = self.n_rows * self.order if is_reduced else 0
        certificate = 8 * self.order * self.width + 4 * self.n_held
        # A softmax holds three arrays of rows in both precisions, and as many during a pass.
        copies += 6 * self.n_rows * self.order if self.n_scores else 0
        self.require_floats(copies + coordinates + certificate + solver_floats, backend)

    def require_floats(self, n_floats: float, backend: Backend | None = None) -> None:
        """Raise unless there is room for so many doubles, and name the sizes that need them."""
        job = f"Solving for a matrix of order {self.order:,}"
        if self.n_nonlinear:
            job, fewer = f"{job} with {self.n_nonlinear:,} comparisons", ", fewer comparisons"
        else:
            job, fewer = f"{job}, from {self.n_rows:,} rows of {self.n_features:,} features,", ""
        advice = f"Use fewer rows{fewer} or fewer features (for example by PCA)."
        require_memory(n_floats, job, advice, backend)
