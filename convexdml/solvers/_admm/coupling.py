"""The constraint ``Z = t(W) = offset + A(W)``, which takes the losses off the matrix."""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Array, cast, to_dense
from convexdml._base.entrywise import add_scaled
from convexdml._base.lanczos import lanczos
from convexdml._base.linalg import Spectrum, eigh, eigvalsh, symmetrize
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.program import Slopes
from convexdml.comparisons import AllSimilarities
from convexdml.solvers._driver.steps import DivergenceError, Start

_LANCZOS_STEPS = range(12, 60)
_LANCZOS_RESIDUAL = 1e-3


class Iterate(NamedTuple):
    """What each form of the method shows of itself. Sequences have one array a term."""

    factor: Array
    """F with ``W = F F'``."""
    arguments: Sequence[Array]
    """t(W)."""
    copies: Sequence[Array]
    """Z."""
    slopes: Slopes
    """Minus Lambda, over the weights."""
    subgradients: Slopes
    """The slopes of the losses at Z, which `slopes` converge to."""
    norm_multiplier: Array | None = None


class Coupling:
    """The map A of a program and the step on Z.

    A loss's prox takes one step for all its comparisons. So where the weights within a term
    differ, each comparison's penalty is rho times its weight over their mean.
    """

    def __init__(self, program: InMemoryProgram) -> None:
        self.program = program
        self.mean_weights = [float(np.mean(term.declared.weight)) or 1.0 for term in program.terms]

    @cached_property
    def is_gram(self) -> bool:
        """Whether A gives the similarities of all pairs, and counts them alike, as in LRSML."""
        terms = [term.declared for term in self.program.terms]
        if len(terms) != 1 or not isinstance(terms[0].comparisons, AllSimilarities):
            return False
        return bool(np.ptp(terms[0].weight) == np.ptp(np.abs(terms[0].scale)) == 0)

    def first_slopes(self, start: Start) -> list[Array]:
        slopes = start.slopes or self.program.zero_slopes()
        return [cast(part, self.program.dtype) for part in slopes]

    def normal(self, matrix: Array, frame: Array | None = None) -> Array:
        """Return A'A at the symmetric ``frame @ matrix @ frame.T``, which may be indefinite."""
        program, xp = self.program, self.program.backend.xp
        values, vectors = eigh(matrix)
        rows = program.X @ (vectors if frame is None else frame @ vectors)
        above, below = (rows * xp.sqrt(xp.maximum(v, 0.0)) for v in (values, -values))
        return program.adjoint(
            [
                term.scale / weight * (term.operator.measure(above) - term.operator.measure(below))
                for term, weight in zip(program.terms, self.mean_weights, strict=True)
            ]
        )

    def squared_norm(self) -> float:
        """Return ``||A||^2`` from above. For LRSML it is ``||X||^4`` exactly."""
        if self.is_gram:
            X, scale = self.program.X, self.program.terms[0].declared.scale
            norm = float(np.abs(scale).max()) * float(eigvalsh(to_dense(X.T @ X))[-1])
            return norm * norm
        return largest_eigenvalue(self.normal, self.program)

    def step(
        self, arguments: Sequence[Array], slopes: Slopes, rho: float
    ) -> tuple[list[Array], list[Array]]:
        """Return Z of (A.2), and the slopes of the losses there that prove it."""
        copies, subgradients = [], []
        for term, weight, t, a in zip(
            self.program.terms, self.mean_weights, arguments, slopes, strict=True
        ):
            shifted = add_scaled(t, weight / rho, a)
            copies.append(term.loss.prox(shifted, weight / rho))
            subgradient = shifted - copies[-1]
            subgradient *= rho / weight
            subgradients.append(subgradient)
        return copies, subgradients

    def squared_moves(self, first: Sequence[Array], second: Sequence[Array]) -> list[float]:
        """Return each term's squared distance, in which a comparison counts by its weight."""
        moves = zip(self.program.terms, first, second, strict=True)
        return [float(term.total((a - b) ** 2)) for term, a, b in moves]

    def squared_multiplier_move(self, first: Slopes, second: Slopes) -> float:
        """Return the squared distance of two Lambda, given their slopes."""
        return float(sum(map(operator.mul, self.squared_moves(first, second), self.mean_weights)))


def positive_factor(spectrum: Spectrum) -> Array:
    """Return a factor of the positive part of an ascending spectrum, of at least one column.

    The values are on the host.
    """
    values, vectors = spectrum
    if not np.isfinite(values.sum()):
        raise DivergenceError("W is no longer finite")
    first = len(values) - max(int(np.count_nonzero(values > 0)), 1)
    return Spectrum(np.maximum(values[first:], 0.0), vectors[:, first:]).factor()


def largest_eigenvalue(normal: Callable[[Array], Array], program: InMemoryProgram) -> float:
    """Estimate from above the norm of a semidefinite map of symmetric matrices, by Lanczos."""
    # A fixed start in general position: the step size must not depend on the caller's seed.
    noise = np.random.default_rng(0).normal(size=(program.order, program.order))
    start = symmetrize(noise) + np.eye(program.order)
    vector = program.backend.upload(start / np.linalg.norm(start))
    for k, ritz in enumerate(itertools.islice(lanczos(normal, vector), _LANCZOS_STEPS.stop)):
        if k in _LANCZOS_STEPS and ritz.residual <= _LANCZOS_RESIDUAL * ritz.value:
            break
    return ritz.value + ritz.residual
