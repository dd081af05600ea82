"""The form of a problem that the factored solver and the bounds work on, wherever its rows are."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from convexdml._base.backend import Array, Backend, Indices
from convexdml._base.layout import WHOLE, Blocks, Layout
from convexdml._base.linalg import Spectrum, inner, read_eigh, symmetrize
from convexdml._program.bound_term import ActiveComparisons, BoundTerm
from convexdml._program.feasible_set import UNCONSTRAINED, FeasibleSet
from convexdml._program.smooth import Smooth, Tangent
from convexdml._terms.term import Term
from convexdml.regularizers import Regularizer, SpectralRegularizer
from convexdml.regularizers._sums import norms_of, on_diagonals, spectral_part

Slopes: TypeAlias = Any
"""One number for each comparison that is not linear, most often its multiplier over its weight.

In memory it is a list with an array for each term. Code for any program only hands it on.
"""


class TermStats(NamedTuple):
    """What a solver needs to know of a term before it has seen a comparison."""

    size: int
    is_linear: bool
    total_weight: float
    largest_offset: float
    is_smooth: bool = False

    @classmethod
    def of(cls, term: Term) -> "TermStats":
        size, largest = len(term.comparisons), float(np.abs(term.offset).max())
        total_weight = float(np.mean(term.weight)) * size
        return cls(size, term.loss.is_linear, total_weight, largest, term.loss.is_smooth)


class Smoothed(NamedTuple):
    """The smoothed losses at a factor: the parts of their sum, and half of its gradient.

    A pass that forms the `gradient` in M takes in the linear part too, in all three.
    """

    totals: list[Array]
    half_gradient: Array
    arguments: Slopes
    slopes: Slopes
    gradient: Array | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Program(ABC):
    """``<C, M> + sum over the other terms of their losses + R(M)``.

    The declared linear terms are folded into the matrix C, which is `linear`, and the smooth
    terms into one function. Neither has slopes. Every abstract method is a sum over the
    other comparisons or gives one number for each, so those can be shared out. M lies in the
    `feasible` set, and all matrices are held as the `layout` says.
    A program that stands in for a `whole` one, with fewer comparisons, keeps that one's scales.
    """

    linear: Array
    regularizer: Regularizer
    dtype: str = "float64"
    whole: "Program | None" = None
    smooth: Smooth | None = None
    layout: Layout = WHOLE
    feasible: FeasibleSet = UNCONSTRAINED

    @property
    @abstractmethod
    def order(self) -> int:
        """The order of M."""

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """How many rows a pass multiplies by the factor."""

    @property
    def n_fixed_rows(self) -> int:
        """How many rows a pass still multiplies after `select`, however little is kept."""
        return self.n_rows

    @property
    @abstractmethod
    def backend(self) -> Backend:
        """Where M and its factor are."""

    @property
    @abstractmethod
    def term_stats(self) -> Sequence[TermStats]:
        """The size, weight and margin of each declared term."""

    @property
    def can_select(self) -> bool:
        """Whether `select` is on offer."""
        return False

    def select(self, is_kept: Slopes) -> Self:
        """Return the program with only some comparisons, and at least one of each term."""
        raise NotImplementedError

    def among(self, rows: Indices) -> Self | None:
        """Return an estimate of the program from the comparisons among some rows, if it can."""
        return None

    @abstractmethod
    def astype(self, dtype: str) -> Self:
        """Return the program in another precision."""

    @abstractmethod
    def each(self, function: Callable[..., Array], *values: Slopes) -> Slopes:
        """Return ``function(bound term, its part of each of the values)`` for all terms.

        The function may have to travel, so it must not be a closure.
        """

    @abstractmethod
    def total(self, function: Callable[..., Any], *values: Slopes) -> float:
        """Return the sum over the terms of a function that returns one number, as in `each`."""

    @abstractmethod
    def zero_slopes(self) -> Slopes:
        """Return a zero for each comparison."""

    @abstractmethod
    def arguments(self, factor: Array) -> Slopes:
        """Return what the losses are applied to at ``M = F F'``."""

    @abstractmethod
    def loss(self, factor: Array) -> float:
        """Return the sum of the terms that are not linear, at ``M = F F'``."""

    @abstractmethod
    def smoothed(
        self, factor: Array, anchors: Slopes, penalty: float, arguments: Slopes = None
    ) -> Smoothed:
        """Evaluate the losses' part of the augmented Lagrangian, in one pass over the rows.

        The `arguments` at this factor spare a part of the work, if they are known.
        """

    @abstractmethod
    def adjoint(self, slopes: Slopes) -> Array:
        """Return the gradient in M of the terms, if their losses had these slopes."""

    @abstractmethod
    def pull_back(self, slopes: Slopes, factor: Array) -> Array:
        """Return ``adjoint(slopes) @ factor``, the cheaper way."""

    @abstractmethod
    def spread(self, shares: Slopes) -> Array:
        """Return `scatter` with each comparison's part multiplied by its share."""

    @abstractmethod
    def response(self, directions: Array) -> float:
        """Return how strongly the terms see some directions, to first order in their extent."""

    @abstractmethod
    def curved(self, curvatures: Slopes) -> list[ActiveComparisons]:
        """Return the comparisons of positive curvature, in float64."""

    @abstractmethod
    def to_multipliers(self, slopes: Slopes) -> tuple[Any, ...]:
        """Return the multipliers of each declared term, as `Dual` holds them."""

    @abstractmethod
    def to_slopes(self, multipliers: Sequence[Any]) -> Slopes:
        """Return the slopes that go with the multipliers of each declared term."""

    @cached_property
    def spectral_regularizer(self) -> SpectralRegularizer:
        """The regulariser without its norms of entries."""
        return spectral_part(self.regularizer)

    @property
    def width(self) -> int:
        """The order of M's largest block."""
        return self.layout.width if isinstance(self.layout, Blocks) else self.order

    @property
    def identity(self) -> Array:
        return self.layout.identity(self.backend, self.order)

    @cached_property
    def rest_value(self) -> float:
        """The p for which ``p I`` minimises the regulariser, within the bounds on the spectrum."""
        return self.feasible.spectral.rest_value(on_diagonals(self.regularizer), self.order)

    def at_rest(self, n_directions: int) -> float:
        """Return what so many eigenvalues add to the regulariser at the `rest_value`."""
        values = np.full(1, self.rest_value)
        return n_directions and n_directions * on_diagonals(self.regularizer).total_penalty(values)

    def prox(self, matrix: Array, step: float) -> Spectrum:
        """Return the proximal step of a spectral regulariser within the bounds on the spectrum.

        A step of zero is the projection. The eigenvalues are on the host.
        """
        regularizer, spectral = self.spectral_regularizer, self.feasible.spectral
        values, vectors = read_eigh(symmetrize(matrix))
        t = step * regularizer.weight

        def shrunk(shift: float) -> Array:
            moved = values - (step or 1.0) * shift
            return regularizer.shrink(moved, t) if t > 0 else moved

        scale = abs(float(values[-1])) / (step or 1.0)
        return Spectrum(spectral.shifted(regularizer, shrunk, scale)[1], vectors)

    @property
    def has_linear_part(self) -> bool:
        return self.whole is not None or len(self._others) < len(self.term_stats)

    @property
    def n_comparisons(self) -> int:
        return sum(term.size for term in self._others if not term.is_smooth)

    @property
    def is_all_smooth(self) -> bool:
        """Whether the only terms that are not linear are smooth ones."""
        return self.smooth is not None and self.n_comparisons == 0

    @cached_property
    def floor(self) -> float:
        return self.at_rest(self.order)

    @cached_property
    def total_weight(self) -> float:
        if self.whole is not None:
            return self.whole.total_weight
        return sum(term.total_weight for term in self._others) or 1.0

    @cached_property
    def argument_unit(self) -> float:
        """The typical size of what the losses are applied to, such as the margin."""
        if self.whole is not None:
            return self.whole.argument_unit
        return max((term.largest_offset for term in self._others), default=0) or 1.0

    @cached_property
    def scatter(self) -> Array:
        """A semidefinite matrix that says how strongly the terms see each direction."""
        if self.whole is not None:
            return self.whole.scatter
        scatter = self.spread(self.each(_plus_one, self.zero_slopes()))
        return scatter + self.smooth.scatter() if self.smooth else scatter

    def value(self, spectrum: Spectrum, tangent: Tangent | None = None) -> float:
        """Return the objective. The smooth terms' `tangent` there spares a pass over them."""
        layout, spectral = self.layout, self.feasible.spectral
        factor = layout.factor(spectrum)
        total = self.spectral_regularizer.at_spectrum(spectrum)
        if norms := norms_of(self.regularizer):
            matrix = layout.unpack(layout.compose(spectrum))
            total += sum(norm.value(matrix) for norm in norms)
        if spectral.n_outside and spectral.trace < math.inf:
            # The directions outside the span are not at rest, but take what the trace leaves.
            used = float(self.backend.xp.sum(spectrum.values))
            outside = spectral.outside_value(self.spectral_regularizer, used, spectral.n_outside)
            total += spectral.n_outside * self.spectral_regularizer.total_penalty(
                np.full(1, outside)
            )
            total -= self.at_rest(spectral.n_outside)
        if self.smooth:
            total += tangent.value if tangent else self.smooth.value(factor)
        if self.has_linear_part:
            total += float(inner(factor, layout.times(self.linear, factor)))
        total += self.loss(factor)
        return total if not math.isnan(total) else math.inf

    @cached_property
    def _others(self) -> list[TermStats]:
        return [term for term in self.term_stats if not term.is_linear]


def _plus_one(_: BoundTerm, values: Array) -> Array:
    return values + 1.0
