"""A problem without its rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

from convexdml._base.backend import Data, to_host
from convexdml._problem.problem import Problem, on_named_rows
from convexdml._terms.term import Term
from convexdml.constraints import Constraint
from convexdml.estimators._derived import Derivation, DerivedProblem
from convexdml.regularizers import Regularizer
from convexdml.storage._digests import RowDigests


@dataclass(frozen=True, eq=False)
class Declaration:
    """All that a `Problem` holds, with digests in the place of X."""

    rows: RowDigests
    terms: tuple[Term, ...]
    regularizer: Regularizer | None
    prior: Any
    constraints: tuple[Constraint, ...] = ()
    derivation: Derivation | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.rows, RowDigests) or not self.terms:
            raise ValueError("the problem has no rows or no terms")
        for term in self.terms:
            term.comparisons.check_n_rows(len(self.rows.digests))

    @classmethod
    def of(cls, problem: Problem) -> Self:
        if isinstance(problem, DerivedProblem):
            return replace(cls.of(problem.source), derivation=problem.derivation)
        problem = on_named_rows(problem)
        rows = RowDigests.of(to_host(problem.X))
        terms, constraints = tuple(problem.terms), tuple(problem.constraints)
        return cls(rows, terms, problem.regularizer, problem.prior, constraints)

    def on(self, rows: Data) -> Problem:
        """Return the problem, taking its rows from the scaled training data."""
        problem = Problem(
            self.rows.select(rows),
            self.terms,
            regularizer=self.regularizer,
            prior=self.prior,
            constraints=self.constraints,
        )
        return problem if self.derivation is None else self.derivation.apply(problem)
