"""Running a solver on the program with the norm as a term, and the way back."""

from collections.abc import Callable
from contextlib import closing
from functools import cache, partial

from convexdml._base.backend import Array, cast, namespace
from convexdml._base.linalg import Spectrum, count_true, nearest_psd
from convexdml._program.in_memory import InMemoryProgram
from convexdml._terms.term import Term
from convexdml.regularizers._norms import GroupNorm
from convexdml.solvers._driver.steps import Candidate, Iteration, Start, Steps
from convexdml.solvers._factored.norm_as_term.loss import GroupRoots
from convexdml.solvers._factored.norm_as_term.program import Entries, with_term_for_regularizer
from convexdml.solvers._identity_start import natural_eigenvalue


def steps_with_norm_as_term(
    solver_steps: Iteration, program: InMemoryProgram, start: Start
) -> Steps:
    """Yield the solver's steps, with candidates of the given program."""
    norm, order, xp = program.regularizer, program.order, program.backend.xp
    assert isinstance(norm, GroupNorm)
    loss, square = GroupRoots.of(norm, order), (order, order)
    # A slope of one is this much of the norm's multiplier.
    gain = norm.weight / loss.norm.weight
    # One penalty suits all terms if a typical entry is as large as a typical comparison.
    scale = program.argument_unit / natural_eigenvalue(program)
    term = Term(Entries(order), loss, weight=gain / scale, scale=scale)

    def translate(build: Callable[[], Candidate]) -> Candidate:
        spectrum, (*slopes, last), _ = build()
        is_zero = xp.reshape(loss.is_held_at_zero(last), square)
        if count_true(is_zero):
            spectrum = _sparse_if_as_good(program, spectrum, is_zero, start.tol)
        return Candidate(spectrum, slopes, gain * xp.reshape(cast(last, "float64"), square))

    if start.slopes is not None:
        matrix = program.backend.zeros(*square) if start.matrix is None else start.matrix
        start = start._replace(slopes=[*start.slopes, xp.reshape(matrix / gain, (-1,))])
    feedback = None
    with closing(solver_steps(with_term_for_regularizer(program, term), start)) as steps:
        while True:
            step = steps.send(feedback)
            build = cache(step.candidate)
            feedback = yield step._replace(candidate=partial(translate, build))
            feedback = feedback and feedback._replace(candidate=build())


def _sparse_if_as_good(
    program: InMemoryProgram, spectrum: Spectrum, is_zero: Array, tol: float
) -> Spectrum:
    """Clear the entries that the iteration would only bring near zero, if that costs little."""
    xp, dense = namespace(is_zero), spectrum.to_dense()
    is_zero = is_zero | is_zero.T
    is_weak, is_unused = xp.linalg.diagonal(is_zero), xp.all(is_zero, axis=1)
    limit = (1 + tol / 4) * program.value(spectrum)
    # Under L1, a tiny diagonal entry may still have to carry others. Then clear whole rows only.
    for is_cleared in (is_zero | is_weak | is_weak[:, None], is_unused | is_unused[:, None]):
        values, vectors = nearest_psd(xp.where(is_cleared, xp.zeros_like(dense), dense))
        # Neither rounding nor the change may add to the rank.
        rank = min(spectrum.values.shape[0], count_true(values > 1e-14 * values[-1]))
        sparse = Spectrum(values[program.order - rank :], vectors[:, program.order - rank :])
        if program.value(sparse) <= limit:
            return sparse
    return spectrum
