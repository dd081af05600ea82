"""Solving inside the span of the data, and the way back.

Let U span the rows of X. Under a spectral regulariser with rest value p0, an optimum is
``M = U W U' + p0 (I - U U')``, where W is optimal for the same problem on the rows X U.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convexdml._base.backend import Backend, Data, cast, is_sparse, namespace, to_host
from convexdml._base.linalg import Spectrum, complete_basis, nearest_psd
from convexdml._base.span import Basis, find_span
from convexdml._base.stored import loaded
from convexdml._metric import Metric, basis_of
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.prior import Prior
from convexdml._program.program import Program
from convexdml._terms.term import Term
from convexdml.regularizers import Regularizer


def center(X: Data, terms: Sequence[Term]) -> Data:
    """Return float64 rows that give the same comparisons, with no large common offset.

    An offset cancels in every distance, and takes the digits of the differences with it.
    """
    X = cast(to_host(X) if is_sparse(X) else loaded(X), "float64")
    if not all(term.comparisons.is_translation_invariant for term in terms):
        return X
    xp = namespace(X)
    if is_sparse(X):
        low, high = (np.ravel(end.toarray()) for end in (X.min(axis=0), X.max(axis=0)))
    else:
        low, high = xp.min(X, axis=0), xp.max(X, axis=0)
    # The copy is made only if it matters. Subtracting the midpoint zeroes a constant column.
    is_offset = xp.abs(high + low) > 8 * (high - low)
    if not bool(xp.any(is_offset)):
        return X
    if not is_sparse(X):
        return X - (high + low) / 2
    # An offset column has no zeros, so shifting it adds no entries.
    X = X.copy()
    X.data -= np.where(is_offset, (high + low) / 2, 0.0)[X.indices]
    return X


@dataclass(frozen=True, eq=False)
class Reduction:
    """A program in the coordinates of `basis`, which is None where nothing was left out.

    With a prior, the change of variable ``M = root W root`` comes first. The regulariser is a
    function of W, so that the same reduction then applies to the rows ``X root``.
    """

    program: Program
    basis: Basis | None
    n_features: int
    prior: Prior | None = None

    @classmethod
    def build(
        cls,
        X: Data,
        terms: Sequence[Term],
        regularizer: Regularizer,
        prior: Prior | None,
        *,
        reduce: bool = True,
        backend: Backend | None = None,
    ) -> "Reduction":
        backend = backend or Backend.of(X)
        rows = center(X, terms)
        if prior is not None:
            rows = prior.whiten_rows(rows)
        span = find_span(rows, backend) if reduce and regularizer.is_spectral else None
        basis, rows = (span.basis, center(span.coordinates, terms)) if span else (None, rows)
        return cls(
            InMemoryProgram.build(backend.upload(rows), terms, regularizer),
            basis,
            X.shape[1],
            prior,
        )

    @property
    def whole(self) -> InMemoryProgram:
        """The program, for code that needs its rows in memory."""
        assert isinstance(self.program, InMemoryProgram)
        return self.program

    @property
    def constant(self) -> float:
        """What the directions outside the span add to the objective."""
        return self.program.regularizer.least_value(self.n_features - self.program.order)

    def lift(self, spectrum: Spectrum) -> Metric:
        """Return the metric on the declared features, on the host."""
        metric = self._expand(spectrum)
        return metric if self.prior is None else self.prior.from_relative(metric)

    def _expand(self, spectrum: Spectrum) -> Metric:
        values, vectors = map(to_host, spectrum)
        if self.basis is None:
            return Metric(Basis(vectors), values)
        rest_value = self.program.regularizer.rest_value
        if rest_value:
            # Directions of the span that W leaves out are zero, not at rest.
            vectors = np.hstack([vectors, complete_basis(vectors)])
            values = np.pad(values, (0, len(vectors) - len(values)))
        return Metric(self.basis.to_host().combine(vectors), values, rest_value)

    def restrict(self, metric: Metric) -> Spectrum:
        """Return ``U' M U``, on the program's device."""
        upload = self.program.backend.upload
        if self.prior is not None:
            metric = self.prior.to_relative(metric)
        if self.basis is None and not metric.rest_value:
            return Spectrum(upload(metric.eigenvalues), upload(metric.basis))
        own = basis_of(metric)
        if self.basis is None or own.shape[1] == 0:
            overlap = metric.basis.T
        elif own.rows is None:
            overlap = self.basis.to_host().project(own.coefficients.T)
        else:
            # A basis of sparse rows would be as large as those rows made dense.
            overlap = own.coefficients.T @ self.basis.to_host().project(own.rows)
        overlap = overlap.reshape(-1, self.program.order)
        inside = (overlap.T * (metric.eigenvalues - metric.rest_value)) @ overlap
        spectrum = nearest_psd(inside + metric.rest_value * Backend().eye(self.program.order))
        # Rounding must not add to the rank.
        kept = np.arange(self.program.order) >= self.program.order - metric.rank
        return Spectrum(*map(upload, spectrum.select(kept)))
