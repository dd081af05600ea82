"""Holding the formulas of a user's loss or regulariser against each other, before they are trusted.

A wrong conjugate would prove a wrong bound, and a wrong proximal step would look like bad data.
Each formula is probed against the value alone, through the inequality that defines it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convexdml._base.backend import Floats
from convexdml._terms.term import Term
from convexdml.losses import Loss, SmoothLoss
from convexdml.regularizers import Regularizer, SpectralRegularizer

_SIZES = np.geomspace(1e-3, 1e2, 41)
_STEPS = (0.03, 1.0, 30.0)
_TOLERANCE = 1e-7
_NUDGES = 1 + np.array([-1e-1, -1e-3, 1e-3, 1e-1])[:, None]


def check_parts(terms: list[Term], regularizer: Regularizer) -> None:
    """Raise unless each part has a lower bound, and those from outside agree with themselves."""
    with np.errstate(all="ignore"):
        for part in regularizer.summands:
            if not (part.is_spectral or part.is_entrywise):
                raise ValueError(
                    f"No lower bound is known for {type(part).__name__}, so it cannot be solved or "
                    "verified. To add one, subclass SpectralRegularizer and not Regularizer."
                )
            if isinstance(part, SpectralRegularizer) and _is_foreign(part):
                _check_regularizer(part)
        for term in (term for term in terms if _is_foreign(term.loss)):
            if isinstance(term.loss, SmoothLoss):
                _check_smooth_loss(term.loss, len(term.comparisons))
            elif term.loss.is_separable and not term.loss.is_linear:
                _check_loss(term.loss)


def wall_of(regularizer: Regularizer) -> float | None:
    """Return about the eigenvalue above which the regulariser is infinite, if there is one."""
    for part in regularizer.summands:
        if isinstance(part, SpectralRegularizer) and _is_foreign(part):
            with np.errstate(all="ignore"):
                is_beyond: Any = np.isposinf(part.penalty(_SIZES))
            if is_beyond[-1]:
                return float(_SIZES[np.argmax(is_beyond)])
    return None


def _is_foreign(part: Any) -> bool:
    return not type(part).__module__.startswith("convexdml.")


def _check_loss(loss: Loss) -> None:
    t = np.concatenate([-_SIZES[::-1], [0.0], _SIZES])
    t = t[np.isfinite(loss.value(t))]
    values, slopes, (low, high) = loss.value(t), loss.subgradient(t), loss.slope_range
    _require(loss, "value", t, values >= -_TOLERANCE, "is negative")
    _require(
        loss,
        "subgradient",
        t,
        _minimizes(loss.value, t, t, slopes),
        "is no slope of a convex `value`",
    )
    is_within = _at_most(low, slopes) & _at_most(slopes, high)
    _require(loss, "slope_range", t, is_within, "leaves out the `subgradient`")
    conjugates, products = loss.conjugate(slopes), slopes * t
    is_equal = _at_most(conjugates + values, products, products) & _at_most(
        products, conjugates + values, products
    )
    _require(loss, "conjugate", slopes, is_equal, "is not the largest slope * t - value(t)")
    # Slopes that no probe has reached still have to be covered, if the range includes them.
    others = np.clip(t, low, high)
    least = np.max(others[:, None] * t - values, axis=1)
    is_covered = _at_most(least, loss.conjugate(others))
    _require(loss, "conjugate", others, is_covered, "is too small, or `slope_range` is too wide")
    for step in _STEPS:
        points = loss.prox(t, step)
        is_best = _minimizes(loss.value, t, points, (t - points) / step)
        _require(loss, "prox", t, is_best, f"is not the minimiser for the step {step:g}")


def _check_smooth_loss(loss: SmoothLoss, size: int) -> None:
    rng = np.random.default_rng(0)
    for scale in (0.1, 3.0):
        t, direction = scale * rng.normal(size=(2, size))
        value, rise = float(loss.total(t)), float(loss.gradient(t) @ direction)
        _require(loss, "total", t[:1], np.array([value >= -_TOLERANCE]), "is negative")
        lengths = np.array([-1.0, -1e-3, 1e-3, 1.0])
        moved = np.array([float(loss.total(t + length * direction)) for length in lengths])
        is_below = _at_most(value + lengths * rise, moved).all(keepdims=True)
        _require(loss, "gradient", t[:1], is_below, "is not that of a convex `total`")


def _check_regularizer(regularizer: SpectralRegularizer) -> None:
    def penalty(p: Floats) -> Any:
        return np.where(p >= 0, regularizer.penalty(np.maximum(p, 0)), math.inf)

    p = _SIZES[np.isfinite(penalty(_SIZES))]
    slopes, most = regularizer.slope(p), regularizer.max_slope
    _require(
        regularizer,
        "slope",
        p,
        _minimizes(penalty, p, p, slopes),
        "is no slope of a convex `penalty`",
    )
    _require(regularizer, "max_slope", p, _at_most(slopes, most), "is below the `slope`")
    g = np.concatenate([slopes, -_SIZES[::8], [0.0], _SIZES[::8]])
    g = g[g < most]
    best = np.maximum(regularizer.inverse_slope(g), 0)
    fault = (
        "does not maximise g * p - penalty(p). If the slope has a limit, set `max_slope`, and to "
        "cap the eigenvalues, use constraints.EigenvalueBounds"
    )
    is_best = _minimizes(penalty, p, best, g) | np.isposinf(best)
    _require(regularizer, "inverse_slope", g, is_best, fault)
    v = np.concatenate([-_SIZES[::4], _SIZES])
    for step in _STEPS:
        points = np.maximum(regularizer.shrink(v, step), 0)
        is_best = _minimizes(penalty, p, points, (v - points) / step)
        _require(regularizer, "shrink", v, is_best, f"is not the proximal step for t = {step:g}")
    if regularizer.is_quadratic:
        line = np.interp(p, p[[0, -1]], slopes[[0, -1]])
        is_straight = _at_most(line, slopes) & _at_most(slopes, line)
        _require(regularizer, "is_quadratic", p, is_straight, "is set, but the `slope` bends")


def _minimizes(
    function: Callable[[Floats], Floats], probes: Floats, points: Floats, slopes: Floats
) -> Any:
    """Return whether each point minimises ``function(z) - slope * z``, among probes and nearby."""
    rivals = np.vstack(
        [np.broadcast_to(probes[:, None], (len(probes), len(points))), _NUDGES * points]
    )
    values = np.reshape(function(rivals.ravel()), rivals.shape)
    plane = function(points) + slopes * (rivals - points)
    return np.all(_at_most(plane, values, slopes * points) | np.isposinf(values), axis=0)


def _at_most(left: Any, right: Any, size: Any = 0.0) -> Any:
    sizes = np.nan_to_num(np.abs(left) + np.abs(right) + np.abs(size), posinf=0.0)
    return left <= right + _TOLERANCE * (sizes + 1e-3)


def _require(part: Any, member: str, inputs: Floats, holds: Any, fault: str) -> None:
    if not np.all(holds):
        raise ValueError(
            f"{type(part).__name__}.{member} disagrees with the other members: near "
            f"{inputs[np.argmin(holds)]:.3g} it {fault}."
        )
