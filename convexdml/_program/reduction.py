"""The changes of variable that take a declared problem to a program, and the way back.

Let U span the rows of X. Under a spectral regulariser with rest value p0, an optimum is
``M = U W U' + p0 (I - U U')``, where W is optimal for the same problem on the rows X U. Bounds on
the spectrum and on comparisons keep this true, and blocks or other linear bounds do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from convexdml._base.backend import (
    Backend,
    Data,
    Indices,
    cast,
    is_sparse,
    namespace,
    take_rows,
    to_host,
)
from convexdml._base.layout import WHOLE, Blocks, Layout
from convexdml._base.linalg import Spectrum, complete_basis, nearest_psd, positive_part
from convexdml._base.span import Basis, find_span
from convexdml._base.stored import loaded
from convexdml._metric import Metric, basis_of
from convexdml._program.feasible_set import FeasibleSet, Image, group_codes
from convexdml._program.in_blocks import BlockProgram
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.linear_bounds import LinearBounds, MatrixBound, RowBounds
from convexdml._program.prior import Prior
from convexdml._program.program import Program
from convexdml._program.spectral_set import SpectralSet
from convexdml._terms.term import Term, renumbered
from convexdml.comparisons._base import Listed
from convexdml.constraints import (
    ComparisonBounds,
    Constraint,
    EigenvalueBounds,
    LinearBound,
    TraceBound,
)
from convexdml.losses import Hinge
from convexdml.regularizers import Regularizer, Trace
from convexdml.regularizers._sums import on_diagonals


def center(X: Data, terms: Sequence[Term | ComparisonBounds]) -> Data:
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


def row_bounds(constraints: Sequence[Constraint]) -> list[ComparisonBounds]:
    """Return the constraints that compare rows."""
    return [each for each in constraints if isinstance(each, ComparisonBounds)]


def keeps_span(
    regularizer: Regularizer, constraints: Sequence[Constraint], has_prior: bool
) -> bool:
    """Return whether an optimum is at rest outside the span of the rows."""
    kinds = ComparisonBounds if has_prior else (ComparisonBounds, EigenvalueBounds, TraceBound)
    return regularizer.is_spectral and all(isinstance(each, kinds) for each in constraints)


def build_program(
    X: Data, terms: Sequence[Term], regularizer: Regularizer, layout: Layout
) -> InMemoryProgram:
    """Return the program on rows that are on their device and in the layout's order."""
    if isinstance(layout, Blocks):
        return BlockProgram.of(X, terms, regularizer, layout)
    return InMemoryProgram.build(X, terms, regularizer)


@dataclass(frozen=True, eq=False)
class Reduction:
    """A program in the coordinates of `basis`, which is None where nothing was left out.

    With a prior, the change of variable ``M = root W root`` comes first. The regulariser is a
    function of W, so that the same reduction then applies to the rows ``X root``. `blocks` are
    those of M, and without a prior they are the program's layout.
    """

    program: Program
    basis: Basis | None
    n_features: int
    prior: Prior | None = None
    blocks: Blocks | None = None

    @classmethod
    def build(
        cls,
        X: Data,
        terms: Sequence[Term],
        regularizer: Regularizer,
        prior: Prior | None,
        constraints: Sequence[Constraint] = (),
        *,
        reduce: bool = True,
        backend: Backend | None = None,
    ) -> "Reduction":
        backend, n_features = backend or Backend.of(X), X.shape[1]
        compared: list[Term | ComparisonBounds] = [*terms, *row_bounds(constraints)]
        rows, basis, layout = center(X, compared), None, WHOLE
        codes = group_codes(constraints, n_features)
        blocks = None if codes is None else Blocks.of(codes, Backend() if prior else backend)
        if prior is not None:
            rows = prior.whiten_rows(rows)
        elif blocks is not None:
            rows, layout = _in_order(rows, blocks.features), blocks
            regularizer = on_diagonals(regularizer) if blocks.width == 1 else regularizer
        is_reducible = reduce and keeps_span(regularizer, constraints, prior is not None)
        if is_reducible and (span := find_span(rows, backend)):
            basis, rows = span.basis, center(span.coordinates, compared)
        program = build_program(backend.upload(rows), terms, regularizer, layout)
        if constraints:
            feasible = _feasible_set(program, constraints, n_features, prior, codes)
            for bounds, place in feasible.each(feasible.places):
                if isinstance(declared := constraints[place], LinearBound):
                    bounds.size_of_zero = declared.size_of_zero(X)
            program = replace(program, feasible=feasible)
        return cls(program, basis, n_features, prior, blocks)

    @property
    def whole(self) -> InMemoryProgram:
        """The program, for code that needs its rows in memory."""
        assert isinstance(self.program, InMemoryProgram)
        return self.program

    @property
    def constant(self) -> float:
        """What the directions outside the span add to the objective."""
        return self.program.at_rest(self.n_features - self.program.order)

    def lift(self, spectrum: Spectrum) -> Metric:
        """Return the metric on the declared features, on the host."""
        if self.prior is None:
            return _from_blocks(self.blocks, spectrum) if self.blocks else self._expand(spectrum)
        metric = self.prior.from_relative(self._expand(spectrum))
        # The change of variable leaves rounding between the blocks.
        return _from_blocks(self.blocks, _to_blocks(self.blocks, metric)) if self.blocks else metric

    def _expand(self, spectrum: Spectrum) -> Metric:
        values, vectors = map(to_host, spectrum)
        if self.basis is None:
            return Metric(Basis(vectors), values)
        spectral = self.program.feasible.spectral
        rest_value = spectral.outside_value(
            self.program.spectral_regularizer, float(values.sum()), spectral.n_outside
        )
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
        elif self.blocks is not None:
            return _to_blocks(self.blocks, metric)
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


def _feasible_set(
    program: InMemoryProgram,
    constraints: Sequence[Constraint],
    n_features: int,
    prior: Prior | None,
    codes: Indices | None,
) -> FeasibleSet:
    spectral, image = SpectralSet.of(constraints, n_features - program.order), None
    if prior is not None:
        box, spectral = SpectralSet(spectral.lower, spectral.upper), SpectralSet()
        if codes is not None or not box.is_free:
            codes = np.zeros(n_features, np.int64) if codes is None else codes
            matrices = 1.0 * (codes[:, None] == codes), prior.root, prior.inverse_root
            image = Image(box, *map(program.backend.upload, matrices))
    bounds = {
        place: linear
        for place, constraint in enumerate(constraints)
        if (linear := _linear_bounds(program, constraint, prior))
    }
    return FeasibleSet(spectral, tuple(bounds.values()), image, tuple(constraints), tuple(bounds))


def _linear_bounds(
    program: InMemoryProgram, constraint: Constraint, prior: Prior | None
) -> LinearBounds | None:
    """Return a constraint in the program's coordinates, if it needs multipliers of its own."""
    layout, backend = program.layout, program.backend
    if isinstance(constraint, ComparisonBounds):
        rows, term = program.X, Term(constraint.comparisons, Hinge())
        if isinstance(term.comparisons, Listed):
            named = np.unique(term.comparisons.row_indices)
            numbers = np.searchsorted(named, np.arange(named[-1] + 1))
            rows, term = take_rows(rows, backend.upload(named)), renumbered(term, numbers)
        return RowBounds(constraint, build_program(rows, [term], Trace(0.0), layout))
    if prior is not None and isinstance(constraint, TraceBound):
        constraint = LinearBound(np.eye(program.order), upper=constraint.upper)
    if not isinstance(constraint, LinearBound):
        return None
    if prior is not None:
        constraint = replace(constraint, A=prior.root @ constraint.A @ prior.root)
    elif isinstance(layout, Blocks):
        constraint = replace(constraint, A=constraint.A[layout.features][:, layout.features])
    return MatrixBound(constraint, constraint.A, layout, backend)


def _in_order(rows: Data, features: Indices) -> Data:
    if np.all(np.diff(features) == 1):
        return rows
    if is_sparse(rows):
        return rows[:, features]
    return namespace(rows).take(rows, Backend.of(rows).upload(features), axis=1)


def _from_blocks(blocks: Blocks, spectrum: Spectrum) -> Metric:
    vectors, values = blocks.to_sparse(spectrum.vectors), to_host(spectrum.values)
    return Metric(Basis(vectors if blocks.width == 1 else vectors.toarray()), values)


def _to_blocks(blocks: Blocks, metric: Metric) -> Spectrum:
    if blocks.width == 1:
        matrix = scipy.sparse.diags_array(metric.diagonal()[blocks.features])
    else:
        matrix = metric.to_dense()[np.ix_(blocks.features, blocks.features)]
    values, vectors = blocks.eigh(blocks.pack(matrix))
    return Spectrum(positive_part(values), vectors)
