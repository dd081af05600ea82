"""A term on a device."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import (
    Array,
    Backend,
    Floats,
    blocks,
    cast,
    fetch,
    is_sparse,
    namespace,
    to_host,
)
from convexdml._base.layout import Layout
from convexdml._base.linalg import clip, inner
from convexdml._base.validation import check_coefficients, check_data
from convexdml._terms.term import Term
from convexdml.comparisons._base import Operator
from convexdml.losses import Loss


@dataclass(frozen=True, eq=False)
class BoundTerm:
    """A `Term` on a device. Each coefficient is a float or an array."""

    declared: Term
    operator: Operator
    weight: Any
    scale: Any
    offset: Any

    @classmethod
    def bind(cls, term: Term, backend: Backend, n_rows: int) -> "BoundTerm":
        operator = term.comparisons.operator_on(backend, n_rows)
        on_host = cls(term, operator, term.weight, term.scale, term.offset)
        return on_host._map_arrays(backend.upload)

    @property
    def loss(self) -> Loss:
        return self.declared.loss

    @property
    def size(self) -> int:
        return len(self.declared.comparisons)

    @cached_property
    def gain(self) -> Any:
        """The factor between a slope and its comparison's share of the gradient."""
        is_one = isinstance(self.weight, float) and self.weight == 1
        return self.scale if is_one else self.weight * self.scale

    def astype(self, dtype: str) -> "BoundTerm":
        return self._map_arrays(lambda array: cast(array, dtype))

    def arguments(self, embedding: Array) -> Array:
        """Return what the loss is applied to."""
        return self.affine(self.operator.measure(embedding))

    def affine(self, values: Array) -> Array:
        """Turn the values of the comparisons into the arguments of the loss, in place."""
        if not (isinstance(self.scale, float) and self.scale == 1):
            values *= self.scale
        values += self.offset
        return values

    def total(self, values: Array) -> Array:
        """Return the weighted sum of one value for each comparison."""
        if isinstance(self.weight, float):
            return self.weight * namespace(values).sum(values)
        return inner(self.weight, values)

    def total_loss(self, arguments: Array) -> float:
        return float(self.total(self.loss.value(arguments)))

    def nearest_slopes(self, guesses: Array, dtype: str) -> Array:
        """Return the slopes that the loss can have and that are nearest to the guesses."""
        return clip(cast(guesses, dtype), *self.loss.slope_range)

    def _map_arrays(self, convert: Callable[[Array], Array]) -> "BoundTerm":
        coefficients = {name: getattr(self, name) for name in ("weight", "scale", "offset")}
        arrays = {name: c for name, c in coefficients.items() if not isinstance(c, float)}
        return replace(self, **{name: convert(array) for name, array in arrays.items()})


class ActiveComparisons(NamedTuple):
    """The vectors of some comparisons, one a row, and the second derivatives in them."""

    left: Array
    right: Array
    weights: Array

    def jacobian(self, layout: Layout, factor: Array, frame: Array) -> Iterator[Array]:
        """Yield stacks of their gradients in the frame, each times the root of its weight."""
        backend = Backend.of(factor)
        xp, size = backend.xp, math.prod(factor.shape)
        left = self.left * xp.sqrt(self.weights)[:, None]
        for part in blocks(
            left.shape[0], max(backend.cache_block // size, min(256, 2**22 // size))
        ):
            sides = left[part, :], self.right[part, :]
            framed = xp.stack([layout.embed(side, frame) for side in sides], axis=2)
            mapped = xp.stack([layout.embed(side, factor) for side in reversed(sides)], axis=1)
            yield layout.outer(framed, mapped)


def multipliers_of(term: Term, slopes: Array | None) -> Floats:
    """Return a term's multipliers, on the host. A linear term has no slopes but one."""
    ones_or_slopes = np.ones(len(term.comparisons)) if slopes is None else to_host(slopes)
    return np.asarray(term.weight * ones_or_slopes)


def slopes_of(term: Term, multipliers: Any) -> Floats:
    """Return the slopes that go with a term's multipliers, on the host."""
    checked = as_vector(check_multipliers(multipliers, len(term.comparisons)))
    return np.asarray(checked / np.where(term.weight > 0, term.weight, np.inf))


def check_multipliers(multipliers: Any, size: int) -> Any:
    """Return finite multipliers on the host: a vector, or a sparse matrix with as many cells."""
    if is_sparse(multipliers):
        return check_data(multipliers, "multipliers")
    return check_coefficients(fetch(multipliers), "multipliers", size)


def as_vector(multipliers: Any) -> Any:
    """Return one number for each comparison, also where a sparse matrix holds them."""
    return multipliers.toarray().ravel() if is_sparse(multipliers) else fetch(multipliers)
