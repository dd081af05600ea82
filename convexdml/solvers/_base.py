"""The contract between a solver and the driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from convexdml._base.backend import Array
from convexdml._base.linalg import Spectrum
from convexdml._problem.admm_run import AdmmRun
from convexdml._problem.problem import Problem
from convexdml._program.program import Slopes


class Candidate(NamedTuple):
    """A primal point and a dual point. The driver scores them, and trusts neither."""

    spectrum: Spectrum
    slopes: Slopes
    matrix: Array | None = None


class Step(NamedTuple):
    """One iteration. The candidate is built only if a check is `due` or the run must stop."""

    n_iter: int
    candidate: Callable[[], Candidate]
    due: bool = False
    admm: Callable[[], AdmmRun] | None = None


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


Steps: TypeAlias = Generator[Step, Feedback | None, None]
Iteration: TypeAlias = Callable[[Any, Start], Steps]


class DivergenceError(ArithmeticError):
    """The iterates left the range of floating point, or a subproblem could not be solved."""


@dataclass(frozen=True)
class Solver(ABC):
    """The options of one method. It proposes iterates; `solve` scores them and decides to stop.

    Attributes
    ----------
    name : str
        What `solve` knows the method by.
    """

    name: ClassVar[str]
    default_max_iter: ClassVar[int] = 100_000

    @abstractmethod
    def refusal(self, problem: Problem) -> str | None:
        """Return why this solver cannot take `problem`, or None if it can."""

    @abstractmethod
    def peak_floats(self, problem: Problem) -> float:
        """Return about how many doubles the iteration holds at its peak."""

    @abstractmethod
    def steps(self, program: Any, start: Start) -> Steps:
        """Yield the iterates. A step that is due is answered with feedback.

        The program is an `InMemoryProgram`, unless the solver is `Factored`, which takes `Program`.
        """

    def reduces(self, problem: Problem) -> bool:
        """Return whether to work inside the span of the data, where that is valid."""
        return True
