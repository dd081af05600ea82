"""Metrics that are formulas, not optimisation problems. They have no duality gap."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convexdml._base.backend import Array, Floats, Indices, blocks, to_dense, to_host
from convexdml._base.linalg import (
    EPSILON,
    Spectrum,
    eigh,
    factor_spectrum,
    nearest_psd,
    svd,
    symmetrize,
)
from convexdml._base.memory import require_memory
from convexdml._base.span import Basis, find_span
from convexdml._base.validation import check_count, check_number, check_rows
from convexdml._kernels.gallery import Gallery
from convexdml._metric import Metric
from convexdml._problem.problem import Problem, in_memory
from convexdml._problem.result import Result
from convexdml._program.dual import Dual
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.reduction import Reduction, center
from convexdml._supervision.labels import encode_labels, label_array
from convexdml._terms.term import Term
from convexdml.losses import Linear
from convexdml.objectives._arguments import labeled_pairs
from convexdml.regularizers import Trace

__all__ = ["gmml", "kissme", "lfda", "rca"]

_CANCELLED = 1e-9


def gmml(
    X: Any, similar: ArrayLike, dissimilar: ArrayLike, *, ridge: float = 0.1, t: float = 0.3
) -> Result:
    """Return the geometric mean metric (Zadeh, Hosseini and Sra, 2016).

    With S and D the sums of ``z z'`` over the similar and the dissimilar pairs' differences::

        M = (S + ridge I)^-1  #_t  (D + ridge I),    P #_t Q = P^1/2 (P^-1/2 Q P^-1/2)^t P^1/2

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows.
    similar, dissimilar : array-like of shape (m, 2)
        Row indices of the pairs.
    ridge : float, default=0.1
        It may be zero if S is invertible on the span of the data.
    t : float, default=0.3
        The place on the geodesic, from 0 to 1. At 1/2, with no ridge, ``M S M = D``.

    Returns
    -------
    Result
        With the status "closed_form". Its objective, bound and gap are NaN.
    """
    if check_number(t, "t", minimum=0) > 1:
        raise ValueError(f"t must be at most 1, but is {t:g}.")
    basis, near, far = _scatters(X, similar, dissimilar, ridge, mean=False)
    inverse_root, root = (_power(near, power, "similar") for power in (-0.5, 0.5))
    # The product root @ far @ root would square the condition number.
    vectors, extents, _ = svd(root @ nearest_psd(far).factor())
    spectrum = factor_spectrum(inverse_root @ (vectors * extents**t))
    return _result("gmml", basis, spectrum, ridge ** (2 * t - 1) if ridge else 0.0)


def kissme(X: Any, similar: ArrayLike, dissimilar: ArrayLike, *, ridge: float = 0.0) -> Result:
    """Return the KISS metric (Koestinger, Hirzer, Wohlhart, Roth and Bischof, 2012), or MLEC.

    With S and D the means of ``z z'`` over the similar and the dissimilar pairs' differences, M
    is ``(S + ridge I)^-1 - (D + ridge I)^-1`` with its negative eigenvalues set to zero.

    Parameters
    ----------
    X, similar, dissimilar
        As for `gmml`.
    ridge : float, default=0
        It must be positive unless S and D are invertible on the span of the data.

    Returns
    -------
    Result
        With the status "closed_form". Its objective, bound and gap are NaN.
    """
    basis, near, far = _scatters(X, similar, dissimilar, ridge, mean=True)
    inverse = _power(near, -1, "similar")
    values, vectors = eigh(inverse - _power(far, -1, "dissimilar"))
    # Where the two inverses agree, their difference is rounding, which must not add to the rank.
    kept = values > _CANCELLED * ((inverse @ vectors) * vectors).sum(axis=0)
    result = _result("kissme", basis, Spectrum(values[kept], vectors[:, kept]), 0.0)
    if result.metric.rank == 0:
        warnings.warn(
            "KISSME gives M = 0, which maps all rows to one point: in no direction do dissimilar "
            "pairs differ more than similar ones.",
            UserWarning,
            stacklevel=2,
        )
    return result


def rca(X: Any, chunks: ArrayLike, *, ridge: float = 0.0, balanced: bool = False) -> Result:
    """Return relevant component analysis (Bar-Hillel, Hertz, Shental and Weinshall, 2005).

    With C the covariance of the rows about the means of their chunks, ``M = (C + ridge I)^-1``.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows.
    chunks : array-like of shape (n,)
        Rows with the same number are similar, and -1 marks a row in no chunk. Two chunks may be
        of one class. A chunk of one row says nothing, and is left out.
    ridge : float, default=0
        It must be positive unless C is invertible on the span of the data.
    balanced : bool, default=False
        Let all chunks count alike, whatever their sizes.

    Returns
    -------
    Result
        With the status "closed_form". Its objective, bound and gap are NaN.
    """
    ridge = check_number(ridge, "ridge", minimum=0)
    basis, rows, groups = _grouped(X, chunks, "chunks")
    labels = np.ravel(label_array(to_host(chunks)))
    members = [group for group in groups if len(group) > 1 and labels[group[0]] != -1]
    if not members:
        raise ValueError("No two rows share a chunk, so there is no similar pair.")
    within = ridge * np.eye(rows.shape[1])
    for group, share in zip(members, _shares(members, balanced), strict=True):
        centered = rows[group] - rows[group].mean(axis=0)
        within += share / len(group) * (centered.T @ centered)
    spectrum = factor_spectrum(_power(within, -0.5, "similar"))
    return _result("rca", basis, spectrum, 1 / ridge if ridge else 0.0)


def lfda(
    X: Any, y: ArrayLike, *, n_neighbors: int = 7, ridge: float = 0.0, balanced: bool = False
) -> Result:
    """Return local Fisher discriminant analysis (Sugiyama, 2007), in its weighted form.

    Two rows of a class c of n_c rows, with the difference z, have the affinity
    ``a = exp(-|z|^2 / (s_i s_j))``, where s is a row's distance to its k-th neighbour in the
    class. With sums over unordered pairs::

        W = sum over the pairs within classes of a z z' / (n n_c)
        B = sum over the pairs across classes of z z' / n^2
            + sum over the pairs within classes of a z z' (1 / n - 1 / n_c) / n
        M = (W + ridge I)^-1 B (W + ridge I)^-1

    The time grows with the sum of the squares of the classes' sizes.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows.
    y : array-like of shape (n,)
        The class of each row.
    n_neighbors : int, default=7
        k. A small class takes its farthest row.
    ridge : float, default=0
        It must be positive unless W is invertible on the span of the data.
    balanced : bool, default=False
        Weight the rows as if all classes were equally large.

    Returns
    -------
    Result
        With the status "closed_form". Its objective, bound and gap are NaN.
    """
    n_neighbors = check_count(n_neighbors, "n_neighbors")
    ridge = check_number(ridge, "ridge", minimum=0)
    basis, rows, classes = _grouped(X, y, "y")
    if len(classes) < 2:
        raise ValueError("y has only one class, so there is no dissimilar pair.")
    shares = _shares(classes, balanced)
    means = np.array([rows[group].mean(axis=0) for group in classes])
    means -= shares @ means
    within, between = ridge * np.eye(rows.shape[1]), (means.T * shares) @ means
    for group, share in zip(classes, shares, strict=True):
        centered = rows[group] - rows[group].mean(axis=0)
        local = _local_covariance(centered, n_neighbors)
        within += share * local
        between += share * (1 - share) * (centered.T @ centered / len(group) - local)
    factor = _power(within, -1, "similar") @ nearest_psd(between).factor()
    return _result("lfda", basis, factor_spectrum(factor), 0.0)


def _grouped(X: Any, labels: ArrayLike, name: str) -> tuple[Basis | None, Floats, list[Indices]]:
    """Return the data's span, the dense rows in it, and the positions of each label's rows."""
    X, codes = check_rows(to_host(X)), encode_labels(to_host(labels))[1]
    if len(codes) != X.shape[0]:
        raise ValueError(f"{name} has {len(codes)} labels, but X has {X.shape[0]} rows.")
    n_floats = (12 * min(X.shape) + 3 * X.shape[0]) * min(X.shape)
    require_memory(n_floats, "The closed form", "Use fewer rows or features.")
    rows = center(X, [])
    basis, rows = find_span(rows) or (None, to_dense(rows))
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return basis, rows, groups


def _shares(groups: list[Indices], balanced: bool) -> Floats:
    sizes = np.array([1.0 if balanced else len(group) for group in groups])
    return np.asarray(sizes / sizes.sum())


def _local_covariance(rows: Floats, n_neighbors: int) -> Floats:
    """Return the covariance of a class as a sum over its pairs, each times its affinity."""
    gallery, place = Gallery(rows), min(n_neighbors, len(rows) - 1)
    parts = list(blocks(len(rows), gallery.block_entries // len(rows)))
    reach = [np.partition(gallery.distances(rows[part]), place)[:, place].copy() for part in parts]
    # Where the neighbour is a copy, the distance is rounding, and may be negative.
    least = EPSILON * float(np.mean(rows**2)) * rows.shape[1] or 1.0
    widths = np.sqrt(np.maximum(np.concatenate(reach), least))
    total = np.zeros((rows.shape[1], rows.shape[1]))
    for part in parts:
        exponents = np.maximum(gallery.distances(rows[part]), 0) / widths / -widths[part, None]
        affinities = np.exp(exponents, out=exponents)
        total += rows[part].T @ (affinities.sum(axis=1)[:, None] * rows[part] - affinities @ rows)
    return np.asarray(symmetrize(total) / len(rows) ** 2)


def _scatters(
    X: Any, similar: ArrayLike, dissimilar: ArrayLike, ridge: float, *, mean: bool
) -> tuple[Basis | None, Array, Array]:
    """Return the data's span, and the two scatter matrices in it with the ridge added."""
    X, *pairs = labeled_pairs(X, similar, dissimilar)
    ridge = check_number(ridge, "ridge", minimum=0)
    require_memory(12 * min(X.shape) ** 2, "The closed form", "Use fewer rows or features.")
    near, far = (Term(kind, Linear(), weight=1 / len(kind) if mean else 1.0) for kind in pairs)
    held = in_memory(Problem(X, [near, far]))
    near, far = held.terms
    reduction = Reduction.build(to_host(held.X), [near], Trace(0.0), None)
    program = reduction.whole
    shift = ridge * program.backend.eye(program.order)
    far_scatter = InMemoryProgram.build(program.X, [far], program.regularizer).linear
    return reduction.basis, program.linear + shift, far_scatter + shift


def _power(matrix: Array, exponent: float, kind: str) -> Array:
    values, vectors = eigh(matrix)
    if values[0] <= len(values) * EPSILON * values[-1]:
        raise ValueError(f"The {kind} pairs' scatter matrix is singular. Raise ridge.")
    return Spectrum(values**exponent, vectors).to_dense()


def _result(name: str, basis: Basis | None, spectrum: Spectrum, rest_value: float) -> Result:
    vectors = Basis(spectrum.vectors) if basis is None else basis.combine(spectrum.vectors)
    return Result(
        metric=Metric(vectors, spectrum.values, rest_value),
        objective=math.nan,
        lower_bound=math.nan,
        gap=math.nan,
        status="closed_form",
        message="The metric is a formula of the data, so there is nothing to converge.",
        dual=Dual(()),
        solver=name,
        n_iter=1,
        history=(),
    )
