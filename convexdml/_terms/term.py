"""One sum of losses in an objective."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeVar

import numpy as np

from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.validation import check_coefficients
from convexdml.comparisons import Comparisons
from convexdml.comparisons._base import Listed
from convexdml.constraints import ComparisonBounds
from convexdml.losses import Loss

_Comparing = TypeVar("_Comparing", bound="Term | ComparisonBounds")


@dataclass(frozen=True, eq=False)
class Term:
    """``sum_i weight_i * loss(offset_i + scale_i * c_i(M))`` over the comparisons ``c_i``.

    Parameters
    ----------
    comparisons : Comparisons
        The m numbers that the term looks at.
    loss : Loss
        The function of each.
    weight, scale, offset : float or array-like of shape (m,)
        One number for all comparisons, or one for each. No weight may be negative.

    Examples
    --------
    The mean of ``max(1 - squared distance, 0)`` over two pairs:

    >>> from convexdml import comparisons, losses
    >>> pairs = comparisons.Distances([[0, 1], [0, 2]])
    >>> push = Term(pairs, losses.Hinge(), weight=1 / 2, scale=-1, offset=1)
    """

    comparisons: Comparisons
    loss: Loss
    _: KW_ONLY
    weight: Any = 1.0
    scale: Any = 1.0
    offset: Any = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.comparisons, Comparisons):
            raise ValueError(
                "comparisons must be an object from convexdml.comparisons, such as "
                f"Distances(pairs), not {type(self.comparisons).__name__}."
            )
        if not isinstance(self.loss, Loss):
            raise ValueError(
                f"loss must be an object from convexdml.losses, such as Hinge(), not {self.loss!r}."
            )
        for name in ("weight", "scale", "offset"):
            checked = check_coefficients(getattr(self, name), name, len(self.comparisons))
            object.__setattr__(self, name, checked)
        if np.min(self.weight) < 0:
            place = f"[{np.argmin(self.weight)}]" if np.ndim(self.weight) else ""
            raise ValueError(
                f"A weight must not be negative, but weight{place} is {np.min(self.weight):g}."
            )
        if self.loss.is_smooth and np.ndim(self.weight) and not self.loss.is_separable:
            raise ValueError(f"{self.loss} couples its comparisons, so its term takes one weight.")
        if self.loss.is_linear and not (
            self.comparisons.is_nonnegative and np.min(self.scale) >= 0 and not np.any(self.offset)
        ):
            raise ValueError(
                "The Linear loss takes Distances, with no negative scale and no offset: "
                "otherwise the objective may have no lower bound."
            )

    def _describe(self) -> str:
        return f"{self.loss} of {self.comparisons}"

    def _n_scores(self) -> int:
        return 0

    def _smooth_to_cvxpy(self, X: Data, matrix: Any) -> tuple[Any, list[Any]]:
        import cvxpy as cp

        arguments = self.offset + cp.multiply(self.scale, self.comparisons.to_cvxpy(X, matrix))
        return self.weight * cp.sum(self.loss.to_cvxpy(arguments)), []

    def _loss_at_zero(self) -> float:
        losses = self.loss.value(np.atleast_1d(self.offset))
        weighted = self.weight * np.where(np.isfinite(losses), losses, 1.0)
        return float(np.mean(weighted)) * self.comparisons.total_share()

    def _coefficient_values(self) -> tuple[Floats, ...]:
        return np.broadcast_arrays(np.atleast_1d(self.weight), self.scale, self.offset)


def renumbered(term: _Comparing, numbers: Indices) -> _Comparing:
    """Return the same listed comparisons, where row i has become row ``numbers[i]``."""
    listed = term.comparisons
    assert isinstance(listed, Listed)
    return replace(term, comparisons=type(listed)(numbers[listed.row_indices]))


def part_of(term: Term, positions: slice | Indices, comparisons: Comparisons) -> "Term":
    """Return the term of `comparisons`, which stand for this one's at `positions`."""
    coefficients = {
        name: value[positions] if np.ndim(value := getattr(term, name)) else value
        for name in ("weight", "scale", "offset")
    }
    return Term(comparisons, term.loss, **coefficients)


def has_slopes(term: Term) -> bool:
    """Return whether a solver has to find a multiplier for each of the term's comparisons."""
    return not (term.loss.is_linear or term.loss.is_smooth)


def describe(term: Term) -> str:
    """Return the term's loss and comparisons in a few words."""
    return term._describe()


def n_scores(term: Term) -> int:
    """Return how many numbers a pass over the term computes, beyond one for each comparison."""
    return term._n_scores()


def smooth_to_cvxpy(term: Term, X: Data, matrix: Any) -> tuple[Any, list[Any]]:
    """Return a smooth term as an expression in `matrix`, and the constraints that define it."""
    return term._smooth_to_cvxpy(X, matrix)


def loss_at_zero(term: Term) -> float:
    """Return the term at M = 0, counting an infinite loss as one: it only sets a scale."""
    return term._loss_at_zero()


def coefficient_values(term: Term) -> tuple[Floats, ...]:
    """Return weights, scales and offsets, with each combination of the term at least once."""
    return term._coefficient_values()
