"""A program with the rows of the identity below its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import scipy.sparse

from convexdml._base.backend import Array, Data, is_sparse, namespace
from convexdml._program.bound_term import BoundTerm
from convexdml._program.in_memory import InMemoryProgram
from convexdml._terms.term import Term
from convexdml.comparisons import AllSimilarities
from convexdml.comparisons._base import Operator
from convexdml.regularizers import Trace


def with_term_for_regularizer(program: InMemoryProgram, term: Term) -> InMemoryProgram:
    """Return the program with a last term on `Entries`, and no regulariser."""
    backend, n_rows, order = program.backend, program.n_rows, program.order
    if is_sparse(program.X):
        X = scipy.sparse.vstack([program.X, scipy.sparse.eye_array(order)], format="csr")
    else:
        X = backend.xp.concat([program.X, backend.eye(order)])
    parts = [(bound, slice(0, n_rows)) for bound in program.terms]
    parts.append((BoundTerm.bind(term, backend, order), slice(n_rows, n_rows + order)))
    terms = tuple(replace(bound, operator=_OnRows(bound.operator, rows)) for bound, rows in parts)
    declared = (*program.declared_terms, term)
    return replace(program, X=X, declared_terms=declared, terms=terms, regularizer=Trace(0.0))


class Entries(AllSimilarities):
    """The entries of M, as the similarities of rows that are not the first of their program."""

    is_selectable = False


@dataclass(frozen=True)
class _OnRows(Operator):
    """An operator that sees only a range of the rows."""

    operator: Operator
    rows: slice

    def measure(self, embedding: Array) -> Array:
        return self.operator.measure(embedding[self.rows, :])

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        return self._padded(self.operator.pull_back, coefficients, embedding)

    def spread(self, coefficients: Array, embedding: Array) -> Array:
        return self._padded(self.operator.spread, coefficients, embedding)

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        return self.operator.sides(rows[self.rows, :], positions)

    def _padded(
        self, apply: Callable[[Array, Array], Array], coefficients: Array, embedding: Array
    ) -> Array:
        padded = namespace(embedding).zeros_like(embedding)
        padded[self.rows, :] = apply(coefficients, embedding[self.rows, :])
        return padded
