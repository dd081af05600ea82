"""What every regulariser provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

from convexdml._base.backend import Array
from convexdml._base.linalg import Spectrum
from convexdml._base.validation import check_number


@dataclass(frozen=True)
class Regularizer(ABC):
    """A convex function R(M) of a d x d matrix. Every method includes the weight.

    Regularisers can be added, and multiplied by a number that is not negative:
    ``2 * CVND(0.01) + L1(0.001)``. The `weight` of a sum multiplies all of its parts.

    This class is closed, because a certificate needs more than these formulas. To add a
    regulariser, subclass `SpectralRegularizer`.

    Parameters
    ----------
    weight : float
        The factor in front of the penalty. It must not be negative.
    """

    weight: float

    # R is a function of the eigenvalues, or else a norm of groups of entries.
    is_spectral: ClassVar[bool] = False
    is_entrywise: ClassVar[bool] = False
    # The conjugate of R is zero on a convex set, and infinite outside it.
    is_conic: ClassVar[bool] = False
    # The largest order of M at which an interior-point solver takes the CVXPY form in seconds.
    max_cvxpy_order: ClassVar[int] = 64

    def __post_init__(self) -> None:
        name = f"The weight of {type(self).__name__}"
        object.__setattr__(self, "weight", check_number(self.weight, name, minimum=0))

    def __add__(self, other: "Regularizer") -> "Regularizer":
        from convexdml.regularizers._sums import add

        # Zero is where the built-in sum starts.
        if isinstance(other, int) and other == 0:
            return self
        return add([self, other]) if isinstance(other, Regularizer) else NotImplemented

    def __mul__(self, factor: float) -> Self:
        if not isinstance(factor, Real):
            return NotImplemented
        factor = check_number(factor, "A regulariser's factor", minimum=0)
        return replace(self, weight=factor * self.weight)

    __radd__, __rmul__ = __add__, __mul__

    @property
    def summands(self) -> tuple["Regularizer", ...]:
        """The regularisers of which this one is the sum, each with its whole weight."""
        return (self,)

    @property
    def rest_value(self) -> float:
        """The number p for which ``p I`` minimises R. Directions outside the data stay there."""
        return 0.0

    @abstractmethod
    def value(self, matrix: Array) -> float:
        """Return R at a positive semidefinite matrix."""

    @abstractmethod
    def subgradient(self, matrix: Array) -> Array:
        """Return a subgradient of R at a positive semidefinite matrix."""

    @abstractmethod
    def prox(self, matrix: Array, step: float) -> Array:
        """Return the M that minimises ``step * R(M) + ||M - matrix||^2 / 2``."""

    @abstractmethod
    def conjugate(self, matrix: Array) -> float:
        """Return the supremum over M of ``<matrix, M> - R(M)``."""

    @abstractmethod
    def to_cvxpy(self, matrix: Any) -> Any:
        """Return R of a symmetric CVXPY variable."""

    @property
    def slope_at_zero(self) -> float:
        """How fast R grows from M = 0 in the flattest direction, without the weight."""
        return 1.0

    def at_matrix(self, eigenvalues: Array, to_dense: Callable[[], Array]) -> float:
        """Return R at a matrix that is made dense only if its eigenvalues do not suffice."""
        return self.value(to_dense())

    def at_spectrum(self, spectrum: Spectrum) -> float:
        """Return R at a matrix given by its eigenpairs, of which any others are zero."""
        return self.value(spectrum.to_dense())

    def least_value(self, order: int) -> float:
        """Return R at ``rest_value * I`` of the given order."""
        return 0.0
