"""PDML's penalties on a projection A of shape (r, d).

Each takes A and the (m, d) rows of a batch, which only DeC reads, and returns its value and its
gradient in A. G is ``A A'``, and ``s_ij`` is the cosine of two rows of A.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from convexdml._base.backend import Floats

Evaluation: TypeAlias = tuple[float, Floats]

_IC_SHARPNESS = 10.0
_TINY = 1e-12


def sfn(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate the squared Frobenius norm, ``||G - I||^2``."""
    excess = A @ A.T - np.eye(len(A))
    return float(np.sum(excess**2)), 4 * excess @ A


def vnd(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate the von Neumann divergence, ``tr(G log G - G) + r``."""
    values, vectors = np.linalg.eigh(A @ A.T)
    logs = np.log(np.maximum(values, _TINY))
    return float(np.sum(values * logs - values + 1)), 2 * (vectors * logs) @ vectors.T @ A


def dpp(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate the determinantal point process with a linear kernel, ``-logdet G``."""
    gram = A @ A.T
    return -float(np.linalg.slogdet(gram).logabsdet), -2 * np.linalg.inv(gram) @ A


def ldd(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate the log-determinant divergence, ``tr G - logdet G - r``."""
    value, gradient = dpp(A, rows)
    return value + float(np.sum(A**2)) - len(A), gradient + 2 * A


def dc(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate minus the log-determinant of the (r, r) covariance of the rows of A."""
    root = np.sqrt(A.shape[1])
    value, gradient = dpp((A - A.mean(axis=1, keepdims=True)) / root, rows)
    return value, gradient / root


def dec(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate half the sum of the squared off-diagonal covariances of the projected rows."""
    centred = rows - rows.mean(axis=0)
    projected = centred @ A.T
    covariance = projected.T @ projected / len(rows)
    np.fill_diagonal(covariance, 0)
    return float(np.sum(covariance**2) / 2), 2 / len(rows) * covariance @ (projected.T @ centred)


def vgf(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate the variational Gram function, ``sum of Q_ij |G_ij|``.

    Q is 1 on its diagonal and 1 / r elsewhere: a dominant diagonal makes the function convex.
    """
    gram = A @ A.T
    slopes = np.sign(gram) / len(A)
    np.fill_diagonal(slopes, 1)
    return float(np.sum(slopes * gram)), 2 * slopes @ A


def cs(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate the cosine similarity, ``-sum over i < j of (1 - s_ij)``."""
    return _of_cosines(A, lambda cosines: (float(np.sum(cosines - 1)), np.ones_like(cosines)))


def ic(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate the incoherence, ``log(mean of exp(beta |s_ij|)) / beta``, with beta = 10."""

    def soft_maximum(cosines: Floats) -> Evaluation:
        terms = np.exp(_IC_SHARPNESS * np.abs(cosines))
        return float(np.log(terms.mean()) / _IC_SHARPNESS), np.sign(cosines) * terms / terms.sum()

    return _of_cosines(A, soft_maximum)


def ma(A: Floats, rows: Floats) -> Evaluation:
    """Evaluate the mutual angles: the variance of ``arccos |s_ij|`` minus its mean."""

    def variance_minus_mean(cosines: Floats) -> Evaluation:
        angles = np.arccos(np.minimum(np.abs(cosines), 1 - _TINY))
        slopes = (2 * (angles - angles.mean()) - 1) / len(angles)
        return float(angles.var() - angles.mean()), -slopes * np.sign(cosines) / np.sin(angles)

    return _of_cosines(A, variance_minus_mean)


def _of_cosines(A: Floats, function: Callable[[Floats], Evaluation]) -> Evaluation:
    """Lift a function of the cosines with i < j to a function of A."""
    norms = np.linalg.norm(A, axis=1, keepdims=True)
    units = A / norms
    is_upper = ~np.tri(len(A), dtype=bool)
    slopes = np.zeros(is_upper.shape)
    value, slopes[is_upper] = function((units @ units.T)[is_upper])
    pull = (slopes + slopes.T) @ units
    return value, (pull - units * np.vecdot(pull, units)[:, None]) / norms


PENALTIES: dict[str, Callable[[Floats, Floats], Evaluation]] = {
    "DC": dc,
    "CS": cs,
    "DPP": dpp,
    "IC": ic,
    "DeC": dec,
    "VGF": vgf,
    "MA": ma,
    "SFN": sfn,
    "VND": vnd,
    "LDD": ldd,
}
