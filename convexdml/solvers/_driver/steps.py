"""The contract between a solver and the driver."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convexdml._base.backend import Array
from convexdml._base.linalg import Spectrum
from convexdml._program.feasible_set import Multipliers
from convexdml._program.program import Slopes


class Candidate(NamedTuple):
    """A primal point and a dual point. The driver scores them, and trusts neither.

    `matrix` is the multiplier of a norm of entries, and `multipliers` are those of linear bounds.
    """

    spectrum: Spectrum
    slopes: Slopes
    matrix: Array | None = None
    multipliers: Multipliers | None = None


class Step(NamedTuple):
    """One iteration. The candidate is built only if a check is `due` or the run must stop.

    `details` gives the fields of the `Result` that only this solver fills.
    """

    n_iter: int
    candidate: Callable[[], Candidate]
    due: bool = False
    details: Callable[[], dict[str, Any]] = dict


class Feedback(NamedTuple):
    """What the driver found out, for a solver that adapts.

    `candidate_gap` is the absolute gap of the last candidate alone. `relative_gap` is that of
    the best points so far, and `gap_scale` its denominator.
    """

    candidate: Candidate
    candidate_gap: float
    relative_gap: float
    gap_scale: float


class Start(NamedTuple):
    """What a solver is given beside the program. A cold start has no spectrum and no slopes."""

    spectrum: Spectrum | None
    slopes: Slopes | None
    tol: float
    max_time: float | None
    rng: np.random.Generator
    matrix: Array | None = None
    multipliers: Multipliers | None = None


Steps: TypeAlias = Generator[Step, Feedback | None, None]
Iteration: TypeAlias = Callable[[Any, Start], Steps]


class DivergenceError(ArithmeticError):
    """The iterates left the range of floating point, or a subproblem could not be solved."""
