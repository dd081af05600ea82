"""Scalar equations that proximal steps solve, entry by entry."""

from convexdml._base.backend import Array, namespace
from convexdml._base.linalg import positive_part


def log_barrier_prox(b: Array, t: float) -> Array:
    """Return the positive root of ``p^2 - b p - t``, with no cancellation for negative b."""
    xp = namespace(b)
    larger = (xp.abs(b) + xp.sqrt(b**2 + 4 * t)) / 2
    return xp.where(b >= 0, larger, t / larger)


def wright_omega(z: Array) -> Array:
    """Solve ``omega + log(omega) = z``. SciPy's version does not run on a GPU."""
    xp = namespace(z)
    # Newton's method on log(omega). The equation is convex, and this start is above the root.
    log_omega = xp.where(z > 1, xp.log(xp.maximum(z, 1.0)), z)
    for _ in range(8):
        omega = xp.exp(log_omega)
        log_omega = log_omega - (omega + log_omega - z) / (omega + 1)
    return xp.exp(log_omega)


def positive_cubic_root(t: Array, push: float) -> Array:
    """Solve ``y^3 - t y = push`` for y > 0, by Newton's method from above."""
    xp = namespace(t)
    cube_root = push ** (1 / 3)
    y = xp.where(
        t >= 0,
        xp.sqrt(positive_part(t) + cube_root**2),
        push / xp.maximum(-t, cube_root**2),
    )
    for _ in range(6):
        y = (2 * y * y * y + push) / (3 * y * y - t)
    return y
