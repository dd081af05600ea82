"""The largest eigenvalue of a symmetric map that can only be applied, on any device."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from convexdml._base.backend import Array, Floats
from convexdml._base.linalg import inner, read_numbers


class RitzPair(NamedTuple):
    """An estimate from below. Its vector is the sum of all basis vectors so far, by `weights`."""

    value: float
    residual: float
    is_exact: bool
    weights: Floats
    newest_basis_vector: Array


def lanczos(apply: Callable[[Array], Array], start: Array) -> Iterator[RitzPair]:
    """Yield the largest Ritz pair after each product, from a `start` of unit norm."""
    vector, previous = start, None
    diagonal: list[float] = []
    couplings: list[float] = []
    while True:
        image = apply(vector)
        if previous is not None:
            image -= couplings[-1] * previous
        along = inner(image, vector)
        image -= along * vector
        entry, square = read_numbers([along, inner(image, image)])
        if not math.isfinite(square):
            raise np.linalg.LinAlgError("a product in the Lanczos iteration overflowed")
        diagonal.append(entry)
        last, coupling = len(couplings), math.sqrt(square)
        values, vectors = scipy.linalg.eigh_tridiagonal(
            diagonal, couplings, select="i", select_range=(last, last)
        )
        is_exact = coupling <= 1e-10 * max(map(abs, diagonal))
        residual = coupling * abs(float(vectors[-1, 0]))
        yield RitzPair(float(values[0]), residual, is_exact, vectors[:, 0], vector)
        if is_exact:
            return
        couplings.append(coupling)
        previous, vector = vector, image / coupling
