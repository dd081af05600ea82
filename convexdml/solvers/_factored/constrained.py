"""The penalties of a program's constraints and norms, and their multipliers in a candidate."""

import math
from collections.abc import Sequence

import numpy as np

from convexdml._base.backend import Array, cast, namespace
from convexdml._base.linalg import Spectrum, count_true, inner, nearest_psd
from convexdml._program.program import Program
from convexdml.regularizers._sums import norms_of
from convexdml.solvers._driver.steps import Candidate, Start
from convexdml.solvers._factored.matrix_penalties import (
    EigenvaluePenalty,
    MatrixPenalty,
    NormPenalty,
    OffBlockPenalty,
)
from convexdml.solvers._factored.penalties import BoundsPenalty, Penalty, Pull, TracePenalty
from convexdml.solvers._identity_start import natural_eigenvalue


def first_penalties(program: Program, start: Start) -> tuple[Penalty, ...]:
    """Return a penalty for each constraint that the layout does not meet, and for each norm."""
    feasible, backend, layout = program.feasible, program.backend, program.layout
    if not (feasible.declared or norms_of(program.regularizer)):
        return ()
    eigenvalue, order = natural_eigenvalue(program), program.order
    # Before any check, this stands in for the size of the objective.
    scale = program.total_weight * program.argument_unit
    if not (program.n_comparisons or program.smooth):
        pull = float(inner(program.linear, program.identity)) + order * program.regularizer.weight
        scale = eigenvalue * pull or 1.0
    penalties: list[Penalty] = []
    for bounds, multiplier in feasible.each(feasible.admissible(start.multipliers)):
        natural = bounds.zero_sizes(eigenvalue)
        units = np.where(bounds.sizes > 0, bounds.sizes, np.where(natural > 0, natural, 1.0))
        strength = scale / len(units)
        penalties.append(
            BoundsPenalty(multiplier=multiplier, strength=strength, bounds=bounds, units=units)
        )
    spectral, image = feasible.spectral, feasible.image
    if spectral.trace < math.inf:
        penalties.append(
            TracePenalty(
                multiplier=0.0,
                strength=scale,
                spectral=spectral,
                regularizer=program.spectral_regularizer,
                identity=program.identity,
                layout=layout,
            )
        )
    box, root = (image.box, image.root) if image else (spectral, None)
    shared = {"multiplier": 0 * program.identity, "layout": layout, "outer_root": root}
    # Without a prior, the steps themselves keep below a cap.
    for side, limit in ((-1.0, box.lower), (1.0, box.upper if image else math.inf)):
        if 0 < limit < math.inf:
            strength = scale * min(limit / eigenvalue, 1.0) / order
            penalties.append(EigenvaluePenalty(strength=strength, unit=limit, side=side, **shared))
    if image and count_true(image.mask == 0):
        unit = eigenvalue * float(inner(root, root)) / order
        outside = 1 - image.mask
        penalties.append(
            OffBlockPenalty(strength=scale / order, unit=unit, outside=outside, **shared)
        )
    remainder = start.matrix
    for norm in norms_of(program.regularizer):
        multiplier = backend.zeros(order, order)
        if remainder is not None:
            multiplier = norm.project(remainder, norm.weight)
            remainder = remainder - multiplier
        group_size = order**2 / math.prod(norm.group_norms(multiplier).shape)
        strength = norm.weight / math.sqrt(group_size) * eigenvalue
        penalties.append(
            NormPenalty(
                multiplier=multiplier,
                strength=strength,
                unit=eigenvalue,
                layout=layout,
                norm=norm,
                shift=feasible.shift,
            )
        )
    return tuple(penalties)


def with_multipliers(
    program: Program,
    candidate: Candidate,
    penalties: Sequence[Penalty],
    pulls: Sequence[Pull],
    tol: float,
) -> Candidate:
    """Return the candidate with the penalties' multipliers, and the zeros that a norm asks for."""
    pairs = [(penalty, pull.multiplier) for penalty, pull in zip(penalties, pulls, strict=True)]
    multipliers = [own for penalty, own in pairs if isinstance(penalty, BoundsPenalty)]
    matrices = [
        cast(own, "float64")
        for penalty, own in pairs
        if isinstance(penalty, NormPenalty)
        or (isinstance(penalty, MatrixPenalty) and program.feasible.image)
    ]
    spectrum = candidate.spectrum
    for penalty, own in pairs:
        if isinstance(penalty, NormPenalty) and program.layout.is_whole:
            spectrum = _sparse_if_as_good(program, spectrum, penalty.is_held_at_zero(own), tol)
    return Candidate(spectrum, candidate.slopes, sum(matrices) if matrices else None, multipliers)


def _sparse_if_as_good(
    program: Program, spectrum: Spectrum, is_zero: Array, tol: float
) -> Spectrum:
    """Clear the entries that the iteration would only bring near zero, if that costs little."""
    if not count_true(is_zero):
        return spectrum
    xp, dense = namespace(is_zero), spectrum.to_dense()
    is_zero = is_zero | is_zero.T
    is_weak, is_unused = xp.linalg.diagonal(is_zero), xp.all(is_zero, axis=1)
    value = program.value(spectrum)
    limit, missed = value + tol / 4 * (value - program.floor), _missed(program, spectrum)
    # Under L1, a tiny diagonal entry may still have to carry others. Then clear whole rows only.
    for is_cleared in (is_zero | is_weak | is_weak[:, None], is_unused | is_unused[:, None]):
        values, vectors = nearest_psd(xp.where(is_cleared, xp.zeros_like(dense), dense))
        # Neither rounding nor the change may add to the rank.
        rank = min(spectrum.values.shape[0], count_true(values > 1e-14 * values[-1]))
        sparse = Spectrum(values[program.order - rank :], vectors[:, program.order - rank :])
        if program.value(sparse) <= limit and _missed(program, sparse) <= missed:
            return sparse
    return spectrum


def _missed(program: Program, spectrum: Spectrum) -> float:
    violations = program.feasible.violations(program.layout, spectrum)
    return max((violation.share for violation in violations), default=0.0)
