"""Linearized ADMM (Liu, Mu, Ji, Ma, Smith and Chang, 2015)."""

import math
import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from convexdml._base.backend import Array, Floats, cast, to_host
from convexdml._base.linalg import eigvalsh, factor_spectrum, inner
from convexdml._base.validation import check_choice, check_count, check_number
from convexdml._problem.problem import Problem
from convexdml._problem.result import AdmmRun
from convexdml._program.bound_term import BoundTerm
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.placement import regularizer_of
from convexdml._program.sizes import Sizes
from convexdml.regularizers import Regularizer
from convexdml.solvers._admm.coupling import Coupling, Iterate
from convexdml.solvers._admm.spectral import SpectralForm
from convexdml.solvers._admm.split import SplitForm
from convexdml.solvers._admm.whitened import WhitenedForm
from convexdml.solvers._base import Solver
from convexdml.solvers._cadence import Cadence, full_pass_cost
from convexdml.solvers._driver.steps import Candidate, DivergenceError, Feedback, Start, Step, Steps

_STEP_MARGIN = 0.99
_UNSTABLE_CHECKS = 10
_NEAR_THE_BEST = 10.0

_Form: TypeAlias = SpectralForm | SplitForm | WhitenedForm


@dataclass(frozen=True, kw_only=True)
class LinearizedADMM(Solver):
    """The linearized ADMM of Liu, Mu, Ji, Ma, Smith and Chang (2015), for any problem.

    Let ``t(W) = offset + A(W)`` hold the arguments of the losses, for the matrix W in the span of
    the data. An iteration is (A.2)-(A.4) of the paper's supplement, with one eigendecomposition::

        Z      = prox of losses / rho       at  t(W) - Lambda / rho
        W      = prox of (tau / rho) R      at  W + tau A'(Z - t(W) + Lambda / rho) - (tau / rho) C
        Lambda = Lambda + rho (Z - t(W))

    C is the gradient of the linear terms. It converges if ``tau ||A||^2 < 1``; for LRSML,
    ``||A||^2 = ||X||^4``. The last Z, W and Lambda are in `Result.admm`.

    Under a quadratic regulariser, such as `Trace` or `CSFN`, or none, the default takes these
    steps in the basis that whitens the data, where the linearisation is exact for LRSML. It also
    over-relaxes them, adapts `rho`, and follows only the positive eigenpairs of W.

    `TraceBound` and `EigenvalueBounds` join the proximal step of the printed form.

    `L1` and `L21` get a second copy of the matrix. The paper has no such case, so there the
    method always whitens the data, extrapolates with restarts and adapts a default `rho`. Then
    `rho` and `tau` refer to the whitened problem.

    Parameters
    ----------
    rho : float, optional
        The penalty. Any value converges, but not equally fast. The default follows the weights,
        the margin and the regulariser.
    tau : float, optional
        The step size. The default is ``0.99 / ||A||^2``. A value above the limit, as the paper's
        0.01 often is, gives a warning, and the status "diverged" if the iterates oscillate.
    record : int, default=0
        How many iterates (W, Lambda) to keep in ``Result.admm.path``, counting the start.
    precision : {"float64", "float32"}, default="float64"
        The precision of the steps; the gap is always in float64.
    form : {"auto", "printed"}, default="auto"
        "printed" takes the paper's steps as they stand. `rho`, `tau` and `record` belong to
        those steps, so giving any of them does the same.
    """

    rho: float | None = None
    tau: float | None = None
    record: int = 0
    precision: Literal["float64", "float32"] = "float64"
    form: Literal["auto", "printed"] = "auto"

    name = "linearized_admm"
    default_max_iter = 50_000
    needs_prox = finds_multipliers = True

    def __post_init__(self) -> None:
        for option in ("rho", "tau"):
            if (value := getattr(self, option)) is not None:
                checked = check_number(value, option, minimum=0, strict=True)
                object.__setattr__(self, option, checked)
        object.__setattr__(self, "record", check_count(self.record, "record", minimum=0))
        check_choice(self.precision, "precision", ("float64", "float32"))
        check_choice(self.form, "form", ("auto", "printed"))

    def refusal(self, problem: Problem) -> str | None:
        regularizer = regularizer_of(problem)
        if not (regularizer.is_spectral or regularizer.is_entrywise):
            return f"{regularizer} has no closed proximal step; use factored"
        return super().refusal(problem)

    def peak_floats(self, sizes: Sizes) -> float:
        regularizer = sizes.regularizer
        n_copies = 24 if regularizer.is_entrywise else 16 if self._whitens(regularizer) else 12
        variables = sizes.order**2 + sizes.n_nonlinear
        return (n_copies + self.record) * variables + 3 * sizes.n_rows * sizes.order

    def steps(self, program: InMemoryProgram, start: Start) -> Steps:
        form = SplitForm(program) if program.regularizer.is_entrywise else SpectralForm(program)
        if self.tau is not None and self.tau * form.squared_norm >= 1:
            warnings.warn(
                f"tau = {self.tau:g} is not below 1 / ||A||^2 = {1 / form.squared_norm:.3g}, "
                "so linearized ADMM may not converge. Leave tau out to get a safe one.",
                UserWarning,
                stacklevel=5,
            )
        return self._iterate(program, start, form)

    def _whitens(self, regularizer: Regularizer) -> bool:
        is_printed = self.form == "printed" or self.rho or self.tau or self.record
        return getattr(regularizer, "is_quadratic", False) and not is_printed

    def _iterate(self, program: InMemoryProgram, start: Start, form: _Form) -> Steps:
        is_whitened = self._whitens(program.regularizer) and program.feasible.spectral.is_free
        rho = self.rho or _default_rho(program, is_whitened=is_whitened)
        if is_whitened:
            form = WhitenedForm(program, rho)
        tau = self.tau or _STEP_MARGIN / (form.squared_norm or 1.0)
        coupling = Coupling(form.program.astype(self.precision))
        iterates = form.iterates(coupling, start, rho, tau, adapt=self.rho is None)
        watch = _OscillationWatch(coupling, tau) if tau * form.squared_norm >= 1 else None
        cadence = Cadence(program, full_pass_cost(program))
        previous, _ = next(iterates)
        path = [_snapshot(program, previous)] if self.record else []
        for n_iter, (iterate, penalty) in enumerate(iterates, start=1):
            if len(path) < self.record:
                path.append(_snapshot(program, iterate))
            feedback = yield Step(
                n_iter,
                partial(_candidate, iterate),
                due=cadence.is_due(n_iter),
                details=partial(_report, program, form, iterate, penalty, tau, path),
            )
            if watch and feedback:
                watch.review(previous, iterate, feedback)
            if feedback and isinstance(form, WhitenedForm):
                form.review(iterate, feedback.candidate_gap)
            previous = iterate


class _OscillationWatch:
    """Detects too long a step. A hinge's slopes are bounded, so nothing need overflow."""

    def __init__(self, coupling: Coupling, tau: float) -> None:
        self._coupling, self._tau = coupling, tau
        self._least_gap = math.inf
        self._n_unstable = 0

    def review(self, before: Iterate, after: Iterate, feedback: Feedback) -> None:
        gap = feedback.candidate_gap
        if gap < 0.99 * self._least_gap:
            self._least_gap = gap
            # Wild iterates also set records, by chance and far above the best gap.
            if gap <= _NEAR_THE_BEST * feedback.relative_gap * feedback.gap_scale:
                self._n_unstable = 0
            return
        # Under a safe tau, no move of W is stretched this much.
        move = _matrix(after) - _matrix(before)
        moves = self._coupling.squared_moves(before.arguments, after.arguments)
        stretched = sum(map(operator.truediv, moves, self._coupling.mean_weights))
        self._n_unstable += self._tau * stretched > float(inner(move, move))
        if self._n_unstable >= _UNSTABLE_CHECKS:
            raise DivergenceError(f"the iterates oscillate, as tau = {self._tau:g} is too large")


def _default_rho(program: InMemoryProgram, *, is_whitened: bool) -> float:
    """Estimate ``||Lambda|| / (||A|| ||W||)``, at which both have equally far to go."""
    n_comparisons = sum(term.size for term in program.terms) or 1
    unit = program.total_weight / (n_comparisons * program.argument_unit)
    xp, n_rows, order = program.backend.xp, program.X.shape[0], program.order
    push = float(xp.linalg.trace(program.scatter))
    if not push > 0:
        return unit
    # With about as many features as rows, the losses can vanish, and the multipliers need only
    # resist the pull towards zero. With fewer, many of them are as large as their weights.
    pull = float(xp.linalg.trace(program.linear)) + order * program.regularizer.weight
    typical_slope = 4 * pull / push + 0.3 * max(1 - order / n_rows, 0.0) ** 2
    if is_whitened:
        # This is the ratio of the root mean squares, if the slopes are 0 or 1 as a hinge's are.
        margins = sum(map(_squared_offsets, program.terms)) / (
            program.total_weight * program.argument_unit**2
        )
        return unit * math.sqrt(min(typical_slope / 4 or 1.0, 1.0) / (margins or 1.0))
    # Where one direction dominates the data, W is large in the others.
    evenness = push / (order * float(eigvalsh(program.scatter)[-1]))
    return unit * min(typical_slope or 1.0, evenness)


def _squared_offsets(term: BoundTerm) -> float:
    return float(np.mean(term.declared.weight * np.square(term.declared.offset))) * term.size


def _candidate(iterate: Iterate) -> Candidate:
    spectrum = factor_spectrum(cast(iterate.factor, "float64"))
    return Candidate(spectrum, iterate.subgradients, iterate.norm_multiplier)


def _matrix(iterate: Iterate) -> Array:
    factor = cast(iterate.factor, "float64")
    return factor @ factor.T


def _joined(parts: Sequence[Array]) -> Floats:
    return np.concatenate([np.zeros(0), *map(to_host, parts)])


def _snapshot(program: InMemoryProgram, iterate: Iterate) -> tuple[Floats, Floats]:
    parts = zip(program.terms, iterate.slopes, strict=True)
    Lambda = _joined([-term.weight * cast(slopes, "float64") for term, slopes in parts])
    return to_host(_matrix(iterate)), Lambda


def _report(
    program: InMemoryProgram,
    form: _Form,
    iterate: Iterate,
    rho: float,
    tau: float,
    path: list[tuple[Floats, Floats]],
) -> dict[str, Any]:
    W, Lambda = _snapshot(program, iterate)
    run = AdmmRun(
        rows=to_host(program.X),
        W=W,
        Z=_joined(iterate.copies),
        Lambda=Lambda,
        rho=rho,
        tau=tau,
        is_split=isinstance(form, SplitForm),
        is_whitened=not isinstance(form, SpectralForm),
        path=tuple(path),
    )
    return {"admm": run}
