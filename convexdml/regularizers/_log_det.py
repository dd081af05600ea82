"""The log-determinant of a factored matrix."""

from convexdml._base.backend import Array, Backend, cast
from convexdml._base.linalg import inner, lower_inverse


def trace_less_log_det(factor: Array, slope: float, shift: float) -> tuple[Array, Array]:
    """Return ``slope tr G - log det(G + shift I)`` for ``G = F'F``, and half its gradient in F.

    With a shift, the value at F = 0 is taken off. A Cholesky factor is cheaper than the
    eigenvalues, and keeps the digits of a short column beside a long one.
    """
    backend = Backend.of(factor)
    xp, rank = backend.xp, factor.shape[1]
    triangle = xp.linalg.cholesky(cast(factor.T @ factor, "float64") + shift * backend.eye(rank))
    root = lower_inverse(triangle)
    log_det = xp.sum(xp.log(xp.linalg.diagonal(triangle) ** 2 / (shift or 1.0)))
    inverse, log_det = (xp.astype(part, factor.dtype) for part in (root.T @ root, log_det))
    return slope * inner(factor, factor) - log_det, slope * factor - factor @ inverse
