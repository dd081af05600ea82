"""Proving that no matrix meets the constraints.

Multipliers v of the linear bounds are a ray if the least of ``<G, M>``, for ``G = sum v_i A_i``
and over the spectra and blocks that are allowed, is above the most that the bounds let it be.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Floats, to_host
from convexdml._base.linalg import EPSILON, inner
from convexdml._program.feasible_set import Multipliers
from convexdml._program.program import Program
from convexdml._program.spectral_set import SpectralSet
from convexdml.constraints import TOLERANCE, Constraint, Structure
from convexdml.regularizers import Trace

# Without an upper limit on M, a G that is indefinite by rounding proves only that a feasible M has
# to be huge. It counts as a proof if the bounded values would exceed their bounds by this factor.
HUGE = 1e7
_NAMED_COMPARISONS = 5


class Conflict(NamedTuple):
    """A ray, and the constraints that it rests on, in words."""

    ray: Multipliers
    message: str


def find_conflict(program: Program, multipliers: Multipliers | None) -> Conflict | None:
    """Return a proof of infeasibility, if the bounds on the spectrum or the multipliers give one.

    On an infeasible problem, the multipliers of the bounds in conflict outgrow all others.
    """
    feasible = program.feasible
    places = list(range(len(feasible.declared)))
    rays = _guesses(program, feasible.admissible(multipliers))
    ray = next((ray for ray in rays if _is_proof(program, ray, places)), None)
    if ray is None:
        return None
    for place in reversed(range(len(places))):
        fewer = [other for other in places if other != place]
        is_needed = isinstance(feasible.declared[place], Structure) and any(map(np.any, ray))
        if not is_needed and _is_proof(program, _only(program, ray, fewer), fewer):
            places, ray = fewer, _only(program, ray, fewer)
    rays_by_place = dict(zip(feasible.places, ray, strict=True))
    names = [_name(place, feasible.declared[place], rays_by_place.get(place)) for place in places]
    return Conflict(ray, "; ".join(names))


def _guesses(program: Program, multipliers: Multipliers) -> Iterator[Multipliers]:
    feasible = program.feasible
    yield feasible.admissible(None)
    size = _size(program, multipliers)
    if not 0 < size < np.inf:
        return
    # A bound of zero has no size, so the length of its function tells whether it matters.
    forces = [abs(own) * bounds.norms for bounds, own in feasible.each(multipliers)]
    largest = max(force.max() for force in forces)
    for share in (1e-2, 1e-5, 0.0):
        pairs = zip(multipliers, forces, strict=True)
        ray = [own / size * ((f >= share * largest) | (f == 0)) for own, f in pairs]
        yield ray
        # More weight on the bounds that pull M down makes G more definite, and uses up the margin.
        spare = -sum(bounds.support(own) for bounds, own in feasible.each(ray)) / 2
        if spare > 0 and any(np.any(own * bounds.sign > 0) for bounds, own in feasible.each(ray)):
            yield [
                own * (1 + spare * (own * bounds.sign > 0)) for bounds, own in feasible.each(ray)
            ]


def _is_proof(program: Program, ray: Multipliers, places: Sequence[int]) -> bool:
    """Return whether the ray rules out all matrices that meet the constraints at `places`."""
    feasible, layout = program.feasible, program.layout
    spectral = SpectralSet.of([feasible.declared[i] for i in places], feasible.spectral.n_outside)
    if spectral.is_empty(program.order) or not any(map(np.any, ray)):
        return spectral.is_empty(program.order)
    offset, gradient = feasible.plane(ray)
    spread = sum(bounds.spread(abs(own)) for bounds, own in feasible.each(ray))
    if (image := feasible.image) is not None:
        gradient, spread = (
            image.mask * (image.inverse_root @ matrix @ image.inverse_root)
            for matrix in (gradient, spread)
        )
    size = _size(program, ray)
    if spectral.is_bounded:
        slopes = np.asarray(to_host(layout.eigvalsh(-gradient)))
        slopes = slopes + 16 * EPSILON * float(inner(spread, program.identity))
        if offset - spectral.conjugate(Trace(0.0), slopes).value > 2 * TOLERANCE * size:
            return True
    margin = offset + spectral.lower * float(inner(gradient, program.identity))
    if not margin > 2 * TOLERANCE * size:
        return False
    # The ridge keeps the rounding in the null space of the spread from counting.
    frame, rank = layout.whitener(spread + 1e-6 * spread * program.identity)
    whitened = layout.cross(frame, layout.times(gradient, frame))
    return rank == 0 or -float(layout.eigvalsh(whitened)[0]) * 2 * HUGE * size <= margin


def _size(program: Program, multipliers: Multipliers) -> float:
    """Return the sum of the bounds' sizes times the multipliers."""
    feasible = program.feasible
    total = sum(float(abs(own) @ bounds.sizes) for bounds, own in feasible.each(multipliers))
    natural = sum(float(abs(own) @ bounds.norms) for bounds, own in feasible.each(multipliers))
    return total + natural * (feasible.image.box if feasible.image else feasible.spectral).lower


def _only(program: Program, ray: Multipliers, places: Sequence[int]) -> Multipliers:
    pairs = zip(ray, program.feasible.places, strict=True)
    return [own * (place in places) for own, place in pairs]


def _name(place: int, constraint: Constraint, multipliers: Floats | None) -> str:
    name = f"constraints[{place}], {constraint}"
    if multipliers is None or len(multipliers) == 1:
        return name
    strongest = np.argsort(-abs(multipliers), kind="stable")[: np.count_nonzero(multipliers)]
    listed = ", ".join(map(str, sorted(strongest[:_NAMED_COMPARISONS])))
    n_more = len(strongest) - _NAMED_COMPARISONS
    noun = "positions" if len(strongest) > 1 else "position"
    return f"{name}, at {noun} {listed}" + (f" and {n_more} more" if n_more > 0 else "")
